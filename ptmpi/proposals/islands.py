"""A fit of its own for each heavy mode of the cold chain, since one warp cannot straighten several curved modes."""

from dataclasses import replace

import numpy as np

from ptmpi.proposals import em
from ptmpi.proposals.fit import FitTask, Fitted
from ptmpi.proposals.mixture import Components
from ptmpi.proposals.pooling import FOLDS, Sample

MOST_ISLANDS, MOST_COMPONENTS = 6, 12
# Components are on one island if they share this much of their draws.
LEAST_OVERLAP = 0.03
# An island has at least this share of the draws, and this many for each parameter.
LEAST_SHARE, LEAST_DRAWS = 0.03, 25
# In nats a draw, if no island is bent. Each island adds to the cost of a scan.
LEAST_GAIN = 0.1


def island_tasks(whole: FitTask) -> list[FitTask]:
    """The cold chain's task divided among its heavy modes, if there are several, and one part for all light ones."""
    tasks, peaks = _divided(whole, whole.previous, _overlapping(whole)), np.arange(len(whole.scouted.weight) - 1)
    # A rough fit may have a component that spans the modes. The scouts' peaks are then the better guide.
    return tasks if tasks or not 2 <= len(peaks) <= MOST_ISLANDS else _divided(whole, whole.scouted.take(peaks), peaks)


def _divided(whole: FitTask, previous: Components, mode: np.ndarray) -> list[FitTask]:
    """Each point goes with its likeliest component, and `mode` labels the components."""
    assert whole.pool
    (u, _, _), (pooled, log_weight) = whole.sample, whole.pool
    sizes = np.nan_to_num(em.expect(previous, u)[1]).sum(axis=1)
    least = max(LEAST_SHARE * len(u), LEAST_DRAWS * u.shape[1])
    heavy = np.flatnonzero(np.bincount(mode, sizes) >= least)
    if not 2 <= len(heavy) <= MOST_ISLANDS:
        return []
    on_heavy = np.isin(mode, heavy)
    island = np.where(on_heavy, np.searchsorted(heavy, mode), len(heavy))
    # Too few draws for a part of their own go to the nearest heavy mode.
    if sizes[~on_heavy].sum() < least / 3:
        previous, island = previous.take(on_heavy), island[on_heavy]

    tasks = []
    labels = [island[em.expect(previous, points)[1].argmax(axis=0)] for points in (u, pooled.u, whole.scouted.mean)]
    for number in np.unique(labels[0]):
        draws, in_pool, scouted = (label == number for label in labels)
        # The last scouted component is the broad one, which every fit has.
        scouted[-1] = True
        task = replace(
            whole,
            sample=Sample(*(values[draws] for values in whole.sample)),
            pool=(Sample(*(values[in_pool] for values in pooled)), log_weight[in_pool]),
            previous=previous.take(island == number),
            scouted=whole.scouted.take(scouted),
        )
        if number < len(heavy):
            task = replace(task, growth_passes=0, try_warp=True, try_bend=True, most_components=MOST_COMPONENTS)
        tasks.append(task)
    return tasks


def _overlapping(whole: FitTask) -> np.ndarray:
    """For each component of the previous fit, a label that it shares with those that it overlaps."""
    from scipy.sparse.csgraph import connected_components

    responsibility = np.nan_to_num(em.expect(whole.previous, whole.sample.u)[1])
    sizes = responsibility.sum(axis=1)
    return connected_components(responsibility @ responsibility.T > LEAST_OVERLAP * np.sqrt(np.outer(sizes, sizes)))[1]


def shares_if_better(whole: Fitted, islands: list[Fitted], tasks: list[FitTask]) -> np.ndarray | None:
    """Each island's share of the draws, if together they foretell the held-out ones better than the `whole` fit."""
    sizes, held_out = np.array([(len(task.sample.u), np.sum(task.sample.fold == FOLDS - 1)) for task in tasks]).T
    shares = sizes / sizes.sum()
    scores = np.array([fitted.score for fitted in islands]) + np.log(shares)
    # An island with too few draws to be judged counts as far worse than the whole, which only a light one can afford.
    score = held_out @ np.fmax(scores, whole.score - 10) / max(1, held_out.sum())
    # A bend follows a ridge into its tails, which the score hardly sees, and where walkers would stick.
    unbent = shares @ [fitted.warp.bend is None for fitted in islands]
    return shares if score > whole.score + LEAST_GAIN * unbent else None
