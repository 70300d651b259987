"""The two algorithms of BIE's ParallelChains."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from ptmpi.driver.sampler import Sampler
from ptmpi.kernels.metropolis import Metropolis
from ptmpi.kernels.random_walk import RandomWalk, RandomWalkTuner
from ptmpi.samplers.registry import Numbers, SamplerOptions, named
from ptmpi.tempering.ladders import PowerLadder
from ptmpi.tempering.swaps import EvenOdd, Hierarchical, SwapOrMove, SwapScheme
from ptmpi.validation import Count, Positive, Probability, Real


class LadderOptions(SamplerOptions):
    max_temperature: Annotated[Real, Field(gt=1)] = 1000.0
    temperature_exponent: Positive = 1.0
    width_exponent: Annotated[Real, Field(ge=0)] = 0.5
    widths: Numbers | None = None
    # By default, widths that the user gives stay as they are.
    adapt: StrictBool | None = None


class ParallelOptions(LadderOptions):
    chains: Count | None = None
    min_chains: Count = 2
    swap_scheme: Literal["random_pair", "even_odd"] = "random_pair"
    swap_probability: Probability = 0.5


class HierarchicalOptions(LadderOptions):
    # The cold chain only swaps, and so does its partner: it takes a third chain for anything to move.
    chains: Annotated[Count, Field(ge=3)] | None = None
    min_chains: Annotated[Count, Field(ge=3)] = 3


def _tempered_walk(options: ParallelOptions | HierarchicalOptions, swaps: SwapScheme) -> Sampler:
    ladder = PowerLadder(options.max_temperature, options.temperature_exponent, options.min_chains, options.chains)
    walk = RandomWalk(options.widths, options.width_exponent)
    adapt = options.widths is None if options.adapt is None else options.adapt
    return Sampler(Metropolis(walk), ladder, swaps, tuners=(RandomWalkTuner(walk),) if adapt else ())


@named(ParallelOptions)
def parallel(options: ParallelOptions) -> Sampler:
    """Parallel tempering on a fixed ladder, with a random walk tuned for each chain."""
    even_odd = options.swap_scheme == "even_odd"
    return _tempered_walk(options, EvenOdd() if even_odd else SwapOrMove(options.swap_probability))


@named(HierarchicalOptions)
def hierarchical(options: HierarchicalOptions) -> Sampler:
    """The parallel hierarchical sampler: in each scan one chain tries to swap with the cold one."""
    return _tempered_walk(options, Hierarchical())
