"""Posteriors that can be drawn from exactly at any temperature, and a rig that applies a tuned kernel to such draws."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import stats

import ptmpi
from ptmpi.core.layout import Layout
from ptmpi.core.points import Walkers
from ptmpi.core.randomness import Randomness
from ptmpi.core.target import Target

LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]
# Some 30,000 statistics are tested in all. Chance takes one of them this far once in 60 sets of seeds.
CHANCE_LIMIT = 5.0


def awkward_log_likelihood(x):
    edge, lower, upper, phase, scale, count = x.T
    value = -3 * edge - (lower - upper - edge) ** 2 / 4 + 1.5 * (np.cos(phase - 0.3) - 1) - (scale - edge - 1) ** 2 / 2
    # A hole, in which the likelihood is 0.
    return np.where(np.abs(upper - 0.9) < 0.05, -np.inf, value - (count - 2) ** 2 / 4)


def awkward_gradient(x):
    edge, lower, upper, phase, scale, _ = x.T
    gap, excess = (lower - upper - edge) / 2, scale - edge - 1
    return np.column_stack([gap + excess - 3, -gap, gap, -1.5 * np.sin(phase - 0.3), -excess, 0 * edge])


def poor_surrogate(x):
    """Wrong in shape everywhere, and -inf or NaN over much of the posterior."""
    return np.select([x[:, 0] < 0.1, x[:, 1] < -1], [-np.inf, np.nan], 2 * np.sin(3 * x[:, 2]) - 6 * x[:, 0])


@cache
def awkward():
    """Mass against a bound, against a constraint and across a period's seam; a scale, an integer, and a hole."""
    priors = {"edge": stats.uniform(0, 1), "lower": stats.norm(0, 1), "upper": stats.norm(0, 1)}
    priors |= {"phase": stats.uniform(0, 2 * np.pi), "scale": stats.lognorm(0.7), "count": stats.randint(0, 5)}
    options = {"constraints": [("lower", "upper")], "periodic": ["phase"], "surrogate": poor_surrogate}
    return ptmpi.Model(awkward_log_likelihood, priors, vectorized=True, gradient=awkward_gradient, **options)


@cache
def curved():
    """A curved ridge, and two modes that differ only in their labels."""

    def log_likelihood(x):
        return -((x[:, 1] - x[:, 0] ** 2) ** 2) / 0.01 - (np.abs(x[:, 2] - x[:, 3]) - 1.8) ** 2 / 0.5

    priors = {"along": stats.norm(0, 1), "across": stats.norm(1, 2), "one": stats.norm(), "other": stats.norm()}
    return ptmpi.Model(log_likelihood, priors, vectorized=True)


@cache
def two_curves():
    """Two modes of unequal weight, whose ridges curve opposite ways."""

    def log_likelihood(x):
        return -((x[:, 1] - np.sign(x[:, 2]) * x[:, 0] ** 2) ** 2) / 0.02 - (np.abs(x[:, 2]) - 1) ** 2 / 0.1

    priors = {"along": stats.norm(0, 1), "across": stats.norm(0, 2), "side": stats.norm(0.3, 1)}
    return ptmpi.Model(log_likelihood, priors, vectorized=True)


@cache
def dependent_pairs():
    """Thirteen parameters: a ridge between two that are far apart in the order, one of them a scale."""
    priors = {f"x{i}": stats.lognorm(0.5) if i == 1 else stats.uniform(0, 2 + i / 10) for i in range(13)}
    return ptmpi.Model(lambda x: -8 * (x[:, 1] - x[:, 9]) ** 2 - x[:, 4] * x[:, 5], priors, vectorized=True)


@cache
def funnel():
    """Two group effects about a mean, with a spread that may vanish."""

    def log_prior(x):
        return stats.norm.logpdf(x[:, 1]) + stats.norm.logpdf(x[:, 2:], x[:, 1:2], x[:, :1]).sum(axis=1)

    def draw(n, rng):
        spread, mean = rng.random((n, 1)), rng.normal(size=(n, 1))
        return np.hstack([spread, mean, mean + spread * rng.normal(size=(n, 2))])

    prior = ptmpi.Prior(log_prior, draw, ["spread", "mean", "a", "b"], bounds={"spread": (0, 1)}, vectorized=True)
    return ptmpi.Model(lambda x: -((x[:, 2] - 1) ** 2) - x[:, 3] ** 2, prior, vectorized=True)


@cache
def many_parameters(stiffness):
    """Past the size at which chains have covariances of their own."""

    def log_likelihood(x):
        total = x[:, :9].sum(axis=1)
        return -stiffness * total**2 / 2, np.outer(-stiffness * total, np.arange(210) < 9)

    return ptmpi.Model(log_likelihood, [stats.norm()] * 209 + [stats.uniform()], vectorized=True, gradient=True)


@cache
def _prior_draws(model):
    rng = np.random.default_rng(0)
    x = model.draw_prior(min(500_000, 2_000_000 // model.ndim), rng)
    return x, model.evaluate(x).log_likelihood, np.log(rng.random(len(x)))


def exact_draws(model, beta, count):
    """By rejection from the prior: these log likelihoods are never above 0."""
    x, log_likelihood, log_uniform = _prior_draws(model)
    with np.errstate(invalid="ignore"):
        rows = np.flatnonzero(log_uniform < beta * log_likelihood)[:count]
    assert len(rows) == count
    return x[rows]


class Rig:
    """A sampler's kernel as a short warm-up has left it, with no swaps."""

    def __init__(self, sampler, model, **run):
        self.sampler, self.model = replace(sampler.suited_to(model), adjustments=()), model
        ptmpi.sample(model, self.sampler, seed=1, progress=False, **({"draws": 1, "warmup": 100} | run))
        self.kernel, self.betas = self.sampler.kernel, self.sampler.ladder.betas
        self.target = Target(model)

    def exact(self, replicas):
        points = self.target.evaluate(np.concatenate([exact_draws(self.model, beta, replicas) for beta in self.betas]))
        layout = Layout(len(self.betas), replicas)
        walkers = Walkers(points, layout, range(layout.rows), Randomness(2))
        walkers.beta[:] = self.betas[walkers.chain]
        return walkers

    def step(self, walkers, scan):
        walkers.random.source.start_scan(scan)
        with np.errstate(all="ignore"):
            return self.kernel.step(walkers, self.target)

    def turns(self, repeats):
        """By move, a few scans in which it is made, each with the chains that make it. No position has a say."""
        if len(self.kernel.moves) == 1:
            return {self.kernel.moves[0]: [(scan, np.ones(len(self.betas), bool)) for scan in range(repeats)]}
        walkers, turns, made = self.exact(1), {}, np.zeros((len(self.kernel.moves), len(self.betas)), int)
        for scan in range(400):
            moves = self.step(walkers, scan).move + np.zeros(len(walkers), int)
            for move in np.unique(moves):
                if (chains := (moves == move) & (made[move] < repeats)).any():
                    turns.setdefault(self.kernel.moves[move], []).append((scan, chains))
                    made[move] += chains
        return turns

    def drift(self, turns, replicas=3000, heat=1.0):
        """The largest change that these turns make in the law of exact draws, in standard errors, and who moved."""
        walkers = self.exact(replicas)
        before = walkers.table.copy()
        walkers.beta /= heat
        for scan, chains in turns:
            walkers.active[:] = chains[walkers.chain]
            self.step(walkers, scan)
        fresh = self.target.evaluate(walkers.x)
        assert np.allclose(walkers.log_density(), fresh.log_density(), rtol=1e-12), (
            "a walker's densities are not its own"
        )
        changes = self._below_quantiles(walkers.table, before) - self._below_quantiles(before, before)
        scores = np.abs(changes.sum(axis=2)) / np.sqrt(np.abs(changes).sum(axis=2) + 1)
        return scores.max(), (walkers.x != before[:, : self.model.ndim]).any(axis=1)

    def distance_after(self, scans, replicas=200):
        """How far copies of one point are from the exact law after some scans, in standard errors."""
        walkers = self.exact(replicas)
        walkers.table[:] = walkers.table[0]
        for scan in range(scans):
            self.step(walkers, scan)
        shares = self._below_quantiles(walkers.table, self.exact(3000).table).mean(axis=2)
        levels = np.array(LEVELS)[:, None, None]
        return (np.abs(shares - levels) / np.sqrt(levels * (1 - levels) * (1 / replicas + 1 / 3000))).max()

    def _below_quantiles(self, table, reference):
        """By level, chain, walker, and then parameter or log likelihood."""
        columns = self.model.ndim + 1
        values, reference = (each[:, :columns].reshape(len(self.betas), -1, columns) for each in (table, reference))
        return (values < np.quantile(reference, LEVELS, axis=1, keepdims=True)).astype(np.int8)
