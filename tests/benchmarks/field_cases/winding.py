"""Three phases, of which one combination is measured: a thin sheet that winds about a torus. Each phase is uniform."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import gap, judge

WIDTH, TURN = 1e-4, stats.uniform(0, 2 * np.pi)


def model():
    def log_likelihood(x):
        a, b, c = x.T
        error = (c - 2 * a - b - np.sin(a) * np.cos(b)) % (2 * np.pi) - np.pi
        return -0.5 * (error / WIDTH) ** 2 - np.log(WIDTH * np.sqrt(2 * np.pi))

    return ptmpi.Model(log_likelihood, dict.fromkeys("abc", TURN), vectorized=True, periodic=list("abc"))


def check(result):
    return judge(result, -np.log(2 * np.pi), [gap(result[name], TURN.cdf) for name in result.names])
