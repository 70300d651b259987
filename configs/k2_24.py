"""Two planets on circular orbits, seen in the radial velocities of their star."""

import numpy as np


def log_likelihood(x, observations):
    """One value for each row of x: (period, amplitude, phase) twice, then offset and jitter."""
    time, velocity, error = observations.T
    time = time - time.mean()
    *orbits, offset, jitter = x.T[:, :, None]

    residual = velocity - offset
    for period, amplitude, phase in (orbits[:3], orbits[3:]):
        residual = residual - amplitude * np.sin(2 * np.pi * time / period + phase)
    variance = error**2 + jitter**2
    return -0.5 * (residual**2 / variance + np.log(2 * np.pi * variance)).sum(axis=1)
