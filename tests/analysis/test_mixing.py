import numpy as np
import pytest
from made_runs import correlated, run_of

from ptmpi.analysis import Result, mixing, selection
from ptmpi.analysis.mixing import array_mixing
from ptmpi.estimators.correlation import error_of_mean


@pytest.mark.parametrize(("rho", "shift", "stretch"), [(0, 0, 1), (0.9, 0, 1), (0.99, 0, 1), (0.5, 1, 1), (0.5, 0, 3)])
def test_agrees_with_arviz(rho, shift, stretch):
    from arviz_stats.base import array_stats

    x = correlated(np.random.default_rng(1), (4, 10_000), rho)
    x[0] = shift + stretch * x[0]
    ours = array_mixing(x[:, None])
    assert ours.r_hat - 1 == pytest.approx(array_stats.rhat(x) - 1, rel=0.15, abs=3e-4)
    theirs = np.array([array_stats.ess(x, method="bulk"), array_stats.ess(x, method="tail", prob=(0.05, 0.95))])
    ratios = [ours.ess_bulk, ours.ess_tail] / theirs
    # Where replicas disagree, their spread lowers ours further.
    least = 0.8 if (shift, stretch) == (0, 1) else 0.5
    assert np.all((ratios > least) & (ratios < 1.2))


@pytest.mark.parametrize("shape", [(1, 1, 200_001), (8, 30, 333), (100, 1, 500), (1, 4, 20_000)])
def test_effective_size_of_known_series(shape):
    x = correlated(np.random.default_rng(2), shape, 0.8)
    assert array_mixing(x).ess_bulk == pytest.approx(x.size / 9, rel=0.3)


def test_walkers_that_move_together_count_once():
    x = correlated(np.random.default_rng(3), (4, 1, 5000), 0.5)
    assert array_mixing(np.repeat(x, 20, 1)).ess_bulk == pytest.approx(x.size / 3, rel=0.25)


def test_walkers_of_one_replica_that_sit_apart_are_seen():
    x = np.random.default_rng(4).standard_normal((1, 4, 5000)) + np.array([0, 0, 9, 9])[:, None]
    assert array_mixing(x).ess < 20


def test_any_rising_transform_leaves_it_unchanged():
    x = correlated(np.random.default_rng(5), (4, 3, 1000), 0.7)
    assert array_mixing(x) == array_mixing(1e-200 * np.exp(20 * x))


@pytest.mark.parametrize("rare", [-1, 1])
def test_a_rare_value_on_either_side_is_measured(rare):
    x = rare * (np.random.default_rng(6).random((4, 1, 20_000)) < 0.002)
    assert array_mixing(x.astype(float)).ess_bulk == pytest.approx(x.size, rel=0.3)


def test_error_of_mean_matches_the_scatter_of_means():
    series = correlated(np.random.default_rng(7), (200, 8, 500), 0.9)
    scores = [each.mean() / error_of_mean(each) for each in series]
    assert 0.75 < np.std(scores) < 1.15


def test_reading_in_pieces_gives_the_same_numbers(monkeypatch):
    x = 1e9 + 1e-3 * correlated(np.random.default_rng(8), (1, 3, 2, 5003), 0.6)
    whole = Result(run_of(x)).estimates["x0"]
    for module in (selection, mixing):
        monkeypatch.setattr(module, "PIECE_VALUES", 1000)
    pieces = Result(run_of(x)).estimates["x0"]
    assert pieces.mean - 1e9 == pytest.approx((x - 1e9).mean(), abs=1e-6)
    assert pieces.sd == pytest.approx((x - 1e9).std(ddof=1), rel=1e-9)
    assert pieces.mc_error == pytest.approx(whole.mc_error, rel=1e-9)
    assert pieces.ess_bulk == pytest.approx(whole.ess_bulk, rel=0.02)
