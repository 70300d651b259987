"""The map between a chain's chart coordinates and those in which its mixture lives."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptmpi.proposals.bend import Bend, candidate_bends
from ptmpi.proposals.margins import Margins, fit_margins
from ptmpi.proposals.mixture import padded


class Warp(NamedTuple):
    """Either stage may be absent. Both directions also return log |dz/du|."""

    margins: Margins | None = None
    bend: Bend | None = None

    @property
    def stages(self) -> list[Margins | Bend]:
        return [stage for stage in (self.margins, self.bend) if stage is not None]

    @property
    def is_plain(self) -> bool:
        return not self.stages

    def forward(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        total: Any = 0.0
        for stage in self.stages:
            values, log_jacobian = stage.forward(values)
            total = total + log_jacobian
        return values, total

    def backward(self, values: np.ndarray) -> tuple[np.ndarray, Any]:
        total: Any = 0.0
        for stage in reversed(self.stages):
            values, log_jacobian = stage.backward(values)
            total = total + log_jacobian
        return values, total

    @staticmethod
    def stack(warps: Sequence["Warp"], ndim: int) -> dict[str, dict[str, np.ndarray]]:
        """As arrays by stage, field and chain. A stage that no chain has is empty."""
        stacks = {}
        for name, kind in (("margins", Margins), ("bend", Bend)):
            stages = [getattr(warp, name) for warp in warps]
            fields = zip(*(stage or kind.straight(ndim) for stage in stages), strict=True)
            stacks[name] = dict(zip(kind._fields, map(padded, fields), strict=True)) if any(stages) else {}
        return stacks


def candidate_warps(u: np.ndarray, low: np.ndarray, high: np.ndarray, try_bend: bool) -> Iterator[Warp]:
    margins = fit_margins(u, low, high)
    if margins.mapped.any():
        yield Warp(margins)
    if not try_bend:
        return
    yield from (Warp(None, bend) for bend in candidate_bends(u))
    # A margin that is skewed by a bend is best left to the bend, but one that meets its bounds is not.
    if margins.boxed.any():
        unboxing = margins._replace(mapped=margins.boxed)
        z = unboxing.forward(u)[0]
        yield from (Warp(unboxing, bend) for bend in candidate_bends(z[np.isfinite(z).all(axis=1)]))
