"""The Monte Carlo error of an average over correlated scans.

Series are averages over a replica's walkers, so correlation between walkers counts in full.
The estimator is that of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), on block averages.
"""

import numpy as np
import scipy  # it loads scipy.special on first use

MIN_SCANS = 8
BLOCKS = 2048
MIN_BLOCKS_PER_REPLICA = 64
# For `correlation_time`: the quantiles whose indicators are followed, and the most blocks for each walker.
LEVELS, MOST_BLOCKS = (0.05, 0.5, 0.95), 16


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


def correlation_time(values: np.ndarray) -> float:
    """In steps, that of the slowest column of an array (step, walker, column) from independent walkers.

    It is τ = n Var(mean) / Var(draw), for the indicators of lying below the 5%, 50% and 95% quantiles. So it counts
    visits to the tails, where walkers can stick while the acceptance rate looks well.
    """
    steps, walkers, _ = values.shape
    if steps < 4:
        return 1.0
    count = min(steps // 2 * 2, MOST_BLOCKS)
    values = values[steps % count :]
    cuts = np.quantile(values[:: 1 + steps // 20], LEVELS, axis=(0, 1))
    blocks = np.array([(values < cut).reshape(count, -1, *values.shape[1:]).mean(axis=1).T for cut in cuts])
    shares = blocks.mean(axis=(2, 3))
    times = variance_of_mean(blocks) * len(values) * walkers / np.maximum(shares * (1 - shares), 0.01)
    # The largest of many estimates is too high by chance.
    return max(1.0, float(times.max()) / chance_ratio(max(walkers - 1, 1), 1 / (times.size + 1)))
