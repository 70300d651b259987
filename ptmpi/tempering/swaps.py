"""Which chains move in a scan, which pairs try to swap, and the rule that decides."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Part, Setup
from ptmpi.core.randomness import Randomness


class Turn(NamedTuple):
    """One scan's plan, the same in every replica. It must not depend on where the walkers are."""

    # Chain colder[i] is paired with hotter[i]; no chain is in two pairs.
    colder: slice
    hotter: slice
    # Which chains move; None for all.
    moving: np.ndarray | None = None

    @property
    def has_pairs(self) -> bool:
        return self.colder.stop > self.colder.start


MOVES_ONLY = Turn(slice(0, 0), slice(0, 0))


def pair(colder: int, hotter: int) -> tuple[slice, slice]:
    return slice(colder, colder + 1), slice(hotter, hotter + 1)


class SwapScheme(Part):
    # Whether walkers must pass along the whole ladder for the hot chains to be of use.
    makes_round_trips = True

    def plan(self, chains: int, random: Randomness) -> Turn:
        """Called on every rank, when there are at least two chains."""
        raise NotImplementedError

    def turn(self, chains: int, random: Randomness) -> Turn:
        return self.plan(chains, random) if chains > 1 else MOVES_ONLY


class EvenOdd(SwapScheme):
    """All chains move, then the even and the odd pairs swap in alternate scans (Syed et al. 2021).

    A walker whose swap succeeds keeps its direction, so it crosses the ladder without diffusing.
    """

    def plan(self, chains: int, random: Randomness) -> Turn:
        first = random.scan % 2
        return Turn(slice(first, chains - 1, 2), slice(first + 1, chains, 2))


@dataclass
class Pace:
    # The share of the scans in which the hot chains move.
    hot_rate: float = 1.0


@dataclass(eq=False)
class EvenOddWithRests(EvenOdd):
    """The hot chains rest in some scans, to keep within their share of the calls. Swaps cost none, and go on."""

    state: Pace = field(init=False, repr=False)

    def prepare(self, setup: Setup) -> None:
        self.state = Pace()

    def plan(self, chains: int, random: Randomness) -> Turn:
        # An irrational stride spreads the rests evenly, and is in step with none that chooses the moves.
        turn, is_rest = super().plan(chains, random), random.scan * np.e % 1 >= self.state.hot_rate
        return turn._replace(moving=np.arange(chains) == 0) if is_rest else turn


@dataclass(eq=False)
class SwapOrMove(SwapScheme):
    """BIE's standard scheme: with some probability one adjacent pair tries to swap; otherwise all chains move."""

    probability: float

    def plan(self, chains: int, random: Randomness) -> Turn:
        rng = random.shared("plan")
        if rng.random() >= self.probability:
            return MOVES_ONLY
        colder = int(rng.integers(chains - 1))
        return Turn(*pair(colder, colder + 1), moving=np.zeros(chains, bool))


class RandomPair(SwapScheme):
    """All chains move, then one adjacent pair tries to swap."""

    def plan(self, chains: int, random: Randomness) -> Turn:
        colder = int(random.shared("plan").integers(chains - 1))
        return Turn(*pair(colder, colder + 1))


class Hierarchical(SwapScheme):
    """One chain tries to swap with the cold chain, and the others move (Rigat 2006)."""

    makes_round_trips = False

    def plan(self, chains: int, random: Randomness) -> Turn:
        hotter = int(random.shared("plan").integers(1, chains))
        moving = np.ones(chains, bool)
        moving[[0, hotter]] = False
        return Turn(*pair(0, hotter), moving=moving)


def swap_log_ratio(turn: Turn, betas: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
    """For each pair and replica, from log likelihoods by (chain, replica). The prior is not tempered, so it cancels."""
    gap = betas[turn.colder] - betas[turn.hotter]
    return gap[:, None] * (log_likelihood[turn.hotter] - log_likelihood[turn.colder])


class Swaps(NamedTuple):
    """One scan's swaps. Each array is (pair, replica)."""

    # The two walkers.
    colder: np.ndarray
    hotter: np.ndarray
    probability: np.ndarray
    accepted: np.ndarray

    def sources(self, walkers: int) -> np.ndarray:
        """The walker whose point each walker takes."""
        colder, hotter, source = self.colder[self.accepted], self.hotter[self.accepted], np.arange(walkers)
        source[colder], source[hotter] = hotter, colder
        return source


def propose_swaps(
    layout: Layout, turn: Turn, betas: np.ndarray, log_likelihood: np.ndarray, random: Randomness
) -> Swaps:
    """From the log likelihoods of all walkers."""
    ladder = layout.ladder(random.scan)
    probability = np.exp(np.minimum(swap_log_ratio(turn, betas, log_likelihood[ladder]), 0))
    accepted = random.shared("swap").random(probability.shape) < probability
    return Swaps(ladder[turn.colder], ladder[turn.hotter], probability, accepted)
