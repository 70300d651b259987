"""Modes that no birth of one component leads to: in the ordinary parameters, and in another kind of component."""

from dataclasses import replace

import component_job
import job
import numpy as np
import pytest
from component_models import ComponentRig, two_kinds
from exact_draws import CHANCE_LIMIT
from launching import mpiexec
from scipy import special, stats

import ptmpi
from ptmpi.components import local_moves, search
from ptmpi.components.moves import ComponentMoves
from ptmpi.components.ordinary_search import OrdinarySearch
from ptmpi.job.interrupts import Interrupts


def narrow_ordinary_mode(weight):
    """Its evidence is 1. The narrow mode is the highest thing on 0.15% of the prior."""

    def log_likelihood(p):
        def normal(mean, sd):
            return stats.norm.logpdf(p["x"], mean, sd) + stats.norm.logpdf(p["y"], mean, sd)

        return np.logaddexp(np.log(1 - weight) + normal(0.3, 0.05), np.log(weight) + normal(0.8, 1.5e-3))

    flares = ptmpi.Components({"height": stats.expon()}, stats.randint(0, 3))
    priors = {"x": stats.uniform(), "flares": flares, "y": stats.uniform()}
    return ptmpi.Model(log_likelihood, priors, by_name=True, vectorized=True)


def assert_weighed(result, weight):
    assert result.converged and abs(result.log_evidence) < 4 * result.log_evidence_error < 0.1
    assert abs((result["x"] > 0.7).mean() - weight) < 4 * np.sqrt(weight * (1 - weight) / result.verdict.ess)


@pytest.mark.parametrize("weight", [0.3, 0.99])
def test_a_narrow_mode_of_the_ordinary_parameters_is_found_and_weighed(weight):
    result = ptmpi.sample(narrow_ordinary_mode(weight), seed=1, ess=1000, progress=False)
    assert_weighed(result, weight)
    assert result.verdict.ruled_out < 1e-3 and "any mode of the ordinary parameters" in result.summary()


def test_a_budget_too_small_to_search_the_ordinary_parameters_says_so_and_can_be_raised(tmp_path):
    options = {"seed": 2, "output": tmp_path, "progress": False}
    short = ptmpi.sample(narrow_ordinary_mode(0.3), max_evaluations=70_000, **options)
    assert not short.verdict.searched
    assert_weighed(ptmpi.sample(narrow_ordinary_mode(0.3), max_evaluations=2_000_000, ess=1000, **options), 0.3)


def rival_kinds(widening, place="centre", width=1e-4):
    """One line, which is as wide as a "narrow" component. Returns the model, and the evidence of each kind alone."""
    widths = np.repeat([widening * width, width], 2)

    def overlap(x, w, other_x, other_w):
        """Of two normal profiles whose squares integrate to 1."""
        variance = w**2 + other_w**2
        return np.sqrt(2 * w * other_w / variance) * np.exp(-0.5 * (x - other_x) ** 2 / variance)

    def log_likelihood(p):
        kinds = p["wide"], p["narrow"]
        x = np.hstack([p["wide"]["centre"][:, :2], p["narrow"][place][:, :2]])
        height = np.hstack([(kind["height"] * kind["used"])[:, :2] for kind in kinds])
        pairs = height[:, :, None] * height[:, None] * overlap(x[:, :, None], widths[:, None], x[:, None], widths)
        return -112.5 * (1 - 2 * (height * overlap(x, widths, 0.4321, width)).sum(axis=1) + pairs.sum(axis=(1, 2)))

    def kind(name):
        return ptmpi.Components({name: stats.uniform(), "height": stats.uniform(0.7, 0.7)}, stats.randint(0, 3))

    x, height = np.linspace(-2, 2, 2001) * width, np.linspace(0.7005, 1.3995, 700)[:, None]
    grids = (-112.5 * (1 - 2 * height * overlap(x, w, 0, width) + height**2) for w in widths[::2])
    log_evidences = [special.logsumexp(grid) + np.log((x[1] - x[0]) / 700 / 9) for grid in grids]
    model = ptmpi.Model(log_likelihood, {"wide": kind("centre"), "narrow": kind(place)}, by_name=True, vectorized=True)
    return model, log_evidences


@pytest.mark.parametrize(("widening", "place"), [(1.6, "centre"), (1.1, "wavelength")])
def test_a_signal_that_one_kind_has_taken_is_offered_to_the_other(widening, place):
    model, (wide, narrow) = rival_kinds(widening, place)
    start = {"wide.centre": [0.4321], "wide.height": [1.0], f"narrow.{place}": [], "narrow.height": []}
    result = ptmpi.sample(model, seed=1, ess=400, start=start, progress=False)
    assert result.converged and abs(result.log_evidence - np.logaddexp(wide, narrow)) < 4 * result.log_evidence_error
    one = result.counts("narrow")[1]
    assert abs(one.probability - special.expit(narrow - wide)) < 4 * (one.error or 0) + 1e-3 < 0.1


def test_trials_are_counted_afresh_once_walkers_have_found_a_component_by_themselves(monkeypatch):
    """Here the search is blind until then, as when it has ended before a birth happens to hit the line."""
    take_in = search.ComponentSearch._take_in

    def blind(self, *arguments):
        return take_in(self, *arguments) if self.state.highest > -50 else (False, None)

    def only_wide(turn, label=""):
        values = newborn(turn, label)
        # Births of the narrow kind from the prior never hit.
        is_lucky = (turn.block.kind.name == "narrow") & (len(sampler.search.state.kinds[1].peaks.weight) == 0)
        return np.where(is_lucky & (abs(values[:, :1] - 0.4321) < 1e-3), np.nan, values)

    newborn, (model, log_evidences) = local_moves._newborn, rival_kinds(1.6, width=3e-5)
    monkeypatch.setattr(search.ComponentSearch, "_take_in", blind)
    monkeypatch.setattr(local_moves, "_newborn", only_wide)
    sampler = ptmpi.samplers.auto().suited_to(model)
    result = ptmpi.sample(model, replace(sampler, adjustments=()), seed=1, max_evaluations=1_000_000, progress=False)
    assert abs(result.log_evidence - np.logaddexp(*log_evidences)) < 4 * result.log_evidence_error < 0.1


def test_exchanges_and_leaps_between_ordinary_modes_stay_exact_and_a_wrong_ratio_does_not(monkeypatch):
    rig = ComponentRig(ptmpi.samplers.auto(chains=3, search="local"), two_kinds(), warmup=250)
    rig.kernel.proposal.state.has_ordinary_modes = True
    applies, right = ComponentMoves._applies, local_moves.log_birth_density
    leaps = local_moves.exchange, local_moves.replacement
    monkeypatch.setattr(ComponentMoves, "_applies", lambda *each: applies(*each) and each[1].propose in leaps)
    turns = rig.turns(12)
    for move in ("exchange kinds", "ordinary"):
        drift, moved = rig.drift(turns[move], 3000)
        assert drift < CHANCE_LIMIT and moved.mean() > 0.3, move
    monkeypatch.setattr(local_moves, "log_birth_density", lambda *arguments: 0.7 * right(*arguments))
    assert all(rig.drift(turns[move], 3000)[0] > CHANCE_LIMIT for move in ("exchange kinds", "ordinary"))


def test_a_whole_search_gives_the_same_draws_on_several_ranks_and_after_pauses(tmp_path, monkeypatch):
    alone = component_job.run_to_the_end_of_the_search(tmp_path / "alone")
    assert alone.converged and 0 < alone.info.search["ordinary_bound"] < 1
    ended = mpiexec(2, component_job.__file__, tmp_path / "ranks", "whole", timeout=300)
    assert ended.returncode == 0, ended.stderr
    job.assert_identical(tmp_path / "ranks", alone.path)

    looks, has_advanced, advance = iter(range(1, 10**9)), [], OrdinarySearch.advance

    def reason(self):
        """Now and then, and after each step in the ordinary parameters."""
        return "max_time" if (has_advanced and has_advanced.pop()) or not next(looks) % 97 else None

    monkeypatch.setattr(OrdinarySearch, "advance", lambda *each: (advance(*each), has_advanced.append(True)))
    monkeypatch.setattr(Interrupts, "reason", reason)
    monkeypatch.setattr(Interrupts, "leave", lambda *_: None)
    while component_job.run_to_the_end_of_the_search(tmp_path / "paused").status == "paused":
        pass
    job.assert_identical(tmp_path / "paused", alone.path)
