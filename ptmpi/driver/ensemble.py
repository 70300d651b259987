"""The walkers of a run, shared among the ranks."""

from typing import NamedTuple

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import ScanReport
from ptmpi.core.points import Walkers
from ptmpi.core.randomness import Randomness
from ptmpi.core.target import Target
from ptmpi.errors import LikelihoodError
from ptmpi.kernels.base import Kernel, Outcome
from ptmpi.ranks import Ownership, Ranks

RESTED = -1


class Scalars(NamedTuple):
    """What rank 0 learns in a scan: three numbers from each walker, and three sums over ranks."""

    log_likelihood: np.ndarray
    move: np.ndarray
    accepted: np.ndarray
    evaluations: int
    nans: int
    interrupts: int


class Ensemble:
    """Each rank owns a run of walkers, and holds the whole rows that they stand in."""

    def __init__(self, layout: Layout, table: np.ndarray, target: Target, ranks: Ranks, random: Randomness) -> None:
        self.layout, self._target, self._ranks = layout, target, ranks
        self.ownership = Ownership(layout.walkers, ranks.size)
        self.mine = mine = self.ownership.of(ranks.rank)
        first, stop = mine.start // layout.replicas, -(-mine.stop // layout.replicas)
        rows = range(first, stop if mine.stop > mine.start else first)
        offset = first * layout.replicas
        held = target.points(table[offset : rows.stop * layout.replicas].copy())
        random.walkers = layout.walkers
        self.walkers = Walkers(held, layout, rows, random)
        self._owned = slice(mine.start - offset, mine.stop - offset)
        self.owned = held[self._owned]
        self._is_owned = np.zeros(len(held), bool)
        self._is_owned[self._owned] = True

        # A row for each walker, and a last one for the rank itself.
        self._scalars = np.zeros((len(self.owned) + 1, 3))
        self._scalar_counts = self.ownership.counts + 1
        self._rank_rows = np.cumsum(self._scalar_counts) - 1
        self._each_rank = np.ones(ranks.size)
        self._walker_rows = np.delete(np.arange(self._rank_rows[-1] + 1), self._rank_rows)
        self._outcome = Outcome(np.zeros(len(held), bool))
        self._nans: list[tuple[int, np.ndarray]] = []

    def set_betas(self, betas: np.ndarray) -> None:
        self.walkers.beta[:] = betas[self.walkers.chain]

    def move(self, kernel: Kernel, moving: np.ndarray | None) -> None:
        """Let the kernel move this rank's walkers of the chains in `moving`."""
        walkers = self.walkers
        walkers.active[:] = self._is_owned if moving is None else self._is_owned & moving[walkers.chain]
        if not np.count_nonzero(walkers.active):
            self._outcome = Outcome(walkers.active, move=RESTED)
            return
        try:
            self._outcome = kernel.step(walkers, self._target)
        except LikelihoodError as error:
            if error.row is not None:
                walker = walkers.index.start + error.row
                place = f"Chain {self.layout.chain[walker]}, replica {self.layout.replica[walker]}"
                error.args = (f"{place}: {error}",)
            raise
        if moving is not None:
            self._outcome = self._outcome._replace(move=np.where(walkers.active, self._outcome.move, RESTED))

    def report(self, interrupted: bool) -> Scalars | None:
        """Send the scan's scalars to rank 0."""
        evaluations, self._nans = self._target.take_tally()
        move, scalars = self._outcome.move, self._scalars
        scalars[:-1, 0] = self.owned.log_likelihood
        scalars[:-1, 1] = move[self._owned] if isinstance(move, np.ndarray) else move
        scalars[:-1, 2] = self._outcome.accepted[self._owned]
        scalars[-1] = evaluations, len(self._nans), interrupted
        gathered = self._ranks.gather(scalars, self._scalar_counts)
        if gathered is None:
            return None
        columns = gathered.take(self._walker_rows, axis=0).T
        outcomes = columns[1:].astype(np.intp)
        totals = self._each_rank.dot(gathered.take(self._rank_rows, axis=0)).tolist()
        return Scalars(columns[0], outcomes[0], outcomes[1], *map(int, totals))

    def share_scan(self, number: int, before: np.ndarray, betas: np.ndarray, swap_chance: np.ndarray) -> ScanReport:
        """Tell every rank what all walkers did. `before` is this rank's table from before the move."""
        outcome, width = self._outcome, self._target.width
        probability = outcome.accepted if outcome.log_ratio is None else np.exp(np.minimum(outcome.log_ratio, 0))
        offered = self.walkers if outcome.proposed is None else outcome.proposed
        scalars = [self._scalars[:-1, 1:], np.fmax(probability, 0.0)[self._owned]]
        tables = [before, offered.table[self._owned], self.owned.table]
        shared = self._ranks.allgather(np.column_stack(scalars + tables), self.ownership.counts)
        move, accepted, probability = shared[:, :3].T
        old, proposed, new = (self._target.points(shared[:, 3 + i * width : 3 + (i + 1) * width]) for i in range(3))
        return ScanReport(number, self.layout, betas, move, accepted > 0, probability, old, proposed, new, swap_chance)

    def swap(self, source: np.ndarray) -> None:
        self._ranks.permute(self.owned.table, source, self.ownership)

    def gather(self) -> np.ndarray | None:
        """The table of all walkers, on rank 0."""
        return self._ranks.gather(self.owned.table.copy(), self.ownership.counts)

    def gather_nans(self) -> list[tuple[int, np.ndarray]]:
        """On rank 0, the walker and position of each NaN in the latest scan."""
        mine = [(self.walkers.index.start + row, x) for row, x in self._nans]
        return sorted((nan for nans in self._ranks.collect(mine) or () for nan in nans), key=lambda nan: nan[0])

    @property
    def notes(self) -> np.ndarray | None:
        return None if self._outcome.notes is None else self._outcome.notes[self._owned]
