"""One chain's proposal, fitted to draws. This is the heavy work that rank 0 hands out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ptmpi.kernels.fitted import em
from ptmpi.kernels.fitted.bend import Bend, candidate_bends
from ptmpi.kernels.fitted.em import Draws
from ptmpi.kernels.fitted.mixture import Components

FOLDS = 4
TAIL_CHOICES = (4, 6, 10, 16, 30, 60, 150, 400)
# Heavier tails are safer, and are bought at up to this many nats a draw.
TAIL_PRICE = 0.015


@dataclass(frozen=True)
class FitTask:
    """Draws in chart coordinates, sorted by `fold`; folds are independent, and the last is held out."""

    u: np.ndarray
    fold: np.ndarray
    log_target: np.ndarray
    previous: Components
    cold: bool
    most_components: int
    growth_passes: int
    try_bend: bool
    seed: int


class Fitted(NamedTuple):
    # The mixture of chart coordinates, from which the next fit starts; and the one to use, after `bend` if any.
    plain: Components
    components: Components
    bend: Bend | None
    dof: float


def fit_chain(_: Any, task: FitTask) -> Fitted:
    with np.errstate(all="ignore"):
        return _Fit(task).run()


class _Fit:
    def __init__(self, task: FitTask) -> None:
        self.task = task
        self.quarter, self.half, self.held = np.searchsorted(task.fold, range(1, FOLDS)).tolist()
        self.least_gain = 0.01 if task.cold else 0.08

    def run(self) -> Fitted:
        task, u = self.task, self.task.u
        if min(self.quarter, len(u) - self.held) < 2:
            return self._finished(task.previous)
        plain = em.without_empty(em.refine(task.previous, self._train(u), 3), self.held)
        bend, bent, bent_score = self._bent(self._score(plain, u))
        if bent_score < self._score(plain, u) + 0.5:
            plain = self._grown(plain, u, task.growth_passes)
        if bend is None or bent_score < self._score(plain, u) + 0.03:
            return self._finished(plain)
        return self._finished(bent, bend)._replace(plain=plain)

    def _train(self, z: np.ndarray) -> Draws:
        return Draws(z[: self.held], self.quarter)

    def _score(self, components: Components, z: np.ndarray, dof: float | None = None) -> float:
        return float(em.expect(components, z[self.held :], dof)[0].mean())

    def _grown(self, components: Components, z: np.ndarray, passes: int) -> Components:
        for _ in range(passes):
            grown = em.grow(components, self._train(z), z[self.held :], self.task.most_components, self.least_gain)
            if grown is None:
                break
            components = grown
        return components

    def _bent(self, plain_score: float) -> tuple[Bend | None, Any, float]:
        """The best bend, a mixture fitted after it, and their score."""
        u, best = self.task.u, (None, None, -np.inf)
        for bend in candidate_bends(u[: self.held]) if self.task.try_bend else ():
            z, log_jacobian = bend.forward(u)
            diagonal = Components(np.ones(1), z.mean(axis=0)[None], np.diag(z.std(axis=0))[None])
            single, volume = em.refine(diagonal, self._train(z), 1), log_jacobian[self.held :].mean()
            if (score := self._score(single, z) + volume) > best[2]:
                best, best_z, best_volume = (bend, single, score), z, volume
        if best[0] is None or best[2] < plain_score - 0.5:
            return None, None, -np.inf
        grown = self._grown(best[1], best_z, 3 if self.task.cold else 1)
        return best[0], grown, self._score(grown, best_z) + best_volume

    def _finished(self, components: Components, bend: Bend | None = None) -> Fitted:
        """Choose the tails on held-out draws, then use all draws."""
        task = self.task
        z, log_jacobian = bend.forward(task.u) if bend else (task.u, 0.0)
        draws, dof = Draws(z, self.half), em.working_dof(z.shape[1])
        if task.cold and self.held < len(z):
            scores = np.array([self._score(with_tails(components, choice), z, choice) for choice in TAIL_CHOICES])
            dof = TAIL_CHOICES[np.argmax(scores >= scores.max() - TAIL_PRICE)]
            if len(components.weight) > 1:
                components = em.without_useless(components, z)
            rng = np.random.default_rng(task.seed)
            components = em.add_where_thin(components, draws, task.log_target - log_jacobian, task.most_components, rng)
        components = em.without_empty(em.refine(components, draws, 2 if task.cold else 1), len(z))
        return Fitted(components, components, bend, dof)


def with_tails(components: Components, dof: float) -> Components:
    """Scaled for Student-t tails, which widen a component: about half of that is taken back."""
    return components._replace(root=components.root * np.sqrt(1 - 1 / dof))
