"""Coordinates without bounds, in which a trajectory never meets a wall."""

from typing import NamedTuple

import numpy as np

from ptmpi.model import Model

# A position right on a bound has no such coordinate, and is taken to lie this far inside, in units of the prior.
NUDGE = 1e-6


class Mapped(NamedTuple):
    x: np.ndarray
    # dx/dv of each coordinate, the sum of their logs, and that sum's gradient.
    stretch: np.ndarray | float = 1.0
    log_jacobian: np.ndarray | float = 0.0
    pull: np.ndarray | float = 0.0


class Unbounded:
    """v is the log of the distance from a lone bound, and the logit between two. Other parameters stay as they are."""

    def __init__(self, model: Model) -> None:
        walled = ~(model.periodic | model.integer)
        below, above = walled & np.isfinite(model.low), walled & np.isfinite(model.high)
        self._one, self._two = np.flatnonzero(below ^ above), np.flatnonzero(below & above)
        self._bound, self._side = np.where(below, model.low, model.high)[self._one], np.where(below, 1, -1)[self._one]
        self._low, self._high = model.low[self._two], model.high[self._two]
        self._middle, self._half = (self._low + self._high) / 2, (self._high - self._low) / 2

    def forward(self, x: np.ndarray, prior_spread: np.ndarray) -> np.ndarray:
        v = x.copy()
        if len(self._one):
            distance = self._side * (x.take(self._one, axis=1) - self._bound)
            v[:, self._one] = np.log(np.where(distance > 0, distance, NUDGE * prior_spread[self._one]))
        if len(self._two):
            inner = x.take(self._two, axis=1)
            up, down = (np.where(gap > 0, gap, NUDGE * self._half) for gap in (inner - self._low, self._high - inner))
            # Each form keeps its digits where the other loses them: in the middle, or near a bound.
            central = (inner - self._middle) / self._half
            v[:, self._two] = np.where(np.abs(central) < 0.5, 2 * np.arctanh(central), np.log(up / down))
        return v

    def backward(self, v: np.ndarray) -> Mapped:
        if not len(self._one) and not len(self._two):
            return Mapped(v)
        x, stretch, pull = v.copy(), np.ones(v.shape), np.zeros(v.shape)
        if len(self._one):
            stretch[:, self._one] = offset = self._side * np.exp(v.take(self._one, axis=1))
            x[:, self._one], pull[:, self._one] = self._bound + offset, 1
        if len(self._two):
            logit = v.take(self._two, axis=1)
            central, share = np.tanh(logit / 2), 1 / (1 + np.exp(np.abs(logit)))
            gap = 2 * self._half * share
            outer = np.where(logit < 0, self._low + gap, self._high - gap)
            x[:, self._two] = np.where(share > 0.25, self._middle + self._half * central, outer)
            stretch[:, self._two], pull[:, self._two] = gap * (1 - share), -central
        return Mapped(x, stretch, np.log(np.abs(stretch)).sum(axis=1), pull)
