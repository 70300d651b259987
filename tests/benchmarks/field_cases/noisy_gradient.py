"""An unbiased noisy likelihood with an exact gradient. The noise is only where x0 > 0, which holds half the mass."""

import numpy as np
from scipy import stats

import ptmpi

from .exact import judge

NOISE = 1.5


def model():
    rng = np.random.default_rng(5)

    def log_likelihood(x):
        sd = NOISE * (x[:, 0] > 0)
        return -(x * x).sum(1) / 2 + sd * rng.standard_normal(len(x)) - sd**2 / 2

    return ptmpi.Model(log_likelihood, [stats.norm(0, 3)] * 2, vectorized=True, gradient=lambda x: -x)


def check(result):
    return judge(result, -np.log(10), shares={"x0 > 0": ((result["x0"] > 0).mean(), 0.5)})
