import numpy as np
import pytest
from made_runs import run_of
from scipy import stats

from ptmpi.analysis import Result

COUNT = 20_000


def modes_of(draws, **fields):
    return Result(run_of(draws.T.reshape(draws.shape[1], 4, 1, -1), **fields)).modes


def single_groups():
    rng = np.random.default_rng(0)
    z, angle = rng.standard_normal((COUNT, 10)), rng.uniform(0, 2 * np.pi, COUNT)
    return {
        "normal": rng.standard_normal((COUNT, 100)),
        "cauchy": rng.standard_cauchy((COUNT, 5)),
        "decades": np.exp(rng.uniform(-30, 30, (COUNT, 3))),
        "lognormal": np.exp(5 * z),
        "banana": np.hstack([z[:, :5], z[:, :5] ** 2 + 0.05 * z[:, 5:]]),
        "funnel": np.column_stack([z[:, 0], z[:, 1:] * np.exp(1.5 * z[:, :1])]),
        "ring": np.column_stack([np.cos(angle), np.sin(angle)]) * (1 + 1e-4 * z[:, :1]),
        "waiting": np.repeat(z[:200], 100, 0),
        "rounded": z[:, :4].round(1),
        "shares": rng.dirichlet([3, 4, 5], COUNT),
        "constant": np.ones((COUNT, 2)),
    }


@pytest.mark.parametrize("kind", single_groups())
def test_one_group_is_not_split(kind):
    assert [mode.weight for mode in modes_of(single_groups()[kind])] == [1]


def test_integers_and_the_seam_of_an_angle_are_not_gaps():
    rng = np.random.default_rng(1)
    draws = np.column_stack([rng.poisson(3, COUNT), rng.vonmises(0, 20, COUNT) % (2 * np.pi)])
    assert len(modes_of(draws, integer=["x0"], periodic={"x1": [0, 2 * np.pi]})) == 1
    assert len(modes_of(draws, integer=["x0"])) == 2


@pytest.mark.parametrize("ndim", [1, 10, 60])
def test_weights_of_unequal_modes(ndim):
    rng, weights = np.random.default_rng(2), np.array([0.6, 0.3, 0.085, 0.015])
    direction = np.ones(ndim) / np.sqrt(ndim)
    places = 14.0 * rng.choice(4, COUNT, p=weights)
    modes = modes_of((places[:, None] * direction + rng.standard_normal((COUNT, ndim))) * np.geomspace(1e-9, 1e9, ndim))
    assert len(modes) == 4
    for mode, weight in zip(modes, weights, strict=True):
        assert mode.weight_error == pytest.approx(np.sqrt(weight * (1 - weight) / COUNT), rel=0.8)
        assert mode.weight == pytest.approx(weight, abs=4 * mode.weight_error)
        assert mode.replicas == 4


def test_a_grid_of_modes():
    rng = np.random.default_rng(3)
    draws = rng.integers(0, 5, (COUNT, 2)) + rng.normal(0, 0.03, (COUNT, 2))
    modes = modes_of(draws, log_likelihood=stats.norm.logpdf(draws - draws.round(), 0, 0.03).sum(1).reshape(4, 1, -1))
    points = np.array([list(mode.point.values()) for mode in modes])
    assert len(modes) == len(np.unique(points.round(), axis=0)) == 25
    assert np.abs(points - points.round()).max() < 0.01
