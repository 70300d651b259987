"""Mixtures of Student-t components, stacked so that one call serves a row of walkers for each chain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import lgamma, log, pi
from typing import NamedTuple, Self

import numpy as np

from ptmpi.estimators.factor import Factor


class Components(NamedTuple):
    """One mixture. Component k draws mean[k] + z @ root[k]."""

    weight: np.ndarray
    mean: np.ndarray
    root: np.ndarray

    def take(self, chosen: np.ndarray) -> "Components":
        return Components(*(values[chosen] for values in self))

    def joined(self, other: "Components") -> "Components":
        return Components(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays stacked on a new first axis, each filled with zeros to the largest shape."""
    stack = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
    for index, array in enumerate(arrays):
        stack[index][tuple(slice(size) for size in array.shape)] = array
    return stack


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    if terms.shape[-1] == 1:
        return terms[..., 0]
    top = terms.max(axis=-1)
    return top + np.log(np.exp(terms - top[..., None]).sum(axis=-1))


def choose(cumulative: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    return (cumulative < uniform[..., None] * cumulative[..., -1:]).sum(axis=-1)


def _log_constant(dof: float, ndim: int) -> float:
    return lgamma((dof + ndim) / 2) - lgamma(dof / 2) - ndim / 2 * log(dof * pi)


@dataclass(frozen=True)
class Mixture:
    """The first axis is the chain, and meets the row axis of points shaped (row, replica, d)."""

    dof: float
    weight: np.ndarray
    mean: np.ndarray
    log_peak: np.ndarray

    @property
    def count(self) -> int:
        return self.mean.shape[1]

    def of_chains(self, chains: slice) -> Self:
        """Fields of three axes or more are those that are stacked."""
        return replace(self, **{name: values[chains] for name, values in vars(self).items() if np.ndim(values) > 2})

    def distances(self, z: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance to each component."""
        raise NotImplementedError

    def correlated(self, noise: np.ndarray, component: np.ndarray) -> np.ndarray:
        """White noise given the shape of each walker's component."""
        raise NotImplementedError

    def log_terms(self, distances: np.ndarray) -> np.ndarray:
        """Each component's log weight plus log density."""
        terms = distances * (1 / self.dof)
        terms += 1
        np.log(terms, out=terms)
        terms *= -(self.dof + self.mean.shape[2]) / 2
        terms += self.log_peak
        return terms

    def log_density(self, z: np.ndarray) -> np.ndarray:
        return self.log_density_at(self.distances(z))

    def log_density_at(self, distances: np.ndarray) -> np.ndarray:
        return log_sum_exp(self.log_terms(distances))

    def with_tails(self, dof: float) -> Self:
        ndim = self.mean.shape[2]
        return replace(self, dof=dof, log_peak=self.log_peak + _log_constant(dof, ndim) - _log_constant(self.dof, ndim))

    def mean_of(self, component: np.ndarray) -> np.ndarray:
        return _of_component(self.mean, component)


def _of_component(values: np.ndarray, component: np.ndarray) -> np.ndarray:
    return values[np.arange(len(values))[:, None], component]


@dataclass(frozen=True)
class DenseMixture(Mixture):
    centre: np.ndarray
    root: np.ndarray
    # The inverse roots of all components side by side, with a last row that takes off their means.
    whiten: np.ndarray

    @classmethod
    def of(cls, mixtures: Sequence[Components], dof: float) -> "DenseMixture":
        weight, mean, root = (padded(field) for field in zip(*mixtures, strict=True))
        chains, count, ndim = mean.shape
        weight /= weight.sum(axis=1, keepdims=True)
        root[weight == 0] = np.eye(ndim)
        # Columns may differ in scale by any factor, so they are brought to one before inverting.
        scale = np.abs(root).max(axis=2, keepdims=True)
        inverse = np.linalg.inv(root / scale) / scale.swapaxes(2, 3)
        # Each coordinate is measured from the component that is narrowest in it, whose distances need the most digits.
        narrowest = np.where(weight[..., None] > 0, scale[:, :, 0], np.inf).argmin(axis=1, keepdims=True)
        centre = np.take_along_axis(mean, narrowest, axis=1)
        whiten = np.concatenate([inverse, (centre - mean)[:, :, None] @ inverse], axis=2)
        whiten = np.ascontiguousarray(whiten.transpose(0, 2, 3, 1)).reshape(chains, ndim + 1, ndim * count)
        log_volume = np.linalg.slogdet(root / scale)[1] + np.log(scale).sum(axis=(2, 3))
        log_peak = np.log(weight) + _log_constant(dof, ndim) - log_volume
        return cls(float(dof), weight[:, None], mean, log_peak[:, None], centre, root, whiten)

    def distances(self, z: np.ndarray) -> np.ndarray:
        rows, replicas, ndim = z.shape
        centred = np.ones((rows, replicas, ndim + 1))
        np.subtract(z, self.centre, out=centred[..., :ndim])
        white = (centred @ self.whiten).reshape(rows, replicas, ndim, -1)
        return np.einsum("rndk,rndk->rnk", white, white)

    def correlated(self, noise: np.ndarray, component: np.ndarray) -> np.ndarray:
        count, ndim = self.mean.shape[1:]
        # Whichever is less work: to fetch each walker's root, or to apply every root to whole rows.
        if count > ndim or noise.shape[1] == 1:
            return (noise[..., None, :] @ _of_component(self.root, component))[..., 0, :]
        every = noise[:, None] @ self.root
        return every[np.arange(len(noise))[:, None], component, np.arange(noise.shape[1])]


@dataclass(frozen=True)
class AlignedMixture(Mixture):
    """Components whose shapes all chains share. `along` and `width` are a chain's centres and widths in them."""

    along: np.ndarray
    width: np.ndarray
    # Not stacked by chain: for each component, the factor that whitens offsets from `centre`.
    frames: tuple[Factor, ...]
    centre: np.ndarray

    @classmethod
    def of(
        cls,
        weight: np.ndarray,
        along: np.ndarray,
        width: np.ndarray,
        dof: float,
        frames: tuple[Factor, ...],
        centre: np.ndarray,
    ) -> Self:
        weight = weight / weight.sum(axis=1, keepdims=True)
        mean = centre + np.stack([frame.coloured(along[:, k]) for k, frame in enumerate(frames)], axis=1)
        log_volume = np.log(width).sum(axis=2) + [frame.log_volume() for frame in frames]
        log_peak = np.log(weight) + _log_constant(dof, along.shape[2]) - log_volume
        return cls(dof, weight[:, None], mean, log_peak[:, None], along, width, frames, centre)

    def of_chains(self, chains: slice) -> Self:
        stacked = "weight", "mean", "log_peak", "along", "width"
        return replace(self, **{name: getattr(self, name)[chains] for name in stacked})

    def distances(self, z: np.ndarray) -> np.ndarray:
        along = in_frames(z - self.centre, self.frames)
        return (((along - self.along[:, None]) / self.width[:, None]) ** 2).sum(axis=-1)

    def correlated(self, noise: np.ndarray, component: np.ndarray) -> np.ndarray:
        along = noise * _of_component(self.width, component)
        return np.choose(component[..., None], [frame.coloured(along) for frame in self.frames])


def in_frames(offsets: np.ndarray, frames: Sequence[Factor]) -> np.ndarray:
    """Each offset whitened by each frame, as (..., frame, d)."""
    return np.stack([frame.whitened(offsets) for frame in frames], axis=-2)
