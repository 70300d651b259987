"""The eight posteriors on which ptmpi is tuned."""

from functools import cache
from pathlib import Path

import numpy as np
from scipy import stats

from .grids import Cells
from .problem import LOG_2PI, Problem, log_normal, log_sum_exp

DATA = Path(__file__).parents[3] / "configs"


def gaussian_mixture(weights, means, scales, half_width, seed) -> Problem:
    """Randomly rotated Gaussians that lie well inside a box prior."""
    weights, means, scales = map(np.asarray, (weights, means, scales))
    k, d = means.shape
    rotations = stats.ortho_group.rvs(d, size=k, random_state=seed).reshape(k, d, d)
    whiten = np.concatenate(list(rotations / scales[:, None, :]), axis=1)
    shift = np.concatenate([m @ (r / s) for m, r, s in zip(means, rotations, scales, strict=True)])
    log_norm = np.log(weights) - np.log(scales).sum(1) - 0.5 * d * LOG_2PI

    def components(x):
        z = (x @ whiten - shift).reshape(len(x), k, d)
        return log_norm - 0.5 * (z * z).sum(2)

    priors = [("uniform", -half_width, half_width)] * d
    mode_of = (lambda x: components(x).argmax(1)) if k > 1 else None
    return Problem(priors, lambda x: log_sum_exp(components(x), 1), mode_of=mode_of)


def gauss30() -> Problem:
    """One mode in 30 dimensions, covariance condition number 1e4."""
    mean = np.random.default_rng(1).uniform(-3, 3, (1, 30))
    return gaussian_mixture([1.0], mean, [np.geomspace(0.01, 1, 30)], 10, seed=1)


def modes10() -> Problem:
    """Four separated modes of unequal weight, size and orientation."""
    means = np.random.default_rng(2).uniform(-5, 5, (4, 10))
    scales = np.outer([0.8, 1.0, 1.1, 0.9], np.geomspace(0.1, 0.6, 10))
    return gaussian_mixture([0.1, 0.2, 0.3, 0.4], means, scales, 10, seed=2)


def eggbox2() -> Problem:
    """Eighteen sharp modes (Feroz, Hobson & Bridges 2009)."""

    def log_likelihood(x):
        return (2 + np.cos(x[:, 0] / 2) * np.cos(x[:, 1] / 2)) ** 5

    def mode_of(x):
        """Peaks sit on every other point of a 6 x 6 lattice."""
        return np.rint(x / (2 * np.pi)).astype(int) @ [6, 1] // 2

    return Problem([("uniform", 0, 10 * np.pi)] * 2, log_likelihood, mode_of=mode_of)


def banana10() -> Problem:
    """Five curved ridges: a ~ N(0, 1), b | a ~ N(a^2, 0.3^2)."""

    def log_likelihood(x):
        a, b = x[:, ::2], x[:, 1::2]
        return -0.5 * (a * a + ((b - a * a) / 0.3) ** 2).sum(1) - 5 * (LOG_2PI + np.log(0.3))

    priors = [("uniform", -6, 6), ("uniform", -4, 36)] * 5
    return Problem(priors, log_likelihood)


def funnel10() -> Problem:
    """v ~ N(0, 1), and nine coordinates ~ N(0, exp(v))."""

    def log_likelihood(x):
        v = x[:, 0]
        return -0.5 * (v * v + (x[:, 1:] ** 2).sum(1) * np.exp(-v) + 9 * v + 10 * LOG_2PI)

    priors = [("uniform", -6, 6)] + [("uniform", -30, 30)] * 9
    return Problem(priors, log_likelihood)


def galaxies8() -> Problem:
    """Three-normal mixture with Chib's (1995) priors; six label-switched copies of each mode.

    Parameters: three means, three variances, two stick breaks of a flat Dirichlet.
    """
    velocity = np.loadtxt(DATA / "galaxies.csv") / 1000

    def log_likelihood(x):
        mean, variance, rest = x[:, :3, None], x[:, 3:6, None], np.sqrt(x[:, 6])
        weights = np.stack([1 - rest, rest * x[:, 7], rest * (1 - x[:, 7])], 1)[:, :, None]
        terms = np.log(weights + 1e-300) - 0.5 * ((velocity - mean) ** 2 / variance + np.log(variance) + LOG_2PI)
        return log_sum_exp(terms, 1).sum(1)

    def mode_of(x):
        order = x[:, :3].argsort(1)
        return 2 * order[:, 0] + (order[:, 1] > order[:, 2])

    priors = [("normal", 20, 10)] * 3 + [("invgamma", 3, 20)] * 3 + [("uniform", 0, 1)] * 2
    return Problem(priors, log_likelihood, mode_of=mode_of)


def planets8() -> Problem:
    """Blind search for two circular orbits in the radial velocities of K2-24.

    Parameters: (log period, amplitude, phase) twice, offset, jitter.
    """
    time, velocity, error = np.loadtxt(DATA / "k2_24.csv", delimiter=",").T
    time = time - time.mean()

    def log_likelihood(x):
        p = x[:, :, None]
        signal = sum(p[:, i + 1] * np.sin(2 * np.pi * time * np.exp(-p[:, i]) + p[:, i + 2]) for i in (0, 3))
        variance = error**2 + p[:, 7] ** 2
        return -0.5 * ((velocity - signal - p[:, 6]) ** 2 / variance + np.log(variance) + LOG_2PI).sum(1)

    def mode_of(x):
        """Five families of period pairs, parted at the valleys between them, each in both label orders."""
        shorter, longer = np.sort(x[:, [0, 3]], 1).T
        family = np.digitize(shorter, [1.9, 2.8, 3.45])
        family[(family == 2) & (longer > 4.25)] = 4
        return 2 * family + (x[:, 0] > x[:, 3])

    def regress(log_periods, jitter):
        """Given periods and jitter the model is linear. A broad normal prior stands in for the bounds."""
        angle = 2 * np.pi * time * np.exp(-log_periods)[:, :, None]
        design = np.concatenate([np.sin(angle), np.cos(angle), np.ones_like(angle[:, :1])], 1)
        weighted = design / (error**2 + jitter**2)[:, None]
        root = np.linalg.cholesky(weighted @ design.swapaxes(1, 2) + np.eye(5) / 144)
        return (
            root,
            np.linalg.solve(root, (weighted @ velocity)[..., None])[..., 0],
            np.log(root.diagonal(0, 1, 2)).sum(1),
        )

    def log_marginal(log_periods):
        _, whitened, log_determinant = regress(log_periods, np.full((1, 1), 4.5))
        return 0.5 * (whitened**2).sum(1) - log_determinant

    @cache
    def cells():
        edges = np.log(2) + np.log(100) * np.linspace(0, 1, 401) ** 1.5
        return Cells(log_marginal, edges, edges)

    def propose(n, rng):
        log_periods, log_density = cells().draw(n, rng)
        jitter, noise = (law := stats.t(5, 3.8, 0.75)).rvs(n, rng), rng.standard_normal((n, 5))
        root, whitened, log_determinant = regress(log_periods, jitter[:, None])
        linear = np.linalg.solve(root.swapaxes(1, 2), (whitened + noise)[..., None])[..., 0]
        wave = linear[:, :2] + 1j * linear[:, 2:4]
        orbits = np.stack([log_periods, np.abs(wave), np.angle(wave) % (2 * np.pi)], 2).reshape(n, 6)
        log_density += law.logpdf(jitter) + log_normal(noise, 0, 1).sum(1) + log_determinant
        return np.column_stack([orbits, linear[:, 4], jitter]), log_density + np.log(np.abs(wave)).sum(1)

    orbit = [("uniform", np.log(2), np.log(200)), ("uniform", 0, 20), ("uniform", 0, 2 * np.pi)]
    priors = orbit * 2 + [("uniform", -20, 20), ("uniform", 0, 10)]
    return Problem(priors, log_likelihood, periodic=(2, 5), mode_of=mode_of, propose=propose)


def regimes6() -> Problem:
    """Two-state Markov-switching mean and volatility of US GNP growth, by Hamilton's filter.

    Parameters: two means, two standard deviations, two probabilities of staying.
    """
    growth = np.loadtxt(DATA / "us_gnp.csv")[:, None, None]

    def log_likelihood(x):
        mean, sd, stay_a, stay_b = x.T[:2], x.T[2:4], x[:, 4], x[:, 5]
        density = np.exp(-0.5 * (((growth - mean) / sd) ** 2 + LOG_2PI)) / sd + 1e-300
        in_a = (1 - stay_b) / (2 - stay_a - stay_b)
        persistence, enter_a = stay_a + stay_b - 1, 1 - stay_b
        marginal = np.empty((len(growth), len(x)))
        for t, (a, b) in enumerate(density):
            joint = in_a * a
            marginal[t] = joint + (1 - in_a) * b
            in_a = enter_a + persistence * joint / marginal[t]
        return np.log(marginal).sum(0)

    priors = [("normal", 0.5, 2)] * 2 + [("uniform", 0.1, 3)] * 2 + [("uniform", 0.01, 0.99)] * 2
    return Problem(priors, log_likelihood, mode_of=lambda x: (x[:, 0] > x[:, 1]).astype(int))


PROBLEMS = (gauss30, modes10, eggbox2, banana10, funnel10, galaxies8, planets8, regimes6)
