"""What the driver asks of its ranks, as one process does it. `many.MpiRanks` does the same for many."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from ptmpi.errors import EXIT_FAILED
from ptmpi.ranks import threads
from ptmpi.ranks.ownership import Ownership
from ptmpi.ranks.reports import say
from ptmpi.ranks.workers import Workers

if TYPE_CHECKING:
    from numpy import ndarray

T = TypeVar("T")


class Ranks:
    """With `ranks_per_call` above one, `rank` and `size` count groups, and only a group's leader communicates."""

    rank = 0
    size = 1
    world_rank = 0
    world_size = 1
    is_root = True
    is_follower = False
    # The leaders' communicator, for parallel HDF5.
    comm: Any = None

    def __init__(self, launched: bool = False) -> None:
        self.launched = launched
        self.workers = Workers()
        # The BLAS threads that a rank may use, or None where the user chose.
        self.threads = None if threads.user_chose() else len(threads.own_cores())

    @property
    def waiting_seconds(self) -> float:
        return 0.0

    def gather(self, local: ndarray, counts: ndarray) -> ndarray | None:
        """All ranks' float64 rows on root. The result may be `local` itself."""
        return local

    def allgather(self, local: ndarray, counts: ndarray) -> ndarray:
        return local

    def broadcast(self, buffer: ndarray) -> None:
        """Overwrite `buffer` with root's."""

    def permute(self, rows: ndarray, source: ndarray, ownership: Ownership) -> None:
        """In place: global row i takes what global row source[i] held."""
        rows[:] = rows.take(source, axis=0)

    def collect(self, value: T) -> list[T] | None:
        """Each rank's value, on root. It is pickled, so keep this out of the scan loop."""
        return [value]

    def scatter(self, values: list[T] | None) -> T:
        """This rank's one of root's values, which are pickled."""
        assert values is not None
        return values[0]

    def lead(self, work: Callable[[], T], context: Any = None) -> T:
        """Run `work` on root, and give every rank its result, InputError or RunError.

        Meanwhile the other ranks are its `workers`, and perform its tasks with their own `context`.
        """
        return work()

    def tell_all(self, value: T) -> T:
        """Root's value, on followers too."""
        return value

    def all_say(self, answer: bool) -> bool:
        """Whether every rank, followers included, gives True."""
        return answer

    def together(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(*args, comm)` while this leader's followers do the same."""
        return function(*args, None)

    def follow(self, function: Callable[..., Any]) -> None:
        """Join the leader's `together` calls until it calls `release`."""
        raise RuntimeError("only a follower can follow")

    def release(self) -> None:
        """End the followers' `follow`."""

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Surrounds a run: limits BLAS threads, and lets no failed rank leave others waiting."""
        with ExitStack() as stack:
            if self.threads is not None and self.world_size > 1:
                stack.enter_context(threads.starting_with(self.threads))
                stack.enter_context(threads.at_most(self.threads))
            yield

    def abort(self, message: str) -> NoReturn:
        """End the whole job at once as failed, from any thread."""
        say(message)
        os._exit(EXIT_FAILED)

    def one_thread(self) -> AbstractContextManager[None]:
        """A fit's last bits depend on the BLAS thread count, and a rank's share of threads on the rank count."""
        if self.threads in (None, 1):
            return nullcontext()
        importlib.import_module("scipy.linalg")  # SciPy has a BLAS of its own, which only now can be limited
        return threads.at_most(1)
