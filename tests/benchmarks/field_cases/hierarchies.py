"""Hierarchical models with a gradient, as a user of Stan would write them. All data are simulated.

Each function returns the model, a grid, and by name the log marginal density of some scales' logs on that grid.
"""

import numpy as np
from scipy import special, stats

import ptmpi

POSITIVE, FREE = (0, None), (None, None)
LOG_SCALES = np.linspace(-14, 5, 1901)
SCALES = np.exp(LOG_SCALES)[:, None]


def _model(density, bounds):
    start = [1.0 if each == POSITIVE else 0.0 for each in bounds.values()]
    quiet = np.errstate(all="ignore")(density)
    return ptmpi.Model.from_log_posterior(quiet, bounds, start=start, vectorized=True, gradient=True)


def _series(name, count, bounds):
    return {f"{name}{number}": bounds for number in range(count)}


def schools(count=30):
    """Centred normal effects whose spread may well be 0, under a half-Cauchy prior."""
    rng = np.random.default_rng(1)
    error = rng.uniform(0.7, 2, count)
    y = rng.normal(1, np.hypot(0.5, error))

    def density(x):
        mean, spread, effect = x[:, :1], x[:, 1:2], x[:, 2:]
        z, misfit = (effect - mean) / spread, (y - effect) / error
        value = -(z**2 + misfit**2).sum(1) / 2 - (count * np.log(spread) + np.log1p(spread**2) + mean**2 / 50)[:, 0]
        by_spread = ((z**2).sum(1, keepdims=True) - count) / spread - 2 * spread / (1 + spread**2)
        return value, np.hstack(
            [(z / spread).sum(1, keepdims=True) - mean / 25, by_spread, misfit / error - z / spread]
        )

    weight = 1 / (error**2 + SCALES**2)
    precision = weight.sum(1) + 1 / 25
    marginal = (np.log(weight).sum(1) - np.log(precision) - weight @ y**2 + (weight @ y) ** 2 / precision) / 2
    bounds = {"mean": FREE, "spread": POSITIVE} | _series("effect", count, FREE)
    return _model(density, bounds), {"spread": marginal + LOG_SCALES - np.log1p(SCALES[:, 0] ** 2)}


def rates(count=200):
    """Poisson counts, mostly small, whose positive rates share a gamma law."""
    rng = np.random.default_rng(2)
    exposure = rng.uniform(0.3, 3, count)
    y = rng.poisson(exposure * rng.gamma(3, 1 / 3, count))

    def density(x):
        shape, mean, rate = x[:, 0], x[:, 1], x[:, 2:]
        logs, total, decay = np.log(rate).sum(1), rate.sum(1), shape / mean
        value = np.log(rate) @ y - rate @ exposure + (shape - 1) * logs - decay * total - shape / 10 - mean
        value += count * (shape * np.log(decay) - special.gammaln(shape))
        by_shape = logs - total / mean + count * (np.log(decay) + 1 - special.digamma(shape)) - 0.1
        by_rate = (y + shape[:, None] - 1) / rate - exposure - decay[:, None]
        return value, np.column_stack([by_shape, decay * (total / mean - count) - 1, by_rate])

    table = [
        stats.nbinom.logpmf(y, SCALES, SCALES / (SCALES + mean * exposure)).sum(1) - mean
        for mean in np.linspace(0.6, 1.6, 41)
    ]
    marginal = special.logsumexp(table, axis=0) + LOG_SCALES - SCALES[:, 0] / 10
    return _model(density, {"shape": POSITIVE, "mean": POSITIVE} | _series("rate", count, POSITIVE)), {
        "shape": marginal
    }


def variances(groups=8, size=5):
    """More scales than a coupling takes hyperparameters, each of a few centred effects."""
    y = np.random.default_rng(3).normal(0, np.hypot(1, np.geomspace(0.2, 3, groups))[:, None], (groups, size))

    def density(x):
        spread, effect = x[:, :groups], x[:, groups:].reshape(-1, groups, size)
        z, log = effect / spread[..., None], np.log(spread)
        value = -(z**2 + (y - effect) ** 2).sum((1, 2)) / 2 - ((size + 1) * log + log**2 / 2).sum(1)
        by_effect = y - effect - z / spread[..., None]
        return value, np.hstack([((z**2).sum(2) - size - 1 - log) / spread, by_effect.reshape(len(x), -1)])

    marginals = {
        f"spread{group}": stats.norm.logpdf(y[group], 0, np.hypot(1, SCALES)).sum(1) - LOG_SCALES**2 / 2
        for group in range(groups)
    }
    return _model(density, _series("spread", groups, POSITIVE) | _series("effect", groups * size, FREE)), marginals


def horseshoe(count=20):
    """Sparse means, not centred, with half-Cauchy scales: one for each, and one for all."""
    y = np.random.default_rng(4).normal(np.where(np.arange(count) < 3, 5, 0))

    def density(x):
        scales, z = x[:, : count + 1], x[:, count + 1 :]
        width = scales[:, :1] * scales[:, 1:]
        misfit = y - width * z
        by_log = np.column_stack([(misfit * width * z).sum(1), misfit * width * z])
        value = -(misfit**2 + z**2).sum(1) / 2 - np.log1p(scales**2).sum(1)
        return value, np.hstack([by_log / scales - 2 * scales / (1 + scales**2), misfit * width - z])

    local = np.geomspace(1e-6, 1e9, 300)
    each = [stats.norm.pdf(value, 0, np.hypot(1, SCALES * local)) @ (local / (1 + local**2)) for value in y]
    marginal = np.log(each).sum(0) + LOG_SCALES - np.log1p(SCALES[:, 0] ** 2)
    bounds = {"global": POSITIVE} | _series("local", count, POSITIVE) | _series("z", count, FREE)
    return _model(density, bounds), {"global": marginal}


def outliers(count=299):
    """Centred effects with Student-t tails, each measured about as well as they differ."""
    rng = np.random.default_rng(5)
    y = rng.normal(0.7 * rng.standard_t(3, count))

    def density(x):
        spread, effect = x[:, :1], x[:, 1:]
        pull = 4 * effect / (3 * spread**2 + effect**2)
        value = -(2 * np.log1p((effect / spread) ** 2 / 3) + (y - effect) ** 2 / 2).sum(1)
        by_spread = ((pull * effect).sum(1, keepdims=True) - count) / spread - 1
        return value - (count * np.log(spread) + spread)[:, 0], np.hstack([by_spread, y - effect - pull])

    # Student's law is a normal one whose precision is χ² / 3.
    precision = np.geomspace(1e-5, 20, 80)
    weight = stats.gamma.pdf(precision, 1.5, scale=1 / 1.5) * precision
    each = [stats.norm.pdf(value, 0, np.sqrt(1 + SCALES**2 / precision)) @ weight + 1e-300 for value in y]
    marginal = np.log(each).sum(0) + LOG_SCALES - SCALES[:, 0]
    return _model(density, {"spread": POSITIVE} | _series("effect", count, FREE)), {"spread": marginal}


HIERARCHIES = {each.__name__: each for each in (schools, rates, variances, horseshoe, outliers)}
LEVELS = np.array([0.01, 0.1, 0.5, 0.9, 0.99])


def shares_below_quantiles(draws, log_marginal):
    """The shares of a scale's draws below its true quantiles at LEVELS."""
    mass = special.softmax(log_marginal)
    quantiles = np.interp(LEVELS, mass.cumsum() - mass / 2, LOG_SCALES)
    return (np.log(draws).reshape(-1, 1) < quantiles).mean(axis=0)
