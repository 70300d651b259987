"""Checks that one run has one model: on every rank and worker, and in every job that continues it."""

from typing import Any

import numpy as np
import scipy  # it loads scipy.special on first use

from ptmpi.core.points import Points
from ptmpi.core.target import Target
from ptmpi.driver.options import RunOptions
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.settings import described, differences
from ptmpi.driver.state import RunState
from ptmpi.errors import InputError
from ptmpi.evaluation.caller import Caller
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.model import Model
from ptmpi.ranks import Ranks
from ptmpi.ranks.workers import Task
from ptmpi.storage import StoredRun
from ptmpi.storage.info import LOG_LIKELIHOOD, LOG_PRIOR, position_names

# Rank 0's value of these options holds for all ranks. The others must be the same everywhere.
ROOTS_OPTIONS = {"output", "overwrite", "seed", "progress", "checkpoint_every", "max_time"}
# These are not compared. Only rank 0 reads `start`.
OWN_OPTIONS = {"comm", "call_timeout", "start"}
# Each process evaluates so many points; and so many times more if the values differ, to tell noise from a difference.
COMPARED_POINTS, REPEATS = 4, 3
# A change on 3% of the posterior escapes this many independent draws once in 200,000 times.
MOST_DRAWS = 400
# However short the run, each kind of point gets this many calls. Otherwise each gets up to a share of the run's.
LEAST_POINTS, DRAWS_SHARE, OTHERS_SHARE = 8, 0.06, 0.02
# For a noisy likelihood: a difference too small to matter, and the chance of refusing one that has not changed.
HARMLESS_NATS, FALSE_ALARM = 0.05, 1e-6
# No noise is taken to reach this many times the largest difference between two new values.
BEYOND_SCATTER = 30
# Relative to a derived value's size: room for single precision.
DERIVED_TOLERANCE = 1e-4


def agreed_options(model: Model, sampler: Sampler, options: RunOptions, ranks: Ranks) -> RunOptions:
    """Collective. Refuses ranks whose parameters, priors or options differ."""
    if ranks.size == 1:
        return options
    run = {name: value for name, value in options if name not in ROOTS_OPTIONS | OWN_OPTIONS}
    own = described(model, sampler, run)
    roots, taken = ranks.lead(lambda: (own, {name: getattr(options, name) for name in ROOTS_OPTIONS}))
    found = ranks.collect(next(differences(roots, own), None))

    def refuse() -> None:
        for rank, (key, first, other) in ((rank, each) for rank, each in enumerate(found or ()) if each):
            advice = " A set has another order in each process: use a list." if key == "model.names" else ""
            raise InputError(
                f"the ranks were given different runs: {key} is {first!r:.200} on rank 0 and {other!r:.200} on "
                f"{ranks.workers.name(rank - 1)}.{advice} Nothing was written"
            )

    ranks.lead(refuse)
    return options.model_copy(update=taken)


def check_workers(evaluator: Evaluator, numbers: range) -> None:
    """On rank 0. Refuses ranks or workers whose densities differ from its own by more than their noise."""
    workers, model = evaluator.scheduler.workers, evaluator.model
    seen = evaluator.points(np.vstack([evaluator.first_points, *evaluator.latest_points]))
    # The best points, since far from the data a likelihood may be the same floor for any data.
    x = np.unique(seen.x[np.argsort(-seen.log_density())[: min(COMPARED_POINTS, seen.feasible.sum())]], axis=0)

    def densities() -> np.ndarray:
        """As (process, point, log prior or log likelihood)."""
        task = Task(Caller.densities, x)
        return np.array([task.function(evaluator.caller, x), *workers.ask_each(task, numbers)])

    tries = [densities()]
    if _alike(tries[0], tries[0][0]).all():
        return
    values = np.nan_to_num([*tries, *(densities() for _ in range(REPEATS))], neginf=-1e300)
    low, high = values.min(axis=0), values.max(axis=0)
    gap, spread = np.maximum(low - high[0], low[0] - high), high - low
    # Among many processes, some repeat one value of a discrete noise by chance. The others show that it is noise.
    noise = np.maximum(spread, np.maximum(spread[0], np.quantile(spread, 0.9, axis=0)))
    differs = (gap > 3 * noise) & ~_alike(values[0], values[0][0])
    # Noise can part two processes at one point by chance.
    is_enough = differs.sum(axis=1) >= np.where(noise.any(axis=(0, 1)), len(x) / 2, 1)
    for process, column in np.argwhere(is_enough):
        point = differs[process, :, column].argmax()
        first, other = values[0, [0, process], point, column]
        here, advice = "on rank 0", "If the script simulates its data, give that a seed. Nothing was written"
        if evaluator.caller.ranks.size == 1:
            here = "in the main process"
            advice = "Workers import modules afresh: seed any data simulated there, and pass any set later in `args`"
        raise InputError(
            f"the processes were given different models: at {model.named(x[point])} the log "
            f"{('prior', 'likelihood')[column]} is {first:.12g} {here} and {other:.12g} on "
            f"{workers.name(numbers[process - 1])}. {advice}"
        )


def check_unchanged(state: RunState, run: StoredRun, evaluator: Evaluator) -> None:
    """On rank 0. Refuses to continue a run if the model no longer gives its stored values."""
    _check_densities(state, run, evaluator)
    if evaluator.model.outputs.function and run.scans:
        _check_derived(run, evaluator.model)


def _check_derived(run: StoredRun, model: Model) -> None:
    """At some draws of the last scan. Values that do not repeat, as from a simulation, cannot be compared."""
    info, last = run.info, slice(-1, None)

    def stored(names: list[str]) -> np.ndarray:
        first = run.column_numbers[names[0]]
        values = run.read_columns(range(first, first + len(names)), scans=last)
        return _evenly(values.reshape(len(names), -1).T, LEAST_POINTS)

    x, old = stored(position_names(model.ndim) if model.from_cube else info.parameters), stored(info.derived)
    new, again = model.derive(x), model.derive(x[::-1].copy())[::-1]
    allowed = DERIVED_TOLERANCE * np.where(np.isfinite(new), abs(new), 0).max(axis=0)
    repeats = np.isclose(new, again, rtol=0, atol=allowed / BEYOND_SCATTER, equal_nan=True).all(axis=0)
    for row, column in np.argwhere(~np.isclose(old, new, rtol=0, atol=allowed, equal_nan=True) & repeats):
        raise InputError(
            f"the derived value {info.derived[column]!r} has changed since this run began: at {model.named(x[row])} "
            f"it was {old[row, column]:.12g} and is now {new[row, column]:.12g}. "
            "Choose another output folder, or overwrite this one"
        )


def _check_densities(state: RunState, run: StoredRun, evaluator: Evaluator) -> None:
    saved, unselected = _stored_points(state, run, evaluator)
    model, names = evaluator.model, ["prior", "likelihood", "likelihood", *evaluator.model.extras]
    old, new = _columns(saved), _columns(evaluator.evaluate_unrecorded(saved.x))
    if (same := _alike(old, new)).all():
        return
    # In another order and other batches, so that any dependence on those shows as noise.
    parts = [evaluator.evaluate_unrecorded(x).table for x in np.array_split(saved.x[::-1], 2)]
    again = _columns(evaluator.points(np.concatenate(parts)[::-1]))
    # Values are compared only where there are any. Whether there are is a column of its own.
    has_values = (old[:, 1] * new[:, 1] * again[:, 1]).astype(bool)[:, None] | (np.arange(len(names)) < 2)
    is_noisy = (~_alike(new, again) & has_values).any(axis=0)
    # Scatter too slight to count as noise, as from a solver's tolerance, may be a little larger at a stored point.
    is_slight = abs(old - new) <= BEYOND_SCATTER * np.fmax.reduce(abs(new - again), where=has_values, initial=0)
    differs = ~same & has_values & ~is_slight
    changed = differs & ~is_noisy
    # A solver that fails once in a thousand calls may have failed at a stored point, and nowhere now.
    changed[:, 1] &= (old[:, 1] == 1) | (changed[:, 1].sum() > 2)
    if is_noisy[2]:
        rows = unselected & has_values[:, 2]
        changed[rows, 2] = _outliers_if_too_many(old[rows, 2], new[rows, 2], again[rows, 2])
        # Noise with a heavy tail can put a point or two that far out.
        changed[:, 2] |= differs[:, 2] & (differs[:, 2].sum() > 2)
    for column, row in np.argwhere(changed.T):
        shown = 2 if column == 1 else column
        what, value = (f"{names[column]} or its data", "its log") if column < 3 else (f"extra {names[column]!r}", "it")
        raise InputError(
            f"the {what} has changed since this run began: at {model.named(saved.x[row])} {value} was "
            f"{old[row, shown]:.12g} and is now {new[row, shown]:.12g}. "
            "Choose another output folder, or overwrite this one"
        )


def _outliers_if_too_many(old: np.ndarray, new: np.ndarray, again: np.ndarray) -> np.ndarray:
    """Of three values with the same noise, each is the one that lies apart with a chance of at most 1/3."""
    apart = np.minimum(abs(old - new), abs(old - again)) > abs(new - again) + HARMLESS_NATS
    return apart & (scipy.special.bdtrc(apart.sum() - 1, len(apart), 1 / 3) < FALSE_ALARM)


def _stored_points(state: RunState, run: StoredRun, evaluator: Evaluator) -> tuple[Points, np.ndarray]:
    """Points of the posterior, the hot chains and the prior; and which hold values that no chain has selected."""
    calls, width, cold = state.counters.evaluations, evaluator.width, state.layout.of_chain(0).stop
    draws, others = (max(LEAST_POINTS, int(min(MOST_DRAWS, share * calls))) for share in (DRAWS_SHARE, OTHERS_SHARE))
    snapshots = [state.walkers.reshape(-1, width), *(state.adaptation.history if state.adaptation else ())]
    posterior = some_draws(run, draws, evaluator) if run.scans else np.vstack([each[:cold] for each in snapshots])
    hot = np.vstack([each[cold:] for each in snapshots])
    latest = np.reshape(evaluator.latest_points, (-1, width))
    groups = [_evenly(table, others) for table in (evaluator.first_points, latest, hot)] + [_evenly(posterior, draws)]
    table = np.concatenate(groups)
    return evaluator.points(table), np.arange(len(table)) < len(groups[0]) + len(groups[1])


def some_draws(run: StoredRun, count: int, target: Target) -> np.ndarray:
    """From all over the run, as a table of points."""
    info, model = run.info, target.model
    positions = position_names(model.ndim) if model.from_cube else info.parameters
    scans = slice(None, None, max(1, run.scans * info.replicas * info.cold_walkers // (2 * count)))
    columns = [run.read(name, scans=scans).ravel() for name in (*positions, LOG_LIKELIHOOD, LOG_PRIOR, *info.extras)]
    return np.pad(np.column_stack(columns), ((0, 0), (0, target.width - len(columns))))


def _evenly(table: np.ndarray, count: int) -> np.ndarray:
    return table[np.linspace(0, len(table) - 1, min(count, len(table))).astype(int)]


def _columns(points: Points) -> np.ndarray:
    return np.column_stack([points.log_prior, points.feasible, points.log_likelihood, points.extras])


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Up to another CPU's rounding. The last axis holds the columns, and the log densities come first."""
    first, second = np.broadcast_arrays(first, second)
    rows = tuple(range(first.ndim - 1))
    # A likelihood in single precision, as from JAX or a GPU, rounds far more, and often by the size of its batch.
    is_single = np.all([((v == v.astype(np.float32)) | np.isnan(v)).all(axis=rows) for v in (first, second)], axis=0)
    absolute, relative = np.where(is_single, 1e-3, 1e-5), np.where(is_single, 1e-5, 1e-10)
    # Log densities have no units, but an extra has.
    sizes = np.where(np.isfinite(first), abs(first), 0)
    unit: Any = np.where(np.arange(first.shape[-1]) < 3, 1, np.median(sizes, axis=rows))
    is_close = abs(first - second) <= absolute * unit + relative * sizes
    return is_close | (first == second) | (np.isnan(first) & np.isnan(second))
