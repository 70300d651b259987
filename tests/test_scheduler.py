"""How evenly the scheduler shares out a batch, on workers whose time is simulated."""

import heapq

import numpy as np
import pytest

from ptmpi.evaluation import scheduler
from ptmpi.ranks.workers import Reply, Workers


class SimulatedWorkers(Workers):
    """A task's items are the seconds that its calls take. Messages take none."""

    are_free = True

    def __init__(self, size, has_stand_in):
        self.size, self.has_stand_in = size, has_stand_in
        self.now, self._free_at, self._replies = 0.0, [0.0] * size, []

    def send(self, worker, task):
        self._free_at[worker] = max(self._free_at[worker], self.now) + task.argument.sum()
        heapq.heappush(self._replies, (self._free_at[worker], worker, Reply(task.argument, task.argument.sum(), None)))

    def receive(self, block):
        if block:
            self.now = max(self.now, self._replies[0][0])
        replies = []
        while self._replies and self._replies[0][0] <= self.now:
            replies.append(heapq.heappop(self._replies)[1:])
        return replies

    def perform_on_root(self, task, caller):
        self.now += task.argument.sum()
        return Reply(task.argument, task.argument.sum(), None)


@pytest.mark.parametrize("processes", [2, 8, 32])
@pytest.mark.parametrize("has_stand_in", [False, True], ids=["mpi", "processes"])
@pytest.mark.parametrize(("seconds", "calls_each"), [(2e-5, 250), (2e-4, 30), (2e-3, 8)])
@pytest.mark.parametrize("variation", [0.03, 0.2])
def test_all_processes_finish_a_batch_together(monkeypatch, processes, has_stand_in, seconds, calls_each, variation):
    workers = SimulatedWorkers(processes - 1 + has_stand_in, has_stand_in)
    monkeypatch.setattr(scheduler, "perform", workers.perform_on_root)
    sharing, shape = scheduler.Scheduler(workers, None), variation**-2
    batches = np.random.default_rng(1).gamma(shape, seconds / shape, (20, processes * calls_each))
    for batch in batches:
        assert np.array_equal(np.concatenate([piece.result for piece in sharing.map(None, batch, None)]), batch)
    assert batches.sum() / (processes * workers.now) > 0.8
