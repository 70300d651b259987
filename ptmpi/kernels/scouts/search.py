"""When scouts set out and from where, and which of their finds are kept."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import RoundReport, Search, Setup
from ptmpi.core.points import Points
from ptmpi.kernels.chart import Chart
from ptmpi.kernels.fitted.mixture import DenseMixture, log_sum_exp
from ptmpi.kernels.scouts.climb import Wave
from ptmpi.kernels.scouts.modes import Modes, hessian_at
from ptmpi.kernels.scouts.necks import neck_at
from ptmpi.kernels.scouts.symmetry import find_swaps
from ptmpi.kernels.scouts.terrain import Terrain
from ptmpi.model import Model
from ptmpi.tempering.starts import Start

SURVEY_DRAWS = 256
MOST_MODES = 128
# A find is news if it seems to hold this share of the posterior.
NEWS_SHARE = 0.004
# Shares of the budget for the scouts from the prior, and for all scouts.
FIRST_SHARE, WHOLE_SHARE = 0.1, 0.17
QUIET_ROUNDS = 3
# The share of scouts that end on unseen peaks estimates the chance that the next one will (Good 1953).
# While it is above RUGGED, scouts go on: from the prior up to a count, then at a share of each round's cost.
RUGGED, MOST_FROM_PRIOR, ROUND_SHARE = 0.08, 600, 0.3
CANDIDATE_STARTS = 64
MOST_NECKS, MOST_NECK_EVALUATIONS = 8, 100_000


@dataclass(eq=False)
class Scouts(Search):
    """Waves of scouts start from prior draws until they bring no news, and then from the chains after each round."""

    most_scouts: int = 1200

    def bind(self, model: Model) -> None:
        self._model = model
        self._terrain: Terrain | None = None

    def prepare(self, setup: Setup) -> None:
        survey = setup.feasible_draws(int(min(SURVEY_DRAWS, 16 + setup.goal.evaluations / 100)), "survey")
        mostly_feasible = 2 * len(survey) > setup.evaluations()
        modes = Modes.none(self._terrain_for(setup))
        self.state = {"modes": modes._asdict(), "survey": survey.table, "wave": {}, "from_prior": True}
        self.state.update(sent=0, sent_at_news=0, spent=0, quiet_rounds=0, wave_size=1, unseen=0, low_peaks=np.empty(0))
        self.state.update(necks={}, runaways=0)
        self.state.update(mostly_feasible=mostly_feasible, swaps=find_swaps(survey, setup))
        # Good draws go first, since a small budget may allow no others.
        x = survey.x[np.argsort(-survey.log_density())[:: max(1, len(survey) // 32)]]
        x = x if setup.start is None else np.concatenate([setup.start[:4], x])
        self._launch(x[: self._least_wave], setup)

    @property
    def modes(self) -> Modes:
        return Modes(**self.state["modes"])

    @property
    def survey(self) -> Points:
        """The feasible prior draws that the first scouts were chosen from."""
        return Points(self.state["survey"], self._model.ndim, len(self._model.extras))

    def swaps(self, chart: Chart) -> np.ndarray:
        """The relabellings that lead from the heaviest mode to another."""
        best, swaps = self.modes.heaviest(1.0, 1), self.state["swaps"]
        return swaps[~best.holds(best.mean[0][swaps], chart)[0]] if len(best.mean) else swaps[:0]

    @property
    def busy(self) -> bool:
        return bool(self.state["wave"])

    @property
    def quiet(self) -> bool:
        """Whether the latest round brought no news."""
        return self.state["quiet_rounds"] > 0

    def advance(self, setup: Setup) -> None:
        wave, terrain, before = Wave(**self.state["wave"]), self._terrain_for(setup), setup.evaluations()
        # Scouts that have arrived are examined first, so that the others can stop on reaching the same mode.
        waiting = np.flatnonzero(~wave.climbing | (self._allowance(setup) <= 0))
        if len(waiting):
            highest = waiting[wave.height[waiting].argmax()]
            if self._examine(wave, highest, terrain):
                wave = wave.take(np.arange(len(wave.v)) != highest)
        elif len(wave.v):
            wave.climb(terrain)
        wave = wave.take(~self._is_known(wave, terrain))
        self.state["spent"] += setup.evaluations() - before
        self.state["wave"] = vars(wave) if len(wave.v) else {}
        if not self.busy and self.state["from_prior"] and self._wants_more():
            rng = setup.random.independent("scouts", self.state["sent"])
            count = min(max(self._least_wave, self.state["sent"] // 2), self._affordable(setup))
            x = rng.permutation(self.survey.x)[:count]
            # Fresh draws, unless most of them would be infeasible.
            self._launch(setup.model.draw_prior(count, rng) if self.state["mostly_feasible"] else x, setup)

    def follow(self, report: RoundReport, setup: Setup) -> None:
        """Start from high points of the chains that the known modes do not explain."""
        state, count = self.state, self._least_wave
        state.update(from_prior=False, quiet_rounds=state["quiet_rounds"] + 1)
        if self._rugged:
            count = max(count, int(ROUND_SHARE * report.scans * report.layout.walkers / self._cost_per_scout))
        elif state["quiet_rounds"] > QUIET_ROUNDS:
            return
        count = min(count, self._affordable(setup))
        chart, rng, starts = self._terrain_for(setup).chart, setup.random.independent("scouts"), []
        chains = np.resize(rng.permutation(report.layout.chains), count)
        for chain, wanted in zip(*np.unique(chains, return_counts=True), strict=True):
            points, beta = report.history[:, report.layout.of_chain(chain)], report.betas[chain]
            points = points[tuple(rng.integers(points.x.shape[:2], size=(wanted * CANDIDATE_STARTS, 2)).T)]
            u, log_jacobian = chart.forward(points.x, chart.quiet_cut(points.x))
            known = self.modes.tempered(beta)
            chart.unroll(known.mean, chart.quiet_cut(points.x))
            excess = (
                points.log_density(beta) - log_jacobian - DenseMixture.of([known], len(u.T) + 4).log_density(u[None])[0]
            )
            # Of each batch of candidates, the highest among its least explained quarter.
            unexplained = np.argsort(-excess.reshape(wanted, -1), axis=1)[:, : CANDIDATE_STARTS // 4]
            unexplained += np.arange(wanted)[:, None] * CANDIDATE_STARTS
            best = np.take_along_axis(unexplained, points.log_likelihood[unexplained].argmax(axis=1)[:, None], 1)
            starts.append(points.x[best.ravel()])
        if starts:
            self._launch(np.unique(np.concatenate(starts), axis=0), setup)

    def _terrain_for(self, setup: Setup) -> Terrain:
        if self._terrain is None or self._terrain.setup is not setup:
            self._terrain = Terrain(setup)
        return self._terrain

    @property
    def _least_wave(self) -> int:
        return int(np.clip(160 // self._model.ndim, 3, 16))

    @property
    def _cost_per_scout(self) -> float:
        ndim = self._model.ndim
        guess = (2 * ndim + 15) * (4 if self._model.has_gradient else ndim + 3)
        return max(1, self.state["spent"] / self.state["sent"]) if self.state["sent"] else guess

    @property
    def _rugged(self) -> bool:
        return self.state["unseen"] > RUGGED * self.state["wave_size"]

    def _wants_more(self) -> bool:
        masses, state = self.modes.log_masses(), self.state
        weighty = np.count_nonzero(masses > log_sum_exp(masses) + np.log(NEWS_SHARE)) if len(masses) else 0
        patience = 0.75 * min(1 + weighty, 4) * self._least_wave
        return state["sent"] < MOST_FROM_PRIOR and (self._rugged or state["sent"] - state["sent_at_news"] < patience)

    def _allowance(self, setup: Setup) -> float:
        return (FIRST_SHARE if self.state["from_prior"] else WHOLE_SHARE) * setup.goal.evaluations - self.state["spent"]

    def _affordable(self, setup: Setup) -> int:
        if self.state["runaways"] > 0.8 * self.state["sent"] >= 0.8 * self._least_wave:
            return 0
        # A wave holds a d by d matrix for each scout.
        room = min(self.most_scouts - self.state["sent"], max(3, 2**22 // self._model.ndim**2))
        return max(0, int(min(self._allowance(setup) / self._cost_per_scout, room)))

    def _launch(self, x: np.ndarray, setup: Setup) -> None:
        state, terrain, before = self.state, self._terrain_for(setup), setup.evaluations()
        x = x[: max(self._affordable(setup), not state["sent"])]
        if len(x):
            state["wave"] = vars(Wave.launch(terrain.free(terrain.chart.forward(x)[0]), terrain))
            state.update(sent=state["sent"] + len(x), wave_size=len(x), unseen=0)
            state["spent"] += setup.evaluations() - before

    def _is_known(self, wave: Wave, terrain: Terrain) -> np.ndarray:
        """Which scouts stand in the heart of a known mode, and no higher than its peak."""
        modes, u = self.modes, terrain.charted(wave.v)
        return (modes.holds(u, terrain.chart) & (wave.height < modes.heights(terrain)[:, None] + 1)).any(axis=0)

    def _note_necks(self, scout: Wave, columns: np.ndarray, terrain: Terrain) -> None:
        necks, setup = self.state["necks"], terrain.setup
        self.state["runaways"] += 1
        for column in columns[:MOST_NECKS].tolist():
            known = any(neck["column"] == column for neck in necks.values())
            affordable = 2 * len(scout.v) ** 2 < min(0.03 * setup.goal.evaluations, MOST_NECK_EVALUATIONS)
            worth_trying = affordable and not known and len(necks) < MOST_NECKS and self.state["runaways"] < 12
            if worth_trying and (neck := neck_at(scout.v, scout.covariance, column, terrain)):
                necks[str(len(necks))] = neck._asdict()

    def _examine(self, wave: Wave, row: int, terrain: Terrain) -> bool:
        """Keep a scout's peak as a mode, if it could matter. False if it was no peak, and the scout climbs on."""
        modes, setup, scout = self.modes, terrain.setup, wave.take(row)
        u, allowance, reserve = terrain.charted(scout.v), self._allowance(setup), 0.03 * setup.goal.evaluations
        stretch = terrain.stretch(u)
        if len(columns := scout.runaway_columns):
            self._note_necks(scout, columns, terrain)
            return True
        if len(modes.mean):
            if allowance < -reserve or modes.slopes_up_from(u, float(scout.height), terrain):
                return True
            log_volume = np.linalg.slogdet(scout.covariance)[1] / 2 + np.log(stretch / modes.prior_spread).sum()
            if scout.height - terrain.barrier(u).sum() + min(0, log_volume) < modes.log_masses().max() - 8 - len(u) / 4:
                # Too low to keep, so it is known again by its height alone.
                if scout.at_peak and not (np.abs(self.state["low_peaks"] - scout.height) < 0.05).any():
                    self.state["low_peaks"] = np.append(self.state["low_peaks"], scout.height)
                    self.state["unseen"] += 1
                return True
        hessian = hessian_at(scout.v, scout.covariance, terrain, max(allowance, reserve))
        if not np.isfinite(hessian).all():
            return True
        modes = modes.with_mode(u, hessian, terrain)
        root = modes.axes[-1] / np.sqrt(modes.precision[-1]) * (modes.prior_spread / stretch)[:, None]
        if allowance > 0 and wave.climb_on(row, root @ root.T, terrain):
            return False
        masses, most = modes.log_masses(), min(MOST_MODES, max(4, 2**23 // len(u) ** 2))
        self.state["unseen"] += 1
        if masses[-1] > log_sum_exp(masses) + np.log(NEWS_SHARE):
            self.state.update(sent_at_news=self.state["sent"], quiet_rounds=0)
        modes = modes.with_twins(hessian, self.state["swaps"], most // 2, terrain)
        self.state["modes"] = modes.take(np.isfinite(modes.log_masses())).heaviest(1.0, most)._asdict()
        return True


@dataclass(eq=False)
class SurveyStart(Start):
    """The prior draws that the scouts have already paid for."""

    scouts: Scouts

    def points(self, setup: Setup, layout: Layout) -> Points:
        return self.scouts.survey
