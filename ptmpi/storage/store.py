"""What the driver writes to. This store holds the run in memory; `folder_store.FolderStore` puts it on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ptmpi.ranks import Ranks
from ptmpi.storage import superseded
from ptmpi.storage.checkpoint import State
from ptmpi.storage.info import RunInfo
from ptmpi.storage.run import DRAW_TYPE, MemoryPiece, StoredRun, ladder_arrays


class Batch(NamedTuple):
    """Consecutive kept scans, as one rank has them. A walker's number is row * replicas + replica."""

    draws: np.ndarray  # (scan, this rank's kept walker, column)
    first_walker: int
    kept_walkers: int
    # (scan, chain, replica) on root, None elsewhere.
    ladder_log_likelihood: np.ndarray | None
    ladder_walker: np.ndarray | None

    def ladder(self) -> dict[str, np.ndarray]:
        assert self.ladder_log_likelihood is not None and self.ladder_walker is not None
        return ladder_arrays(self.ladder_log_likelihood, self.ladder_walker)


class Store:
    """`begin` and `append` are collective. The rest is for root alone."""

    folder: Path | None = None

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        # The checkpoint to continue from.
        self.saved: tuple[RunInfo, State] | None = None
        # After `set_aside`, only root's count is right.
        self.scans = 0
        self._pieces: list[MemoryPiece] = []
        # The draws that were set aside, where there is no folder to hold them.
        self.superseded: list[StoredRun] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let another job have the run."""

    def begin(self) -> None:
        """The first write: clear away an overwritten run, or all that came after the checkpoint."""

    def append(self, batch: Batch) -> None:
        if len(batch.draws) and (piece := self._gather(batch)):
            self._pieces.append(piece)
        self.scans += len(batch.draws)

    def checkpoint(self, info: RunInfo, state: State) -> None:
        """Commit the draws and logs so far."""

    def finish(self, info: RunInfo, state: State) -> None:
        """Checkpoint, and merge the segments into run.h5. On a finished run, only complete an interrupted merge."""

    def set_aside(self, info: RunInfo, state: State) -> None:
        """Keep all that was appended as a run of its own, which `info` and `state` describe, and start at scan 0.

        What follows may have another ladder, other walkers and other notes. The next checkpoint commits the step: a
        job that is killed before it continues from the last one, as if nothing had been set aside.
        """
        self.superseded.append(self.read(superseded.described(info)))
        self._pieces, self.scans = [], 0

    def read(self, info: RunInfo) -> StoredRun:
        """All that was appended, committed or not."""
        return StoredRun(info, self.scans, self._pieces)

    def log_chains(self, info: RunInfo, width_factors: np.ndarray, rows: np.ndarray) -> None:
        """Append rows (chain, n, 7 + parameters) to the chain logs."""

    def log_table(self, name: str, columns: Sequence[str], rows: np.ndarray) -> None:
        """Append rows to one of the logs in `logs.TABLES`."""

    def _gather(self, batch: Batch) -> MemoryPiece | None:
        """The whole batch, on root."""
        by_walker: np.ndarray | None = batch.draws.transpose(1, 2, 0)
        if self.ranks.size > 1:
            counts = self.ranks.allgather(np.array([batch.draws.shape[1]], float), np.ones(self.ranks.size, int))
            by_walker = self.ranks.gather(batch.draws.transpose(1, 2, 0), counts.astype(int))
        if by_walker is None:
            return None
        draws = np.array(by_walker.transpose(1, 0, 2), DRAW_TYPE, order="C")
        ladder = batch.ladder()
        replicas = next(iter(ladder.values())).shape[1]
        return MemoryPiece(self.scans, self.scans + len(batch.draws), replicas, draws, ladder)
