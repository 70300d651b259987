"""Refits each chain's proposal after a round, and shares the scans out among the moves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.kernels.fitted.bend import Bend
from ptmpi.kernels.fitted.em import working_dof
from ptmpi.kernels.fitted.fit import FitTask, Fitted, fit_chain, with_tails
from ptmpi.kernels.fitted.mixture import Components, Mixture, padded
from ptmpi.kernels.fitted.moves import CRANK_NICOLSON, INDEPENDENT, RANDOM_WALK, FittedMoves
from ptmpi.kernels.fitted.pooling import Pool
from ptmpi.kernels.scouts.search import Scouts
from ptmpi.tempering.starts import nearest_chains

DEFENSIVE_WEIGHT = 0.01
ARCHIVE_SIZE = 64
MOST_COLD_COMPONENTS, MOST_HOT_COMPONENTS = 96, 20
MOST_MIXTURE_VALUES = 40_000
MOST_DIMENSIONS_TO_BEND = 128
# The least share of scans for each move but the prior's, whatever it seems to be worth.
LEAST_WEIGHTS = np.array([0.1, 0.03, 0.025, 0.03, 0.015])
STEP_ACCEPTANCE = 0.3


@dataclass(eq=False)
class FitTuner(Tuner):
    proposal: FittedMoves
    scouts: Scouts

    def prepare(self, setup: Setup) -> None:
        """Until there are draws, the scouts' modes are the fit."""
        chart, chains, ndim = self.proposal.chart, len(setup.betas), setup.model.ndim
        cuts = np.tile(chart.quiet_cut(self.scouts.modes.tempered(1.0).mean), (chains, 1))
        mixtures = [self._scouted(beta, cut) for beta, cut in zip(setup.betas, cuts, strict=True)]
        self.state = {
            "crank_step": np.full(chains, min(0.7, 2 / np.sqrt(ndim))),
            "walk_step": np.full(chains, 2 / np.sqrt(ndim)),
        }
        self.proposal.state = {"prior_spread": setup.prior_spread}
        fits = [Fitted(mixture, mixture, None, max(5, ndim)) for mixture in mixtures]
        archives = np.tile(setup.prior_draws[:ARCHIVE_SIZE], (chains, 1, 1))
        weights = np.tile([0.4, 0.3, 0.25, 0.05, 0.0], (chains, 1))
        self._install(setup, fits, cuts, archives, weights)

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        old, ndim = nearest_chains(setup.betas, report.betas[:-1]), setup.model.ndim
        rates = np.array([report.acceptance[move] for move in self.proposal.moves[:3]])[:, old]
        rng = setup.random.independent("fit")
        cold_size = int(
            np.clip(max(600 * np.count_nonzero(self.state["plain"]["weight"][0]), 30 * ndim**2), 8000, 50_000)
        )
        hot_size = int(np.clip(4 * ndim**2, 1200, 10_000))
        pool = Pool(report, cold_size, hot_size, rng)

        tasks, cuts, archives = [], [], []
        for chain, beta in enumerate(setup.betas[:-1]):
            chosen = pool.draw(beta, hot_size if chain else cold_size, least=10 * ndim + 40)
            task, cut = self._task(
                pool, chosen, chain, old[chain], beta, rates[INDEPENDENT, chain], int(rng.integers(2**32))
            )
            tasks.append(task)
            cuts.append(cut)
            archives.append(pool.points.x[rng.choice(chosen, ARCHIVE_SIZE)])
        fits = setup.spread(fit_chain, tasks)

        weights = _move_weights(rates, self.state["crank_step"][old], ndim)
        self.state["crank_step"] = np.minimum(_retuned(self.state["crank_step"][old], rates[CRANK_NICOLSON]), 0.8)
        self.state["walk_step"] = np.minimum(_retuned(self.state["walk_step"][old], rates[RANDOM_WALK]), 3)
        # The chain at β = 0 draws from the prior. Its neighbour's fit only keeps the arrays whole.
        self._install(
            setup, [*fits, fits[-1]], np.array([*cuts, cuts[-1]]), np.array([*archives, archives[-1]]), weights
        )

    def _task(
        self, pool: Pool, chosen: np.ndarray, chain: int, old: int, beta: float, acceptance: float, seed: int
    ) -> tuple[FitTask, np.ndarray]:
        chart, points, cold = self.proposal.chart, pool.points[chosen], chain == 0
        u, log_jacobian = chart.forward(points.x)
        cut = chart.quiet_cut(u, self.state["cut"][old])
        previous = Components(**{name: values[old] for name, values in self.state["plain"].items()})
        previous = previous.take(previous.weight > 0)
        chart.unroll(u, cut)
        chart.unroll(previous.mean, cut)

        finite, ndim, bent = np.isfinite(u).all(axis=1), u.shape[1], self.state["bent"]
        poor = not acceptance > (0.85 if cold else 0.5)
        most = min(MOST_COLD_COMPONENTS if cold else MOST_HOT_COMPONENTS, max(2, MOST_MIXTURE_VALUES // ndim**2))
        try_bend = ndim <= MOST_DIMENSIONS_TO_BEND and bool(bent[old] or (poor and (cold or bent[0])))
        log_target = (points.log_density(beta) - log_jacobian)[finite]
        passes = poor * (2 if cold else 1)
        return FitTask(
            u[finite], pool.fold[chosen][finite], log_target, previous, cold, most, passes, try_bend, seed
        ), cut

    def _scouted(self, beta: float, cut: np.ndarray) -> Components:
        components = self.scouts.modes.tempered(beta)
        self.proposal.chart.unroll(components.mean, cut)
        return components

    def _install(
        self, setup: Setup, fits: list[Fitted], cuts: np.ndarray, archives: np.ndarray, weights: np.ndarray
    ) -> None:
        ndim = setup.model.ndim
        plain = zip(Components._fields, zip(*(fit.plain for fit in fits), strict=True), strict=True)
        self.state["plain"] = {name: padded(values) for name, values in plain}
        self.state.update(cut=cuts, bent=np.array([fit.bend is not None for fit in fits]))
        scouted = [self._scouted(beta, cut) for beta, cut in zip(setup.betas, cuts, strict=True)]
        for name, chains in (("cold", slice(1)), ("hot", slice(1, None))):
            dof = (
                fits[0].dof
                if name == "cold"
                else min(fits[-1].dof, working_dof(ndim))
                if len(fits) == 2
                else fits[1].dof
            )
            self.proposal.state[name] = {
                "mixture": Mixture.of(
                    [_defended(with_tails(fit.components, dof)) for fit in fits[chains]], dof
                )._asdict(),
                "bend": _stacked_bends([fit.bend for fit in fits[chains]], ndim),
                "scouted": Mixture.of(scouted[chains], max(5, ndim))._asdict(),
                "cut": cuts[chains, None],
                "archive": archives[chains],
                "crank_step": self.state["crank_step"][chains],
                "walk_step": self.state["walk_step"][chains],
                "weights": weights[chains].mean(axis=0),
            }


def _stacked_bends(bends: list[Bend | None], ndim: int) -> dict[str, Any]:
    if not any(bends):
        return {}
    fields = zip(*(bend or Bend.straight(ndim) for bend in bends), strict=True)
    return {name: padded(values) for name, values in zip(Bend._fields, fields, strict=True)}


def _defended(components: Components) -> Components:
    """With one more component that spans all the others and reaches beyond them."""
    weight, mean, root = components
    weight, ndim = weight / weight.sum(), mean.shape[1]
    centre = weight @ mean
    rows = np.concatenate([root, (mean - centre)[:, None]], axis=1) * np.sqrt(weight)[:, None, None]
    wide = np.linalg.qr(rows.reshape(-1, ndim), mode="r") * (1 + 2 / np.sqrt(ndim))
    return Components(weight, mean, root).joined(Components(np.array([DEFENSIVE_WEIGHT]), centre[None], wide[None]))


def _retuned(step: np.ndarray, acceptance: np.ndarray) -> np.ndarray:
    return step * np.clip(np.nan_to_num(acceptance, nan=STEP_ACCEPTANCE) / STEP_ACCEPTANCE, 0.2, 2) ** 0.7


def _move_weights(rates: np.ndarray, crank_step: np.ndarray, ndim: int) -> np.ndarray:
    """By chain. Scans go mostly to the move that promises most effective draws."""
    independent, crank, walk = np.nan_to_num(rates, nan=0.1)
    # Only independent draws pass between modes, so they count for more than their rate.
    worth = [2 * independent / (2 - independent), crank * (1 - np.sqrt(1 - crank_step**2)) / 2, walk * 0.4 / ndim]
    claims = np.column_stack([*worth, worth[-1], np.zeros(len(walk))]) ** 2 + 1e-12
    return LEAST_WEIGHTS + (1 - LEAST_WEIGHTS.sum()) * claims / claims.sum(axis=1, keepdims=True)
