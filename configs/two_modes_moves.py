"""Help for samplers on two_modes.py: its gradient, and a jump from one mode to the other."""

import numpy as np
from two_modes import SD


def gradient(point):
    x, y = point
    centre = 4 * np.tanh(4 * x / SD**2 + np.log(3) / 2)
    return np.array([centre - x, -y]) / SD**2


def mirror(x, beta, rng):
    """The way back is as likely as the way there, so the log of their ratio is 0."""
    return -x, 0.0
