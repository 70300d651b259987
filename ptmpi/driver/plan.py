"""What a run would be like, found without running it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ptmpi.core.parts import Setup
from ptmpi.core.points import Points
from ptmpi.driver.adapter import Adapter
from ptmpi.driver.options import RunOptions
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.state import RunState
from ptmpi.driver.stops import Stops
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.model import Model
from ptmpi.ranks import Ranks

# A run opens with some hundreds of calls. Where each is costly, it is opened as if it had only this budget.
COSTLY_SECONDS, THRIFTY_BUDGET = 0.02, 1000


class Plan(NamedTuple):
    """The layout is that of the first round: a sampler that sizes its own ladder will change it."""

    chains: int
    replicas: int
    walkers: int
    seconds_per_call: float
    # The gradient's largest error relative to its size, against finite differences; None without a gradient.
    gradient_error: float | None


class _GroupOfOne(Ranks):
    def together(self, function: Callable[..., Any], *args: Any) -> Any:
        from ptmpi.ranks import mpi

        mpi.world()
        return function(*args, mpi.MPI.COMM_SELF)


def make_plan(model: Model, sampler: Sampler, options: RunOptions) -> Plan:
    """Without MPI, unless the likelihood needs a communicator."""
    ranks = _GroupOfOne() if options.ranks_per_call > 1 else Ranks()
    evaluator, state = Evaluator(model, ranks), RunState(seed=options.seed or 0)
    adapter, goal = Adapter(state, sampler, evaluator, options), Stops.of(options, model.ndim).goal(options)
    with np.errstate(all="ignore"), ranks.one_thread():
        probe = evaluator.evaluate(model.draw_prior(2, np.random.default_rng(state.seed)))
        is_costly = evaluator.caller.seconds > COSTLY_SECONDS * len(probe) and probe.feasible.all()
        adapter.begin(replace(goal, evaluations=min(goal.evaluations, THRIFTY_BUDGET)) if is_costly else goal)
        adapter.adaptation.goal = goal
        adapter.adapt()
        layout, seconds = state.layout, evaluator.caller.seconds / max(1, evaluator.calls)
        error = _gradient_error(evaluator.points(state.walkers[:3]), adapter.setup()) if model.has_gradient else None
    return Plan(layout.chains, layout.replicas, layout.walkers, seconds, error)


def _gradient_error(points: Points, setup: Setup) -> float:
    """The median over points of the worst parameter's error. Of several steps, the best one counts."""
    spread, errors = setup.prior_spread * ~setup.model.integer, []
    for x, gradient in zip(points.x, setup.evaluate(points.x, gradient=True).gradient * spread, strict=True):
        by_step = []
        for step in (1e-4, 1e-6, 1e-8):
            ahead, behind = (setup.evaluate(x + sign * step * np.diag(spread)).log_likelihood for sign in (1, -1))
            numeric = (ahead - behind) / (2 * step)
            size = np.maximum(np.abs(numeric), np.abs(gradient))
            size = size + 1e-3 * size[np.isfinite(size)].max(initial=0) + 1e-300
            by_step.append(np.abs(numeric - gradient) / size)
        errors.append(np.fmax.reduce(np.fmin.reduce(by_step), initial=0))
    return float(np.median(errors))
