"""Two well-separated normal modes that hold 25% and 75% of the mass. The likelihood integrates to 1."""

import math

import numpy as np

SD = 0.5


def log_likelihood(point):
    x, y = point
    left = math.log(0.25) - 0.5 * ((x + 4) ** 2 + y**2) / SD**2
    right = math.log(0.75) - 0.5 * ((x - 4) ** 2 + y**2) / SD**2
    return np.logaddexp(left, right) - math.log(2 * math.pi * SD**2)
