"""The parts that a sampler is made of, and what the driver tells them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.points import Points
from ptmpi.core.randomness import Randomness
from ptmpi.errors import InputError
from ptmpi.estimators.correlation import correlation_time
from ptmpi.model import Model

State = dict[str, Any]


@dataclass(frozen=True)
class Goal:
    """What the run is to deliver, as its present options have it. Warm-up is planned for this."""

    evaluations: float
    ess: float = np.inf
    draws: float = np.inf
    # Whether the user wants the hot chains themselves: their draws, or an evidence from the ladder.
    hot_chains: bool = False

    def goes_beyond(self, other: "Goal") -> bool:
        """Whether any stop has been raised."""
        return self.evaluations > other.evaluations or self.ess > other.ess or self.draws > other.draws


@dataclass
class Setup:
    """What rank 0 has at hand between rounds."""

    model: Model
    goal: Goal
    random: Randomness
    # These three share their work among the ranks or processes; see `Evaluator`. The first is (x, gradient=False).
    evaluate: Callable[..., Points]
    evaluate_each: Callable[[Iterable[Any]], list[Any]]
    spread: Callable[[Callable[[Any, Any], Any], Sequence[Any]], list[Any]]
    evaluations: Callable[[], int]
    warn: Callable[[str], None]
    start_tries: int
    # The user's starting positions, (n, d).
    start: np.ndarray | None = None
    betas: np.ndarray = field(default_factory=lambda: np.ones(1))
    replicas: int = 1
    # Draws have been kept already, so the β and the number of walkers stay as they are, whatever a tuner asks.
    fixed_layout: bool = False
    # The positions of up to so many of those draws.
    kept_draws: Callable[[int], np.ndarray] | None = None
    # Whether the budget has as many calls left as they took.
    can_replace_draws: bool = True

    @cached_property
    def prior_draws(self) -> np.ndarray:
        """Draws that cost no evaluation, to learn the prior's scales from. Any that overflow are replaced."""
        draws = self.model.draw_prior(1000, np.random.default_rng(self.random.seed))
        for column in draws.T:
            if (lost := np.isinf(column)).any() and not lost.all():
                column[lost] = np.resize(column[~lost], lost.sum())
        return draws

    @cached_property
    def prior_spread(self) -> np.ndarray:
        """Each parameter's standard deviation, were its prior normal with the same quartiles."""
        lower, upper = np.quantile(self.prior_draws, [0.25, 0.75], axis=0)
        return (upper - lower) / 1.349

    def feasible_draws(self, count: int, purpose: str) -> Points:
        """Up to `count` prior draws at which the likelihood is finite, and at least one."""
        rng = self.random.independent(purpose)
        limit = int(min(self.start_tries, max(count, self.goal.evaluations / 10)))
        tables, tried, found = [], 0, 0
        while found < count and tried < (min(limit, 20 * count) if found >= 16 else limit):
            wanted = (count - found) * (tried + 1) // (found + 1)
            points = self.evaluate(self.model.draw_prior(min(wanted, max(count, tried), limit - tried), rng))
            tables.append(points.table[points.feasible])
            tried, found = tried + len(points), found + len(tables[-1])
        if not found and self.start is not None:
            return self.evaluate(self.start[:count])
        if not found and (points.log_prior == -np.inf).all():
            raise InputError(
                f"no start was found: draws from the prior, such as {self.model.named(points.x[0])}, are too large or "
                "too close to a bound for a float to hold. Use narrower priors, or sample those parameters' logarithms"
            )
        if not found:
            example = self.model.named(points.x[0])
            raise InputError(
                f"no start was found: the log likelihood was -inf or NaN at all {tried:,} draws from the prior, "
                f"such as {example}. Check the likelihood, give a `start`, or raise `start_tries`"
            )
        return Points(np.concatenate(tables)[:count], self.model.ndim, len(self.model.extras))


@dataclass(frozen=True)
class ScanReport:
    """One scan of all walkers, on every rank. Positions are those before the swaps."""

    number: int
    layout: Layout
    betas: np.ndarray
    move: np.ndarray
    accepted: np.ndarray
    probability: np.ndarray
    before: Points
    proposed: Points
    after: Points
    # Entry k: the mean chance of the swaps tried between chain k + 1 and a colder one; NaN if none was.
    swap_probability: np.ndarray
    diverged: np.ndarray


@dataclass(frozen=True)
class RoundReport:
    """One round of all walkers, on rank 0."""

    number: int
    scans: int
    evaluations: int
    layout: Layout
    betas: np.ndarray
    # Snapshots from the round's last three quarters, as (snapshot, walker), and the scans from one to the next.
    history: Points
    stride: int
    # By move, then chain; NaN where a move was not tried.
    acceptance: dict[str, np.ndarray]
    swap_probability: np.ndarray
    round_trips: np.ndarray

    @property
    def row_cost(self) -> float:
        """The evaluations that a row of walkers takes in a scan, counting free rejections as if they were not."""
        return max(self.layout.replicas, self.evaluations / (self.scans * self.layout.rows))

    @cached_property
    def correlation_time(self) -> float:
        """In scans, of the cold chain's slowest parameter or of its log likelihood."""
        points = self.history[:, self.layout.of_chain(0)]
        snapshots = correlation_time(np.concatenate([points.x, points.log_likelihood[..., None]], axis=2))
        # Independent snapshots give 1, however far apart they are. Only the excess says anything about scans.
        return 1 + (snapshots - 1) * self.stride


class Part:
    """A kernel, proposal, tuner, ladder or other piece of a sampler.

    All that changes during a run lives in `state`: a dataclass, or a dict, of arrays, numbers and such. The driver
    saves it and sends it from rank 0 to the others after each round, and finds a part's own parts
    among its attributes. So no part has code for checkpoints or MPI.
    """

    state: Any

    def bind(self, model: Model) -> None:
        """Check that the model suits. Called on every rank, each time a job starts."""

    def prepare(self, setup: Setup) -> None:
        """Fill `state`. Called once in a run, on rank 0."""


class Review(IntEnum):
    """A tuner's answer to what sampling has shown. The highest of all answers is followed."""

    GO_ON = 0
    # Tune again, and add later draws to those already kept.
    ADAPT = 1
    # Tune again, on any ladder. The draws so far leave the result, but stay in the folder.
    SET_ASIDE = 2


class Tuner(Part):
    """Adjusts other parts during warm-up, and never after it."""

    # Whether after_scan is wanted: it costs a gather of all positions.
    every_scan = False

    def after_scan(self, scan: ScanReport) -> None:
        """Called on every rank."""

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        """Called on rank 0."""

    def after_tuning(self, setup: Setup) -> None:
        """Called on rank 0, before the last stretch of warm-up."""

    def review(self, report: RoundReport, setup: Setup) -> Review:
        """Called on rank 0 at each check, with the scans since the last. It must not change the kernel."""
        return Review.GO_ON

    @property
    def doubts_draws(self) -> bool:
        """Whether something has been found that the kept draws may lack. If so after warm-up, they are set aside."""
        return False

    @property
    def settled(self) -> bool:
        """Whether warm-up may end."""
        return True

    @property
    def adequate(self) -> bool:
        """Whether the draws can be trusted if the budget ends warm-up now."""
        return self.settled


class Search(Part):
    """Work on rank 0 before the first round and between rounds, in steps that a checkpoint can fall between."""

    @property
    def busy(self) -> bool:
        return False

    def advance(self, setup: Setup) -> None:
        """Take one step."""

    def follow(self, report: RoundReport, setup: Setup) -> None:
        """Take up what a round has found."""

    def review(self, setup: Setup) -> None:
        """Called at each check in sampling. The goal may have been raised, which can call for more search."""

    def record(self) -> dict[str, Any] | None:
        """What has been searched and found, as JSON values for the run's description."""
        return None


def walk(value: Any, seen: set[int] | None = None) -> Iterator[tuple[str, Part]]:
    """Each part within `value` once, with its class's name; a part comes after those that it holds."""
    seen = set() if seen is None else seen
    if isinstance(value, list | tuple):
        for item in value:
            yield from walk(item, seen)
    elif isinstance(value, Part) and id(value) not in seen:
        seen.add(id(value))
        yield from walk(list(vars(value).values()), seen)
        yield type(value).__name__, value
