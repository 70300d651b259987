"""Two normal modes of equal mass, of widths 1 and WIDTH.

The narrow one is the higher on about 7e-5 of the prior for (D, WIDTH) = (2, 0.01), 9e-6 for (5,
0.1) and 3e-5 for (10, 0.3).
"""

import numpy as np
from scipy import stats

import ptmpi

from .exact import judge

D, WIDTH = 2, 0.01


def model():
    def log_likelihood(x):
        narrow = -0.5 * ((x - 3) ** 2).sum(1) / WIDTH**2 - D * np.log(WIDTH)
        return np.logaddexp(-0.5 * ((x + 3) ** 2).sum(1), narrow) - D / 2 * np.log(2 * np.pi) - np.log(2)

    return ptmpi.Model(log_likelihood, [stats.uniform(-10, 20)] * D, vectorized=True)


def check(result):
    return judge(result, -D * np.log(20), shares={"narrow": ((abs(result.draws - 3).max(-1) < 6 * WIDTH).mean(), 0.5)})
