"""Each swap scheme, under real MPI, against the exact law of every chain."""

import numpy as np
import pytest
from known_laws import MOST_ERRORS, errors_off, worst_quantile

import ptmpi
from ptmpi.tempering import swaps

pytestmark = pytest.mark.mpi(min_size=2)

LADDER = {"chains": 4, "max_temperature": 40}
SCHEMES = {
    "random_pair": lambda: ptmpi.samplers.parallel(**LADDER),
    "even_odd": lambda: ptmpi.samplers.parallel(**LADDER, swap_scheme="even_odd"),
    "hierarchical": lambda: ptmpi.samplers.hierarchical(**LADDER),
}
GRID = np.linspace(-25, 25, 100_001)


def log_likelihood(x):
    """A fifth of it in a narrow mode, and the rest in a wide one far away."""
    x = x[..., 0]
    return np.logaddexp(np.log(0.2 / 0.3) - ((x + 4) / 0.3) ** 2 / 2, np.log(0.8 / 0.6) - ((x - 4) / 0.6) ** 2 / 2)


def log_prior(x):
    return -((x[..., 0] / 5) ** 2) / 2 - np.log(5 * np.sqrt(2 * np.pi))


def tempered_cdf(beta):
    mass = np.exp(beta * log_likelihood(GRID[:, None]) + log_prior(GRID[:, None])).cumsum()
    return lambda x: np.interp(x, GRID, mass / mass[-1])


def run(scheme):
    prior = ptmpi.Prior(log_prior, lambda n, rng: rng.normal(0, 5, (n, 1)), ["x"], vectorized=True)
    model = ptmpi.Model(log_likelihood, prior, vectorized=True)
    options = {"warmup": 500, "draws": 1000, "replicas": 100, "keep_hot": True, "progress": False}
    result = ptmpi.sample(model, SCHEMES[scheme](), seed=1, **options)
    laws = [tempered_cdf(beta)(result.subset(chain=chain).draws) for chain, beta in enumerate(result.betas)]
    return result, [worst_quantile(uniform) for uniform in laws]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_chain_follows_its_own_tempered_law(scheme):
    result, misses = run(scheme)
    assert max(misses) < MOST_ERRORS
    assert errors_off(result["x"] < 0, tempered_cdf(1)(0)) < MOST_ERRORS
    # Replicas that stayed in their modes would scatter by 0.4, and widen the errors above enough to pass anything.
    assert (result["x"] < 0).mean(axis=1).std() < 0.1


def test_a_wrong_swap_rule_is_caught(monkeypatch):
    right = swaps.swap_log_ratio
    monkeypatch.setattr(swaps, "swap_log_ratio", lambda *arguments: right(*arguments) / 2)
    assert max(run("even_odd")[1]) > MOST_ERRORS
