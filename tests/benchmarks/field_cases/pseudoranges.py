"""A receiver with an unknown clock offset hears two beacons: a thin sheet that curls about the line between them."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import against, weighted_answer

PRIORS = dict(x=stats.norm(1, 4), y=stats.norm(0, 4), z=stats.uniform(-2, 10), offset=stats.uniform(-3, 6))
BEACONS = np.array([[-2.0, -1.0, 0.5], [2.0, 1.5, 2.0]])
MEASURED, WIDTH = np.array([6.5, 5.0]), 3e-3


def log_likelihood(x):
    ranges = np.linalg.norm(x[:, None, :3] - BEACONS, axis=2) + x[:, 3:]
    return stats.norm.logpdf(ranges, MEASURED, WIDTH).sum(axis=1)


def reference(n=2_000_000):
    """Draw the offset, the ranges and the angle about the baseline b. The volume element is r₁ r₂ dr₁ dr₂ dφ / b."""
    rng, baseline = np.random.default_rng(0), BEACONS[1] - BEACONS[0]
    length, across = np.linalg.norm(baseline), np.linalg.svd(baseline[None])[2][1:]
    offset, angle = PRIORS["offset"].rvs(n, random_state=rng), rng.uniform(0, 2 * np.pi, n)
    first, second = rng.normal(MEASURED, WIDTH, (n, 2)).T - offset
    along = (first**2 - second**2 + length**2) / (2 * length)
    radius = np.sqrt(np.maximum(first**2 - along**2, 0))
    place = BEACONS[0] + np.outer(along, baseline / length) + (radius * [np.cos(angle), np.sin(angle)]).T @ across
    density = np.prod([PRIORS[name].pdf(values) for name, values in zip("xyz", place.T, strict=True)], axis=0)
    weight = (radius > 0) * density * 2 * np.pi * first * second / length
    return weighted_answer(list(PRIORS), np.column_stack([place, offset]), weight)


def model():
    return ptmpi.Model(log_likelihood, PRIORS, vectorized=True)


def check(result):
    return against(result, answer=reference())
