"""Ratios of normalising constants: bridge sampling, and stepping stones along a ladder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from ptmpi.estimators.correlation import error_of_mean

MAX_ITERATIONS = 200
TOLERANCE = 1e-6

# Maps log ratios to a share in [0, 1] that rises with them, and to its slope.
Link = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class NoEvidence(Exception):
    """No valid estimate exists. The message says why."""


@dataclass(frozen=True)
class Average:
    """The log of an estimate. To first order its error is the mean of `influence`, which has the terms' shape."""

    log_value: float
    influence: np.ndarray
    terms: float

    @property
    def error(self) -> float:
        """Terms are independent if they lie on one axis, and otherwise have shape (replicas, walkers, scans)."""
        if self.influence.ndim == 1:
            return float(self.influence.std() / np.sqrt(self.influence.size))
        return error_of_mean(self.influence.mean(1))


def log_mean_exp(log_terms: np.ndarray) -> Average:
    top = log_terms.max()
    if not np.isfinite(top):
        raise NoEvidence("the draws and the density fitted to them do not overlap")
    terms = np.exp(log_terms - top)
    mean = terms.mean()
    return Average(float(top + np.log(mean)), terms / mean - 1, float(terms.sum() ** 2 / (terms**2).sum()))


def logistic(log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The optimal bridge of Meng and Wong (1996), for samples of equal worth."""
    with np.errstate(over="ignore"):
        share = 1 / (1 + np.exp(-log_ratio))
    return share, share * (1 - share)


def bridge(at_target: np.ndarray, at_reference: np.ndarray, link: Link = logistic) -> tuple[Average, Average]:
    """The log ratio c of two normalising constants, from log(target / reference) at draws of each.

    Solves mean link(at_reference − c) = mean link(c − at_target). Returns c with each sample's influence on it.
    """
    log_ratio, low, high = float(np.median(at_target.ravel()[:: at_target.size // 512 + 1])), -inf, inf
    reach = 2.0
    for _ in range(MAX_ITERATIONS):
        up, up_slope = link(at_reference - log_ratio)
        down, down_slope = link(log_ratio - at_target)
        up_mean, down_mean = up.mean(), down.mean()
        if up_mean > 0 and down_mean > 0:
            slope = up_slope.mean() / up_mean + down_slope.mean() / down_mean
            step = np.log(up_mean / down_mean) / max(slope, TOLERANCE)
            if min(abs(step), high - low) < max(TOLERANCE, 4 * np.spacing(abs(log_ratio))):
                terms = float(min(up.sum(), down.sum()))
                return (
                    Average(float(log_ratio + step), (1 - down / down_mean) / max(slope, TOLERANCE), terms),
                    Average(float(log_ratio + step), (up / up_mean - 1) / max(slope, TOLERANCE), terms),
                )
        else:
            step = inf if up_mean > 0 else -inf
        # Newton's method, kept within a bracket.
        low, high = (log_ratio, high) if step > 0 else (low, log_ratio)
        log_ratio += float(np.clip(step, -reach, reach))
        reach *= 2
        if not low < log_ratio < high:
            log_ratio = (low + high) / 2
    raise NoEvidence("the two samples that it compares do not overlap")


def stepping_stones(
    betas: np.ndarray, log_likelihoods: Sequence[np.ndarray] | np.ndarray
) -> list[tuple[Average, Average]]:
    """For each pair of neighbouring chains, the `bridge` that gives log Z(βₖ) - log Z(βₖ₊₁) (Bennett 1976).

    `log_likelihoods` holds an array of finite values for each chain, of any shape. Two chains that do not overlap
    get the middle of the gap between them, to which the bridge tends, with no `terms`.
    """
    steps = []
    for chain, gap in enumerate(-np.diff(betas)):
        colder, hotter = gap * log_likelihoods[chain], gap * log_likelihoods[chain + 1]
        try:
            steps.append(bridge(colder, hotter))
        except NoEvidence:
            middle = float(colder.min() + hotter.max()) / 2
            steps.append((Average(middle, np.zeros(colder.shape), 0), Average(middle, np.zeros(hotter.shape), 0)))
    return steps


def log_normalisers(betas: np.ndarray, log_likelihoods: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """log Z(βₖ) - log Z(β₀) for each chain k, by `stepping_stones`."""
    return -np.cumsum([0.0, *(colder.log_value for colder, _ in stepping_stones(betas, log_likelihoods))])
