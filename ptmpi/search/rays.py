"""Tells which draws lie on the flank of a known mode, however curved or skewed that mode is.

Along the straight way from such a draw to the peak, the depth below the peak falls nearly as a power of the distance
that is left. Two more points on that ray give the exponent twice. If it changes, or the way leads down, the draw has
to thank something else for its height. This refines the test for a valley between two points (Ursem 1999).
"""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from ptmpi.search.draws import Draws
from ptmpi.search.objective import Objective
from ptmpi.search.optima import Optima

# The distances from the peak of the draw itself and of the two points, as shares of the draw's.
DISTANCES = np.array([1.0, 0.97, 0.9])
# A draw whose exponent changes by less than this belongs to the mode, and is not tested against others.
EXPLAINED = 0.15
# Rays are first tried on this many draws.
TRIAL_RAYS = 256
# See `effective_draws`.
DETECTION = 0.3


@dataclass
class Rays:
    """The tests made so far on a stage's scattered draws."""

    # The numbers of the modes, and for each the misfit of every draw, or NaN where it was not tested.
    modes: list[int] = field(default_factory=list)
    misfits: list[np.ndarray] = field(default_factory=list)
    # The test under way: its points, the draws that they belong to, and the mode's number and peak value.
    points: Draws | None = None
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    mode: int = -1
    top: float = 0.0
    calls: int = 0

    def begin(self, draws: Draws, count: int, mode: Optima, objective: Objective) -> None:
        """Lay rays to `mode`, or its nearest copy, from those of the first `count` draws that need one."""
        number = int(mode.number[0])
        due = (draws.log_density > -np.inf) & ~draws.used & ~(self.least_misfit() < EXPLAINED)
        if number in self.modes:
            due &= np.isnan(self.misfits[self.modes.index(number)])
        if not len(rows := np.flatnonzero(due[:count])):
            return
        u = objective.space.forward(draws.x[rows])[0]
        offsets = mode.mean[mode.predicted(u, objective)[1] if len(mode) > 1 else 0] - u
        objective.space.unroll(offsets, -objective.space.period / 2)
        # A step in an integer would change the exponent, whatever the mode.
        way = u + np.multiply.outer(1 - DISTANCES[1:], offsets * ~objective.model.integer)
        x = objective.space.backward(way.reshape(-1, u.shape[1]))[0]
        self.points, self.rows, self.mode = Draws.at(x, np.full(len(x), number)), rows, number
        self.top = float(mode.log_likelihood[0] + mode.log_prior[0])
        self.calls += len(x)

    def finish(self, draws: Draws) -> None:
        """Read the test's points, which have been evaluated."""
        if self.points is None:
            return
        values = np.vstack([draws.log_density[self.rows], self.points.log_density.reshape(-1, len(self.rows))])
        if self.mode not in self.modes:
            self.modes.append(self.mode)
            self.misfits.append(np.full(len(draws.x), np.nan))
        depths = self.top + draws.x.shape[1] / 2 - values
        self.misfits[self.modes.index(self.mode)][self.rows], self.points = misfit(depths), None

    def serve(self) -> bool:
        """Whether the known modes explain half of the draws of the trial. If not, a misfit says little."""
        tried = self.least_misfit()[:TRIAL_RAYS]
        return bool(np.sum(tried < EXPLAINED) > np.sum(tried >= EXPLAINED))

    def least_misfit(self, among: np.ndarray | None = None) -> np.ndarray:
        """Over all the modes, or those whose numbers are `among`. NaN for a draw that was tested against none."""
        chosen = (each for mode, each in zip(self.modes, self.misfits, strict=True) if among is None or mode in among)
        return reduce(np.fmin, chosen, np.full(len(self.misfits[0]) if self.misfits else 1, np.nan))

    def scores(self, draws: Draws, among: np.ndarray | None, count: int) -> np.ndarray:
        """The order of `count` draws that fit none of those modes.

        Large misfits crowd where the rays to one mode cross another. So each next draw is that with the most of
        √misfit times its squared distance from all earlier starts.
        """
        from scipy.spatial.distance import cdist

        misfits, places, scores = self.least_misfit(among), draws.prior_ranks(), np.full(len(draws.x), -np.inf)
        rows = np.flatnonzero((misfits >= EXPLAINED) & ~draws.used)
        weights, starts, places = np.sqrt(misfits[rows]), places[draws.used[: len(places)]], places[rows]
        room = cdist(places, starts, "sqeuclidean").min(axis=1, initial=places.shape[1])
        for turn in range(min(count, len(rows))):
            scores[rows[best := (weights * room).argmax()]] = -turn
            room = np.minimum(room, cdist(places, places[[best]], "sqeuclidean")[:, 0])
        return scores

    def effective_draws(self, draws: Draws) -> float:
        """The tested draws, each counted by the chance that it would have led to an unknown mode in which it lay.

        If n draws that fit none of the K known modes became starts, let m be the next misfit after the n largest.
        The chance was seldom below DETECTION / ((1 + m) K²) on random curved mixtures.
        """
        misfits = self.least_misfit()
        tested, started = misfits[misfits >= 0], np.count_nonzero(draws.used & (misfits >= EXPLAINED))
        passed_over = np.sort(tested)[: len(tested) - started].max(initial=0)
        return DETECTION * len(tested) / (1 + passed_over) / len(self.modes) ** 2


def misfit(depths: np.ndarray) -> np.ndarray:
    """From the depths at DISTANCES, as (distance, ray). A ray that meets an impossible point says nothing."""
    near, far = np.diff(np.log(np.maximum(depths, 1e-3)), axis=0) / np.diff(np.log(DISTANCES))[:, None]
    return np.nan_to_num(np.abs(near - far) + np.maximum(0, -np.minimum(near, far)), nan=0, posinf=0)
