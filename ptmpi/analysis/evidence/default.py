"""The evidence that a run gives without new likelihood calls: two estimates, checked against each other."""

from dataclasses import dataclass, replace
from math import hypot, sqrt

import numpy as np

from ptmpi.analysis.correlation import MIN_SCANS, error_of_mean
from ptmpi.analysis.evidence.estimate import MIN_TERMS, Evidence, NoEvidence, bridge
from ptmpi.analysis.evidence.ladder import stepping_stone
from ptmpi.analysis.selection import Selection
from ptmpi.storage.info import LOG_WEIGHT, NECK_MOVE, PROPOSED_LOG_WEIGHT

MAX_DRAWS = 2**21
# In standard errors of the difference between the two estimates.
WIDEN_BEYOND = 2.5
DISAGREE_BEYOND = 4.0
# Evidences within 5% of each other decide every comparison alike.
NEGLIGIBLE_DIFFERENCE = 0.05
# A proposal has a blind spot if it fits most draws within this log ratio, yet cannot reach this share of them.
GOOD_FIT = 2.0
BLIND_SHARE = 5e-4


@dataclass(frozen=True)
class DefaultEvidence:
    best: Evidence | None
    estimates: tuple[Evidence, ...] = ()
    # Why there is no estimate.
    reason: str | None = None
    disagree: bool = False


def default_evidence(selection: Selection) -> DefaultEvidence:
    if len(selection.scans) < MIN_SCANS:
        return DefaultEvidence(None, reason="the run has too few draws")
    if selection.chain:
        return DefaultEvidence(None, reason="these are the draws of a hot chain")
    found, reasons = [], []
    for method in (stepping_stone, proposal_bridge):
        try:
            found.append(method(selection))
        except NoEvidence as reason:
            reasons.append(str(reason))
    if not found:
        return DefaultEvidence(None, reason=reasons[0])

    trips = selection.info.round_trips
    if len(found) > 1 and trips and not any(trips):
        # Until a walker has crossed it, nothing shows that the ladder has settled. The verdict says so.
        found = found[1:]
    best, *others = sorted(found, key=lambda estimate: estimate.error or 0.0)
    disagree = False
    for other in others:
        difference = abs(best.log_evidence - other.log_evidence)
        expected = hypot(best.error or 0.0, other.error or 0.0)
        disagree = difference > max(DISAGREE_BEYOND * expected, NEGLIGIBLE_DIFFERENCE)
        best = best.shifted(0.0, sqrt(max(0.0, difference**2 - (WIDEN_BEYOND * expected) ** 2)) / 2)
        if best.warning:
            # The ladder does not lean on the fit, so its precision is all that can be vouched for.
            best = replace(best, error=max(best.error or 0.0, other.error or 0.0))
    # Both share the prior's normalisation, so its error has no part in their comparison.
    prior_error = selection.info.log_prior_error
    estimates = tuple(estimate.shifted(0.0, prior_error) for estimate in found)
    return DefaultEvidence(best.shifted(0.0, prior_error), estimates, disagree=disagree)


def proposal_bridge(selection: Selection) -> Evidence:
    """Bridge sampling between the cold draws and the independent proposals that they were offered."""
    if LOG_WEIGHT not in selection.info.notes:
        raise NoEvidence("the sampler made no independent draws from a fitted proposal")
    scans, selection = max(len(selection.scans), 200), selection.thinned(MAX_DRAWS)
    at_walkers, at_proposals = selection.read(LOG_WEIGHT), selection.read(PROPOSED_LOG_WEIGHT)
    offered = ~(np.isnan(at_walkers) | np.isnan(at_proposals))
    if len(selection.scans) < MIN_SCANS or not offered.any():
        raise NoEvidence("the sampler made too few independent draws")
    walkers, proposals = bridge(at_walkers[offered], at_proposals[offered])
    if walkers.terms < MIN_TERMS:
        raise NoEvidence("the fitted proposal overlaps the posterior too little")
    influence = np.zeros(offered.shape)
    influence[offered] = walkers.influence + proposals.influence
    error = error_of_mean(influence.mean(1)) / float(offered.mean())
    log_ratios = at_walkers[offered] - walkers.log_value
    error = hypot(error, _unsettled_share(log_ratios, scans))
    warning = None if NECK_MOVE in selection.info.move_attempts else _blind_spot(log_ratios)
    return Evidence("proposal_bridge", walkers.log_value, error, warning)


def _unsettled_share(log_ratios: np.ndarray, scans: int) -> float:
    """A walker stays about as many scans as the posterior exceeds the proposal there, and is as slow to arrive.

    Where that is a good part of the run, about as much of the posterior may be unvisited as is seen.
    """
    fits = np.mean(log_ratios < GOOD_FIT) >= 0.5
    return float(np.mean(log_ratios > np.log(scans / 10))) if fits else 0.0


def _blind_spot(log_ratios: np.ndarray) -> str | None:
    """Where the posterior exceeds the proposal by more than the number of proposals, none of them is likely to land."""
    unreachable = float(np.mean(log_ratios > np.log(len(log_ratios))))
    if unreachable < BLIND_SHARE or np.mean(log_ratios < GOOD_FIT) < 0.5:
        return None
    return f"{unreachable:.2%} of the draws lie where the fitted proposal does not reach"
