"""Mixtures of Student-t components, stacked so that one call serves a row of walkers for each chain."""

from collections.abc import Sequence
from math import lgamma, log, pi
from typing import NamedTuple

import numpy as np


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
        stack[(index, *map(slice, array.shape))] = array
    return stack


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    if terms.shape[-1] == 1:
        return terms[..., 0]
    top = terms.max(axis=-1)
    return top + np.log(np.exp(terms - top[..., None]).sum(axis=-1))


def choose(cumulative: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    return (cumulative < uniform[..., None] * cumulative[..., -1:]).sum(axis=-1)


class Mixture(NamedTuple):
    """The first axis is the chain, and meets the row axis of points shaped (row, replica, d)."""

    dof: np.ndarray
    centre: np.ndarray
    cumulative_weight: np.ndarray
    mean: np.ndarray
    # The roots of all components side by side, and likewise their inverses, with a last row for the means.
    colour: np.ndarray
    whiten: np.ndarray
    log_peak: np.ndarray

    @classmethod
    def of(cls, mixtures: Sequence[Components], dof: float) -> "Mixture":
        weight, mean, root = (padded(field) for field in zip(*mixtures, strict=True))
        chains, count, ndim = mean.shape
        weight /= weight.sum(axis=1, keepdims=True)
        root[weight == 0] = np.eye(ndim)
        # Columns may differ in scale by any factor, so they are brought to one before inverting.
        scale = np.abs(root).max(axis=2, keepdims=True)
        inverse = np.linalg.inv(root / scale) / scale.swapaxes(2, 3)
        centre = weight[:, None] @ mean
        whiten = np.concatenate([inverse, (centre - mean)[:, :, None] @ inverse], axis=2)
        log_volume = np.linalg.slogdet(root / scale)[1] + np.log(scale).sum(axis=(2, 3))
        log_constant = lgamma((dof + ndim) / 2) - lgamma(dof / 2) - ndim / 2 * log(dof * pi)
        return cls(
            np.full((chains, 1, 1), float(dof)),
            centre,
            weight.cumsum(axis=1)[:, None],
            mean,
            np.ascontiguousarray(root.swapaxes(1, 2)).reshape(chains, ndim, count * ndim),
            np.ascontiguousarray(whiten.transpose(0, 2, 3, 1)).reshape(chains, ndim + 1, ndim * count),
            (np.log(weight) + log_constant - log_volume)[:, None],
        )

    def distances(self, z: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance to each component."""
        rows, replicas, ndim = z.shape
        centred = np.ones((rows, replicas, ndim + 1))
        np.subtract(z, self.centre, out=centred[..., :ndim])
        white = (centred @ self.whiten).reshape(rows, replicas, ndim, -1)
        return np.einsum("rndk,rndk->rnk", white, white)

    def log_terms(self, distances: np.ndarray) -> np.ndarray:
        """Each component's log weight plus log density."""
        dof = float(self.dof[0, 0, 0])
        terms = distances * (1 / dof)
        terms += 1
        np.log(terms, out=terms)
        terms *= -(dof + self.mean.shape[2]) / 2
        terms += self.log_peak
        return terms

    def log_density(self, z: np.ndarray) -> np.ndarray:
        return log_sum_exp(self.log_terms(self.distances(z)))

    def mean_of(self, component: np.ndarray) -> np.ndarray:
        return self.mean[np.arange(len(self.mean))[:, None], component]

    def coloured(self, noise: np.ndarray, component: np.ndarray) -> np.ndarray:
        """White noise given the shape of each walker's component."""
        every = (noise @ self.colour).reshape(component.size, -1, noise.shape[2])
        return every[np.arange(component.size), component.ravel()].reshape(noise.shape)
