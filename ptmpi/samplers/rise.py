"""The samplers of the RISE toolbox, and the DRAM that its manual wraps."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, model_validator

from ptmpi.core.parts import Tuner
from ptmpi.driver.sampler import Sampler
from ptmpi.driver.schedule import Schedule
from ptmpi.kernels.adaptive import AdaptiveMetropolis, RobustTuner, ScaleAndShapeTuner
from ptmpi.kernels.base import Cycle, Kernel
from ptmpi.kernels.batch_tuner import BatchTuner
from ptmpi.kernels.delayed_rejection import DelayedRejection
from ptmpi.kernels.independence import IndependenceProposal, ScaleSearch
from ptmpi.kernels.metropolis import Metropolis
from ptmpi.kernels.peak_starts import PeakStart
from ptmpi.kernels.peaks import STARTS_FOR_A_LADDER, Peaks
from ptmpi.kernels.random_walk import RandomWalk
from ptmpi.kernels.slice import Slice, SliceTuner
from ptmpi.samplers.registry import Numbers, SamplerOptions, named
from ptmpi.tempering.adaptive import AdaptiveLadder
from ptmpi.tempering.ladders import PowerLadder
from ptmpi.tempering.swaps import EvenOdd, RandomPair
from ptmpi.validation import Count, Positive, Probability, Real, Whole

Share = Annotated[Real, Field(ge=0, lt=1)]
Decay = Annotated[Real, Field(gt=0, le=1)]
HOTTEST_FIXED_BETA = 1.5e-8


class ShapeOptions(SamplerOptions):
    covariance: Numbers | None = None
    widths: Numbers | None = None
    scale: Positive | None = None

    @model_validator(mode="after")
    def _one_shape(self) -> Any:
        if self.covariance and self.widths:
            raise ValueError("give `covariance` or `widths`, not both")
        return self

    @property
    def shape_is_given(self) -> bool:
        return bool(self.covariance or self.widths)


class StepOptions(ShapeOptions):
    step: Literal["normal", "student", "uniform"] = "normal"
    dof: Positive = 3.0


class BatchOptions(StepOptions):
    # By default, steps that the user gives stay as they are.
    adapt: StrictBool | None = None
    batch: Annotated[Count, Field(le=10_000)] = 100

    @property
    def adapts(self) -> bool:
        return not (self.shape_is_given or self.scale) if self.adapt is None else self.adapt


class RwmhOptions(BatchOptions):
    acceptance: Probability | None = None
    persistence: Share = 0.7
    batch_tolerance: Positive = 0.02
    overall_tolerance: Positive = 0.05
    successes: Annotated[Whole, Field(ge=0)] = 4


class ImhOptions(BatchOptions):
    # Tails lighter than the posterior's can leave them out of the draws, with no sign of it.
    step: Literal["normal", "student"] = "student"


class AptOptions(StepOptions):
    chains: Annotated[Count, Field(ge=2, le=1000)] = 12
    acceptance: Probability | None = None
    swap_rate: Probability = 0.234
    fixed_share: Share = 0.0
    step_decay: Decay = 0.6
    ladder_decay: Decay = 0.6
    robust: StrictBool = False
    shared_shape: StrictBool = False
    fixed_temperatures: StrictBool = False
    swap_scheme: Literal["even_odd", "random_pair"] = "even_odd"


class DramOptions(ShapeOptions):
    adapt: StrictBool = True
    interval: Count = 100
    shrink: Positive = 3.0
    jitter: Annotated[Real, Field(ge=0)] = 1e-5


class SliceOptions(SamplerOptions):
    widths: Numbers | None = None
    rotated: StrictBool = False
    max_steps: Count = 32
    adapt: StrictBool | None = None


def _steps(options: ShapeOptions, peaks: Peaks, **others: Any) -> dict[str, Any]:
    """The fields of a RandomWalk."""
    given = {name: value for name, value in options if name in ("covariance", "widths", "scale", "step", "dof")}
    return {"peaks": peaks, **given, **others}


def from_peaks(kernel: Kernel, peaks: Peaks, tuner: Tuner | None, **parts: Any) -> Sampler:
    return Sampler(kernel, start=PeakStart(peaks), search=peaks, tuners=(tuner,) if tuner else (), **parts)


@named(RwmhOptions)
def rwmh(options: RwmhOptions) -> Sampler:
    """Random-walk Metropolis-Hastings."""
    peaks = Peaks(only_for_starts=options.shape_is_given)
    walk = RandomWalk(**_steps(options, peaks))
    tolerances = options.batch_tolerance, options.overall_tolerance
    tuner = BatchTuner(walk, options.batch, options.acceptance, options.persistence, *tolerances, options.successes)
    return from_peaks(Metropolis(walk), peaks, tuner if options.adapts else None)


@named(ImhOptions)
def imh(options: ImhOptions) -> Sampler:
    """Independent Metropolis-Hastings, with draws about the start or else the mode."""
    peaks = Peaks(only_for_starts=options.shape_is_given)
    draws = IndependenceProposal(**_steps(options, peaks))
    search = ScaleSearch(draws, options.batch) if options.adapts else None
    return from_peaks(Metropolis(draws), peaks, search, schedule=Schedule(least_scans_per_parameter=0))


@named(AptOptions)
def apt(options: AptOptions) -> Sampler:
    """Adaptive parallel tempering: the temperatures and each chain's random walk adapt scan by scan."""
    peaks = Peaks(most_starts=STARTS_FOR_A_LADDER, only_for_starts=options.shape_is_given)
    walk = RandomWalk(**_steps(options, peaks))
    kernel: Kernel = Metropolis(walk)
    if options.fixed_share:
        fixed = Metropolis(RandomWalk(**_steps(options, peaks, move="fixed walk")))
        kernel = Cycle([kernel, fixed], [1 - options.fixed_share, options.fixed_share])
    steering = walk, options.acceptance, options.step_decay
    return from_peaks(
        kernel,
        peaks,
        RobustTuner(*steering) if options.robust else ScaleAndShapeTuner(*steering, options.shared_shape),
        ladder=PowerLadder(1 / HOTTEST_FIXED_BETA, chains=options.chains)
        if options.fixed_temperatures
        else AdaptiveLadder(options.chains, options.swap_rate, options.ladder_decay),
        swaps=EvenOdd() if options.swap_scheme == "even_odd" else RandomPair(),
    )


@named(DramOptions)
def dram(options: DramOptions) -> Sampler:
    """Delayed rejection with adaptive Metropolis."""
    peaks = Peaks(only_for_starts=options.shape_is_given)
    walk = RandomWalk(**_steps(options, peaks, move="delayed rejection"))
    tuner = AdaptiveMetropolis(walk, options.interval, options.jitter) if options.adapt else None
    return from_peaks(DelayedRejection(walk, options.shrink), peaks, tuner)


@named(SliceOptions)
def slice(options: SliceOptions) -> Sampler:
    """Slice sampling along each parameter in turn, or along the principal axes of the draws."""
    kernel = Slice(options.widths, options.rotated, options.max_steps)
    adapt = options.rotated or options.widths is None if options.adapt is None else options.adapt
    schedule = Schedule(first_round=10, least_scans=150, least_scans_per_parameter=2, most_scans=10_000)
    return from_peaks(kernel, Peaks(only_for_starts=True), SliceTuner(kernel) if adapt else None, schedule=schedule)
