"""Whole runs with components: on any ranks, across pauses, and on posteriors that invite a confident wrong answer."""

import component_job
import job
import numpy as np
import pytest
from component_models import ComponentRig, burst, hidden_lines, needles, two_kinds
from exact_draws import CHANCE_LIMIT
from launching import mpiexec
from scipy import special, stats

import ptmpi
from ptmpi.components import local_moves, tuner
from ptmpi.job.interrupts import Interrupts


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return component_job.run(tmp_path_factory.mktemp("alone"))


@pytest.mark.parametrize("ranks", [2, 5])
def test_the_draws_are_the_same_on_any_number_of_ranks(alone, tmp_path, ranks):
    assert {"independent", "joint step", "split or merge"} < set(alone.move_acceptance)
    ended = mpiexec(ranks, component_job.__file__, tmp_path, timeout=300)
    assert ended.returncode == 0, ended.stderr
    job.assert_identical(tmp_path, alone.path)


def test_the_draws_are_the_same_with_processes(alone, tmp_path):
    job.assert_identical(component_job.run(tmp_path, processes=2, call_timeout=600).path, alone.path)


def test_the_draws_are_the_same_after_pauses(alone, tmp_path, monkeypatch):
    looks, jobs = iter(range(1, 10**9)), 1
    monkeypatch.setattr(Interrupts, "reason", lambda self: None if next(looks) % 47 else "max_time")
    monkeypatch.setattr(Interrupts, "leave", lambda *_: None)
    while component_job.run(tmp_path).status == "paused":
        jobs += 1
    assert jobs > 5
    job.assert_identical(tmp_path, alone.path)


def test_many_splits_and_merges_stay_exact_and_a_wrong_ratio_does_not(monkeypatch):
    rig = ComponentRig(ptmpi.samplers.auto(chains=3, search="local"), two_kinds(), warmup=250)
    turns = rig.turns(100)["split or merge"]
    assert rig.drift(turns, 4000)[0] < CHANCE_LIMIT
    monkeypatch.setattr(local_moves.Amplitude, "log_jacobian", lambda *_: 0.0)
    assert rig.drift(turns, 4000)[0] > CHANCE_LIMIT


def test_needles_are_found_and_weighed():
    """Each holds a ten-thousandth of one component's prior."""
    model, counts, chances = needles()
    result = ptmpi.sample(model, seed=1, ess=1500, progress=False)
    assert result.converged
    for each in result.counts()[:5]:
        assert abs(each.probability - counts[each.count]) < 4 * each.error < 0.08
    clusters = result.clusters()
    assert [round(each.quantiles["place"][0.5], 3) for each in clusters] == [0.2, 0.55, 0.8]
    for each, chance in zip(clusters, chances, strict=True):
        assert abs(each.chance - chance) < 4 * each.error + 0.002 < 0.08


def test_counts_that_differ_in_every_component_are_weighed():
    """One component at 0, or two at ±1, and nothing between: no birth or death leads from one to the other."""
    width = 0.01

    def log_likelihood(p):
        x, count = p["c"]["x"], p["c"]["used"].sum(axis=1)
        one, two = x[:, 0] ** 2, (x.min(axis=1) + 1) ** 2 + (x.max(axis=1) - 1) ** 2
        return np.where(count == 1, -0.5 * one / width**2, -0.5 * two / width**2 + np.log(100))

    kind = ptmpi.Components({"x": stats.uniform(-2, 4)}, stats.randint(1, 3))
    model = ptmpi.Model(log_likelihood, {"c": kind}, by_name=True, vectorized=True)
    result, share = ptmpi.sample(model, seed=1, ess=1500, progress=False), width * np.sqrt(2 * np.pi) / 4
    second = result.counts()[1]
    assert result.converged and abs(second.probability - special.expit(np.log(200 * share))) < 4 * second.error < 0.08


def test_a_search_that_the_budget_cut_short_is_not_called_converged_and_goes_on(tmp_path):
    model, counts, _ = needles()
    short = ptmpi.sample(model, seed=1, max_evaluations=12_000, output=tmp_path, progress=False)
    assert not short.converged and not short.verdict.searched
    result = ptmpi.sample(model, seed=1, max_evaluations=1_000_000, ess=500, output=tmp_path, progress=False)
    assert result.converged and len(result.clusters()) == 3
    assert all(abs(each.probability - counts[each.count]) < 4 * each.error for each in result.counts()[1:4])


def test_components_that_pay_only_once_the_noise_level_has_fallen_are_found_and_the_run_converges():
    result = ptmpi.sample(hidden_lines(), seed=1, ess=400, max_evaluations=400_000, progress=False)
    assert result.converged and result.counts()[3].probability > 0.99
    ladder, bridge = result.default_evidence.estimates
    assert abs(ladder.log_evidence - bridge.log_evidence) < 4 * ladder.error < 2.5


# The evidences are from a recursion over all places of the change points.
@pytest.mark.parametrize(("height", "log_evidence"), [(5.2, 1.12), (7.0, 21.921)])
def test_change_points_that_pay_only_as_a_pair_are_weighed(height, log_evidence):
    result = ptmpi.sample(burst(height), seed=2, ess=400, max_evaluations=500_000, progress=False)
    assert result.converged and result.counts()[0].probability < 0.01
    assert abs(result.log_evidence - log_evidence) < 4 * result.log_evidence_error + 0.005 < 0.15


def test_draws_from_the_fit_to_a_phase_transition_keep_hot_chains_exact(monkeypatch):
    monkeypatch.setattr(tuner, "LEAST_SWAP_RATE", 1.0)
    rig = ComponentRig(ptmpi.samplers.auto(chains=3, search="local"), two_kinds(), warmup=250)
    drift, moved = rig.drift([(scan, chains) for scan, chains in rig.turns(10)["independent"] if chains[1]], 3000)
    assert drift < CHANCE_LIMIT and moved[3000:6000].mean() > 0.3


def test_splits_into_amplitudes_of_both_signs_are_made_and_stay_exact():
    def log_likelihood(p):
        lines = p["lines"]
        shapes = (lines["height"] * lines["used"])[..., None] * np.exp(-((lines["place"][..., None] - [0, 1]) ** 2))
        return -0.5 * ((shapes.sum(axis=1) - [1.5, 0.5]) ** 2).sum(axis=1)

    lines = ptmpi.Components({"height": stats.norm(), "place": stats.uniform(-1, 3)}, stats.randint(1, 3))
    model = ptmpi.Model(log_likelihood, {"lines": lines}, by_name=True, vectorized=True)
    rig = ComponentRig(ptmpi.samplers.auto(chains=3, search="local"), model, warmup=250)
    turns, walkers = rig.turns(40)["split or merge"], rig.exact(500)
    assert rig.drift(turns, 4000)[0] < CHANCE_LIMIT
    single = walkers.x[:, 0].round() == 1
    rig.step(walkers, next(scan for scan, chains in turns if chains[0]))
    assert (single & (walkers.chain == 0) & (walkers.x[:, 1] * walkers.x[:, 2] < 0)).any()


def waves_that_may_cancel(phase):
    """The data say only that the waves sum to little, so pairs that cancel are common."""

    def log_likelihood(p):
        waves = p["waves"]
        size = waves["amplitude"] if "amplitude" in waves else np.exp(waves["log_amplitude"])
        angle = waves["rate"][..., None] * [0, 1] + (waves["phase"][..., None] if phase else 0.5)
        return -0.5 * (((size * waves["used"])[..., None] * np.sin(angle)).sum(axis=1) ** 2).sum(axis=1)

    fields = {"rate": stats.lognorm(0.3), "width": stats.expon()}
    if phase:
        fields |= {"log_amplitude": stats.uniform(-1, 3), "phase": stats.uniform(0, 2 * np.pi)}
    else:
        fields["amplitude"] = stats.norm(0, 3)
    priors = {"waves": ptmpi.Components(fields, stats.randint(1, 4))}
    return ptmpi.Model(log_likelihood, priors, by_name=True, vectorized=True, periodic=["waves.phase"] * phase)


@pytest.mark.parametrize("phase", [False, True])
def test_stretches_of_cancelling_pairs_stay_exact_and_a_wrong_ratio_does_not(phase, monkeypatch):
    rig = ComponentRig(ptmpi.samplers.auto(chains=3, search="local"), waves_that_may_cancel(phase), warmup=250)
    turns = rig.turns(30)["stretch pair"]
    drift, moved = rig.drift(turns, 4000)
    assert drift < CHANCE_LIMIT and moved.mean() > 0.3
    offer = local_moves.Turn.offer
    monkeypatch.setattr(local_moves.Turn, "offer", lambda turn, slots, ratio, can: offer(turn, slots, -ratio, can))
    assert rig.drift(turns, 4000)[0] > CHANCE_LIMIT


def test_steps_do_not_shrink_in_a_chain_that_seldom_has_a_component():
    """A walker with none cannot accept a step of any size."""
    lines = ptmpi.Components({"x": stats.norm()}, stats.binom(2, 0.1))
    model = ptmpi.Model(lambda p: -(p["c"]["x"] ** 2).sum(), {"c": lines}, by_name=True)
    rig = ComponentRig(ptmpi.samplers.auto(chains=3, search="local"), model, warmup=600)
    assert (rig.kernel.proposal.state.sizes[:2] > 0.5).all()
