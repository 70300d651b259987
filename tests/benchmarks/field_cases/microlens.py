"""A gravitational microlens, of which the Einstein radius and its crossing time are measured: a thin curved sheet.

The unknowns are the lens's mass, the distances to the lens and the source, and their relative motion on the sky.
"""

import numpy as np
from scipy import stats

import ptmpi

from .exact import against, weighted_answer

# In solar masses, kiloparsecs, and milliarcseconds a year. The lens is always the nearer.
PRIORS = dict(
    mass=stats.lognorm(1.0, scale=0.3),
    lens=stats.uniform(0.5, 6.5),
    source=stats.uniform(7.2, 3.0),
    east=stats.norm(2, 3),
    north=stats.norm(-1, 3),
)
KAPPA = 8.144  # 4 G / (c^2 au), in milliarcseconds for each solar mass
RADIUS, YEARS, WIDTH = 0.55, 0.11, 2e-4


def log_likelihood(x):
    mass, lens, source, east, north = x.T
    radius = np.sqrt(KAPPA * mass * (1 / lens - 1 / source))
    errors = np.log([radius / RADIUS, radius / np.hypot(east, north) / YEARS]) / WIDTH
    return -0.5 * (errors**2).sum(axis=0) - np.log(2 * np.pi * WIDTH**2)


def reference(n=2_000_000):
    """Draw what is measured, the distances and the direction. Solve for the rest, and weight by the Jacobian."""
    rng = np.random.default_rng(0)
    lens, source = (PRIORS[name].rvs(n, random_state=rng) for name in ("lens", "source"))
    radius, years = (value * np.exp(rng.normal(0, WIDTH, n)) for value in (RADIUS, YEARS))
    mass, speed = radius**2 / (KAPPA * (1 / lens - 1 / source)), radius / years
    angle = rng.uniform(0, 2 * np.pi, n)
    east, north = speed * np.cos(angle), speed * np.sin(angle)
    density = PRIORS["mass"].pdf(mass) * PRIORS["east"].pdf(east) * PRIORS["north"].pdf(north)
    weight = density * 2 * mass * 2 * np.pi * speed**2
    return weighted_answer(list(PRIORS), np.column_stack([mass, lens, source, east, north]), weight)


def model():
    return ptmpi.Model(log_likelihood, PRIORS, vectorized=True)


def check(result):
    return against(result, answer=reference())
