"""The search for modes in the ordinary parameters of a model with components, which are held at a cold walker's."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptmpi.components.blocks import Block
from ptmpi.components.normals import Terms
from ptmpi.core.parts import Goal, Setup
from ptmpi.core.points import Points
from ptmpi.kernels.peaks import normal_fit, weighty_modes
from ptmpi.model import Model
from ptmpi.model.space import Space
from ptmpi.model.user_priors import Prior
from ptmpi.search import ModeSearch
from ptmpi.search.budget import REQUIRED_SHARE
from ptmpi.search.findings import PRIOR_DRAWS, SearchFindings
from ptmpi.search.objective import Routine
from ptmpi.storage.search_record import SearchRecord

# It searches as a run without components would on this share of the budget.
BUDGET_SHARE = 0.5
# In standard deviations of a mode, for the slope of the block's coordinates there.
DIFFERENCE = 1e-3


def _placed(values: np.ndarray, held: np.ndarray, columns: np.ndarray) -> np.ndarray:
    x = np.tile(held, (len(values), 1))
    x[:, columns] = values
    return x


class _OrdinaryPrior(Space):
    """Up to a constant factor, which is the prior of the components that it holds."""

    def __init__(self, model: Model, columns: np.ndarray) -> None:
        names, integer = tuple(model.names[column] for column in columns), model.integer[columns]
        super().__init__(names, model.low[columns] + 0.5 * integer, model.high[columns] - 0.5 * integer, integer)
        self.log_scaled, self.log_origin = model.log_scaled[columns], model.log_origin[columns]
        self._model, self._columns, self._held = model, columns, model.draw_prior(1, np.random.default_rng(0))[0]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self._model.log_prior(_placed(x, self._held, self._columns))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self._model.log_prior_gradient(_placed(x, self._held, self._columns))[:, self._columns]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._model.draw_prior(n, rng)[:, self._columns]

    def describe(self) -> Any:
        return list(self.names)


@dataclass(eq=False)
class OrdinarySearch(ModeSearch):
    """`ComponentSearch` runs it, on the setup that `given` makes. So the driver's own calls do nothing."""

    def bind(self, model: Model) -> None:
        pass

    def prepare(self, setup: Setup) -> None:
        pass

    def record(self) -> None:
        pass

    def bind_block(self, model: Model, block: Block) -> None:
        self._block, self._columns = block, block.columns[0]
        prior = Prior.of(_OrdinaryPrior(model, self._columns))
        periodic = [model.names[column] for column in self._columns[block.periodic]]
        # All calls go through the setup, so this model's own likelihood is never used.
        super().bind(Model(np.sum, prior, vectorized=model.vectorized, periodic=periodic))

    def given(self, held: np.ndarray, setup: Setup, budget: float) -> Setup:
        """For the posterior of the ordinary parameters, with the components of the position `held`."""
        columns, allowed = self._columns, BUDGET_SHARE * budget

        def ordinary(points: Points) -> Points:
            table = np.column_stack([points.x[:, columns], points.log_likelihood, points.log_prior])
            return Points(table, len(columns), 0)

        def placed(routine: Routine) -> Routine:
            points: Any = None
            while True:
                try:
                    values = routine.send(points)[0]
                except StopIteration as end:
                    return end.value
                points = ordinary((yield _placed(values, held, columns), False))

        def evaluate_each(routines: Iterable[Routine]) -> list[Any]:
            return setup.evaluate_each(map(placed, routines))

        # The rest of the run counts against it only as far as that has overdrawn its own share.
        uncounted = int(min(setup.evaluations() - self.calls, budget - allowed))
        return replace(
            setup,
            model=self._model,
            # An effective size in the goal keeps it from spending a share of the budget on further points.
            goal=Goal(allowed, ess=1),
            evaluate=lambda values: ordinary(setup.evaluate(_placed(values, held, columns))),
            evaluate_each=evaluate_each,
            evaluations=lambda: setup.evaluations() - uncounted,
            start=held[None, columns],
        )

    @property
    def has_begun(self) -> bool:
        return isinstance(self.state, SearchFindings)

    @property
    def busy(self) -> bool:
        return self.has_begun and super().busy

    @property
    def calls(self) -> int:
        return self.state.calls if self.has_begun else 0

    def advance(self, setup: Setup) -> None:
        (super().advance if self.has_begun else super().prepare)(setup)

    def peaks(self) -> Terms:
        """The weighty modes in the block's coordinates, with their weights."""
        modes, block = weighty_modes(self), self._block
        peaks = Terms.standard(block.ndim).take(slice(0))
        for row, weight in enumerate(modes.weights(1.0, evened=False)):
            mean, factor = normal_fit(modes, row, 1.0, self._model)
            step = DIFFERENCE * factor.deviations()
            u, below, above = block.forward(mean + np.outer([0, -1, 1], step))[0]
            root = factor.coloured(np.eye(block.ndim)) * (above - below) / (2 * step)
            if np.isfinite(root).all() and (above > below).all():
                peaks = peaks.joined(Terms(weight[None], u[None], (root.T @ root)[None]))
        return peaks

    def added_to(self, record: SearchRecord) -> SearchRecord:
        """The record of the search for components, with this one's part."""
        if not (own := SearchRecord.read(super().record())):
            needed = max(record.budget_needed, int(PRIOR_DRAWS / (REQUIRED_SHARE * BUDGET_SHARE)))
            return replace(record, complete=False, lacks_points=True, ordinary_bound=1.0, budget_needed=needed)
        return replace(
            record,
            complete=record.complete and own.complete,
            lacks_points=record.lacks_points or own.lacks_points,
            rough=own.rough,
            calls=record.calls + own.calls,
            climbs=record.climbs + own.climbs,
            optima=record.optima + own.optima,
            ordinary_bound=own.bound,
            budget_needed=max(record.budget_needed, int(own.budget_needed / BUDGET_SHARE)),
        )
