"""When scouts set out and from where, and which of their finds are kept."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import RoundReport, Search, Setup
from ptmpi.core.points import Points
from ptmpi.kernels.fitted.mixture import Mixture, log_sum_exp
from ptmpi.kernels.scouts.climb import Wave
from ptmpi.kernels.scouts.modes import Modes, hessian_at
from ptmpi.kernels.scouts.terrain import Terrain
from ptmpi.model import Model
from ptmpi.tempering.starts import Start

SURVEY_DRAWS = 256
MOST_MODES = 64
# A find is news if it seems to hold this share of the posterior.
NEWS_SHARE = 0.002
# Shares of the budget for the scouts from the prior, and for all scouts.
FIRST_SHARE, WHOLE_SHARE = 0.12, 0.17
QUIET_ROUNDS = 3


@dataclass(eq=False)
class Scouts(Search):
    """Waves of scouts start from prior draws until they bring no news, and then from hot chains after each round."""

    most_scouts: int = 400

    def bind(self, model: Model) -> None:
        self._model = model

    def prepare(self, setup: Setup) -> None:
        survey, terrain = (
            setup.feasible_draws(int(min(SURVEY_DRAWS, 16 + setup.goal.evaluations / 100)), "survey"),
            Terrain(setup),
        )
        self._terrain = terrain
        self.state = {"modes": Modes.none(terrain)._asdict(), "survey": survey.table, "wave": {}, "from_prior": True}
        self.state.update(sent=0, sent_at_news=0, spent=0, quiet_rounds=0)
        # The best draws go first, since a small budget may allow no others.
        x = survey.x[np.argsort(-survey.log_density())[:: max(1, len(survey) // 32)]]
        self._launch(x if setup.start is None else np.concatenate([setup.start[:4], x]), setup)

    @property
    def modes(self) -> Modes:
        return Modes(**self.state["modes"])

    @property
    def survey(self) -> Points:
        """The feasible prior draws that the first scouts were chosen from."""
        return Points(self.state["survey"], self._model.ndim, len(self._model.extras))

    @property
    def busy(self) -> bool:
        return bool(self.state["wave"])

    @property
    def quiet(self) -> bool:
        """Whether the latest round brought no news."""
        return self.state["quiet_rounds"] > 0

    def advance(self, setup: Setup) -> None:
        wave, terrain, before = Wave(**self.state["wave"]), self._terrain_for(setup), setup.evaluations()
        if wave.climbing.any() and self._allowance(setup) > 0:
            wave.climb(terrain)
        elif len(wave.v):
            highest = wave.height.argmax()
            self._examine(wave.take(highest), terrain)
            wave = wave.take(np.arange(len(wave.v)) != highest)
        wave = wave.take(~self._is_known(wave, terrain))
        self.state["spent"] += setup.evaluations() - before
        self.state["wave"] = vars(wave) if len(wave.v) else {}
        if not self.busy and self.state["from_prior"] and self._wants_more(setup.model.ndim):
            rng = setup.random.independent("scouts", self.state["sent"])
            self._launch(rng.permutation(self.survey.x), setup)

    def follow(self, report: RoundReport, setup: Setup) -> None:
        """Start from the hot walkers that the known modes explain worst."""
        self.state["from_prior"] = False
        self.state["quiet_rounds"] += 1
        if self.state["quiet_rounds"] > QUIET_ROUNDS:
            return
        chart, rng, starts = self._terrain_for(setup).chart, setup.random.independent("scouts"), []
        for chain in np.resize(rng.permutation(report.layout.chains), self._wave_size(setup.model.ndim)):
            points = report.history[:, report.layout.of_chain(chain)]
            points = points[rng.integers(len(points), size=32), rng.integers(points.x.shape[1], size=32)]
            u, log_jacobian = chart.forward(points.x)
            known = Mixture.of([self.modes.tempered(report.betas[chain])], max(5, u.shape[1])).log_density(u[None])[0]
            starts.append(points.x[np.argmax(points.log_density(report.betas[chain]) - log_jacobian - known)])
        self._launch(np.array(starts), setup)

    def _terrain_for(self, setup: Setup) -> Terrain:
        if getattr(self, "_terrain", None) is None or self._terrain.setup is not setup:
            self._terrain = Terrain(setup)
        return self._terrain

    @staticmethod
    def _wave_size(ndim: int) -> int:
        return int(np.clip(160 // ndim, 3, 16))

    def _wants_more(self, ndim: int) -> bool:
        masses = self.modes.log_masses()
        weighty = np.count_nonzero(masses > log_sum_exp(masses) + np.log(NEWS_SHARE)) if len(masses) else 0
        return self.state["sent"] - self.state["sent_at_news"] < min(1 + weighty, 4) * self._wave_size(ndim) * 0.75

    def _allowance(self, setup: Setup) -> float:
        return (FIRST_SHARE if self.state["from_prior"] else WHOLE_SHARE) * setup.goal.evaluations - self.state["spent"]

    def _launch(self, x: np.ndarray, setup: Setup) -> None:
        state, terrain, ndim, before = self.state, self._terrain_for(setup), setup.model.ndim, setup.evaluations()
        guess = (2 * ndim + 15) * (4 if setup.model.has_gradient else ndim + 3)
        affordable = self._allowance(setup) / (state["spent"] / state["sent"] if state["sent"] else guess)
        count = int(min(self._wave_size(ndim), affordable, self.most_scouts - state["sent"], len(x)))
        if count > 0 or not state["sent"]:
            x = x[: max(count, 1)]
            state["wave"] = vars(Wave.launch(terrain.free(terrain.chart.forward(x)[0]), terrain))
            state["sent"] += len(x)
            state["spent"] += setup.evaluations() - before

    def _is_known(self, wave: Wave, terrain: Terrain) -> np.ndarray:
        """Which scouts stand in the heart of a known mode, and no higher than its peak."""
        modes, u = self.modes, terrain.charted(wave.v)
        peaks = modes.log_masses(0.0) + modes.log_likelihood + np.log(terrain.stretch(modes.mean)).sum(axis=1)
        near = modes.distances(u, terrain.chart) < 3 + u.shape[1] / 2
        return (near & (wave.height < peaks[:, None] + 1)).any(axis=0)

    def _examine(self, scout: Wave, terrain: Terrain) -> None:
        """Keep the scout's peak as a mode, if it could matter."""
        modes, setup, ndim = self.modes, terrain.setup, len(scout.v)
        u, allowance = terrain.charted(scout.v), self._allowance(setup)
        if len(modes.mean):
            widths = terrain.stretch(u) / modes.prior_spread
            log_volume = min(0, np.linalg.slogdet(scout.covariance)[1] / 2 + np.log(widths).sum())
            rough_mass = scout.height - np.log(terrain.stretch(u)).sum() + log_volume
            if rough_mass < modes.log_masses().max() - 10 - ndim / 2 or allowance < -0.03 * setup.goal.evaluations:
                return
        hessian = hessian_at(scout.v, scout.covariance, terrain, max(allowance, 0.03 * setup.goal.evaluations))
        if not np.isfinite(hessian).all():
            return
        modes = modes.with_mode(u, hessian, terrain)
        masses = modes.log_masses()
        if masses[-1] > log_sum_exp(masses) + np.log(NEWS_SHARE):
            self.state.update(sent_at_news=self.state["sent"], quiet_rounds=0)
        best = np.argsort(-masses)[:MOST_MODES]
        self.state["modes"] = modes.take(best[np.isfinite(masses[best])])._asdict()


@dataclass(eq=False)
class SurveyStart(Start):
    """The prior draws that the scouts have already paid for."""

    scouts: Scouts

    def points(self, setup: Setup, layout: Layout) -> Points:
        return self.scouts.survey
