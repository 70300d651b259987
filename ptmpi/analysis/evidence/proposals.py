"""What the independent proposals to the cold chain tell: the evidence, and whether their fit has a blind spot."""

from math import hypot
from typing import NamedTuple

import numpy as np

from ptmpi.analysis.evidence.estimate import MIN_TERMS, Evidence
from ptmpi.analysis.mixing import drifts
from ptmpi.analysis.selection import Selection
from ptmpi.estimators.bridge import NoEvidence, bridge
from ptmpi.estimators.correlation import MIN_SCANS, error_of_mean
from ptmpi.storage.info import LOG_WEIGHT, PROPOSED_LOG_WEIGHT

MAX_DRAWS = 2**21
# A proposal has a blind spot if it fits most draws within this log ratio, yet cannot reach this share of them.
GOOD_FIT = 2.0
BLIND_SHARE = 5e-4
# A blind spot of this share matters enough to wait until it has settled, or to set draws aside for it.
WEIGHTY_SHARE = 5e-3


class Weighing(NamedTuple):
    evidence: Evidence
    # The share of the draws in a blind spot that is still filling or emptying, or 0.
    drifting_share: float = 0.0


def proposal_bridge(selection: Selection) -> Evidence:
    return weigh_proposals(selection).evidence


def weigh_proposals(selection: Selection) -> Weighing:
    """Bridge sampling between the cold draws and the independent proposals that they were offered."""
    if LOG_WEIGHT not in selection.info.notes:
        raise NoEvidence("the sampler made no independent draws from a fitted proposal")
    scans, selection = max(len(selection.scans), 200), selection.thinned(MAX_DRAWS)
    at_walkers, at_proposals = selection.read(LOG_WEIGHT), selection.read(PROPOSED_LOG_WEIGHT)
    proposed = ~(np.isnan(at_walkers) | np.isnan(at_proposals))
    if len(selection.scans) < MIN_SCANS or not proposed.any():
        raise NoEvidence("the sampler made too few independent draws")
    walkers, proposals = bridge(at_walkers[proposed], at_proposals[proposed])
    if walkers.terms < MIN_TERMS:
        raise NoEvidence("the fitted proposal overlaps the posterior too little")
    influence = np.zeros(proposed.shape)
    influence[proposed] = walkers.influence + proposals.influence
    error = error_of_mean(influence.mean(1)) / float(proposed.mean())
    log_ratios = at_walkers[proposed] - walkers.log_value
    # With components the fit is not meant to reach everywhere: births and deaths do, and the verdict checks those.
    if np.mean(log_ratios < GOOD_FIT) < 0.5 or selection.info.components:
        return Weighing(Evidence("proposal_bridge", walkers.log_value, error))

    # A walker stays about as many scans as the posterior exceeds the proposal there, and is as slow to arrive.
    # Where that is a good part of the run, about as much of the posterior may be unvisited as is seen.
    error = hypot(error, float(np.mean(log_ratios > np.log(scans / 10))))
    # Where the posterior exceeds the proposal by more than the number of proposals, none of them is likely to land.
    looks = proposed.any(axis=(0, 1))
    unreached = at_walkers[..., looks] - walkers.log_value > np.log(len(log_ratios))
    share = float(unreached.mean())
    if share < BLIND_SHARE or _leave_by_their_own_moves(unreached, selection.scans.step / float(looks.mean())):
        return Weighing(Evidence("proposal_bridge", walkers.log_value, error))
    warning = f"{share:.2%} of the draws lie where the fitted proposal does not reach"
    drifting = share >= WEIGHTY_SHARE and drifts(unreached.mean(1))
    return Weighing(Evidence("proposal_bridge", walkers.log_value, error, warning), share * drifting)


def _leave_by_their_own_moves(inside: np.ndarray, scans_apart: float) -> bool:
    """Whether walkers stay in a region for less time than lies between their turns to swap, which take two scans each.

    Other moves then reach it, as they do the depths of a funnel. A mode that warm-up missed is left only by swaps.
    """
    departures = np.count_nonzero(inside[..., :-1] & ~inside[..., 1:])
    return bool(scans_apart * np.count_nonzero(inside) < 2 * inside.shape[1] * departures)
