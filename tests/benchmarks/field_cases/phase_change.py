"""A first-order phase change: a narrow normal with 90% of the evidence on top of a broad one.

L = 0.9 N(SHIFT, SPIKE^2) + 0.1 N(0, 0.1^2) in D parameters, uniform on (-1, 1). Both lie well
inside, so log Z = -D log 2
and the spike's weight is 0.9.
"""

import numpy as np
from scipy import special, stats

import ptmpi

from .exact import judge

D, SPIKE, SHIFT = 10, 0.01, 0.0


def parts(x):
    return (
        np.log(w) - D * np.log(s * (2 * np.pi) ** 0.5) - 0.5 * (((x - m) / s) ** 2).sum(-1)
        for w, m, s in [(0.9, SHIFT, SPIKE), (0.1, 0, 0.1)]
    )


def model():
    return ptmpi.Model(lambda x: np.logaddexp(*parts(x)), [stats.uniform(-1, 2)] * D, vectorized=True)


def check(result):
    spike, slab = parts(result.draws)
    return judge(result, -D * np.log(2), shares={"spike": (special.expit(spike - slab).mean(), 0.9)})
