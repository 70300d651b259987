"""Changes of variables: the protocol that they share, and the one map that removes bounds."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
import scipy  # it loads scipy.special on first use

from ptmpi.model import Model

SQRT_2, LOG_SQRT_2PI = np.sqrt(2), np.log(2 * np.pi) / 2
SMALLEST = np.finfo(float).smallest_subnormal
# For |v| below this, Φ(v) - ½ would lose digits, and erf keeps them.
CENTRAL = 0.1
# Below this, scipy's Φ underflows before float64 does.
FAR_TAIL = -37.0
CUT_CANDIDATES = 32

LogJacobian = np.ndarray | float


class Transform(Protocol):
    """A one-to-one map from points x to coordinates v, along the last axis of an array.

    Both directions also return log |det dv/dx|, so that log q(x) = log q(v) + log |det dv/dx| for any density q.
    Where v has no x, `backward` gives NaN, which every prior rejects.
    """

    def forward(self, x: np.ndarray) -> tuple[np.ndarray, LogJacobian]: ...

    def backward(self, v: np.ndarray) -> tuple[np.ndarray, LogJacobian]: ...


class Unbounded:
    """Sends finite bounds to infinity, coordinate by coordinate. `low` and `high` broadcast against the points.

    Between two bounds v = Φ⁻¹((x - low) / (high - low)), which makes a flat law a standard normal one. With one bound
    v = log(x - low) or -log(high - x), and with none v = x. A point is measured from its nearer bound, so every float
    between the bounds can be reached. That matters: a density like x^-0.95 has a fifth of its mass below 1e-14.
    """

    @np.errstate(all="ignore")
    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        kinds = (_Log, np.isfinite(low) ^ np.isfinite(high)), (_Probit, np.isfinite(high - low))
        self._maps = [kind(low, high, wanted) for kind, wanted in kinds if np.count_nonzero(wanted)]

    @classmethod
    def of(cls, model: Model) -> "Unbounded":
        """For the model's bounds, but not those of periodic and integer parameters."""
        free = model.periodic | model.integer
        return cls(np.where(free, -np.inf, model.low), np.where(free, np.inf, model.high))

    @np.errstate(all="ignore")
    def forward(self, x: np.ndarray) -> tuple[np.ndarray, LogJacobian]:
        """A point on a bound counts as half a float inside it. One beyond a bound gives NaN."""
        v, total = x.copy(), 0.0
        for each in self._maps:
            mapped = each.forward(each.take(x))
            each.put(v, mapped)
            total = total + each.log_jacobian(mapped)
        return v, total

    @np.errstate(all="ignore")
    def backward(self, v: np.ndarray) -> tuple[np.ndarray, LogJacobian]:
        """A point that would round onto a bound is NaN: the density there may be infinite, and has no mass."""
        x, total = v.copy(), 0.0
        for each in self._maps:
            mapped = each.backward(values := each.take(v))
            mapped[(mapped == each.low) | (mapped == each.high)] = np.nan
            each.put(x, mapped)
            total = total + each.log_jacobian(values)
        return x, total

    @np.errstate(all="ignore")
    def derivatives(self, v: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
        """dx/dv and d log(dx/dv) / dv of each coordinate. A log density's gradient in v is ∇ₓ · first + second."""
        if not self._maps:
            return 1.0, 0.0
        first, second = np.ones(v.shape), np.zeros(v.shape)
        for each in self._maps:
            each.put(first, np.exp(-each.log_slopes(values := each.take(v))))
            each.put(second, each.log_stretch_gradient(values))
        return first, second


class _ColumnMap(ABC):
    """Maps the coordinates that are `wanted`. Its methods work on the columns that hold any of them."""

    def __init__(self, low: np.ndarray, high: np.ndarray, wanted: np.ndarray) -> None:
        self._columns = np.flatnonzero(wanted.reshape(-1, wanted.shape[-1]).any(axis=0))
        self.low, self.high, wanted = self.take(low), self.take(high), self.take(wanted)
        self._wanted = None if np.count_nonzero(wanted) == wanted.size else wanted

    @abstractmethod
    def forward(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def backward(self, v: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_slopes(self, v: np.ndarray) -> np.ndarray:
        """log dv/dx."""

    @abstractmethod
    def log_stretch_gradient(self, v: np.ndarray) -> np.ndarray:
        """d log(dx/dv) / dv."""

    def log_jacobian(self, v: np.ndarray) -> Any:
        terms = self.log_slopes(v)
        return np.add.reduce(terms if self._wanted is None else np.where(self._wanted, terms, 0), axis=-1)

    def take(self, array: np.ndarray) -> np.ndarray:
        # `take` keeps rows contiguous, so that a row's sum does not depend on the number of rows.
        return array.take(self._columns, axis=-1)

    def put(self, array: np.ndarray, values: np.ndarray) -> None:
        array[..., self._columns] = values if self._wanted is None else np.where(self._wanted, values, self.take(array))


class _Log(_ColumnMap):
    def __init__(self, low: np.ndarray, high: np.ndarray, wanted: np.ndarray) -> None:
        super().__init__(low, high, wanted)
        floored = self.low > -np.inf
        self._bound, self._side = np.where(floored, self.low, self.high), np.where(floored, 1.0, -1.0)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self._side * np.log(_off_the_bound(self._side * (x - self._bound), x, 1.0))

    def backward(self, v: np.ndarray) -> np.ndarray:
        return self._bound + self._side * np.exp(self._side * v)

    def log_slopes(self, v: np.ndarray) -> np.ndarray:
        return -self._side * v

    def log_stretch_gradient(self, v: np.ndarray) -> np.ndarray:
        return self._side


class _Probit(_ColumnMap):
    def __init__(self, low: np.ndarray, high: np.ndarray, wanted: np.ndarray) -> None:
        super().__init__(low, high, wanted)
        self._width = self.high - self.low
        self._middle, self._constant = self.low + self._width / 2, LOG_SQRT_2PI - np.log(self._width)
        # Only where the middle is near 0 are floats finer there than Φ can resolve.
        self._is_fine = np.abs(self._middle) < CENTRAL * self._width
        self._fine_middle = bool(np.count_nonzero(self._is_fine))

    def forward(self, x: np.ndarray) -> np.ndarray:
        above, below = x - self.low, self.high - x
        share = _off_the_bound(np.minimum(above, below) / self._width, x, self._width)
        v = np.copysign(scipy.special.ndtri(share), above - below)
        if self._fine_middle:
            central = self._is_fine & (np.abs(v) < CENTRAL)
            v[central] = SQRT_2 * scipy.special.erfinv((2 * (x - self._middle) / self._width)[central])
        return v

    def backward(self, v: np.ndarray) -> np.ndarray:
        share = scipy.special.ndtr(depth := -np.abs(v))
        if np.count_nonzero(far := depth < FAR_TAIL):
            share[far] = np.exp(scipy.special.log_ndtr(depth[far]))
        gap = self._width * share
        x = np.where(v < 0, self.low + gap, self.high - gap)
        if self._fine_middle:
            central = self._is_fine & (depth > -CENTRAL)
            x = np.where(central, self._middle + self._width / 2 * scipy.special.erf(v / SQRT_2), x)
        return x

    def log_slopes(self, v: np.ndarray) -> np.ndarray:
        return v * v / 2 + self._constant

    def log_stretch_gradient(self, v: np.ndarray) -> np.ndarray:
        return -v


def _off_the_bound(gap: np.ndarray, x: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    """Distances from a bound, in `unit`s, with half the spacing of floats in place of 0."""
    if np.count_nonzero(gap) == gap.size:
        return gap
    return np.where(gap == 0, np.maximum(np.spacing(np.abs(x)) / (2 * unit), SMALLEST), gap)


class Reparameterisation:
    """Coordinates u in which posteriors tend to be nearer to normal. `low` and `high` are their bounds.

    It takes the log of scale parameters, and unrolls periodic ones into the turn that starts at `cut`, if one is given.
    """

    def __init__(self, model: Model) -> None:
        self.logged, self.periodic = np.flatnonzero(model.log_scaled), np.flatnonzero(model.periodic)
        self.period, self.default_cut = (model.high - model.low)[self.periodic], model.low[self.periodic]
        self._logs = Unbounded(np.where(model.log_scaled, model.log_origin, -np.inf), np.full(model.ndim, np.inf))
        self.low, self.high = (self.forward(ends)[0] for ends in (model.low, model.high))
        self.low[model.log_scaled & (model.low == model.log_origin)] = -np.inf
        self.low[self.periodic], self.high[self.periodic] = -np.inf, np.inf

    def forward(self, x: np.ndarray, cut: np.ndarray | None = None) -> tuple[np.ndarray, LogJacobian]:
        u, log_jacobian = self._logs.forward(x)
        if cut is not None:
            self.unroll(u, cut)
        return u, log_jacobian

    def backward(self, u: np.ndarray, cut: np.ndarray | None = None) -> tuple[np.ndarray, LogJacobian]:
        """Past the cut, positions are NaN and so rejected: otherwise two values of u would share one position."""
        x, log_jacobian = self._logs.backward(u)
        if cut is not None and len(self.periodic):
            turn = u[..., self.periodic] - cut
            x[((turn < 0) | (turn >= self.period)).any(axis=-1)] = np.nan
        return x, log_jacobian

    def bounds(self, cut: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.low.copy(), self.high.copy()
        low[self.periodic], high[self.periodic] = cut, cut + self.period
        return low, high

    def unroll(self, u: np.ndarray, cut: np.ndarray) -> None:
        """Bring periodic coordinates into the turn that starts at `cut`, in place."""
        if len(self.periodic):
            u[..., self.periodic] = cut + np.mod(u[..., self.periodic] - cut, self.period)

    def quiet_cut(self, u: np.ndarray, current: np.ndarray | None = None) -> np.ndarray:
        """For each periodic coordinate, where the points `u` are sparsest, unless `current` is nearly as good."""
        start = self.default_cut if current is None else current
        offsets = np.arange(CUT_CANDIDATES)[:, None] / CUT_CANDIDATES
        turns = (u[:: max(1, len(u) // 500), None, self.periodic] - start) / self.period - offsets
        density = np.exp(8 * np.cos(2 * np.pi * turns)).sum(axis=0)
        density[0] -= 0.15 * density.mean(axis=0)
        return start + offsets[density.argmin(axis=0), 0] * self.period
