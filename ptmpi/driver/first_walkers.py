"""How many walkers a run has, within the limits, and where they start."""

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Setup
from ptmpi.core.target import Target
from ptmpi.driver.options import MAX_REPLICAS, RunOptions
from ptmpi.driver.origin import Origin, evaluate_start
from ptmpi.driver.sampler import Sampler
from ptmpi.errors import InputError
from ptmpi.tempering.ladders import Ladder
from ptmpi.tempering.starts import Start, nearest_walkers

# With fewer, a rank often has only proposals that fall outside the prior, or waits on another's one long call.
WALKERS_TO_FILL_A_RANK = 4
MAX_CHAINS = 1000
MAX_WALKERS = 2_000_000
MAX_WALKER_VALUES = 2**28


def replicas(options: RunOptions, sampler: Sampler, setup: Setup, processes: int) -> int:
    if isinstance(options.replicas, int):
        return options.replicas
    wanted = processes * WALKERS_TO_FILL_A_RANK if options.replicas == "fill" and processes > 1 else 1
    needed = -(-wanted // (len(setup.betas) + sampler.ladder.cold_walkers - 1))
    return max(sampler.default_replicas(setup), min(needed, MAX_REPLICAS))


def checked_layout(ladder: Ladder, replicas: int, target: Target) -> Layout:
    layout = Layout(len(ladder.betas), replicas, ladder.cold_walkers)
    if layout.chains > MAX_CHAINS:
        raise InputError(f"the ladder has {layout.chains:,} chains; the limit is {MAX_CHAINS:,}")
    if layout.walkers > (most := min(MAX_WALKERS, MAX_WALKER_VALUES // target.width)):
        raise InputError(
            f"{layout.walkers:,} walkers are past the limit, which is {most:,} with {target.model.ndim:,} parameters: "
            "use fewer replicas or chains"
        )
    return layout


def table(start: Start, origin: Origin | None, init: str | None, setup: Setup, layout: Layout) -> np.ndarray:
    """The origin supplies the cold walkers, or all of them, and the sampler's own start the rest."""
    everywhere = origin is not None and (init == "user_supplied" or (init is None and origin.is_run))
    given = layout.walkers if everywhere else 0 if origin is None else layout.of_chain(0).stop
    parts = []
    if given < layout.walkers:
        own = start.points(setup, layout) if init is None else setup.feasible_draws(layout.walkers, "init")
        parts.append(own.table[np.arange(given, layout.walkers) % len(own)])
    if origin is not None:
        x = origin.x[nearest_walkers(layout, setup.betas, origin.layout, origin.betas)[:given]]
        parts.insert(0, evaluate_start(x, setup).table)
    return np.concatenate(parts)
