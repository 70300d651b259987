"""A covariance as a diagonal plus low-rank factor, and its estimate from draws and their gradients.

The estimate minimises the Fisher divergence from a normal law (Seyboldt, Carlson & Carpenter 2026, as in nutpie). With
z the whitened draws and g the gradients of the log density in z, that is the least mean of |z|² + |g|². It is exact for
a normal posterior from d + 1 points, whatever their law, where a covariance of draws takes many times d.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# With up to this many parameters a factor may have full rank. With more it has at most MOST_RANK, and no d by d matrix.
MOST_FULL_RANK, MOST_RANK = 1500, 64
# An update works within the span of its points and their gradients, which is kept to this many dimensions.
MOST_SPAN = 384
# The weight of the present factor in an update, beside a weight of 1 for the points.
DAMPING = 0.2
# Single precision is three times as fast for large axes, and serves if their scales differ by less than this factor.
SINGLE_PRECISION_VALUES, SINGLE_PRECISION_RANGE = 2**15, 1e3


class Factor(NamedTuple):
    """The covariance W (I + U (S² - I) Uᵀ) W: `widths` W, orthonormal columns `axes` U, and `scales` S along them.

    Vectors are rows. `widths` and `scales` may be stacked, to broadcast against them.
    """

    widths: np.ndarray
    axes: np.ndarray
    scales: np.ndarray

    @classmethod
    def diagonal(cls, widths: np.ndarray) -> "Factor":
        return cls(widths, np.empty((widths.shape[-1], 0)), np.empty(0))

    @property
    def is_full(self) -> bool:
        return self.axes.shape[0] == self.axes.shape[1]

    def coloured(self, z: np.ndarray) -> np.ndarray:
        """Standard normal vectors as offsets with this covariance."""
        return self.widths * (_product(z * self.scales, self.axes.T) if self.is_full else self._scaled(z, self.scales))

    def whitened(self, offsets: np.ndarray) -> np.ndarray:
        """The inverse of `coloured`."""
        return self._scaled(offsets / self.widths, 1 / self.scales)

    def white_gradients(self, gradients: np.ndarray) -> np.ndarray:
        """The transpose of `coloured`: gradients with respect to the whitened coordinates."""
        return self._scaled(gradients * self.widths, self.scales)

    def inverse(self) -> "Factor":
        """Of the inverse of this covariance. Its `coloured` is the transpose of `whitened`."""
        return Factor(1 / self.widths, self.axes, 1 / self.scales)

    def _scaled(self, vectors: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """With full rank the result stays along the axes, which saves a product."""
        if not self.axes.size:
            return vectors
        along = _product(vectors, self.axes)
        return along * scales if self.is_full else vectors + _product(along * (scales - 1), self.axes.T)

    def deviations(self) -> np.ndarray:
        """The standard deviation of each coordinate."""
        squares = self.axes**2
        outside = 0 if self.is_full else np.maximum(1 - squares.sum(axis=1), 0)
        return self.widths * np.sqrt(outside + _product(self.scales**2, squares.T))

    def log_volume(self) -> np.ndarray:
        return np.log(self.widths).sum(axis=-1) + np.log(self.scales).sum(axis=-1)

    def stretched(self, directions: np.ndarray, stretches: np.ndarray) -> "Factor":
        """Along orthonormal whitened directions, which are columns. Beyond the rank allowed, the mildest axes go."""
        ndim, axes = len(self.axes), self.axes.astype(float)
        span = np.eye(ndim) if self.is_full else np.linalg.qr(np.hstack([axes, directions]))[0]
        root = Factor(np.ones(ndim), axes, self.scales).white_gradients(span.T)
        root += (root @ directions * (stretches - 1)) @ directions.T
        turn, scales, _ = np.linalg.svd(root, full_matrices=False)
        kept = np.argsort(-np.abs(np.log(scales)))[: ndim if ndim <= MOST_FULL_RANK else MOST_RANK]
        return Factor(self.widths, span @ turn[:, kept], scales[kept])

    def quickened(self) -> "Factor":
        """In single precision, where that pays and is harmless."""
        if self.axes.size < SINGLE_PRECISION_VALUES:
            return self
        is_mild = self.scales.max() < SINGLE_PRECISION_RANGE * self.scales.min()
        return self._replace(axes=self.axes.astype(np.float32 if is_mild else float, copy=False))


def _product(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return vectors.astype(matrix.dtype, copy=False) @ matrix


class Sloped(NamedTuple):
    """Points and the gradients of the log density at them, both less their means."""

    offsets: np.ndarray
    gradients: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Sloped":
        return Sloped(self.offsets[rows], self.gradients[rows])

    def white(self, factor: Factor) -> "Sloped":
        return Sloped(factor.whitened(self.offsets), factor.white_gradients(self.gradients))

    def misfit(self) -> float:
        """Of white points: √(E|z|² E|g|²) / d. It is 1 for draws from a normal law of any size, and else more."""
        value = np.sqrt(np.mean(self.offsets**2) * np.mean(self.gradients**2))
        return float(value) if np.isfinite(value) else np.inf

    def best_widths(self, axis: int | None = 0) -> np.ndarray:
        """(Var x / Var g)^¼ for each column, or 1 where the points or their gradients do not differ."""
        widths = (np.mean(self.offsets**2, axis=axis) / np.mean(self.gradients**2, axis=axis)) ** 0.25
        return np.where(np.isfinite(widths) & (widths > 0), widths, 1)


def resized(factor: Factor, points: Sloped) -> Factor:
    return factor._replace(widths=factor.widths * points.white(factor).best_widths(axis=None))


def with_fitted_scales(factor: Factor, points: Sloped) -> Factor:
    along = Sloped(points.offsets / factor.widths @ factor.axes, points.gradients * factor.widths @ factor.axes)
    return factor._replace(scales=along.best_widths().astype(float))


def on_the_same_axes(factor: Factor, points: Sloped) -> Iterator[Factor]:
    """The cheap estimates: with a new size, with new scales, with new widths as well, and with widths alone."""
    yield (factor := resized(factor, points))
    diagonal = factor._replace(widths=points.best_widths(), scales=np.ones(len(factor.scales)))
    if factor.axes.size:
        yield with_fitted_scales(factor, points)
        yield with_fitted_scales(diagonal, points)
    yield diagonal


def fitted(factor: Factor, points: Sloped, held_out: np.ndarray) -> Factor:
    """An improvement on `factor`. The points that are `held_out` choose among estimates from the others.

    Each is drawn toward a factor that is already known, so fewer points than parameters do no harm.
    """
    training, testing = points.take(~held_out), points.take(held_out)
    choice = np.argmin([testing.white(each).misfit() for each in on_the_same_axes(factor, training)])
    trained, factor = (list(on_the_same_axes(factor, each))[choice] for each in (training, points))
    if (factor.scales == 1).all():
        trained, factor = Factor.diagonal(trained.widths), Factor.diagonal(factor.widths)
    white, ndim = testing.white(trained), len(factor.widths)
    # Axes cost time in every step, so they must gain more than chance would give.
    best, least = 0, white.misfit() * (1 - min(0.01, 1 / ndim))
    directions, stretches = stretches_of(training.white(trained))
    for rank in {min(len(stretches), each) for each in (4, 16, MOST_RANK, ndim * (ndim <= MOST_FULL_RANK))} - {0}:
        misfit = white.white(Factor(np.ones(ndim), directions[:, :rank], stretches[:rank])).misfit()
        if misfit < least:
            best, least = rank, misfit
    if not best:
        return factor
    directions, stretches = stretches_of(points.white(factor))
    return resized(factor.stretched(directions[:, :best], stretches[:best]), points)


def stretches_of(white: Sloped) -> tuple[np.ndarray, np.ndarray]:
    """The axes and roots of the Σ that solves Σ (Cov g + λ) Σ = Cov z + λ, most extreme first. λ is the damping."""
    count, ndim = white.offsets.shape
    span = np.eye(ndim) if ndim <= MOST_SPAN else None
    if span is None:
        white = white.take(np.unique(np.linspace(0, count - 1, MOST_SPAN // 2).astype(int)))
        span = np.linalg.qr(np.vstack(white).T)[0]
    slopes, turn = np.linalg.eigh(_covariance(white.gradients @ span))
    span = span @ turn
    root = np.sqrt(np.maximum(slopes, 0) + DAMPING)
    outer = np.outer(root, root)
    values, axes = np.linalg.eigh((_covariance(white.offsets @ span) + DAMPING * np.eye(len(root))) * outer)
    variances, axes = np.linalg.eigh(axes * np.sqrt(np.maximum(values, DAMPING**2)) @ axes.T / outer)
    stretches = np.sqrt(np.maximum(variances, 1e-12))
    order = np.argsort(-np.abs(np.log(stretches)))
    return span @ axes[:, order], stretches[order]


def _covariance(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / len(rows)
