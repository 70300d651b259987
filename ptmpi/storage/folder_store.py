"""Writing a run to its folder, so that a kill at any moment loses nothing committed and blocks no later job."""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptmpi.errors import InputError, RunError
from ptmpi.ranks import Ranks
from ptmpi.storage import checkpoint, files, logs, merged, segments, superseded, system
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
    folder: Path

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
        self._has_set_aside = False
        try:
            ranks.lead(lambda: self._inspect(overwrite))
        except BaseException:
            self.close()
            raise
        self.scans = self._commit.scans
        self._logs = logs.LogWriter(self.folder, self._commit.log_stem, self._commit.log_lengths)

    def close(self) -> None:
        self._lock.release()

    def begin(self) -> None:
        self.folder, self._commit.run_id, self.scans = self.ranks.lead(self._begin)
        self._is_collective = self.ranks.size > 1 and segments.can_write_collectively()
        if self._is_collective:
            # The folder may be on a disk that only rank 0's node has. Rank 0 then writes for all.
            seen = self.ranks.collect(self._holds_this_run())
            self._is_collective = self.ranks.lead(lambda: all(seen or ()))

    def _holds_this_run(self) -> bool:
        with suppress(InputError, OSError):
            return checkpoint.read_commit(self._checkpoint).run_id == self._commit.run_id
        return False

    def append(self, batch: Batch) -> None:
        if not len(batch.draws):
            return
        with files.writing_to(self.folder):
            if self._is_collective:
                self._append_collectively(batch)
            elif piece := self._gather(batch):
                segments.Segment(self.folder, self._commit.run_id, piece.first, piece.stop).write(piece)
        self.scans += len(batch.draws)

    def _append_collectively(self, batch: Batch) -> None:
        # Root alone knows whether draws were set aside, which changes both parts of the segment's name.
        name = np.array([int(self._commit.run_id, 16), self.scans], np.int64)
        self.ranks.broadcast(name)
        run_id, first = name.tolist()
        segment = segments.Segment(self.folder, f"{run_id:08x}", first, first + len(batch.draws))
        segment.write_collectively(batch, self.ranks)
        if self.ranks.collect(True):  # every rank has closed the file
            system.sync(files.unfinished(segment.path))
            files.publish(segment.path)

    def checkpoint(self, info: RunInfo, state: State) -> None:
        self._check_layout(info)
        commit = replace(
            self._commit,
            number=self._commit.number + 1,
            info=info,
            scans=self.scans,
            log_lengths=self._logs.lengths,
        )
        with files.writing_to(self.folder):
            self._logs.sync()
            with files.create(self._checkpoint) as file:
                checkpoint.write(file, commit, state)
            self._commit = deepcopy(commit)
            if self._has_set_aside:
                self._remove_leftover_draws()
                self._has_set_aside = False

    def finish(self, info: RunInfo, state: State) -> None:
        last = self._commit.info
        outcome = (self.scans, info.status, info.stops, set(info.evidence))
        if last is None or (self._commit.scans, last.status, last.stops, set(last.evidence)) != outcome:
            self.checkpoint(info, state)
        elif self._result.exists() and checkpoint.read_commit(self._result).number == self._commit.number:
            return
        commit, state = checkpoint.read(self._checkpoint)
        self._merge(self._result, commit, state)
        # On Windows, a reader may keep one open. It does no harm, and the next job removes it.
        with files.writing_to(self.folder), suppress(PermissionError):
            self._remove_segments(keep=[])

    def set_aside(self, info: RunInfo, state: State) -> None:
        old = self._commit
        path = superseded.path(self.folder, len(old.superseded) + 1)
        with files.writing_to(self.folder):
            path.parent.mkdir(exist_ok=True)
            system.sync_folder(self.folder)
            info = superseded.described(info)
            self._merge(path, Commit(old.run_id, path.stem, info=info, scans=self.scans), state)
            self._logs.hand_over_chains(path.parent, path.stem)
        # A new name keeps the coming segments apart from the old ones, which the last checkpoint still needs.
        ids = [*old.superseded, old.run_id]
        self._commit = Commit(secrets.token_hex(4), old.log_stem, old.first_job, old.number, superseded=ids)
        self.scans, self._has_set_aside = 0, True

    def read(self, info: RunInfo) -> FolderRun:
        return FolderRun(self.folder, replace(self._commit, info=info, scans=self.scans))

    def log_chains(self, info: RunInfo, width_factors: np.ndarray, rows: np.ndarray) -> None:
        with files.writing_to(self.folder):
            self._logs.add_chains(info, width_factors, rows)

    def log_table(self, name: str, columns: Sequence[str], rows: np.ndarray) -> None:
        with files.writing_to(self.folder):
            self._logs.add_table(name, columns, rows)

    def _check_layout(self, info: RunInfo) -> None:
        """Segments do not name their columns or walkers, so a change would have them misread."""

        def layout(info: RunInfo) -> tuple[object, ...]:
            return info.columns, info.replicas, info.cold_walkers, len(info.betas), info.keep_hot

        if self._commit.scans and self._commit.info and layout(info) != layout(self._commit.info):
            raise RunError(
                f"The run in {self.folder} cannot take draws with other columns, walkers or chains than it has. "
                "All that was committed is intact."
            )

    def _merge(self, path: Path, commit: Commit, state: State) -> None:
        assert commit.info is not None
        try:
            with files.writing_to(self.folder):
                merged.merge(self.read(commit.info), path, commit, state)
        except files.DamagedError as error:  # which happened while this job ran, and so is no fault of its input
            raise RunError(str(error)) from None

    def _inspect(self, overwrite: bool) -> None:
        if name := system.forbidden_name(self.folder):
            raise InputError(f"The output cannot be {self.folder}: Windows does not allow the name {name!r}.")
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
            strangers = logs.find(self.folder, self._commit.log_stem)
            strangers += [superseded.path(self.folder, number) for number in superseded.numbers(self.folder)]
            if strangers and not is_ours:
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
        if any(commit.run_id not in (first.run_id, *first.superseded) for commit in commits.values()):
            raise files.damaged(self.folder, f"{CHECKPOINT_NAME} and {RESULT_NAME} are of different runs")
        self._commit, state = checkpoint.read(max(commits, key=lambda path: commits[path].number))
        assert self._commit.info is not None
        self.saved = deepcopy(self._commit.info), state
        self.scans = self._commit.scans
        self.read(self._commit.info).verify()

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
        self._undo_uncommitted_set_asides()
        stale = [files.unfinished(self._checkpoint), files.unfinished(self._result)]
        if info is None:
            stale += [self._result, *logs.find(self.folder, self._stale_stem)]
        for path in stale:
            system.remove(path)
        self._remove_leftover_draws()
        self._logs.roll_back()

    def _undo_uncommitted_set_asides(self) -> None:
        """The latest first, so that the chain logs end as the checkpoint knew them. A new run has committed none."""
        for number in reversed(superseded.numbers(self.folder)):
            if number > len(self._commit.superseded):
                path = superseded.path(self.folder, number)
                logs.move_chains(path.parent, path.stem, self.folder, self._commit.log_stem)
                system.remove(files.unfinished(path))
                system.remove(path)
        for empty in (self.folder / superseded.FOLDER / logs.FOLDER, self.folder / superseded.FOLDER):
            with suppress(OSError):
                empty.rmdir()

    def _remove_leftover_draws(self) -> None:
        info = self._commit.info
        self._remove_segments(keep=self.read(info).segments() if info else [])
        if self._result.exists() and checkpoint.read_commit(self._result).run_id in self._commit.superseded:
            system.remove(self._result)

    def _remove_segments(self, keep: list[segments.Segment]) -> None:
        for name in set(segments.names(self.folder)) - {segment.path.name for segment in keep}:
            system.remove(self.folder / segments.FOLDER / name)

    def _fingerprint(self) -> object:
        with suppress(OSError):
            status = self._checkpoint.stat()
            return status.st_ino, status.st_mtime_ns
        return None
