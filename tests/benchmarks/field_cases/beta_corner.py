"""A likelihood that is a product of beta densities on the unit cube, some of them infinite at a face.

Each margin is that beta law, and log Z = 0. At the defaults under 0.1% of the mass lies within one float of 1.
"""

import numpy as np
from scipy import special, stats

import ptmpi

from .exact import gap, judge

A, B = (0.05, 3.0), (2.0, 0.4)


def model():
    a, b = np.array(A), np.array(B)

    def log_likelihood(x):
        each = (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - special.betaln(a, b)
        return np.where(np.isfinite(each), each, -1e300).sum(1) if GUARD else each.sum(1)

    return ptmpi.Model(log_likelihood, [stats.uniform(0, 1)] * len(A), vectorized=True)


GUARD = False


def check(result):
    return judge(
        result, 0.0, [gap(result[n], stats.beta(a, b).cdf) for n, a, b in zip(result.names, A, B, strict=False)]
    )
