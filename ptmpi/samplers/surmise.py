"""The Langevin samplers of surmise. Its Metropolis-Hastings sampler is `rwmh` with `widths`."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ptmpi.driver.sampler import Sampler
from ptmpi.driver.schedule import Schedule
from ptmpi.kernels.peaks import STARTS_FOR_A_LADDER, Peaks
from ptmpi.kernels.random_walk import RandomWalk
from ptmpi.model import Model
from ptmpi.samplers.moves import gradient_moves, walk_moves
from ptmpi.samplers.registry import SamplerOptions, named
from ptmpi.samplers.rise import from_peaks
from ptmpi.tempering.ladders import WideLadder
from ptmpi.validation import Count, Probability, Real


class LmcOptions(SamplerOptions):
    cold_walkers: Count | None = None
    # With more than one, a Langevin step becomes a Hamiltonian trajectory.
    max_leaps: Annotated[Count, Field(le=10_000)] = 1
    acceptance: Probability | None = None


class PtlmcOptions(LmcOptions):
    hot_chains: Annotated[Count, Field(le=999)] = 32
    max_temperature: Annotated[Real, Field(gt=1)] = 30.0


def _langevin(options: LmcOptions, ladder: WideLadder) -> Sampler:
    """A random walk, unless the model turns out to have a gradient."""
    peaks = Peaks(most_starts=STARTS_FOR_A_LADDER) if ladder.hot_chains else Peaks()
    walk = RandomWalk(peaks=peaks)
    # Walkers must have had time to cross the ladder, or the modes keep the weights of the start.
    crossing = 12 * ladder.hot_chains

    def with_gradient(sampler: Sampler, model: Model) -> Sampler:
        if not model.has_gradient:
            return sampler
        kernel, tuners = gradient_moves(model, walk, options.max_leaps, options.acceptance)
        per_parameter = int(options.max_leaps == 1)
        schedule = Schedule(first_round=20, least_scans=100 + crossing, least_scans_per_parameter=per_parameter)
        return replace(sampler, kernel=kernel, tuners=tuners, schedule=schedule)

    kernel, (tuner,) = walk_moves(walk, options.acceptance)
    schedule = Schedule(least_scans=150 + crossing, least_scans_per_parameter=30)
    return from_peaks(kernel, peaks, tuner, ladder=ladder, schedule=schedule, adjustments=(with_gradient,))


@named(LmcOptions)
def lmc(options: LmcOptions) -> Sampler:
    """Langevin Monte Carlo from optimised starts, with several walkers in each replica."""
    return _langevin(options, WideLadder(options.cold_walkers))


@named(PtlmcOptions)
def ptlmc(options: PtlmcOptions) -> Sampler:
    """Langevin Monte Carlo on a fixed ladder, with several cold walkers."""
    return _langevin(options, WideLadder(options.cold_walkers, options.hot_chains, options.max_temperature))
