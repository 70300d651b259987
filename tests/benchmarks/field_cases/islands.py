"""A likelihood that underflows to zero except on two separate patches of the prior.

log L is the log of a sum of two normal densities of equal weight, as a user who works in probabilities writes it, and
so -inf beyond 38 widths. FLOOR clips L from below instead. Both lie inside the unit prior: log Z = 0, weights 0.5.
"""

import numpy as np
from scipy import stats

import ptmpi

from .exact import judge

D, WIDE, NARROW, FLOOR = 2, 2e-3, 2e-3, 1e-30


def model():
    def log_likelihood(x):
        density = sum(
            0.5 * np.exp(-0.5 * (((x - m) / s) ** 2).sum(1)) / (s * (2 * np.pi) ** 0.5) ** D
            for m, s in [(0.3, WIDE), (0.7, NARROW)]
        )
        return np.log(np.maximum(density, FLOOR))

    return ptmpi.Model(log_likelihood, [stats.uniform(0, 1)] * D, vectorized=True)


def check(result):
    return judge(result, 0.0, shares={"narrow": (np.mean(result["x0"] > 0.5), 0.5)})
