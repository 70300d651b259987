"""The sampling shortcuts of the RISE toolbox. As there, `target` is to be minimised: it is minus the log posterior."""

from collections.abc import Callable, Mapping
from math import inf
from types import SimpleNamespace
from typing import Any

import numpy as np

from ptmpi import samplers
from ptmpi.analysis import Result
from ptmpi.core.parts import walk
from ptmpi.driver.sampler import Sampler
from ptmpi.errors import InputError
from ptmpi.interop.errors import renamed_errors
from ptmpi.kernels.random_walk import RandomWalk
from ptmpi.model import Model
from ptmpi.model.names import read_names
from ptmpi.sampling import sample
from ptmpi.validation import unknown

# RISE's names, and ours. Those without a counterpart are translated one by one.
RUN = {"nchain": "replicas", "N": "draws", "thinning": "thin", "burnin": "warmup", "MaxTime": "max_time"}
RUN |= {"MaxFunEvals": "max_evaluations", "store_file": "output", "store_every": "checkpoint_every", "resume": ""}
RUN |= {"seed": "seed", "progress": "progress"}
STEPS = {"c": "scale", "tunedCov": "covariance", "proposal": "step", "da_surrogate": ""}
TUNING = {"do_tuning": "adapt", "stepsize": "batch"}
WALK_TUNING = {"alpha": "acceptance", "persistence_rho": "persistence", "max_success": "successes"}
WALK_TUNING |= {"TolFun_local": "batch_tolerance", "TolFun_global": "overall_tolerance"}
APT = {"H": "chains", "alpha": "acceptance", "alpha_swap": "swap_rate", "rwm_fixed_p": "fixed_share"}
APT |= {"rwm_exp": "step_decay", "sw_exp_rm": "ladder_decay", "ram_adapt": "robust"}
APT |= {"separate_shape_adaptation": "shared_shape", "fixed_temperatures": "fixed_temperatures"}
OPTIONS = {
    "rwmh": STEPS | TUNING | WALK_TUNING,
    # As in RISE, the random walk's options are allowed and play no part.
    "imh": STEPS | TUNING | dict.fromkeys(WALK_TUNING, ""),
    "apt": STEPS | APT,
    "slice": {},
}
DEFAULTS = {"nchain": 1, "N": 2000, "c": 1, "proposal": "normal", "do_tuning": False, "alpha": 0.234, "progress": False}
SWITCHES = ("do_tuning", "resume", "ram_adapt", "separate_shape_adaptation", "fixed_temperatures")
PROPOSALS = {"normal": "normal", "t-student": "student"}


class Fields(SimpleNamespace):
    """Like a MATLAB struct, read by attribute or by key."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def _shortcut(name: str) -> Callable[..., list[Fields]]:
    def sampler(
        target: Callable, x0: Any, lb: Any, ub: Any, opts: Mapping[str, Any] | None = None, constraints: Any = None
    ) -> list[Fields]:
        """Sample exp(-target) within the bounds. A row [a, b] of `constraints` requires x[a] ≤ x[b], counting from 0.

        Returns for each chain its `pop` (records of `x` and `f`), `stats`, `SIG`, `c` and the ptmpi `result`.
        """
        given = _read_options(name, opts or {})
        model = _model(target, x0, lb, ub, constraints, given.get("da_surrogate"))
        with renamed_errors(RUN | OPTIONS[name]):
            chosen = samplers.build(name, **_translated(given, OPTIONS[name]))
            run = {"warmup": None if name in ("apt", "slice") or given.get("do_tuning") else 0}
            run |= _translated(given, RUN)
            result = sample(model, chosen, start=model.start, overwrite=not given.get("resume"), **run)
        return _by_chain(result, chosen)

    sampler.__name__ = sampler.__qualname__ = f"sampler_{name}"
    return sampler


sampler_rwmh, sampler_imh, sampler_apt, sampler_slice = map(_shortcut, OPTIONS)


def _read_options(name: str, opts: Mapping[str, Any]) -> dict[str, Any]:
    known = RUN | OPTIONS[name]
    if not isinstance(opts, Mapping):
        raise InputError(f"opts must be a dict, not {opts!r}")
    for key in opts:
        if key not in known:
            raise unknown(f"sampler_{name} option", str(key), known)
    given = {key: value for key, value in (DEFAULTS | dict(opts)).items() if key in known and value is not None}
    for key in given.keys() & SWITCHES:
        if given[key] not in (0, 1):
            raise InputError(f"{key} must be True or False, not {given[key]!r}")
        given[key] = bool(given[key]) != (key == "separate_shape_adaptation")
    if "proposal" in given:
        if (proposal := str(given["proposal"]).lower()) not in PROPOSALS:
            raise unknown("proposal", proposal, PROPOSALS)
        given["proposal"] = PROPOSALS[proposal]
    return {key: value for key, value in given.items() if not (key in ("MaxTime", "MaxFunEvals") and value == inf)}


def _translated(given: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names[key]: value for key, value in given.items() if names.get(key)}


def _model(target: Callable, x0: Any, lb: Any, ub: Any, constraints: Any, surrogate: Callable | None) -> Model:
    start, low, high = (np.ravel(values) for values in (x0, lb, ub))
    if not len(start) == len(low) == len(high):
        raise InputError(f"x0, lb and ub must be of one length, not {len(start)}, {len(low)} and {len(high)}")
    names, pairs = read_names(len(start)), np.atleast_2d([] if constraints is None else constraints)
    if pairs.size and (pairs.shape[1:] != (2,) or not np.isin(pairs, range(len(names))).all()):
        raise InputError(f"constraints must be rows [a, b] of indices from 0 to {len(names) - 1}, not {constraints!r}")
    return Model.from_log_posterior(
        _negated(target, "target"),
        np.column_stack([low, high]),
        start=start,
        constraints=[(names[a], names[b]) for a, b in pairs.reshape(-1, 2).astype(int)],
        surrogate=None if surrogate is None else _negated(surrogate, "da_surrogate"),
    )


def _negated(function: Callable, what: str) -> Callable:
    if not callable(function):
        raise InputError(f"{what} must be a function, not {function!r}")

    def negative(x: np.ndarray) -> Any:
        return -function(x)

    negative.__name__ = f"-{what}"
    return negative


def _by_chain(result: Result, sampler: Sampler) -> list[Fields]:
    draws, values = result.draws, -(result.log_likelihood + result.log_prior)
    chains, ndim = len(draws), draws.shape[2]
    stats = {"accept_ratio": float(result.acceptance[0]), "funevals": result.evaluations / chains}
    stats["time_elapsed"] = result.info.elapsed
    steps = next((part.state for _, part in walk(sampler.kernel) if isinstance(part, RandomWalk)), None)
    shape: dict[str, Any] = {"SIG": None, "c": None}
    if steps:
        shape = {"SIG": steps.factor[0].T @ steps.factor[0], "c": steps.scale[0].item() ** 2}
    record = np.dtype([("x", float, (ndim,)), ("f", float)])
    return [
        Fields(pop=np.rec.fromarrays([x, f], dtype=record), stats=Fields(**stats), result=result, **shape)
        for x, f in zip(draws, values, strict=True)
    ]
