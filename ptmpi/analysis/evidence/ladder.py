"""The evidence from the log likelihoods along a ladder that reaches the prior."""

from math import hypot, log, sqrt

import numpy as np

from ptmpi.analysis.evidence.estimate import MIN_TERMS, Evidence
from ptmpi.analysis.selection import Selection
from ptmpi.estimators.bridge import NoEvidence, stepping_stones
from ptmpi.estimators.correlation import MIN_SCANS, error_of_mean
from ptmpi.storage.info import PRIOR_MOVE, RunInfo

MAX_VALUES = 2**21


def stepping_stone(selection: Selection) -> Evidence:
    """The product of the ratios between neighbouring chains, each bridged from both sides (Bennett 1976)."""
    betas, log_likelihood = _ladder(selection)
    total, influence = 0.0, np.zeros(log_likelihood.shape[1:])
    for chain, (colder, hotter) in enumerate(stepping_stones(betas, log_likelihood)):
        if colder.terms < MIN_TERMS:
            raise NoEvidence(f"chains {chain} and {chain + 1} overlap too little; add chains or run longer")
        total += colder.log_value
        # Summing by scan keeps the correlation that swaps put between chains.
        influence += colder.influence + hotter.influence
    return Evidence("stepping_stone", total, error_of_mean(influence)).shifted(*_feasible_share(selection.info))


def thermodynamic(selection: Selection) -> Evidence:
    """The integral over β of the mean log likelihood. The error includes that of the quadrature."""
    betas, log_likelihood = _ladder(selection)
    if len(betas) < 3:
        raise NoEvidence("thermodynamic integration needs at least three chains")
    means, spreads = log_likelihood.mean((1, 2)), log_likelihood.std((1, 2))
    weights = _quadrature_weights(betas, spreads)
    coarse = np.unique([*range(0, len(betas), 2), len(betas) - 1])
    total = float(weights @ means)
    coarse_total = _quadrature_weights(betas[coarse], spreads[coarse]) @ means[coarse]
    error = hypot(error_of_mean(np.tensordot(weights, log_likelihood, 1)), total - coarse_total)
    return Evidence("thermodynamic", total, error).shifted(*_feasible_share(selection.info))


def _quadrature_weights(betas: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Between chains the mean is taken as a − b / (β + c), as for a normal likelihood; its slope is the variance."""
    tiny = np.finfo(float).tiny
    log_ratio = np.diff(np.log(spreads + tiny)).clip(-30, 30)
    # Equal spreads give the trapezoid rule, as a limit.
    level = np.abs(log_ratio) < 1e-4
    excess = np.expm1(np.where(level, 1.0, log_ratio))
    colder_share = np.where(level, 0.5, (1 + 1 / excess) * (1 - log_ratio / excess))
    gaps = -np.diff(betas)
    return np.append(gaps * colder_share, 0) + np.append(0, gaps * (1 - colder_share))


def _ladder(selection: Selection) -> tuple[np.ndarray, np.ndarray]:
    info = selection.info
    if info.betas[-1] != 0 or PRIOR_MOVE not in info.move_attempts:
        raise NoEvidence("no chain draws from the prior (beta = 0)")
    if len(selection.scans) < MIN_SCANS:
        raise NoEvidence("the run has too few scans")
    log_likelihood = selection.ladder_thinned(MAX_VALUES).ladder_log_likelihood()
    if not np.isfinite(log_likelihood).all():
        raise NoEvidence("a chain's log likelihood is not finite")
    return np.array(info.betas), log_likelihood


def _feasible_share(info: RunInfo) -> tuple[float, float]:
    """The log of the prior's share where the likelihood is finite, and its error."""
    attempts, accepts = info.move_attempts[PRIOR_MOVE][-1], info.move_accepts[PRIOR_MOVE][-1]
    if accepts < min(MIN_TERMS, max(attempts, 1)):
        raise NoEvidence(f"only {accepts:,} of {attempts:,} draws from the prior had a finite likelihood")
    return log(accepts / attempts), sqrt(1 / accepts - 1 / attempts)
