"""The default sampler. docs/auto.md explains it."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from ptmpi.core.parts import Setup
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.schedule import Schedule
from ptmpi.kernels.metropolis import Metropolis
from ptmpi.kernels.peak_starts import ScoutedStart
from ptmpi.proposals.moves import INDEPENDENT, FittedMoves
from ptmpi.proposals.tuner import FitTuner
from ptmpi.samplers.adjustments import with_trajectories
from ptmpi.samplers.registry import SamplerOptions, named
from ptmpi.search import ModeSearch
from ptmpi.tempering.pacing import Pacing
from ptmpi.tempering.spacing import LadderTuner, PriorLadder
from ptmpi.validation import Count


def _replicas(setup: Setup) -> int:
    """More replicas make larger batches, but only a long run on a short ladder gives each of them scans enough."""
    goal = setup.goal
    return 8 if min(goal.evaluations, 10 * goal.ess, 10 * goal.draws) >= 500_000 and setup.model.ndim <= 16 else 4


class AutoOptions(SamplerOptions):
    chains: Annotated[Count, Field(ge=2)] | None = None
    # Names of parameters that belong together, and so should sometimes move together.
    groups: list[Annotated[list[str], Field(min_length=1)]] = Field(default_factory=list)
    # "local" trusts `start`, and looks for no other mode.
    search: Literal["global", "local"] = "global"


@named(AutoOptions)
def auto(options: AutoOptions) -> Sampler:
    """A search for modes, a self-spacing ladder down to the prior, fitted proposals and many cold walkers."""
    scouts, moves = ModeSearch(local=options.search == "local"), FittedMoves(options.groups)
    ladder = PriorLadder(lambda: scouts.survey.log_likelihood, options.chains)
    pacing = Pacing(ladder, moves.moves[INDEPENDENT], lambda: scouts.settled)
    return Sampler(
        Metropolis(moves),
        ladder,
        start=ScoutedStart(scouts),
        search=scouts,
        tuners=(LadderTuner(ladder), FitTuner(moves, scouts), pacing),
        schedule=Schedule(first_round=12, growth=1.4, least_scans=0, least_scans_per_parameter=0, frozen_share=0.03),
        adjustments=(partial(with_trajectories, scouts, moves.moves[INDEPENDENT]),),
        default_replicas=_replicas,
    )
