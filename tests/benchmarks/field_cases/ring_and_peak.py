"""A thin spherical shell, and within it a narrow peak with SHARE of the mass, which annealing does not meet."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import judge

WIDTH, PEAK_WIDTH, SHARE = 1e-4, 1e-3, 0.3
CENTRE = np.array([0.5, 0.2, -0.3])


def model():
    def log_likelihood(x):
        shell = stats.norm.logpdf(np.linalg.norm(x, axis=1), 2, WIDTH) - stats.chi.logpdf(2, 3)
        peak = (stats.norm.logpdf(x, CENTRE, PEAK_WIDTH) - stats.norm.logpdf(CENTRE)).sum(axis=1)
        return np.logaddexp(np.log(1 - SHARE) + shell, np.log(SHARE) + peak)

    return ptmpi.Model(log_likelihood, [stats.norm()] * 3, vectorized=True)


def check(result):
    return judge(result, 0.0, shares={"peak": ((np.linalg.norm(result.draws, axis=-1) < 1).mean(), SHARE)})
