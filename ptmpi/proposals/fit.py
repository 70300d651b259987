"""One chain's proposal, fitted to draws. This is the heavy work that rank 0 hands out."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ptmpi.proposals import em
from ptmpi.proposals.em import Draws
from ptmpi.proposals.mixture import Components, DenseMixture, log_sum_exp
from ptmpi.proposals.pooling import FOLDS, Sample, resample
from ptmpi.proposals.warp import Warp, candidate_warps

TAIL_CHOICES = (4, 6, 10, 16, 30, 60, 150, 400)
# Heavier tails are safer, and are bought at up to this many nats a draw.
TAIL_PRICE = 0.015
# The fit is thin where the target exceeds it by this many nats more than it typically does.
THIN = 1.5
MOST_COVER_WEIGHT = 0.25
COVER_DRAWS = 4000
WARP_VALUES = 300_000


@dataclass(frozen=True)
class FitTask:
    sample: Sample
    previous: Components
    scouted: Components
    bounds: tuple[np.ndarray, np.ndarray]
    most_components: int
    # The plain mixture goes on from the previous one; behind a warp, one grows afresh.
    growth_passes: int
    warped_growth_passes: int
    try_warp: bool
    try_bend: bool
    seed: int
    # For the cold chain: points from all chains, with the log weights that make them posterior draws.
    pool: tuple[Sample, np.ndarray] | None = None


class Fitted(NamedTuple):
    # The mixture of chart coordinates, from which the next fit starts; and the one to use, after `warp`.
    plain: Components
    components: Components
    warp: Warp
    dof: float
    # The mean log density of the held-out draws.
    score: float = -np.inf


class Folded:
    """Points sorted by fold. The last fold is held out, to judge what is fitted to the others."""

    def __init__(self, z: np.ndarray, fold: np.ndarray) -> None:
        quarter, half, held = np.searchsorted(fold, range(1, FOLDS)).tolist()
        self.train, self.held_out, self.whole = Draws(z[:held], quarter), z[held:], Draws(z, half)
        self.usable = min(quarter, len(z) - held) >= 2

    def score(self, components: Components, dof: float | None = None) -> float:
        return float(em.expect(components, self.held_out, dof)[0].mean())

    def single(self) -> Components:
        z = self.whole.z
        spread = np.maximum(z.std(axis=0), 1e-300)
        return em.refine(Components(np.ones(1), z.mean(axis=0)[None], np.diag(spread)[None]), self.train, 1)

    def grown(self, components: Components, passes: int, most: int, least_gain: float) -> Components:
        for _ in range(passes):
            if (grown := em.grow(components, self.train, self.held_out, most, least_gain)) is None:
                break
            components = grown
        return components

    def polished(self, components: Components) -> Components:
        """Refitted to all the points, without the components that they would not miss."""
        z = self.whole.z
        responsibility = em.expect(components, z)[1]
        useful = em.useful(components, responsibility)
        responsibility = responsibility[useful] / (responsibility[useful].sum(axis=0) + 1e-300)
        return em.without_empty(em.maximise(components.take(useful), self.whole, responsibility), len(z))


def fit_chain(_: Any, task: FitTask) -> Fitted:
    """Degenerate draws, as of walkers that all stand on one point, leave the proposal as it was."""
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        fitted = _fit(task)
        if all(np.isfinite(DenseMixture.of([each], 5).whiten).all() for each in (fitted.plain, fitted.components)):
            return fitted
    return Fitted(task.previous, task.previous, Warp(), em.working_dof(task.sample.u.shape[1]))


def _fit(task: FitTask) -> Fitted:
    u, fold, _ = task.sample
    data, cold, dof = Folded(u, fold), task.pool is not None, em.working_dof(u.shape[1])
    growth = task.most_components, 0.01 if cold else 0.08
    start = max(task.previous, task.scouted, key=lambda start: em.expect(start, u[:: 1 + len(u) // 1000])[0].mean())
    if not data.usable:
        return Fitted(start, start, Warp(), dof)

    plain = em.refine(start, data.train, 1)
    if len(plain.weight) > 1:
        plain = plain.take(np.argsort(-plain.weight)[: task.most_components])
        plain = em.refine(em.without_empty(plain, len(u)), data.train, 2 if cold else 1)
    plain_score = data.score(plain)
    warped = _best_warped(task, plain_score, growth) if task.try_warp else None
    if task.growth_passes and (warped is None or warped.score < plain_score + 0.5):
        plain = data.grown(plain, task.growth_passes, *growth)
        plain_score = data.score(plain)
    # Few draws in many dimensions can make a good start worse.
    start_score = data.score(start)
    plain = plain if plain_score > start_score else start

    score, warp, components = max(plain_score, start_score), Warp(), plain
    if warped and warped.score > score + 0.03:
        score, warp, components, data = warped
    if cold:
        scores = np.array([data.score(with_tails(components, choice), choice) for choice in TAIL_CHOICES])
        dof = TAIL_CHOICES[np.argmax(scores >= scores.max() - TAIL_PRICE)]
    if components is not start:
        components = data.polished(components)
    components = _covered(components, warp, task)
    if warp.is_plain:
        components = plain = _with_missing(components, task.scouted, 1e-5 if cold else 0.01)
    return Fitted(plain, components, warp, dof, score)


def _with_missing(components: Components, scouted: Components, least_weight: float) -> Components:
    """With the scouts' modes that the fit lacks, as it does when few walkers have been there."""
    modes, ndim = scouted.take(np.flatnonzero(scouted.weight[:-1] >= least_weight)), scouted.mean.shape[1]
    if not len(modes.weight):
        return components
    # Judged at a typical distance on either side, for a peak may be much sharper than the bulk of its mode.
    probes = (modes.mean + np.multiply.outer([1, -1], modes.root.sum(axis=1))).reshape(-1, ndim)
    lack = (em.expect(scouted, probes)[0] - em.expect(components, probes)[0]).reshape(2, -1).min(axis=0)
    missing = modes.take(lack > 0.5 + ndim / 10)
    # Light modes get more than their share, like the other thin places.
    weight = np.sqrt(missing.weight) / 10
    return components.joined(missing._replace(weight=weight / max(1, 4 * weight.sum())))


class _Warped(NamedTuple):
    score: float
    warp: Warp
    components: Components
    data: Folded


def _best_warped(task: FitTask, plain_score: float, growth: tuple[int, float]) -> _Warped | None:
    """The best warp with a mixture fitted after it, if that comes near the plain mixture."""
    u, fold, _ = task.sample
    candidates = []
    for warp in candidate_warps(u[fold < FOLDS - 1][:: 1 + u.size // WARP_VALUES], *task.bounds, task.try_bend):
        z, log_jacobian = warp.forward(u)
        if np.isfinite(log_jacobian).all():
            data = Folded(z, fold)
            single = data.single()
            score = data.score(single) + log_jacobian[fold == FOLDS - 1].mean()
            if score > plain_score - 0.5:
                candidates.append(_Warped(score, warp, single, data))
    if not candidates:
        return None
    score, warp, single, data = max(candidates, key=lambda candidate: candidate.score)
    grown = data.grown(single, task.warped_growth_passes, *growth)
    return _Warped(score + data.score(grown) - data.score(single), warp, grown, data)


def _covered(components: Components, warp: Warp, task: FitTask) -> Components:
    """With further components over the places where the fit is thin, for walkers stick there.

    Such places are rare in the cold chain and common in warmer ones. They get more than their
    share of the proposal, because a rough fit of them wastes most of what it gets.
    """
    if task.pool is None or not len(task.pool[1]):
        return components
    (u, fold, log_target), log_weight = task.pool
    z, log_jacobian = warp.forward(u)
    excess, weight = (
        log_target - log_jacobian - em.expect(components, z)[0],
        np.exp(log_weight - log_sum_exp(log_weight)),
    )
    order = np.argsort(excess)
    thin = np.flatnonzero(excess > excess[order[np.searchsorted(weight[order].cumsum(), 0.5)]] + THIN)
    share = min(0.8 * np.sqrt(weight[thin].sum()), MOST_COVER_WEIGHT)
    # A walker that stuck has left many copies of one point.
    thin = thin[np.unique(log_target[thin], return_index=True)[1]]
    if share < 0.02 or len(thin) < 10 * u.shape[1]:
        return components
    chosen = thin[resample(log_weight[thin] / 2, fold[thin], COVER_DRAWS, len(thin), np.random.default_rng(task.seed))]
    data = Folded(z[chosen], fold[chosen])
    if not data.usable:
        return components
    cover = data.polished(data.grown(data.single(), 5, max(1, task.most_components // 2), 0.03))
    return components.joined(Components(cover.weight * share / (1 - share), cover.mean, cover.root * 1.1))


def with_tails(components: Components, dof: float) -> Components:
    """Scaled for Student-t tails, which widen a component: about half of that is taken back."""
    return components._replace(root=components.root * np.sqrt(1 - 1 / dof))
