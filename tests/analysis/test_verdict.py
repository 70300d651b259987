import numpy as np
import pytest
from made_runs import correlated, run_of, tempered

from ptmpi.analysis import Result, assess


def normal(*shape, rho=0.3):
    return correlated(np.random.default_rng(0), shape, rho)


def assert_refused(run, words):
    verdict = assess(run, None)
    assert not verdict.converged
    assert any(words in reason for reason in verdict.reasons), verdict.reasons
    assert Result(run).verdict == verdict
    assert Result(run).summary().startswith("Not converged")


@pytest.mark.parametrize(
    ("seeds", "shape"),
    [
        (60, {"ndim": 1, "share": 0.4, "walkers": 3}),
        (40, {"ndim": 3, "replicas": 1, "walkers": 1, "scans": 3000}),
        (2, {"ndim": 300, "walkers": 3, "scans": 200}),
    ],
)
def test_healthy_runs_pass(seeds, shape):
    assert sum(not assess(tempered(seed, **shape)[0], None).converged for seed in range(seeds)) <= seeds // 40


def test_integers_constants_and_flat_or_stepped_likelihoods_pass():
    x = normal(4, 4, 2, 1000)
    x[1], x[2], x[3] = np.round(x[1]), 7, 0.25
    for log_likelihood in (0.0, -1.0 * (x[0] > 3)):
        result = Result(run_of(x, log_likelihood, integer=["x1", "x2"]))
        assert result.converged
        assert "The same in every draw: x2, x3" in result.summary()


def test_a_posterior_on_one_integer_passes_only_if_walkers_moved():
    x = np.full((1, 4, 1, 500), 3.0)
    counts = {"integer": ["x0"], "move_attempts": {"walk": [2000]}}
    assert assess(run_of(x, move_accepts={"walk": [900]}, **counts), None).converged
    assert_refused(run_of(x, move_accepts={"walk": [0]}, **counts), "stuck")


def test_stuck_runs():
    assert_refused(run_of(np.ones((2, 4, 1, 1000))), "stuck")
    assert_refused(run_of(np.broadcast_to(normal(2, 4, 1, 1), (2, 4, 1, 1000))), "disagree")
    x = normal(2, 4, 1, 1000)
    x[1] = 0.5
    assert_refused(run_of(x, move_attempts={"walk": [4000]}, move_accepts={"walk": [900]}), "x1 never changed")


def test_a_replica_in_another_mode_or_of_another_width():
    for change in (lambda x: x + 8, lambda x: x / 4):
        x = normal(2, 8, 10, 500)
        x[1, 3] = change(x[1, 3])
        assert_refused(run_of(x, 0.0), "x1")


def test_many_walkers_that_stay_where_they_began():
    """Every replica has as many in each mode, so their averages agree and do not drift."""
    x = normal(1, 4, 500, 64)
    x[:, :, ::2] += 8
    assert_refused(run_of(x, 0.0), "where they began")
    assert assess(run_of(normal(1, 4, 500, 64), 0.0)).converged


def test_drift():
    assert_refused(run_of(normal(1, 1, 1, 20_000) + np.linspace(0, 1, 20_000)), "disagree")


@pytest.mark.parametrize("scans", [0, 1, 7, 8, 9, 40])
def test_short_runs(scans):
    assert_refused(run_of(normal(2, 2, 1, 100)[..., :scans]), "too short" if scans < 8 else "Too few")


def test_shortfall_is_the_growth_needed():
    verdict = assess(run_of(normal(1, 4, 1, 3000, rho=0.5), 0.0), 16_000)
    assert not verdict.converged
    assert verdict.shortfall == pytest.approx(4, rel=0.25)


def test_the_target_of_an_ess_stop_is_the_result_s_too():
    assert not Result(tempered(0, stopped_by="ess", stops={"ess": 1e6})[0]).converged
    capped = Result(tempered(0, stopped_by="max_evaluations", stops={"ess": 1e6})[0])
    assert not capped.converged
    assert "1,000,000 are needed" in capped.summary()
    assert capped.subset(warmup=1).converged


def test_warmup():
    assert_refused(tempered(0, warmup_cut_short=True)[0], "cut short")
    assert_refused(run_of(np.empty((2, 4, 1, 0)), stage="warmup", status="running"), "still in warm-up")


def test_round_trips():
    assert_refused(tempered(0, round_trips=[4] * 7 + [0])[0], "In 1 of 8 replicas")
    assert assess(tempered(0, round_trips=[])[0], None).converged
    assert_refused(tempered(0, round_trips=[], swap_accepts=[0] * 5)[0], "No swap")


@pytest.mark.parametrize("replicas", [1, 8])
@pytest.mark.parametrize("seed", range(5))
def test_hot_chains_that_run_away(replicas, seed):
    ladder = -(normal(3, replicas, 4000) ** 2)
    ladder[2] = -np.log1p((np.random.default_rng(seed).standard_normal((2, replicas, 4000)).cumsum(-1) ** 2).sum(0))
    run = run_of(normal(2, replicas, 1, 4000), ladder=ladder, betas=[1, 0.1, 0.01], round_trips=[3] * replicas)
    assert_refused(run, "hot chains")


def test_evidences_that_disagree():
    run, truth = tempered(0, weight_bias=-0.7)
    assert_refused(run, "log evidence disagree")
    assert abs(Result(run).log_evidence - truth) < 3 * Result(run).log_evidence_error
