"""The two algorithms of BIE's ParallelChains."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field, StrictBool

from ptmpi.driver.sampler import Sampler
from ptmpi.driver.schedule import Schedule
from ptmpi.errors import InputError
from ptmpi.kernels.base import Kernel
from ptmpi.kernels.metropolis import Proposal
from ptmpi.kernels.random_walk import RandomWalk
from ptmpi.model import Model
from ptmpi.samplers.moves import KernelName, chosen_moves, walk_moves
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
    kernel: KernelName | Kernel | Proposal = "random_walk"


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
    if options.kernel in ("langevin", "hamiltonian") and (options.widths or options.adapt is False):
        raise InputError(f"kernel = {options.kernel!r} always tunes its own steps: leave out `widths` and `adapt`")
    adapt = options.widths is None or options.kernel == "rotated_slice" if options.adapt is None else options.adapt

    def with_moves(sampler: Sampler, model: Model) -> Sampler:
        kernel, tuners = chosen_moves(options.kernel, walk, model)
        return replace(sampler, kernel=kernel, tuners=tuners if adapt else ())

    sweeps = options.kernel in ("slice", "rotated_slice", "hamiltonian")
    schedule = Schedule(least_scans=400, least_scans_per_parameter=2) if sweeps else Schedule()
    kernel, tuners = walk_moves(walk)
    adjustments = () if options.kernel == "random_walk" else (with_moves,)
    return Sampler(kernel, ladder, swaps, tuners=tuners if adapt else (), schedule=schedule, adjustments=adjustments)


@named(ParallelOptions)
def parallel(options: ParallelOptions) -> Sampler:
    """Parallel tempering on a fixed ladder, with a random walk tuned for each chain."""
    even_odd = options.swap_scheme == "even_odd"
    return _tempered_walk(options, EvenOdd() if even_odd else SwapOrMove(options.swap_probability))


@named(HierarchicalOptions)
def hierarchical(options: HierarchicalOptions) -> Sampler:
    """The parallel hierarchical sampler: in each scan one chain tries to swap with the cold one."""
    return _tempered_walk(options, Hierarchical())
