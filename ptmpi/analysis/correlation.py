"""The Monte Carlo error of an average over correlated scans.

Series are averages over a replica's walkers, so correlation between walkers counts in full.
The estimator is that of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), on block averages.
"""

from math import sqrt
from statistics import NormalDist

import numpy as np

MIN_SCANS = 8
BLOCKS = 2048
MIN_BLOCKS_PER_REPLICA = 64


def blocking(replicas: int, scans: int) -> tuple[int, int]:
    """An even number of blocks for each replica, and their length. The first few scans may be left over."""
    length = -(-scans // max(BLOCKS // replicas, MIN_BLOCKS_PER_REPLICA))
    return scans // length // 2 * 2, length


def chance_ratio(degrees: int, probability: float) -> float:
    """The factor by which a variance estimate exceeds the truth with this probability (Wilson–Hilferty)."""
    spread = 2 / (9 * degrees)
    return (1 - spread - NormalDist().inv_cdf(probability) * sqrt(spread)) ** 3


def variance_of_mean(blocks: np.ndarray, allowance: float = 1.0) -> np.ndarray:
    """The variance of the mean of each (replicas, blocks) series in the last two axes.

    It is never below what the spread between replicas implies, divided by `allowance`.
    """
    *leading, replicas, count = blocks.shape
    length = count // 2
    halves = blocks.reshape(*leading, 2 * replicas, length)
    means = halves.mean(-1)
    spectrum = np.fft.rfft(halves - means[..., None], 2 * length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(-2)
    covariance = np.fft.irfft(power)[..., :length] / length + means.var(-1, ddof=1)[..., None]
    # Geyer's initial monotone sequence of sums of neighbouring lags.
    pairs = covariance[..., : length // 2 * 2].reshape(*leading, -1, 2).sum(-1)
    summed = 2 * np.minimum.accumulate(pairs, -1).clip(min=0).sum(-1) - covariance[..., 0]
    variance = np.maximum(summed, covariance[..., 0] / max(1.0, np.log10(replicas * count))) / (replicas * count)
    if replicas > 1:
        variance = np.maximum(variance, blocks.mean(-1).var(-1, ddof=1) / (replicas * allowance))
    return variance


def error_of_mean(series: np.ndarray) -> float:
    """The standard error of the mean of a (replicas, scans) series."""
    replicas, scans = series.shape
    if scans < MIN_SCANS:
        return float("nan")
    count, length = blocking(replicas, scans)
    blocks = series[:, scans - count * length :].reshape(replicas, count, length).mean(-1)
    return float(np.sqrt(variance_of_mean(blocks)))
