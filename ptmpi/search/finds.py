"""What scouts have found, and how a scout that has stopped is judged."""

from enum import Enum, auto

import numpy as np

from ptmpi.core.parts import Part
from ptmpi.core.saved import rebuilt
from ptmpi.kernels.chart import Chart
from ptmpi.proposals.mixture import log_sum_exp
from ptmpi.search.climb import Wave
from ptmpi.search.modes import Modes, hessian_at
from ptmpi.search.necks import neck_at
from ptmpi.search.terrain import Terrain

MOST_MODES, MOST_MODE_VALUES = 128, 2**23
# A mode is weighty if it seems to hold this share of the posterior.
WEIGHTY_SHARE = 0.004
# The share of the budget that Hessians may take beyond the scouts' allowance, so that no climb is wasted.
RESERVE_SHARE = 0.03
MOST_NECKS, MOST_NECK_TRIES, MOST_NECK_EVALUATIONS = 8, 12, 100_000


class Finding(Enum):
    NOTHING = auto()
    # It was no peak, and the scout climbs on.
    SLOPE = auto()
    LIGHT_PEAK = auto()
    WEIGHTY_PEAK = auto()


class Finds(Part):
    def begin(self, terrain: Terrain, swaps: np.ndarray) -> None:
        modes = Modes.none(terrain)._asdict()
        self.state = {"modes": modes, "swaps": swaps, "low_peaks": np.empty(0), "necks": {}, "runaways": 0}

    @property
    def modes(self) -> Modes:
        return rebuilt(Modes, self.state["modes"])

    @property
    def weighty_modes(self) -> int:
        return int(_is_weighty(self.modes).sum()) if len(self.modes.mean) else 0

    def swaps(self, chart: Chart) -> np.ndarray:
        """The relabellings that lead from the heaviest mode to another."""
        best, swaps = self.modes.heaviest(1.0, 1), self.state["swaps"]
        return swaps[~best.holds(best.mean[0][swaps], chart)[0]] if len(best.mean) else swaps[:0]

    def are_known(self, wave: Wave, terrain: Terrain) -> np.ndarray:
        """Which scouts stand in the heart of a known mode, and no higher than its peak."""
        modes, u = self.modes, terrain.charted(wave.v)
        return (modes.holds(u, terrain.chart) & (wave.height < modes.heights(terrain)[:, None] + 1)).any(axis=0)

    def examine(self, wave: Wave, row: int, terrain: Terrain, allowance: float) -> Finding:
        """Keep a scout's peak as a mode, if it could matter."""
        modes, scout, reserve = self.modes, wave.take(row), RESERVE_SHARE * terrain.setup.goal.evaluations
        u = terrain.charted(scout.v)
        if len(scout.runaway_columns):
            self._note_necks(scout, terrain, reserve)
            return Finding.NOTHING
        if len(modes.mean):
            if allowance < -reserve or modes.slopes_up_from(u, float(scout.height), terrain):
                return Finding.NOTHING
            if _rough_log_mass(scout, terrain) < modes.log_masses().max() - 8 - len(u) / 4:
                return self._note_low_peak(scout)

        hessian = hessian_at(scout.v, scout.covariance, terrain, max(allowance, reserve))
        if not np.isfinite(hessian).all():
            return Finding.NOTHING
        modes = modes.with_mode(u, hessian, terrain)
        root = modes.axes[-1] / np.sqrt(modes.precision[-1]) * (modes.prior_spread / terrain.stretch(u))[:, None]
        if allowance > 0 and wave.climb_on(row, root @ root.T, terrain):
            return Finding.SLOPE
        weighty, most = _is_weighty(modes)[-1], min(MOST_MODES, max(4, MOST_MODE_VALUES // len(u) ** 2))
        # Twins are worth their cost only in place of modes that are clearly lighter.
        masses = modes.log_masses()
        room = most - int(np.sum(masses > masses[-1] - 1))
        modes = modes.with_twins(hessian, self.state["swaps"], min(most // 2, room), terrain)
        self.state["modes"] = modes.take(np.isfinite(modes.log_masses())).heaviest(1.0, most)._asdict()
        return Finding.WEIGHTY_PEAK if weighty else Finding.LIGHT_PEAK

    def _note_low_peak(self, scout: Wave) -> Finding:
        """Too low to keep, so it is known again by its height alone."""
        if not scout.at_peak or (np.abs(self.state["low_peaks"] - scout.height) < 0.05).any():
            return Finding.NOTHING
        self.state["low_peaks"] = np.append(self.state["low_peaks"], scout.height)
        return Finding.LIGHT_PEAK

    def _note_necks(self, scout: Wave, terrain: Terrain, reserve: float) -> None:
        necks = self.state["necks"]
        self.state["runaways"] += 1
        if self.state["runaways"] >= MOST_NECK_TRIES or 2 * len(scout.v) ** 2 >= min(reserve, MOST_NECK_EVALUATIONS):
            return
        for column in scout.runaway_columns[:MOST_NECKS].tolist():
            wanted = len(necks) < MOST_NECKS and all(neck["column"] != column for neck in necks.values())
            if wanted and (neck := neck_at(scout.v, scout.covariance, column, terrain)):
                necks[str(len(necks))] = neck._asdict()


def _is_weighty(modes: Modes) -> np.ndarray:
    masses = modes.log_masses()
    return masses > log_sum_exp(masses) + np.log(WEIGHTY_SHARE)


def _rough_log_mass(scout: Wave, terrain: Terrain) -> float:
    """From the climb's own estimate of the covariance, which costs nothing more."""
    u = terrain.charted(scout.v)
    log_volume = np.linalg.slogdet(scout.covariance)[1] / 2 + np.log(terrain.stretch(u) / terrain.prior_spread).sum()
    return float(scout.height - terrain.barrier(u).sum() + min(0, log_volume))
