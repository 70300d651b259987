"""Which of the cheap points show signs of an unknown mode, and what they say about the landscape."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptmpi.search.draws import FEW_PARAMETERS, LINE_POINTS, Draws, Starts
from ptmpi.search.noise import ties
from ptmpi.search.objective import Objective
from ptmpi.search.optima import Optima, tolerance
from ptmpi.search.surprise import BIN_POINTS

# A draw is a peak if it lies above this many of the nearest.
NEIGHBOURS = 8
# If this share of a line's points are local maxima, it has more peaks than it can show. Pure chance gives a third.
RUGGED_SHARE = 0.15

# From log densities for some of the draws, and their rows, to how promising each is as a start; -inf if not at all.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Ranking(NamedTuple):
    draws: Draws
    scores: np.ndarray
    # Whether its best points may lie far down.
    low: bool
    # The starts that it gets in each round.
    turns: int = 1


def height_score(draws: Draws) -> Score:
    """The highest draws from the prior. The others crowd about places that were chosen."""
    return lambda values, rows: np.where(rows < draws.from_prior, values, -np.inf)


def chance_score(draws: Draws) -> np.ndarray:
    """Feasible draws from the prior, in the order in which they were drawn."""
    rows = np.arange(len(draws.x))
    return np.where((rows < draws.from_prior) & (draws.log_density > -np.inf), -rows, -np.inf)


def neighbour_score(draws: Draws) -> np.ndarray:
    """For a prior draw above all its neighbours, the distance to a higher one (after Preuss 2010).

    This needs no model of the known modes. Points along a ridge are near each other, and so come last.
    """
    from scipy.spatial import KDTree
    from scipy.spatial.distance import cdist

    count, values, scores = draws.from_prior, draws.log_density, np.full(len(draws.x), -np.inf)
    if draws.x.shape[1] > FEW_PARAMETERS or count < BIN_POINTS:
        return scores
    ranks = draws.prior_ranks()
    neighbours = KDTree(ranks, balanced_tree=False).query(ranks, NEIGHBOURS + 1)[1][:, 1:]
    peaks = np.flatnonzero(values[:count] > values[neighbours].max(axis=1))
    highest = peaks[np.argsort(-values[peaks])[:BIN_POINTS]]
    distances = np.where(values[highest] > values[peaks, None], cdist(ranks[peaks], ranks[highest]), np.inf)
    scores[peaks] = distances.min(axis=1, initial=np.inf)
    return scores


def line_peaks(lines: Draws, optima: Optima) -> np.ndarray:
    """The local maxima along lines, but for those that the parent's own value leads up to.

    Each is scored by the log density that it would have if the other parameters were at their best, as in the parent.
    """
    values = lines.returned.reshape(-1, LINE_POINTS)
    level, change = ties(values), np.diff(values)
    rises, falls = (change > 0) & ~level, (change < 0) & ~level
    ends = np.ones((len(values), 1), bool)
    peak = np.hstack([ends, rises]) & np.hstack([falls, ends])
    # A point is led up to if no step between the base and it fails to rise.
    place, own = np.arange(LINE_POINTS), np.zeros(values.shape, bool)
    for side, upward in ((place >= lines.base[:, None], rises), (place <= lines.base[:, None], falls)):
        failures = np.hstack([~ends, ~upward]).cumsum(axis=1)
        own |= side & (failures == np.take_along_axis(failures, lines.base[:, None], axis=1))
    densities = lines.log_density.reshape(-1, LINE_POINTS)
    of_parent = lines.parent[::LINE_POINTS, None] == optima.number
    best = np.where(of_parent, optima.log_likelihood + optima.log_prior, -np.inf).max(axis=1, initial=-np.inf)
    fall = best - densities[np.arange(len(densities)), lines.base]
    return np.where(peak & ~own, densities + np.where(np.isfinite(fall), fall, 0)[:, None], -np.inf).ravel()


def rugged_lines(lines: Draws, noise: float) -> np.ndarray:
    change = np.diff(lines.returned.reshape(-1, LINE_POINTS))
    return ((change[:, :-1] > tolerance(noise)) & (change[:, 1:] < -tolerance(noise))).mean(axis=1) > RUGGED_SHARE


def flat_lines(lines: Draws, objective: Objective) -> np.ndarray:
    """Those along nearly all of which the likelihood has one value. The wide steps of a category are not flat."""
    return (_share_at_median(lines.returned.reshape(-1, LINE_POINTS)) > 0.9) & ~objective.model.integer[lines.column]


def is_flat(draws: Draws, objective: Objective) -> bool:
    """Whether most of the prior has one and the same likelihood, such as zero or a floor."""
    if draws.from_prior < 2 or objective.model.integer.all():
        return False
    return bool(_share_at_median(np.maximum(draws.returned[: draws.from_prior], -1e300)) > 0.5)


def _share_at_median(values: np.ndarray) -> np.ndarray:
    median = np.sort(values)[..., [values.shape[-1] // 2]]
    return ties(np.stack(np.broadcast_arrays(values, median), axis=-1))[..., 0].mean(axis=-1)


def best_in_turn(rankings: list[Ranking], count: int) -> Starts | None:
    """Up to `count` points not used before: the best of each ranking, then the second best of each, and so on."""
    places = []
    for number, (draws, scores, _, turns) in enumerate(rankings):
        open_rows = np.flatnonzero(~draws.used & (scores > -np.inf))
        best = open_rows[np.argsort(-scores[open_rows], kind="stable")[:count]]
        places += [(rank / turns, number, row) for rank, row in enumerate(best.tolist())]
    chosen: list[Starts] = []
    for _, number, row in sorted(places):
        draws, _, low, _ = rankings[number]
        if len(chosen) < count and not draws.used[row]:
            draws.used[row] = True
            chosen.append(Starts(draws.x[[row]], draws.parent[[row]], np.array([low])))
    return Starts.joined(chosen) if chosen else None


def detection_rate(draws: Draws, scores: list[Score], top: float, rng: np.random.Generator) -> float:
    """The chance that a prior draw within an unknown narrow mode would have become a start.

    Take a normal mode as high as `top`, and the ellipsoid on which it exceeds its surroundings. A uniform draw from
    that lies below the top by a share U^(2/d) of the surroundings' depth. Each draw is lifted so, and scored again.
    A mode is likeliest to be the highest thing where the others are low, so the lowest fifth by the first score counts.
    """
    every = np.arange(len(draws.x))
    rows = every[: draws.from_prior]
    rows = rows[np.argsort(scores[0](draws.log_density[rows], rows))[: len(rows) // 5]]
    values = draws.log_density[rows]
    depth = np.maximum(top - values, 0) * rng.random(len(rows)) ** (2 / draws.x.shape[1])
    lifted, chosen = np.where(np.isfinite(values), top - depth, top) + 1, np.zeros(len(rows), bool)
    for score in scores:
        chosen |= score(lifted, rows) > score(draws.log_density, every)[~draws.used].max(initial=-np.inf)
    return float(chosen.mean()) if len(rows) else 0.0
