"""Fitting a mixture to draws: expectation-maximisation, and growth where held-out draws gain by it."""

from typing import NamedTuple

import numpy as np

from ptmpi.proposals.limits import CACHED_VALUES, least_draws
from ptmpi.proposals.mixture import Components, DenseMixture

# A point has no say in a component that is less responsible for it than this, which saves most of the work.
LEAST_RESPONSIBILITY = 0.02
# Fewer would leave the two halves of a component too alike to show a gain.
ITERATIONS_AFTER_SPLIT = 5


class Draws(NamedTuple):
    """Points in two halves that are independent of each other; the first `split` are one half."""

    z: np.ndarray
    split: int


def working_dof(ndim: int) -> float:
    """Tails heavy enough that no stray point decides a fit, and light enough to suit a normal target."""
    return max(10.0, 3.0 * ndim)


def expect(components: Components, z: np.ndarray, dof: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each point's log density, and the responsibilities as (component, point)."""
    mixture = DenseMixture.of([components], dof or working_dof(z.shape[1]))
    density, responsibility = np.empty(len(z)), np.empty((len(components.weight), len(z)))
    size = max(64, CACHED_VALUES // components.mean.size)
    for start in range(0, len(z), size):
        chunk = slice(start, start + size)
        responsibility[:, chunk] = mixture.log_terms(mixture.distances(z[None, chunk]))[0].T
    top = responsibility.max(axis=0)
    responsibility -= top
    total = np.exp(responsibility, out=responsibility).sum(axis=0)
    responsibility /= total
    density[:] = top + np.log(total)
    return density, responsibility


def maximise(anchors: Components, draws: Draws, responsibility: np.ndarray) -> Components:
    """New components, each keeping its anchor's shape as far as the draws cannot tell better."""
    count, ndim = anchors.mean.shape
    component, point = np.nonzero(responsibility > LEAST_RESPONSIBILITY)
    share, cell = responsibility[component, point], 2 * component + (point >= draws.split)
    mass = np.bincount(cell, share, 2 * count).reshape(count, 2)
    total = mass.sum(axis=1)
    edges = np.searchsorted(cell, np.arange(2 * count + 1)).tolist()

    mean, scatter = anchors.mean.copy(), np.zeros((count, 2, ndim, ndim))
    z, root_share = draws.z.take(point, axis=0), np.sqrt(share)[:, None]
    for k in np.flatnonzero(total > 0).tolist():
        start, middle, stop = edges[2 * k : 2 * k + 3]
        mean[k] = share[start:stop] @ z[start:stop] / total[k]
        deviation = (z[start:stop] - mean[k]) * root_share[start:stop]
        first, second = deviation[: middle - start], deviation[middle - start :]
        scatter[k, 0], scatter[k, 1] = first.T @ first, second.T @ second

    root, informed = anchors.root.copy(), mass.min(axis=1) > 1
    if informed.any():
        root[informed] = _reshaped(root[informed], scatter[informed], mass[informed])
    return Components(total / total.sum(), mean, root)


def _reshaped(root: np.ndarray, scatter: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """James-Stein shrinkage of log variances, in the anchor's frame. The halves' difference measures the noise."""
    ndim, total = root.shape[1], mass.sum(axis=1)
    inverse = np.linalg.inv(root)[:, None]
    halves = inverse.swapaxes(2, 3) @ scatter @ inverse
    variances, axes = np.linalg.eigh(halves.sum(axis=1) / total[:, None, None])
    typical = np.maximum(variances.mean(axis=1, keepdims=True), 1e-8)
    variances = np.maximum(variances, 1e-8 * typical)

    halves /= mass[:, :, None, None]
    frame = axes / np.sqrt(variances)[:, None]
    difference = frame.swapaxes(1, 2) @ (halves[:, 0] - halves[:, 1]) @ frame
    noise = ((difference**2).sum(axis=(1, 2)) * mass.prod(axis=1) / total**2)[:, None]
    noise = np.maximum(noise, ndim * (ndim + 1) / total[:, None])

    # With hardly more points than dimensions, the smallest variances are spurious.
    lack = np.minimum(noise / ndim, 1) ** 3
    logs = np.log((1 - lack) * variances + lack * typical)
    logs -= logs.mean(axis=1, keepdims=True)
    signal = (logs**2).sum(axis=1, keepdims=True)
    shrunk = np.exp(logs * np.maximum(0, 1 - noise / (signal + 1e-300)))
    shrunk *= (variances / shrunk).mean(axis=1, keepdims=True)
    return (axes * np.sqrt(shrunk)[:, None]).swapaxes(1, 2) @ root


def refine(components: Components, draws: Draws, iterations: int) -> Components:
    anchors = components
    for _ in range(iterations):
        components = maximise(anchors, draws, expect(components, draws.z)[1])
    return components


def without_empty(components: Components, points: int) -> Components:
    return components.take(~(components.weight < min(2 / points, components.weight.max())))


def grow(components: Components, train: Draws, held_out: np.ndarray, most: int, least_gain: float) -> Components | None:
    """Split each component in two, and keep the splits by which its held-out points gain `least_gain` nats each."""
    count, ndim = components.mean.shape
    responsibility = expect(components, train.z)[1]
    owner = responsibility.argmax(axis=0)
    sizes = np.bincount(owner, minlength=count)
    parents = np.flatnonzero(sizes >= least_draws(ndim))
    if count >= most or not len(parents):
        return None
    second = responsibility[parents]
    for row, parent in enumerate(parents):
        second[row] *= _far_side(
            train.z, np.flatnonzero(owner == parent), responsibility[parent], components.root[parent]
        )
    responsibility[parents] -= second
    anchors = components.joined(components.take(parents))
    children = refine(maximise(anchors, train, np.vstack([responsibility, second])), train, ITERATIONS_AFTER_SPLIT)

    before, held_responsibility = expect(components, held_out)
    gain = held_responsibility[parents] @ (expect(children, held_out)[0] - before)
    gain -= 2 + least_gain * held_responsibility[parents].sum(axis=1)
    best = np.argsort(-gain)[: most - count]
    best = best[gain[best] > 0]
    if not len(best):
        return None
    unsplit = components.take(np.setdiff1d(np.arange(count), parents[best]))
    grown = unsplit.joined(children.take(np.concatenate([parents[best], count + best])))
    return without_empty(refine(grown, train, 1), len(train.z))


def _far_side(z: np.ndarray, members: np.ndarray, responsibility: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Which points go to the second child: the split is along the direction in which members look least normal."""
    centre, inverse = z[members].mean(axis=0), np.linalg.inv(root)
    deviation = z[members[:: 1 + len(members) // 2000]] - centre
    white = deviation @ inverse
    weighted = white * (white**2).sum(axis=1, keepdims=True)
    candidates = [np.linalg.eigh(weighted.T @ white)[1], weighted.mean(axis=0)[:, None]]
    directions = np.hstack([np.eye(len(root)), inverse @ np.hstack(candidates)])
    along = deviation @ directions
    spread = along.std(axis=0) + 1e-300
    along /= spread
    square = along**2
    skew, kurtosis = (square * along).mean(axis=0), (square**2).mean(axis=0)
    # Two clumps give the least kurtosis that the skew allows.
    clumped = np.log(2 / np.maximum(kurtosis - skew**2 - 1, 1e-3))
    best = np.argmax(skew**2 / 12 + np.where(clumped > 0, clumped / 2, np.log(kurtosis / 3 + 1e-300) ** 2 / 8))
    side, near = np.zeros(len(z), bool), np.flatnonzero(responsibility > LEAST_RESPONSIBILITY)
    place = (z[near] - centre) @ directions[:, best] / spread[best]
    heavy_both_ways = kurtosis[best] > 3 + 4 * skew[best] ** 2
    side[near] = np.abs(place) > 1 if heavy_both_ways else place > skew[best] / (2 + abs(skew[best]))
    return side


def heaviest(components: Components, draws: Draws, most: int) -> Components:
    """At most `most` components, with the weights that the draws give them."""
    mass = np.nan_to_num(expect(components, draws.z)[1]).sum(axis=1)
    return without_empty(components._replace(weight=mass / mass.sum()).take(np.argsort(-mass)[:most]), len(draws.z))
