"""The default sampler. docs/auto.md explains it."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from ptmpi.core.parts import Setup
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.schedule import Schedule
from ptmpi.proposals.moves import FittedMoves
from ptmpi.proposals.ridges.learner import RidgeLearner
from ptmpi.proposals.ridges.moves import MetropolisWithProjection, ProjectionTuner
from ptmpi.proposals.start import ModeStart
from ptmpi.proposals.tuner import MoveTuner
from ptmpi.samplers.adjustments import with_trajectories
from ptmpi.samplers.components import for_components
from ptmpi.samplers.registry import SamplerOptions, named
from ptmpi.search import ModeSearch
from ptmpi.tempering.effort import ROUND_TIMES, Effort
from ptmpi.tempering.forecast import Forecast
from ptmpi.tempering.reviewer import Reviewer
from ptmpi.tempering.spacing import PriorLadder
from ptmpi.tempering.swaps import EvenOddWithRests
from ptmpi.validation import Count

# Each round is this many times as long as the last. The first would just do for independent draws.
ROUND_GROWTH = 1.4
# Rows of twice the replicas are quicker, but only a run this long on a ladder this short gives each scans enough.
LONG_RUN, FEW_PARAMETERS = 500_000, 16


def _replicas(setup: Setup) -> int:
    goal = setup.goal
    return (
        8
        if min(goal.evaluations, 10 * goal.ess, 10 * goal.draws) >= LONG_RUN and setup.model.ndim <= FEW_PARAMETERS
        else 4
    )


class AutoOptions(SamplerOptions):
    chains: Annotated[Count, Field(ge=2)] | None = None
    # Names of parameters that belong together, and so should sometimes move together.
    groups: list[Annotated[list[str], Field(min_length=1)]] = Field(default_factory=list)
    # "local" trusts `start`, and looks for no other mode.
    search: Literal["global", "local"] = "global"


@named(AutoOptions)
def auto(options: AutoOptions) -> Sampler:
    """A search for modes, a fitted proposal, many cold walkers, and a self-spacing ladder down to the prior."""
    search, moves = ModeSearch(local=options.search == "local"), FittedMoves(options.groups)
    adaptation, ladder = RidgeLearner(search), PriorLadder(search, options.chains)
    swaps, kernel = EvenOddWithRests(), MetropolisWithProjection(moves)
    effort = Effort(ladder, swaps, adaptation)
    ridges = ProjectionTuner(kernel, adaptation), Forecast(adaptation)
    return Sampler(
        kernel,
        ladder,
        swaps,
        start=ModeStart(search),
        search=adaptation,
        tuners=(effort, Reviewer(effort, adaptation), MoveTuner(moves, adaptation), *ridges),
        schedule=Schedule(ROUND_TIMES, ROUND_GROWTH, 0, 0),
        adjustments=(partial(with_trajectories, search, moves), for_components),
        default_replicas=_replicas,
    )
