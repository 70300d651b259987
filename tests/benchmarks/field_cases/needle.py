"""A signal search in which the period matters only within a tiny share of its prior.

The template overlaps the signal by s = exp(-(period - 0.6137)^2 / 2 WIDTH^2), and log L = SNR s a - a^2 / 2 for an
amplitude a ~ N(0, 5). Integrating a out leaves exp(SNR^2 s^2 / 2k) / sqrt(25 k), k = 1 + 1/25, which is integrated
over the period on a grid. At the defaults the peak holds all but 1e-9 of the posterior.
"""

import numpy as np
from scipy import stats

import ptmpi

from .exact import gap, judge, on_grid

WIDTH, SNR, AT = 3e-5, 8.0, 0.6137


def model():
    def log_likelihood(x):
        period, a = x.T
        return SNR * a * np.exp(-0.5 * ((period - AT) / WIDTH) ** 2) - a**2 / 2

    return ptmpi.Model(log_likelihood, {"period": stats.uniform(0, 1), "a": stats.norm(0, 5)}, vectorized=True)


def check(result):
    grid, k = np.r_[0, AT + WIDTH * np.linspace(-8, 8, 20001), 1], 1 + 1 / 25
    log_z, cdf = on_grid(grid, SNR**2 * np.exp(-(((grid - AT) / WIDTH) ** 2)) / (2 * k) - 0.5 * np.log(25 * k))
    peak = np.mean(abs(result["period"] - AT) < 3 * WIDTH), cdf(AT + 3 * WIDTH) - cdf(AT - 3 * WIDTH)
    return judge(result, log_z, [gap(result["period"], cdf)], {"peak": peak})
