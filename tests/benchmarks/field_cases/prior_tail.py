"""The data put each of D parameters AWAY standard deviations out in its normal prior.

Conjugate: the posterior is N(AWAY / (1 + s^2), s^2 / (1 + s^2)) with s = 0.1, and Z = N(AWAY; 0, 1 + s^2) ** D.
CUBE writes the same prior as a transform of the unit cube.
"""

import numpy as np
from scipy import special, stats

import ptmpi

from .exact import gap, judge

D, AWAY, CUBE, S = 3, 40.0, False, 0.1


def model():
    prior = ptmpi.Prior.from_unit_cube(special.ndtri, D, vectorized=True) if CUBE else [stats.norm(0, 1)] * D
    return ptmpi.Model(
        lambda x: (-0.5 * ((x - AWAY) / S) ** 2 - np.log(S * (2 * np.pi) ** 0.5)).sum(1), prior, vectorized=True
    )


def check(result):
    law = stats.norm(AWAY / (1 + S**2), S / np.hypot(1, S))
    return judge(
        result, D * stats.norm(0, np.hypot(1, S)).logpdf(AWAY), [gap(result[n], law.cdf) for n in result.names]
    )
