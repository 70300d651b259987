"""A finished run that is continued with other stops."""

import re

import hidden_mode
import numpy as np
import pytest
from scipy import stats

import ptmpi
from ptmpi.job.interrupts import Interrupts
from ptmpi.tempering.effort import Effort
from ptmpi.tempering.reviewer import Reviewer


def advised_budget(result):
    return int(re.search(r"max_evaluations=([\d_]+)", result.verdict.reasons[0])[1])


def test_a_run_that_pauses_while_its_search_goes_on_is_never_converged_and_wrong(tmp_path, monkeypatch):
    budget = advised_budget(hidden_mode.run(tmp_path, 0.3, max_evaluations=6000))
    looks, seen_both = iter(range(1, 10**9)), False
    monkeypatch.setattr(Interrupts, "reason", lambda self: None if next(looks) % 3 else "max_time")
    monkeypatch.setattr(Interrupts, "leave", lambda *_: None)
    while not (tmp_path / "superseded").exists():
        result = hidden_mode.run(tmp_path, 0.3, max_evaluations=budget)
        assert not result.converged and not result.verdict.precise
        assert result.info.search["prior_draws"] < result.info.search["calls"]
        seen_both |= result.draws.size > 0 and len(result.info.search["modes"]) == 2
    monkeypatch.undo()
    assert seen_both
    hidden_mode.assert_right(hidden_mode.run(tmp_path, 0.3, max_evaluations=budget), 0.3)


def test_draws_that_lack_a_new_mode_are_set_aside_even_if_their_proposal_was_known_to_miss_much(tmp_path, monkeypatch):
    after_tuning = Reviewer.after_tuning

    def promising_little(self, setup):
        after_tuning(self, setup)
        self.state.unreached_share = 0.1

    monkeypatch.setattr(Reviewer, "after_tuning", promising_little)
    monkeypatch.setattr(Reviewer, "_answer_to_pace", lambda *_: ptmpi.core.parts.Review.GO_ON)
    assert hidden_mode.run(tmp_path, 0.05, max_evaluations=6000)["x0"].max() < 4.5
    hidden_mode.assert_right(hidden_mode.run(tmp_path, 0.05, max_evaluations=100_000), 0.05)


def test_the_verdict_goes_by_the_effective_size_that_was_last_asked_for(tmp_path):
    first = hidden_mode.run(tmp_path, 0, max_evaluations=60_000)
    assert first.converged
    raised = hidden_mode.run(tmp_path, 0, max_evaluations=60_000, ess=1e6)
    assert not raised.converged and raised.evaluations == first.evaluations
    assert not ptmpi.load(tmp_path).converged


def test_a_lowered_effective_size_is_looked_at_soon(tmp_path):
    first = hidden_mode.run(tmp_path, 0, max_evaluations=60_000, ess=500_000)
    lowered = hidden_mode.run(tmp_path, 0, ess=4000)
    assert lowered.converged and lowered.evaluations < 1.5 * first.evaluations


def test_adding_a_method_of_evidence_leaves_the_draws_of_a_run_that_was_topped_up(tmp_path):
    def run(**options):
        model = ptmpi.Model(lambda x: -0.5 * (x**2).sum(axis=1), [stats.uniform(-1e3, 2e3)] * 20, vectorized=True)
        return ptmpi.sample(model, output=tmp_path, seed=1, progress=False, **options)

    run(max_evaluations=60_000)
    draws, result = run(ess=4000).draws, run(ess=4000, evidence=["stepping_stone"])
    assert result.converged and np.array_equal(result.draws, draws) and "stepping_stone" in result.recorded_evidence


def peaks():
    kind = ptmpi.Components({"centre": stats.norm()}, stats.randint(0, 4))
    return ptmpi.Model(lambda p: -((p["c"]["centre"].sum() - 2) ** 2), {"c": kind}, by_name=True)


def normal():
    return ptmpi.Model(lambda x: -0.5 * (x**2).sum(), [stats.uniform(-10, 20)] * 4)


@pytest.mark.parametrize(("model", "budget"), [(normal, 3000), (peaks, 5000)])
def test_a_warm_up_that_was_cut_short_keeps_its_draws_until_the_budget_can_replace_them(
    model, budget, tmp_path, monkeypatch
):
    def never_done(self, *arguments, after_round=Effort.after_round):
        after_round(self, *arguments)
        self.state.adequate = self.state.settled = False

    def run(budget, **options):
        return ptmpi.sample(model(), output=tmp_path, seed=1, max_evaluations=budget, progress=False, **options)

    monkeypatch.setattr(Effort, "after_round", never_done)
    first = run(budget)
    size, more = first.draws.size, run(int(1.1 * budget))
    assert first.info.warmup_cut_short and more.info.warmup_cut_short and more.draws.size > size
    monkeypatch.undo()
    assert run(advised_budget(more), ess=400).converged
