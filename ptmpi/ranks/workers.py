"""The processes to which rank 0 can send work. Here there are none; MPI and a process pool each supply some."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from ptmpi.errors import InputError, RunError


class Task(NamedTuple):
    """`function(context, argument)` is to be called, with the context of the process that does it."""

    function: Callable[[Any, Any], Any]
    argument: Any


class Reply(NamedTuple):
    result: Any
    seconds: float
    error: Exception | None


def perform(task: Task, context: Any) -> Reply:
    began = perf_counter()
    try:
        return Reply(task.function(context, task.argument), perf_counter() - began, None)
    except (InputError, RunError) as error:
        return Reply(None, 0.0, error)


class Workers:
    """Numbered from 0. Each answers its tasks in the order in which they were sent."""

    size = 0
    # Whether they take tasks now. Ranks do so only while they are not moving their own walkers.
    are_free = False
    root_may_help = True
    # Whether the last worker shares a core with rank 0, and is only for times when rank 0 does not help.
    has_stand_in = False

    @property
    def processes(self) -> int:
        """That can make calls at one time."""
        return self.size + self.root_may_help - self.has_stand_in

    def available(self, wanted: int) -> int:
        """How many of the first `wanted` can be sent tasks. Others may still be starting."""
        return wanted

    def admit_by(self, check: Callable[[range], None]) -> None:
        """Call `check` with the workers that have started, and with any others before their first task."""
        if self.size:
            check(range(self.size))

    def name(self, worker: int) -> str:
        raise NotImplementedError

    def send(self, worker: int, task: Task) -> None:
        raise NotImplementedError

    def receive(self, block: bool) -> list[tuple[int, Reply]]:
        """The replies that have come, each with its worker. With `block`, there is at least one."""
        raise NotImplementedError

    def ask_each(self, task: Task, workers: range) -> list[Any]:
        """The results of these idle workers for one and the same task."""
        for worker in workers:
            self.send(worker, task)
        replies: dict[int, Reply] = {}
        while len(replies) < len(workers):
            replies.update(self.receive(block=True))
        for _, reply in sorted(replies.items()):
            if reply.error is not None:
                raise reply.error
        return [replies[worker].result for worker in workers]
