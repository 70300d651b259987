"""Coordinates in which posteriors tend to be nearer to normal."""

import numpy as np

from ptmpi.model import Model

CUT_CANDIDATES = 32
TINY = 5e-324


class Chart:
    """Takes the log of scale parameters, and unrolls periodic ones from a `cut` if one is given.

    Arrays may have any leading axes. Both directions also return log |du/dx|, which turns a density
    of chart coordinates u into one of positions x.
    """

    def __init__(self, model: Model) -> None:
        self.logged, self.periodic = np.flatnonzero(model.log_scaled), np.flatnonzero(model.periodic)
        self.origin, self.period = model.log_origin[self.logged], (model.high - model.low)[self.periodic]
        self.default_cut = model.low[self.periodic]
        self.low, self.high = (self.forward(ends)[0] for ends in (model.low, model.high))
        self.low[model.log_scaled & (model.low == model.log_origin)] = -np.inf
        self.low[self.periodic], self.high[self.periodic] = -np.inf, np.inf

    def forward(self, x: np.ndarray, cut: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | float]:
        u = x.copy()
        if len(self.logged):
            u[..., self.logged] = np.log(np.maximum(x[..., self.logged] - self.origin, TINY))
        if cut is not None:
            self.unroll(u, cut)
        return u, self._log_jacobian(u)

    def backward(self, u: np.ndarray, cut: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | float]:
        """Past the cut, positions are NaN and so rejected: otherwise two points of the chart would share one."""
        x = u.copy()
        if len(self.logged):
            x[..., self.logged] = np.exp(u[..., self.logged]) + self.origin
        if cut is not None and len(self.periodic):
            turn = u[..., self.periodic] - cut
            x[((turn < 0) | (turn >= self.period)).any(axis=-1)] = np.nan
        return x, self._log_jacobian(u)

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

    def _log_jacobian(self, u: np.ndarray) -> np.ndarray | float:
        return -u.take(self.logged, axis=-1).sum(axis=-1) if len(self.logged) else 0.0
