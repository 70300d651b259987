"""Posteriors of other kinds, which test whether tuning carries over. Do not tune on them."""

import numpy as np
from scipy import special, stats

from .grids import Cells
from .problem import LOG_2PI, Problem, log_normal, log_sum_exp


def shells6() -> Problem:
    """Two thin spherical shells of unequal radius and weight (after Feroz & Hobson 2008)."""
    d, width, radius, weight = 6, 0.1, np.array([1.5, 2.0]), np.array([0.3, 0.7])
    centre = np.outer([-3.5, 3.0], np.eye(d)[0])
    log_sphere = np.log(2) + d / 2 * np.log(np.pi) - special.gammaln(d / 2)

    def distances(x):
        return np.sqrt(((x[:, None] - centre) ** 2).sum(2))

    def log_likelihood(x):
        return log_sum_exp(np.log(weight / radius ** (d - 1)) + log_normal(distances(x), radius, width), 1)

    def propose(n, rng):
        shell, direction = rng.choice(2, n, p=weight), rng.standard_normal((n, d))
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        x = centre[shell] + rng.normal(radius[shell], width)[:, None] * direction
        r = distances(x)
        return x, log_sum_exp(np.log(weight) + log_normal(r, radius, width) - (d - 1) * np.log(r), 1) - log_sphere

    return Problem([("uniform", -6, 6)] * d, log_likelihood, mode_of=lambda x: distances(x).argmin(1), propose=propose)


def loggamma12() -> Problem:
    """Four skewed modes of weight 3% to 68% (after Beaujean & Caldwell 2013). Odd axes are normal, even log-gamma."""
    upper = np.array([0.2, 0.85])

    def log_axes(z):
        density = -0.5 * (z * z + LOG_2PI)
        density[:, ::2] = z[:, ::2] - np.exp(z[:, ::2])
        return density

    def log_likelihood(x):
        split = np.logaddexp(np.log(upper) + log_axes(x[:, :2] - 10), np.log(1 - upper) + log_axes(x[:, :2] + 10))
        return split.sum(1) + log_axes(x[:, 2:] - 10).sum(1)

    def propose(n, rng):
        x = rng.standard_normal((n, 12))
        x[:, ::2] = np.log(rng.exponential(size=(n, 6)))
        x[:, :2] -= 20 * (rng.random((n, 2)) > upper)
        return x + 10, log_likelihood(x + 10)

    priors = [("uniform", -30, 30)] * 12
    return Problem(priors, log_likelihood, mode_of=lambda x: (x[:, :2] > [-5, 0]) @ [2, 1], propose=propose)


def ridge8() -> Problem:
    """A ridge that winds through five dimensions, turned so that no parameter lies along it."""
    rotation = stats.ortho_group.rvs(8, random_state=3)
    scales = np.array([1.5, 1.0, 0.2, 0.2, 0.3, 0.05, 0.5, 2.0])

    def bend(z):
        a, b, shift = z[:, 0], z[:, 1], np.zeros_like(z)
        shift[:, 2], shift[:, 3], shift[:, 4] = 1.5 * np.sin(1.3 * a), 0.5 * a * b, 2 * np.tanh(2 * b)
        return shift

    def log_likelihood(x):
        z = x @ rotation
        return log_normal(z, bend(z), scales).sum(1)

    def propose(n, rng):
        z = scales * rng.standard_normal((n, 8))
        return (z + bend(z)) @ rotation.T, log_normal(z, 0, scales).sum(1)

    return Problem([("uniform", -15, 15)] * 8, log_likelihood, propose=propose)


def tails8() -> Problem:
    """A correlated Student-t with two degrees of freedom, its scales running from 1e-9 to 1e12."""
    scales, correlation = np.geomspace(1e-9, 1e12, 8), 0.8 ** np.abs(np.subtract.outer(range(8), range(8)))
    centre, root = np.linspace(-300, 400, 8), np.linalg.cholesky(correlation)
    whiten, law = np.linalg.inv(root).T, stats.multivariate_t(centre, correlation, df=2)

    def log_likelihood(x):
        return -5 * np.log1p((((x / scales - centre) @ whiten) ** 2).sum(1) / 2)

    def propose(n, rng):
        z = law.rvs(n, random_state=rng)
        return z * scales, law.logpdf(z) - np.log(scales).sum()

    return Problem([("uniform", -1000 * s, 1000 * s) for s in scales], log_likelihood, propose=propose)


def changes5() -> Problem:
    """Two change points fitted to simulated waiting times whose mean changes three times.

    Parameters: two integer change points, in either order, and the three mean waits.
    """
    count, shape, scale = 240, 2.0, 2.0
    waits = np.random.default_rng(5).exponential(np.repeat([1.0, 2.6, 1.0, 2.6], 60))
    elapsed = np.concatenate([[0], waits.cumsum()])

    def segments(changes):
        cuts = np.pad(np.sort(np.rint(changes).astype(int), 1), ((0, 0), (1, 1)), constant_values=(0, count))
        return np.diff(cuts), np.diff(elapsed[cuts])

    def log_likelihood(x):
        events, total = segments(x[:, :2])
        return -(events * np.log(x[:, 2:]) + total / x[:, 2:]).sum(1)

    def log_marginal(changes):
        events, total = segments(changes)
        return (special.gammaln(shape + events) - (shape + events) * np.log(scale + total)).sum(1)

    def propose(n, rng):
        changes, log_density = Cells(log_marginal, *[np.arange(count) + 0.5] * 2).draw(n, rng)
        events, total = segments(changes)
        law = stats.invgamma(shape + events, scale=scale + total)
        means = law.rvs(random_state=rng)
        return np.column_stack([changes, means]), log_density + law.logpdf(means).sum(1)

    def mode_of(x):
        """Which of the three true changes the two points lie nearest."""
        return np.digitize(x[:, :2], [90.5, 150.5]) @ [3, 1]

    priors = [("uniform", 0.5, count - 0.5)] * 2 + [("invgamma", shape, scale)] * 3
    return Problem(priors, log_likelihood, integer=(0, 1), mode_of=mode_of, propose=propose)


def schools10() -> Problem:
    """Rubin's (1981) eight schools in the centred form, whose effects pinch together as their spread vanishes.

    Parameters: the mean and spread of the effects, then the eight effects.
    """
    estimate, error = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)

    def log_likelihood(x):
        return (log_normal(x[:, 2:], x[:, :1], x[:, 1:2]) + log_normal(estimate, x[:, 2:], error)).sum(1)

    def log_marginal(top):
        return log_normal(estimate, top[:, :1], np.hypot(error, top[:, 1:])).sum(1)

    def propose(n, rng):
        top, log_density = Cells(log_marginal, np.linspace(-50, 50, 201), np.linspace(0, 30, 61)).draw(n, rng)
        variance = 1 / (error**-2 + top[:, 1:] ** -2)
        mean, sd = variance * (estimate / error**2 + top[:, :1] / top[:, 1:] ** 2), np.sqrt(variance)
        effects = rng.normal(mean, sd)
        return np.column_stack([top, effects]), log_density + log_normal(effects, mean, sd).sum(1)

    priors = [("uniform", -50, 50), ("uniform", 0, 30)] + [("normal", 0, 50)] * 8
    return Problem(priors, log_likelihood, propose=propose)


PROBLEMS = (shells6, loggamma12, ridge8, tails8, changes5, schools10)
