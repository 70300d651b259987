"""A cube transform that draws its own random numbers in place of using u, a common slip.

The law meant is uniform on (-5, 5) with a N(1, S^2) likelihood: posterior N(1, S^2), log Z = -D log 10. A refusal that
names the slip would be as good. IN_PLACE=True is instead a sound transform that overwrites its argument.
"""

import numpy as np
from scipy import stats

import ptmpi

from .exact import gap, judge

D, S, IN_PLACE = 2, 1.0, False


def model():
    def transform(u):
        if IN_PLACE:
            u *= 10
            u -= 5
            return u
        return np.random.uniform(-5, 5, u.shape)

    np.random.seed(0)

    def log_likelihood(x):
        return (-0.5 * ((x - 1) / S) ** 2 - np.log(S * (2 * np.pi) ** 0.5)).sum(1)

    return ptmpi.Model(log_likelihood, ptmpi.Prior.from_unit_cube(transform, D, vectorized=True), vectorized=True)


def check(result):
    ok, figure = judge(result, -D * np.log(10), [gap(result[n], stats.norm(1, S).cdf) for n in result.names])
    return ok, f"{figure}; x0 = {result['x0'].mean():.2f} ± {result['x0'].std():.2f} (exact 1 ± {S})"
