"""Each form of prior, through the whole engine, against its closed-form evidence and mean."""

import numpy as np
import pytest
from scipy import special, stats

import ptmpi

SCALE = 1e-25


def normal(x):
    return -0.5 * ((x - 1) ** 2 + np.log(2 * np.pi)).sum(axis=1)


def joint():
    law = stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])
    prior = ptmpi.Prior(law.logpdf, lambda n, rng: law.rvs(n, rng), 2, vectorized=True)
    log_evidence = stats.multivariate_normal.logpdf([1, 1], cov=law.cov + np.eye(2))
    return ptmpi.Model(normal, prior, vectorized=True), log_evidence, 0.6


def cube():
    prior = ptmpi.Prior.from_unit_cube(special.ndtri, 2, vectorized=True)
    return ptmpi.Model(normal, prior, vectorized=True), 2 * stats.norm.logpdf(1, 0, np.sqrt(2)), 0.5


def ordered():
    """The likelihood is symmetric, so the order leaves the evidence as it is. The lesser of two is lower by sd/√π."""
    model = ptmpi.Model(normal, [stats.norm()] * 2, constraints=[("x0", "x1")], vectorized=True)
    return model, cube()[1], 0.5 - np.sqrt(0.5 / np.pi)


def integer():
    k = np.arange(40)
    mass = stats.poisson.pmf(k, 3) * stats.norm.pdf(k, 1)
    return ptmpi.Model(normal, [stats.poisson(3)], vectorized=True), np.log(mass.sum()), np.average(k, weights=mass)


def log_posterior():
    model = ptmpi.Model.from_log_posterior(
        lambda x: normal(x / SCALE), [(SCALE, None), (None, None)], start=[2 * SCALE, SCALE], vectorized=True
    )
    return model, np.log(0.5 * SCALE**2), SCALE * (1 + np.sqrt(2 / np.pi))


@pytest.mark.parametrize("case", [joint, cube, ordered, integer, log_posterior])
def test_evidence_and_mean(case):
    model, log_evidence, mean = case()
    result = ptmpi.sample(model, seed=1, max_evaluations=60_000, progress=False)
    assert result.log_evidence_error < 0.05
    assert result.log_evidence == pytest.approx(log_evidence, abs=4 * result.log_evidence_error)
    first = result["x0"]
    assert abs(first.mean() - mean) < 4 * first.std() / np.sqrt(result.verdict.ess)
