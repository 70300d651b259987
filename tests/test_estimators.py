"""Stepping stones and correlation times, against known answers."""

import numpy as np
import pytest
from scipy import signal, stats

from ptmpi.estimators.bridge import log_normalisers, stepping_stones
from ptmpi.estimators.correlation import chance_ratio, correlation_time


def test_stepping_stones_give_each_chains_normaliser():
    """A standard normal prior and the likelihood exp(-99 x² / 2), with samples of unequal size."""
    rng, precisions = np.random.default_rng(0), np.geomspace(100, 1, 6)
    values = [-49.5 / precision * rng.chisquare(1, 4000 + 999 * k) - 1e4 for k, precision in enumerate(precisions)]
    betas = (precisions - 1) / 99
    error = np.sqrt(sum(side.error**2 for step in stepping_stones(betas, values) for side in step))
    exact = np.log(100 / precisions) / 2 + 1e4 * (1 - betas)
    assert error < 0.02 and log_normalisers(betas, values) == pytest.approx(exact, abs=4 * error, rel=0)


def test_chains_that_do_not_overlap_give_a_finite_step_with_no_terms():
    ((colder, _),) = stepping_stones(np.array([1.0, 0.0]), [np.array([-1.0, 0]), np.array([-1e9, -2e9])])
    assert colder.terms == 0 and -1e9 < colder.log_value < -1


@pytest.mark.parametrize("columns", [1, 200])
@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_the_correlation_time_is_that_of_the_slowest_column(rho, columns):
    values = np.random.default_rng(0).standard_normal((700, 64, columns))
    values[..., 0] = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], values[..., 0], axis=0)
    # The indicator of the median has the autocorrelation (2 / π) arcsin(ρᵏ) at lag k.
    exact = 1 + 4 / np.pi * np.arcsin(rho ** np.arange(1, 500)).sum()
    assert 0.5 * exact < correlation_time(values[100:]) < 1.4 * exact


def test_stuck_walkers_have_a_correlation_time_near_the_length_of_the_series():
    assert correlation_time(np.tile(np.arange(32.0)[:, None], (100, 1, 1))) > 60


def test_the_chance_ratio_is_exact_for_few_degrees_of_freedom():
    assert stats.chi2.sf(chance_ratio(1, 0.002), 1) == pytest.approx(0.002)
