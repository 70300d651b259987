"""The entry point: run a sampler on a model."""

from functools import partial
from typing import Any

import numpy as np

from ptmpi import samplers
from ptmpi.analysis import Result, check_evidence_methods
from ptmpi.core.target import call_likelihood
from ptmpi.driver.loop import Driver
from ptmpi.driver.options import RunOptions
from ptmpi.driver.plan import Plan, make_plan
from ptmpi.driver.sampler import Sampler
from ptmpi.errors import InputError
from ptmpi.job.interrupts import Ending, Interrupts
from ptmpi.job.watchdog import Watchdog
from ptmpi.model import Model
from ptmpi.ranks import connect
from ptmpi.ranks.single import Spread
from ptmpi.samplers.registry import OPTION_NAMES
from ptmpi.storage import Store, open_run, open_store
from ptmpi.validation import validate


def sample(model: Model, sampler: str | Sampler = "auto", **options: Any) -> Result:
    """Draw from a model's posterior, or continue the run in `output`. Call it on every rank.

    With no options, it runs until the draws have converged with an effective sample size of 4,000.
    docs/config.md lists the options, which are those of [run] in a config.
    """
    sampler, run_options = _checked(model, sampler, options)
    # The likelihood may change directory.
    folder = run_options.output and run_options.output.expanduser().absolute()
    ranks = connect(run_options.comm, run_options.ranks_per_call)
    with (
        ranks.guard(),
        Interrupts(run_options.max_time) as interrupts,
        Watchdog(model.in_progress, model.names, f"rank {ranks.world_rank}", ranks.abort, run_options.call_timeout),
    ):
        if ranks.is_follower:
            ending, in_memory = ranks.follow(partial(call_likelihood, model))
        else:
            with open_store(run_options.output, ranks, run_options.overwrite) as store:
                driver = Driver(model, sampler, run_options, ranks, store, interrupts)
                with np.errstate(all="ignore"):
                    info = driver.run()
                outcome = partial(_outcome, info, store, interrupts, run_options, ranks.launched)
                ending, in_memory = ranks.lead(outcome)
            ranks.release((ending, in_memory))
    interrupts.leave(ending)
    # Not `load`, which would have every rank read the whole run to check it again.
    return Result(open_run(folder) if folder else in_memory)


def _outcome(
    info: Any, store: Store, interrupts: Interrupts, options: RunOptions, launched: bool, _: Spread
) -> tuple[Ending, Any]:
    """What rank 0 tells the others at the end: whether to go on, and the run itself if it is not on disk."""
    ending = interrupts.ending(info, options.output, options.overwrite, launched)
    return ending, None if options.output else store.read(info)


def plan(model: Model, sampler: str | Sampler = "auto", **options: Any) -> Plan:
    """Try out a run in this process, as far as its first walkers. Nothing is written."""
    sampler, run_options = _checked(model, sampler, options)
    return make_plan(model, sampler, run_options)


def _checked(model: Model, sampler: str | Sampler, options: dict[str, Any]) -> tuple[Sampler, RunOptions]:
    if not isinstance(model, Model):
        raise InputError(f"the model must be a ptmpi.Model, not {model!r}")
    if misplaced := min(options.keys() & OPTION_NAMES, default=None):
        raise InputError(f"{misplaced!r} is an option of a sampler: pass ptmpi.samplers.NAME({misplaced}=...)")
    run_options = validate(RunOptions, options, "run option")
    check_evidence_methods(run_options.evidence)
    if not isinstance(sampler, Sampler):
        sampler = samplers.build(getattr(sampler, "__name__", sampler))
    sampler = sampler.suited_to(model)
    sampler.bind_parts(model)
    return sampler, run_options
