"""A transport map, from reparameterised coordinates u to coordinates z in which a mode is nearly normal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ptmpi.proposals.margins import Margins, fit_margins
from ptmpi.proposals.ridges.autoregressive import Autoregressive
from ptmpi.proposals.triangular import Triangular, triangular_maps
from ptmpi.proposals.uncentring import Uncentring
from ptmpi.search.funnels import Funnel
from ptmpi.transforms import LogJacobian


@dataclass(frozen=True)
class Transport:
    """A `Transform` in three stages, any of which may be absent: of margins, triangular, and of margins again."""

    margins: Margins | None = None
    triangular: Triangular | None = None
    residuals: Margins | None = None
    # For a thin ridge, in place of the three.
    networks: Autoregressive | None = None
    # For a funnel, before the three.
    uncentring: Uncentring | None = None

    @property
    def stages(self) -> list[Uncentring | Margins | Triangular | Autoregressive]:
        stages = self.uncentring, self.margins, self.triangular, self.residuals, self.networks
        return [stage for stage in stages if stage is not None]

    @property
    def before_triangular(self) -> "Transport":
        return Transport(self.margins, uncentring=self.uncentring)

    def pruned(self) -> "Transport":
        return replace(self, triangular=self.triangular and self.triangular.pruned())

    def forward(self, values: np.ndarray) -> tuple[np.ndarray, LogJacobian]:
        total: LogJacobian = 0.0
        for stage in self.stages:
            values, log_jacobian = stage.forward(values)
            total = total + log_jacobian
        return values, total

    def backward(self, values: np.ndarray) -> tuple[np.ndarray, LogJacobian]:
        total: LogJacobian = 0.0
        for stage in reversed(self.stages):
            values, log_jacobian = stage.backward(values)
            total = total + log_jacobian
        return values, total


def stacked_margins(margins: Sequence[Margins]) -> Transport:
    """One map for the rows of several chains."""
    stacked = Margins(*(np.array(values) for values in zip(*(each.arrays for each in margins), strict=True)))
    return Transport(stacked if stacked.mapped.any() else None)


def candidate_transports(
    u: np.ndarray, low: np.ndarray, high: np.ndarray, funnels: Sequence[Funnel] = ()
) -> Iterator[Transport]:
    """Triangular maps of draws: as they are, without the bounds that they meet, with all margins mapped, and uncentred.

    The more a first stage has done, the fewer orders of the coordinates are tried after it.
    """
    margins = fit_margins(u, low, high)
    # A margin that is skewed by a curved ridge is best left to the triangular map.
    firsts = [(Transport(), 3)]
    if margins.boxed.any():
        firsts.append((Transport(replace(margins, mapped=margins.boxed)), 2))
    if (margins.mapped != margins.boxed).any():
        firsts.append((Transport(margins), 1))
    for uncentring in (Uncentring.about(funnel, u) for funnel in funnels):
        free = np.where(uncentring.moved, -np.inf, low), np.where(uncentring.moved, np.inf, high)
        firsts.append((Transport(fit_margins(uncentring.forward(u)[0], *free), uncentring=uncentring), 1))
    for first, orders in firsts:
        v = first.forward(u)[0]
        for triangular in islice(triangular_maps(v[np.isfinite(v).all(axis=1)]), orders):
            yield replace(first, triangular=triangular)
