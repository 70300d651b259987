"""The Monte Carlo error of an average over correlated scans.

Series are averages over a replica's walkers, so correlation between walkers counts in full.
The estimator is that of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), on block averages.
"""

import numpy as np
import scipy  # it loads scipy.special on first use

MIN_SCANS = 8
BLOCKS = 2048
MIN_BLOCKS_PER_REPLICA = 64
# The quantiles whose indicators `correlation_time` follows.
LEVELS = 0.05, 0.5, 0.95


def blocking(replicas: int, scans: int) -> tuple[int, int]:
    """An even number of blocks for each replica, and their length. The first few scans may be left over."""
    length = -(-scans // max(BLOCKS // replicas, MIN_BLOCKS_PER_REPLICA))
    return scans // length // 2 * 2, length


def chance_ratio(degrees: int, probability: float) -> float:
    """The factor by which a variance estimate exceeds the truth with this probability."""
    return float(scipy.special.chdtri(degrees, probability)) / degrees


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
        variance = np.maximum(variance, _variance_between(blocks.mean(-1), allowance))
    return variance


def _variance_between(means: np.ndarray, allowance: float) -> np.ndarray:
    """The variance of the mean of independent series, from their own means along the last axis."""
    return means.var(-1, ddof=1) / (means.shape[-1] * allowance)


def error_of_mean(series: np.ndarray) -> float:
    """The standard error of the mean of a (replicas, scans) series."""
    replicas, scans = series.shape
    if scans < MIN_SCANS:
        return float("nan")
    count, length = blocking(replicas, scans)
    blocks = series[:, scans - count * length :].reshape(replicas, count, length).mean(-1)
    return float(np.sqrt(variance_of_mean(blocks)))


def correlation_time(values: np.ndarray) -> float:
    """In steps, that of the slowest column of an array (step, walker, column) from independent walkers.

    It is τ = n Var(mean) / Var(draw), for the indicators of lying below the 5%, 50% and 95% quantiles. So it counts
    visits to the tails, where walkers can stick while the acceptance rate looks well. Var(mean) comes from the spread
    between walkers alone: on the short series of warm-up, a sum of autocovariances is about half as high again.
    """
    steps, walkers, _ = values.shape
    if walkers < 2:
        return 1.0
    cuts = np.quantile(values[:: 1 + steps // 20], LEVELS, axis=(0, 1))
    means = np.array([(values < cut).mean(axis=0).T for cut in cuts])
    shares = means.mean(axis=-1)
    # The largest of many estimates is too high by chance.
    variances = _variance_between(means, chance_ratio(walkers - 1, 1 / (shares.size + 1)))
    return max(1.0, float((variances * steps * walkers / np.maximum(shares * (1 - shares), 0.01)).max()))
