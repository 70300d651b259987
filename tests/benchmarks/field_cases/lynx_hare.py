"""Lotka-Volterra on the Hudson Bay pelts, 8 parameters; priors of Carpenter's Stan case study. numba is optional."""

from math import exp, log, pi

import numpy as np
from scipy import stats

import ptmpi

from .exact import against, data_file

try:
    from numba import njit

    jit = njit
except ImportError:

    def jit(f):
        return f


Y = np.log(np.loadtxt(data_file("lynx_hare.csv"), delimiter=",")[:, [2, 1]])


def positive(m, s):
    return stats.truncnorm(-m / s, np.inf, m, s)


priors = dict(
    alpha=positive(1, 0.5),
    beta=positive(0.05, 0.05),
    gamma=positive(1, 0.5),
    delta=positive(0.05, 0.05),
    hare0=stats.lognorm(1, scale=10),
    lynx0=stats.lognorm(1, scale=10),
    s_hare=stats.lognorm(1, scale=exp(-1)),
    s_lynx=stats.lognorm(1, scale=exp(-1)),
)


@jit
def _ll(x, Y):
    a, b, g, d = x[0], x[1], x[2], x[3]
    u, v, h, su, sv = log(x[4]), log(x[5]), 0.1, 0.0, 0.0
    for t in range(len(Y)):
        su += (Y[t, 0] - u) ** 2
        sv += (Y[t, 1] - v) ** 2
        for _ in range(10):  # RK4 in log populations
            u1, v1 = a - b * exp(v), d * exp(u) - g
            u2, v2 = a - b * exp(min(v + h / 2 * v1, 50.0)), d * exp(min(u + h / 2 * u1, 50.0)) - g
            u3, v3 = a - b * exp(min(v + h / 2 * v2, 50.0)), d * exp(min(u + h / 2 * u2, 50.0)) - g
            u4, v4 = a - b * exp(min(v + h * v3, 50.0)), d * exp(min(u + h * u3, 50.0)) - g
            u += h / 6 * (u1 + 2 * u2 + 2 * u3 + u4)
            v += h / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
            if abs(u) > 500 or abs(v) > 500 or max(u, v) > 50:
                return -np.inf
    return -0.5 * (su / x[6] ** 2 + sv / x[7] ** 2) - len(Y) * (log(x[6] * x[7]) + log(2 * pi)) - Y.sum()


def log_likelihood(x):
    return _ll(np.asarray(x, float), Y)


def model():
    return ptmpi.Model(log_likelihood, priors)


def check(result):
    return against(result, __file__)
