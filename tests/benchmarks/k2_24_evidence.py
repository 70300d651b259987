"""K2-24's evidence for each number of planets, by importance sampling. It uses nothing of ptmpi's.

Given the periods and the jitter, the model is linear in the offset and in each planet's sine and cosine amplitudes.
These are drawn from their posterior under a normal prior, whose evidence is known, and weighted by the true prior over
that one. The periods and the jitter are drawn from histograms of an earlier pass.
"""

from pathlib import Path

import numpy as np
from scipy.special import logsumexp

TIME, VELOCITY, ERROR = np.loadtxt(Path(__file__).parents[2] / "configs/k2_24.csv", delimiter=",").T
# In m/s: the largest amplitude and offset, the largest jitter, and the width of the normal prior.
LARGEST, LARGEST_JITTER, WIDTH = 20, 10, 7.0
PERIOD_BINS, JITTER_BINS, PRIOR_SHARE = 1500, 30, 0.3
BATCH, PASSES = 5000, (20, 60, 300)


def draw(density, shape, rng):
    """From a histogram on (0, 1). Returns the values, their bins and their log density."""
    bins = rng.choice(len(density), shape, p=density / len(density))
    return (bins + rng.random(shape)) / len(density), bins, np.log(density[bins])


def weighted_batch(count, period_density, jitter_density, rng):
    period, period_bins, log_period_density = draw(period_density, (BATCH, count), rng)
    jitter, jitter_bins, log_jitter_density = draw(jitter_density, BATCH, rng)
    angle = 2 * np.pi * (TIME - TIME.mean()) / (2 * 100 ** period[..., None])
    sd = np.hypot(ERROR, LARGEST_JITTER * jitter[:, None])
    design = np.concatenate([np.sin(angle), np.cos(angle), np.ones((BATCH, 1, len(TIME)))], axis=1) / sd[:, None]
    root = np.linalg.cholesky(design @ design.swapaxes(1, 2) + np.eye(2 * count + 1) / WIDTH**2)
    white = np.linalg.solve(root, design @ (VELOCITY / sd)[..., None])
    noise = rng.normal(size=white.shape)
    linear = np.linalg.solve(root.swapaxes(1, 2), white + noise)[..., 0]
    log_proposal = (np.log(np.diagonal(root, axis1=1, axis2=2) / np.sqrt(2 * np.pi)) - noise[..., 0] ** 2 / 2).sum(1)

    residual = VELOCITY / sd - (linear[:, None] @ design)[:, 0]
    log_likelihood = -(residual**2 / 2 + np.log(np.sqrt(2 * np.pi) * sd)).sum(axis=1)
    amplitude = np.hypot(linear[:, :count], linear[:, count:-1])
    log_prior = -np.log(2 * np.pi * LARGEST * amplitude).sum(axis=1) - np.log(2 * LARGEST)
    log_prior[(amplitude > LARGEST).any(axis=1) | (abs(linear[:, -1]) > LARGEST)] = -np.inf
    log_weight = log_likelihood + log_prior - log_proposal - log_period_density.sum(axis=1) - log_jitter_density
    return log_weight, period_bins, jitter_bins


def histogram(bins, weight, size):
    mass = np.bincount(bins.ravel(), np.broadcast_to(weight, bins.T.shape).T.ravel(), size) + 1e-300
    return PRIOR_SHARE + (1 - PRIOR_SHARE) * size * mass / mass.sum()


def log_evidence(count, rng):
    """With its standard error."""
    periods, jitters = np.ones(PERIOD_BINS), np.ones(JITTER_BINS)
    for batches in PASSES:
        drawn = [weighted_batch(count, periods, jitters, rng) for _ in range(batches)]
        log_weight, period_bins, jitter_bins = map(np.concatenate, zip(*drawn, strict=True))
        log_mean = logsumexp(log_weight) - np.log(len(log_weight))
        weight = np.exp(log_weight - log_mean)
        periods, jitters = histogram(period_bins, weight, PERIOD_BINS), histogram(jitter_bins, weight, JITTER_BINS)
    return log_mean, weight.std() / np.sqrt(len(weight))


if __name__ == "__main__":
    for count in range(5):
        print("{}: {:.3f} ± {:.3f}".format(count, *log_evidence(count, np.random.default_rng(count))), flush=True)
