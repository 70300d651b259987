"""A run names a parameter whose gradient is wrong, and takes no noise or rounding for that."""

import numpy as np
import pytest
from scipy import stats

import ptmpi

WIDTHS = np.geomspace(0.03, 1, 6)
FOURTH = np.arange(6) == 3


def log_likelihood(x):
    return -((x / WIDTHS) ** 2).sum(axis=1) / 2


def gradient(x):
    return -x / WIDTHS**2


def noisy(function):
    rng = np.random.default_rng(0)
    return lambda x: rng.normal(function(x), 0.3)


def warnings_of(log_likelihood, gradient):
    model = ptmpi.Model(log_likelihood, [stats.norm()] * 6, vectorized=True, gradient=gradient)
    result = ptmpi.sample(model, "lmc", start=np.zeros(6), warmup=40, draws=16, seed=1, progress=False)
    return [warning for warning in result.info.warnings if "gradient" in warning]


@pytest.mark.parametrize("factor", [-1, 0, 2, np.nan])
def test_a_wrong_entry_is_named(factor):
    (warning,) = warnings_of(log_likelihood, lambda x: gradient(x) * np.where(FOURTH, factor, 1))
    assert "as in 'x3'" in warning


@pytest.mark.parametrize(
    "functions",
    [
        (log_likelihood, gradient),
        (noisy(log_likelihood), gradient),
        (log_likelihood, noisy(gradient)),
        (lambda x: log_likelihood(x).round(2), gradient),
        (lambda x: (log_likelihood(x) - 300).astype(np.float32), gradient),
        (lambda x: np.where(x[:, 5] < 0.1, log_likelihood(x), -np.inf), gradient),
        (lambda x: 0 * x[:, 0], np.zeros_like),
    ],
    ids=["exact", "noisy", "noisy gradient", "rounded", "single precision", "wall", "flat"],
)
def test_a_right_gradient_passes(functions):
    assert not warnings_of(*functions)
