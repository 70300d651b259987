"""A mixture of three normals for the velocities of 82 galaxies."""

from pathlib import Path

import numpy as np

# In units of 1,000 km/s.
VELOCITY = np.loadtxt(Path(__file__).with_name("galaxies.csv")) / 1000


def log_likelihood(x):
    """One value for each row of x: three means, three variances and two breaks of a stick."""
    mean, variance = x[:, 0:3, None], x[:, 3:6, None]
    first_break, second_break = x[:, 6], x[:, 7]
    rest = 1 - first_break
    weight = np.stack([first_break, rest * second_break, rest * (1 - second_break)], axis=1)[:, :, None]

    # Axes: point, component, galaxy. Taking out the largest term keeps far components from underflowing.
    exponent = -0.5 * (VELOCITY - mean) ** 2 / variance
    largest = exponent.max(axis=1)
    density = (weight / np.sqrt(2 * np.pi * variance) * np.exp(exponent - largest[:, None])).sum(axis=1)
    return (largest + np.log(density)).sum(axis=1)
