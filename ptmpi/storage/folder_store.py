"""Writing a run to its folder, so that a kill at any moment loses nothing committed and blocks no later job."""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptmpi.errors import InputError
from ptmpi.ranks import Ranks
from ptmpi.storage import checkpoint, files, folded, logs, segments
from ptmpi.storage.checkpoint import Commit, State
from ptmpi.storage.files import CHECKPOINT_NAME, RESULT_NAME
from ptmpi.storage.folder_run import FolderRun
from ptmpi.storage.info import RunInfo
from ptmpi.storage.lock import FolderLock
from ptmpi.storage.store import Batch, Store


def open_store(output: str | os.PathLike[str] | None, ranks: Ranks, overwrite: bool = False) -> Store:
    """Collective. Locks and checks the run that is there, and writes nothing until `begin`."""
    return Store(ranks) if output is None else FolderStore(Path(output), ranks, overwrite)


class FolderStore(Store):
    def __init__(self, folder: Path, ranks: Ranks, overwrite: bool) -> None:
        super().__init__(ranks)
        # Absolute, as a likelihood may change directory.
        self.folder = folder.expanduser().absolute()
        self._checkpoint = self.folder / CHECKPOINT_NAME
        self._result = self.folder / RESULT_NAME
        self._lock = FolderLock(self.folder)
        self._commit = Commit(secrets.token_hex(4), self.folder.resolve().name, os.environ.get("SLURM_JOB_ID"))
        self._stale_stem = self._commit.log_stem
        self._seen: object = None
        try:
            ranks.lead(lambda _: self._inspect(overwrite))
        except BaseException:
            self.close()
            raise
        self.scans = self._commit.scans
        self._checksum = self._commit.checksum
        self._logs = logs.LogWriter(self.folder, self._commit.log_stem, self._commit.log_lengths)

    def close(self) -> None:
        self._lock.release()

    def begin(self) -> None:
        self.folder, self._commit.run_id, self.scans = self.ranks.lead(lambda _: self._begin())

    def append(self, batch: Batch) -> None:
        if not len(batch.draws):
            return
        segment = segments.Segment(self.folder, self._commit.run_id, self.scans, self.scans + len(batch.draws))
        with files.writing_to(self.folder):
            if self.ranks.size > 1 and segments.can_write_collectively():
                segment.write_collectively(batch, self.ranks)
                # Also tells root that every rank has closed the file.
                if checksums := self.ranks.collect(segments.checksum(batch.draws)):
                    files.sync(files.unfinished(segment.path))
                    files.publish(segment.path)
                    self._checksum += sum(checksums)
            elif piece := self._gather(batch):
                segment.write(piece)
                self._checksum += segments.checksum(piece.draws)
        self.scans = segment.stop

    def checkpoint(self, info: RunInfo, state: State) -> None:
        commit = replace(
            self._commit,
            number=self._commit.number + 1,
            info=info,
            scans=self.scans,
            checksum=self._checksum % 2**64,
            log_lengths=self._logs.lengths,
        )
        with files.writing_to(self.folder):
            self._logs.sync()
            with files.create(self._checkpoint) as file:
                checkpoint.write(file, commit, state)
        self._commit = deepcopy(commit)

    def finish(self, info: RunInfo, state: State) -> None:
        last = self._commit.info
        outcome = (self.scans, info.status, info.stops, set(info.evidence))
        if last is None or (self._commit.scans, last.status, last.stops, set(last.evidence)) != outcome:
            self.checkpoint(info, state)
        elif self._result.exists() and checkpoint.read_commit(self._result).number == self._commit.number:
            return
        commit, state = checkpoint.read(self._checkpoint)
        assert commit.info is not None
        with files.writing_to(self.folder):
            folded.fold(self.read(commit.info), self._result, commit, state)
            self._remove_segments(keep=[])

    def read(self, info: RunInfo) -> FolderRun:
        return FolderRun(self.folder, info, self._commit.run_id, self.scans)

    def log_chains(self, info: RunInfo, width_factors: np.ndarray, rows: np.ndarray) -> None:
        with files.writing_to(self.folder):
            self._logs.add_chains(info, width_factors, rows)

    def log_table(self, name: str, columns: Sequence[str], rows: np.ndarray) -> None:
        with files.writing_to(self.folder):
            self._logs.add_table(name, columns, rows)

    def _inspect(self, overwrite: bool) -> None:
        if blocker := next((path for path in (self.folder, *self.folder.parents) if os.path.isfile(path)), None):
            raise InputError(f"The output must be a folder, but {blocker} is a file.")
        if is_ours := os.path.exists(self._lock.path):
            with suppress(OSError):  # a read-only run can still be found finished
                self._lock.acquire()
        self._seen = self._fingerprint()

        commits = {}
        for path in (self._checkpoint, self._result):
            try:
                commits[path] = checkpoint.read_commit(path)
            except FileNotFoundError:
                pass
            except InputError as error:
                if not (overwrite and is_ours) or isinstance(error, files.ForeignError):
                    raise
        if not commits:
            if not is_ours and (strangers := logs.find(self.folder, self._commit.log_stem)):
                raise InputError(f"{strangers[0]} belongs to no ptmpi run here. Move it, or choose another folder.")
            if not overwrite and segments.names(self.folder):
                raise files.damaged(self.folder, f"it has draws, but no {CHECKPOINT_NAME}")
            return
        first = next(iter(commits.values()))
        self._stale_stem = first.log_stem
        # A requeued job runs the same command again, and must not overwrite its own work.
        is_requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0" and first.first_job == self._commit.first_job
        if (overwrite and not is_requeued) or first.info is None:
            return
        if any(commit.run_id != first.run_id for commit in commits.values()):
            raise files.damaged(self.folder, f"{CHECKPOINT_NAME} and {RESULT_NAME} are of different runs")
        self._commit, state = checkpoint.read(max(commits, key=lambda path: commits[path].number))
        assert self._commit.info is not None
        self.saved = deepcopy(self._commit.info), state
        self.scans = self._commit.scans
        for segment in self.read(self._commit.info).segments():
            segment.layout()

    def _begin(self) -> tuple[Path, str, int]:
        info = self._commit.info
        if info is None or info.status != "finished" or os.access(self.folder, os.W_OK):
            with files.writing_to(self.folder):
                self._claim()
                self._clear_leftovers()
        return self.folder, self._commit.run_id, self.scans

    def _claim(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()
        if self._fingerprint() != self._seen:
            raise InputError(f"Another job wrote to {self.folder} while this one started. Nothing was changed.")
        if self._commit.info is None:
            # This one rename ends any old run. What remains of it is then no more than leftovers.
            with files.create(self._checkpoint) as file:
                checkpoint.write(file, self._commit, {})
        (self.folder / segments.FOLDER).mkdir(exist_ok=True)

    def _clear_leftovers(self) -> None:
        info = self._commit.info
        stale = [files.unfinished(self._checkpoint), files.unfinished(self._result)]
        if info is None:
            stale += [self._result, *logs.find(self.folder, self._stale_stem)]
        for path in stale:
            path.unlink(missing_ok=True)
        self._remove_segments(keep=self.read(info).segments() if info else [])
        self._logs.roll_back()

    def _remove_segments(self, keep: list[segments.Segment]) -> None:
        for name in set(segments.names(self.folder)) - {segment.path.name for segment in keep}:
            (self.folder / segments.FOLDER / name).unlink()

    def _fingerprint(self) -> object:
        with suppress(OSError):
            status = self._checkpoint.stat()
            return status.st_ino, status.st_mtime_ns
        return None
