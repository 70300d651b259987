"""How well a proposal serves, as the archive's weights show it without a chain being run."""

from typing import NamedTuple

import numpy as np

from ptmpi.core.parts import RoundReport
from ptmpi.core.points import Points
from ptmpi.estimators.correlation import LEVELS
from ptmpi.proposals.archive import Weighted
from ptmpi.proposals.density import Fit
from ptmpi.search.optima import WEIGHTY_SHARE
from ptmpi.transforms import Reparameterisation

# The proposal does not reach a point where p/q is above this: a walker would stay there for most of a short run.
UNREACHED = 100
# The share of the posterior in each of the tails whose effective size the verdict counts.
TAIL = LEVELS[0]
# Draws lack a mode if they have under this share of its weight, and that weight rests on so many effective points.
LACKING_SHARE, TELLING_POINTS = 0.25, 10


class Assessment(NamedTuple):
    """Correlation times of independent draws from a proposal, and log p/q at each point with p normalised."""

    # Over the whole posterior, and in the slowest tail of any parameter, which is what the verdict goes by.
    overall_time: float
    tail_time: float
    # Of the posterior, where p/q is above `UNREACHED`.
    unreached_share: float
    log_ratio: np.ndarray


def assessed(fit: Fit, weighted: Weighted, space: Reparameterisation) -> Assessment:
    """A walker at x moves with chance a(x) = E_p[min(q/p here, q/p at x)], and the time is about 2 E_p[1/a] - 1."""
    log_ratio = weighted.points.log_posterior - weighted.log_evidence - fit.log_density(weighted.points.x, space)
    order = np.argsort(-log_ratio)
    weight, inverse = np.exp(weighted.log_weight[order]), np.exp(-log_ratio[order].clip(-100, 100))
    chance = (weight * inverse).cumsum() + inverse * (1 - weight.cumsum()).clip(0)
    stays, slowest = weight * (2 / chance.clip(1 / UNREACHED, 1) - 1), 1.0
    for values in weighted.points.x[order].T:
        ranks = np.argsort(values)
        mass, stayed = weight[ranks].cumsum(), stays[ranks].cumsum()
        lower, upper = np.interp([TAIL, 1 - TAIL], np.append(0, mass), np.append(0, stayed))
        slowest = max(slowest, lower / TAIL, (stayed[-1] - upper) / TAIL)
    return Assessment(float(stays.sum()), float(slowest), float(weight @ (inverse < 1 / UNREACHED)), log_ratio)


def traps_a_walker(fit: Fit, report: RoundReport, space: Reparameterisation) -> bool:
    """Whether a cold walker stayed, for the last half of these scans, where the proposal has no chance to reach."""
    cold = report.history[len(report.history) // 2 :, report.layout.of_chain(0)]

    def log_ratio(points: Points) -> np.ndarray:
        return points.log_density() - fit.log_density(points.x, space)

    latest = log_ratio(cold[-1])
    level = np.median(latest) + np.log(UNREACHED * max(report.scans, UNREACHED))
    return any((log_ratio(cold[:, walker]) > level).all() for walker in np.flatnonzero(latest > level))


def lack_a_mode(of_draws: np.ndarray, of_points: np.ndarray, weighted: Weighted) -> bool:
    """From the number of the mode of each draw, and of each weighted point."""
    modes, weight = of_points.max() + 1, np.exp(weighted.log_weight)
    mass, variance = np.bincount(of_points, weight), np.bincount(of_points, weight**2 / weighted.worth)
    share = np.bincount(of_draws, minlength=modes)[:modes] / len(of_draws)
    is_weighty = (mass > WEIGHTY_SHARE) & (mass**2 > TELLING_POINTS * variance)
    return bool((is_weighty & (share < LACKING_SHARE * mass)).any())
