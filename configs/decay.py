"""A signal that decays to a background, seen with normal noise. The data are simulated."""

import numpy as np

TIMES, NOISE = np.linspace(0, 10, 200), 0.2
SIGNAL = 3 * np.exp(-0.6 * TIMES) + 0.5 + np.random.default_rng(1).normal(0, NOISE, len(TIMES))


def _fading_and_residuals(x):
    amplitude, rate, background = x.T[..., None]
    fading = np.exp(-rate * TIMES)
    return fading, (SIGNAL - amplitude * fading - background) / NOISE


def log_likelihood(x):
    """One value for each row of x: amplitude, rate and background."""
    return -0.5 * (_fading_and_residuals(x)[1] ** 2 + np.log(2 * np.pi * NOISE**2)).sum(axis=1)


def gradient(x):
    fading, residuals = _fading_and_residuals(x)
    slopes = fading, -x[:, :1] * TIMES * fading, 1
    return np.column_stack([(residuals * slope).sum(axis=1) for slope in slopes]) / NOISE


def binned(x):
    """A stand-in for the log likelihood that computes a fifth of the curve. A constant error does not matter."""
    amplitude, rate, background = x.T[..., None]
    times, signal = (values.reshape(-1, 5).mean(axis=1) for values in (TIMES, SIGNAL))
    return -2.5 * (((signal - amplitude * np.exp(-rate * times) - background) / NOISE) ** 2).sum(axis=1)
