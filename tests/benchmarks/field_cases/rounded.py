"""The yardstick's four modes, from a program that prints its log likelihood to two decimals.

The rounding changes no weight by more than 0.5%. So the weights are 0.1, 0.2, 0.3 and 0.4, and log Z = -10 log 20.
"""

import numpy as np
from problems.standard import modes10

import ptmpi

from .exact import judge

DECIMALS = 2


def model():
    exact = modes10()
    return ptmpi.Model(lambda x: np.round(exact.log_likelihood(x), DECIMALS), exact.scipy_priors, vectorized=True)


def check(result):
    means = np.random.default_rng(2).uniform(-5, 5, (4, 10))
    nearest = ((result.draws[..., None, :] - means) ** 2).sum(-1).argmin(-1)
    return judge(
        result, -10 * np.log(20), shares={f"mode {k}": ((nearest == k).mean(), 0.1 * (k + 1)) for k in range(4)}
    )
