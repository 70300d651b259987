"""Proposals with full covariances: the draws of a round become a task for each chain, and the fits become arrays."""

from dataclasses import dataclass, replace

import numpy as np

from ptmpi.core.parts import Part, RoundReport, Setup, State
from ptmpi.kernels.chart import Chart
from ptmpi.model import Model
from ptmpi.proposals.em import working_dof
from ptmpi.proposals.fit import FitTask, Fitted, fit_chain, with_tails
from ptmpi.proposals.islands import island_tasks, shares_if_better
from ptmpi.proposals.mixture import Components, DenseMixture, padded
from ptmpi.proposals.moves import GROUPS
from ptmpi.proposals.pooling import Pool, Sample, resample
from ptmpi.proposals.warp import Warp
from ptmpi.search import ModeSearch

DEFENSIVE_WEIGHT = 0.01
# The fit of the whole posterior keeps this weight beside its islands.
WHOLE_WEIGHT = 0.08
# Islands are tried if the cold chain's correlation time is longer than this.
SLOW_SCANS = 5
# For the cold chain and for a hot one: limits on components, and the acceptance rate at which a fit is good enough.
MOST_FITTED = 64, 16
MOST_SCOUTED = 128, 12
GOOD_ACCEPTANCE = 0.85, 0.5
MOST_PARAMETERS_FOR_EVERY_TRY = 32
MOST_MIXTURE_VALUES = 40_000


@dataclass(eq=False)
class DenseFitter(Part):
    scouts: ModeSearch

    def bind(self, model: Model) -> None:
        self._chart, self._ndim = Chart(model), model.ndim

    def first_fit(self, setup: Setup) -> State:
        cut = self._chart.quiet_cut(self._scouted(1.0, self._chart.default_cut).mean)
        mixtures = [self._scouted(beta, cut) for beta in setup.betas[:-1]]
        fits = [Fitted(mixture, mixture, Warp(), max(5, self._ndim)) for mixture in mixtures]
        self.state["has_islands"] = False
        return self._stacked(setup.betas, fits, [cut] * len(fits))

    def refit(
        self, report: RoundReport, setup: Setup, old: np.ndarray, acceptance: np.ndarray, rng: np.random.Generator
    ) -> State:
        """Chain k follows on from chain old[k] of the round, whose independent draws had acceptance[k]."""
        ndim, known = self._ndim, int(np.count_nonzero(self.state["plain"]["weight"][0]))
        sizes = np.clip(max(500 * known, 30 * ndim**2), 8000, 40_000), np.clip(4 * ndim**2, 1500, 4000)
        pool, tasks, cuts = Pool(report, sizes[0], 4000), [], []
        for chain, beta in enumerate(setup.betas[:-1]):
            log_weight = pool.log_weights(beta)
            chosen = resample(log_weight, pool.fold, sizes[chain > 0], 10 * ndim + 40, rng)
            cuts.append(cut := self._chart.quiet_cut(pool.points.x[chosen], self.state["cut"][old[chain]]))
            task = self._task(self._sample(pool, chosen, beta, cut), beta, cut, old[chain], acceptance[chain], rng)
            if chain == 0:
                relevant = np.flatnonzero(log_weight > log_weight.max() - 12)
                task = replace(task, pool=(self._sample(pool, relevant, beta, cut), log_weight[relevant]))
            tasks.append(task)
        parts = island_tasks(tasks[0]) if self._tries_islands(report) else []
        fits = setup.spread(fit_chain, [*parts, *tasks])
        islands, fits = fits[: len(parts)], fits[len(parts) :]
        state = self._stacked(setup.betas, fits, cuts)
        if parts and (shares := shares_if_better(fits[0], islands, parts)) is not None:
            state["cold"]["islands"] = {str(k): self._arrays([fit], fits[0].dof) for k, fit in enumerate(islands)}
            state["cold"]["island_weights"] = np.append(shares * (1 - WHOLE_WEIGHT), WHOLE_WEIGHT)
        self.state["has_islands"] = "islands" in state["cold"]
        return state

    def _tries_islands(self, report: RoundReport) -> bool:
        worth_a_try = report.correlation_time > SLOW_SCANS and self.state["fits"] % 2 == 0
        return self._ndim <= MOST_PARAMETERS_FOR_EVERY_TRY and (worth_a_try or self.state["has_islands"])

    def _sample(self, pool: Pool, rows: np.ndarray, beta: float, cut: np.ndarray) -> Sample:
        points = pool.points[rows]
        u, log_jacobian = self._chart.forward(points.x, cut)
        return Sample(u, pool.fold[rows], points.log_density(beta) - log_jacobian)

    def _task(
        self, sample: Sample, beta: float, cut: np.ndarray, old: int, acceptance: float, rng: np.random.Generator
    ) -> FitTask:
        previous = Components(*(self.state["plain"][name][old] for name in Components._fields))
        previous = previous.take(previous.weight > 0)
        self._chart.unroll(previous.mean, cut)
        hot, bent = bool(beta < 1), self.state["bent"]
        poor = not acceptance > GOOD_ACCEPTANCE[hot]
        # With many parameters, growth and bends are costly and seldom pay: only the cold chain tries, now and then.
        ambitious = self._ndim <= MOST_PARAMETERS_FOR_EVERY_TRY or (not hot and self.state["fits"] % 3 == 0)
        return FitTask(
            sample,
            previous,
            self._scouted(beta, cut, evened=False),
            self._chart.bounds(cut),
            most_components=min(MOST_FITTED[hot], 1 + MOST_MIXTURE_VALUES // self._ndim**2),
            growth_passes=(poor and ambitious) * (1 if hot else 2),
            warped_growth_passes=int(ambitious) if hot else 4,
            try_warp=bool(poor or self.state["warped"][old]),
            try_bend=bool(bent[old] or (poor and ambitious and (bent[0] or not hot))),
            seed=int(rng.integers(2**32)),
        )

    def _scouted(self, beta: float, cut: np.ndarray, evened: bool = True) -> Components:
        most = min(MOST_SCOUTED[bool(beta < 1)], 1 + MOST_MIXTURE_VALUES // self._ndim**2)
        components = self.scouts.modes.tempered(beta, most, evened)
        self._chart.unroll(components.mean, cut)
        return components

    def _stacked(self, betas: np.ndarray, fits: list[Fitted], cuts: list[np.ndarray]) -> State:
        plain = zip(Components._fields, zip(*(fit.plain for fit in fits), strict=True), strict=True)
        self.state["plain"] = {name: padded(values) for name, values in plain}
        self.state.update(cut=np.array(cuts), bent=np.array([fit.warp.bend is not None for fit in fits]))
        self.state["fits"] = self.state.get("fits", 0) + 1
        self.state["warped"] = np.array([not fit.warp.is_plain for fit in fits])
        scouted = [self._scouted(beta, cut) for beta, cut in zip(betas, cuts, strict=False)]
        # The chain at β = 0 draws from the prior. Its neighbour's fit only keeps the arrays whole.
        fits, cuts, scouted = [*fits, fits[-1]], [*cuts, cuts[-1]], [*scouted, scouted[-1]]
        state = {}
        for name, chains in GROUPS.items():
            dof = fits[0].dof if name == "cold" else working_dof(self._ndim)
            state[name] = {
                **self._arrays(fits[chains], dof),
                "scouted": vars(DenseMixture.of(scouted[chains], max(5, self._ndim))),
                "cut": np.array(cuts[chains])[:, None],
            }
        return state

    def _arrays(self, fits: list[Fitted], dof: float) -> State:
        mixture = DenseMixture.of([_defended(with_tails(fit.components, dof)) for fit in fits], dof)
        return {"mixture": vars(mixture), **Warp.stack([fit.warp for fit in fits], self._ndim)}


def _defended(components: Components) -> Components:
    """With one more component that spans all the others and reaches beyond them."""
    weight, mean, root = components
    weight, ndim = weight / weight.sum(), mean.shape[1]
    centre = weight @ mean
    rows = np.concatenate([root, (mean - centre)[:, None]], axis=1) * np.sqrt(weight)[:, None, None]
    wide = np.linalg.qr(rows.reshape(-1, ndim), mode="r") * (1 + 2 / np.sqrt(ndim))
    return Components(weight, mean, root).joined(Components(np.array([DEFENSIVE_WEIGHT]), centre[None], wide[None]))
