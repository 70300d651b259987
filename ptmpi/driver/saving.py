"""A run's state as a checkpoint holds it, and back, whichever version of ptmpi wrote it.

The core is stored under the explicit keys below, which later versions must go on reading. All else is stored under
ADAPTATION_VERSION. If that differs, or a type no longer fits, it is dropped, and the sampler is tuned again.
"""

from collections import Counter
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Part, State, walk
from ptmpi.core.records import OtherVersion, decode, encode
from ptmpi.driver.counts import ChainCounts
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.state import Counters, Round, RunState
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.evaluation.faults import Faults
from ptmpi.model.rejections import NAN
from ptmpi.storage import RunInfo

# Raise this whenever a release changes the meaning of any state outside the core. Format 1 had version 1.
ADAPTATION_VERSION = 6


def save(state: RunState, sampler: Sampler, evaluator: Evaluator) -> State:
    faults = state.faults
    saved: State = {
        "walkers": state.walkers,
        "betas": state.betas,
        "layout": [state.layout.chains, state.layout.replicas, state.layout.cold_walkers],
        "counters": vars(state.counters).copy(),
        "next_check": state.next_check,
        "notes": state.notes,
        "sampling_counts": state.sampling_counts and vars(state.sampling_counts).copy(),
        "faults": {
            "counts": faults.counts,
            "cold_counts": faults.cold_counts,
            "cold_points": {cause: np.array(points) for cause, points in faults.cold_points.items()},
            "cold_calls": faults.cold_calls,
            "nan_points": np.array(faults.nan_points),
            "logged": state.logged_nans,
        },
        "first_points": evaluator.first_points,
        "latest_points": np.array(evaluator.latest_points),
    }
    if state.adaptation is not None:
        parts = {name: part.state for name, part in _named_parts(sampler).items()}
        rest = state.phase, state.round, state.round_counts, state.adaptation, parts
        saved["adaptation"] = {"version": ADAPTATION_VERSION, "moves": sampler.kernel.moves, "state": encode(rest)}
    return saved


def restore(info: RunInfo, saved: State, sampler: Sampler, evaluator: Evaluator) -> RunState:
    """Also restores the sampler's parts and the evaluator. The state has no `adaptation` if that did not fit."""
    if "position" in saved:
        saved = _core_of_format_1(info, saved)
    faults, counts = saved["faults"], saved["sampling_counts"]
    state = RunState(
        seed=info.seed,
        phase="sampling" if counts and saved["counters"]["sampled_scans"] else "search",
        counters=Counters(**saved["counters"]),
        layout=Layout(*saved["layout"]),
        betas=saved["betas"],
        walkers=saved["walkers"],
        notes=saved["notes"],
        sampling_counts=counts and ChainCounts(**counts),
        next_check=saved["next_check"],
        warmup_cut_short=info.warmup_cut_short,
        faults=Faults(
            Counter(faults["counts"]),
            Counter(faults["cold_counts"]),
            {cause: list(points) for cause, points in faults["cold_points"].items()},
            faults["cold_calls"],
            list(faults["nan_points"]),
        ),
        logged_nans=faults["logged"],
        warnings=list(info.warnings),
    )
    state.round = Round(state.counters.scans, state.counters.scans)
    evaluator.first_points = saved["first_points"]
    evaluator.latest_points.extend(saved["latest_points"])
    with suppress(OtherVersion):
        _restore_adaptation(saved.get("adaptation", {}), state, sampler)
    return state


def _restore_adaptation(saved: State, state: RunState, sampler: Sampler) -> None:
    if saved.get("version") != ADAPTATION_VERSION or tuple(saved["moves"]) != sampler.kernel.moves:
        raise OtherVersion
    *rest, states = decode(saved["state"])
    if (parts := _named_parts(sampler)).keys() != states.keys():
        raise OtherVersion
    state.phase, state.round, state.round_counts, state.adaptation = rest
    for name, part in parts.items():
        part.state = states[name]


def _named_parts(sampler: Sampler) -> dict[str, Part]:
    """By class, and by number where there are several of one."""
    parts: dict[str, Part] = {}
    for name, part in walk(sampler):
        parts[next(key for number in count(1) if (key := f"{name} {number}") not in parts)] = part
    return parts


def _core_of_format_1(info: RunInfo, saved: State) -> State:
    position, ledger = saved["position"], saved["ledger"]
    layout = Layout(position["chains"], info.replicas, info.cold_walkers)
    sampled_scans = position["scan"] - info.warmup_scans
    counts: Any = None
    if sampled_scans:
        counts = ChainCounts.zero(layout, list(info.move_attempts))
        for row, name in enumerate(counts.move_names, 1):
            counts.moves[row, :, 1] = info.move_accepts[name]
            counts.moves[row, :, 0] = info.move_attempts[name] - counts.moves[row, :, 1]
        for name in ("swap_attempts", "swap_accepts", "round_trips", "identity"):
            setattr(counts, name, saved["coordinator"][name])
        counts.swap_probabilities = saved["coordinator"]["swap_probability"]
    nans = ledger["nan_rows"]
    return {
        "walkers": saved["walkers"],
        "betas": np.array(info.betas),
        "layout": [layout.chains, layout.replicas, layout.cold_walkers],
        "counters": vars(
            Counters(position["scan"], info.evaluations, sampled_scans, info.evaluations - info.warmup_evaluations)
        ),
        "next_check": position["next_check"],
        "notes": info.notes,
        "sampling_counts": counts and vars(counts),
        "faults": {
            "counts": {NAN: ledger["nans"]} if ledger["nans"] else {},
            "cold_counts": {},
            "cold_points": {},
            "cold_calls": 0,
            "nan_points": np.insert(nans, 1, 0, axis=1),
            "logged": ledger["nans_written"],
        },
        "first_points": ledger["witnesses"],
        "latest_points": [],
    }
