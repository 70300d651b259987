"""Evaluating ahead and out of step, on workers in this process that answer in a seeded random order."""

from collections import deque
from dataclasses import dataclass

import job
import numpy as np
import pytest
import shared_call_cases
from rank_cases import box

import ptmpi
from ptmpi.driver.prefetching import Prefetcher
from ptmpi.evaluation import processes
from ptmpi.evaluation.caller import Caller
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.evaluation.faults import Faults
from ptmpi.kernels.base import Outcome
from ptmpi.ranks import Ranks
from ptmpi.ranks.workers import Workers, perform
from ptmpi.samplers import parallel, rwmh

QUIET = {"seed": 1, "progress": False}


class ShuffledWorkers(Workers):
    """The first is twenty times slower than the rest. By their own account, every task takes a second."""

    are_free, root_may_help = True, False

    def __init__(self, model, size, call_timeout=None):
        self.size, self._caller, self._rng = size, Caller(model, Ranks()), np.random.default_rng(size)
        self._tasks = [deque() for _ in range(size)]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def send(self, worker, task):
        self._tasks[worker].append(task)

    def receive(self, block):
        if not block and self._rng.random() < 0.7:
            return []
        odds = np.array([bool(tasks) * (1 if worker else 0.05) for worker, tasks in enumerate(self._tasks)])
        worker = int(self._rng.choice(self.size, p=odds / odds.sum()))
        return [(worker, perform(self._tasks[worker].popleft(), self._caller)._replace(seconds=1.0))]


@pytest.fixture
def always_ahead(monkeypatch):
    monkeypatch.setattr(processes, "ProcessPool", ShuffledWorkers)
    monkeypatch.setattr(Prefetcher, "pays", lambda self, scalars: self._processes > 1)


def counted_model(calls):
    return shared_call_cases.make_model(calls.append)


CASES = {
    **shared_call_cases.CASES,
    "apt": {"sampler": ptmpi.samplers.apt(chains=3), "warmup": 20, "draws": 30},
    "parallel": {"sampler": parallel(chains=4), "warmup": 20, "max_evaluations": 1500},
    "surrogate": {"sampler": rwmh(surrogate="fitted"), "warmup": 150, "draws": 50, "thin": 2},
}


@pytest.mark.parametrize("name", CASES)
def test_no_draw_count_or_log_changes_and_no_call_is_wasted(name, tmp_path, always_ahead, monkeypatch):
    alone, ahead, late = [], [], []
    ptmpi.sample(counted_model(alone), output=tmp_path / "alone", keep_hot=True, **QUIET, **CASES[name])
    placed = Evaluator._placed

    def spy(self, points, rows, gradient):
        late.append(self._walkers is not None and self._scan)
        return placed(self, points, rows, gradient)

    monkeypatch.setattr(Evaluator, "_placed", spy)
    ptmpi.sample(counted_model(ahead), output=tmp_path / "ahead", keep_hot=True, processes=3, **QUIET, **CASES[name])
    job.assert_identical(tmp_path / "ahead", tmp_path / "alone")
    assert not any(late), "a scan after the first lacked a value"
    # The rest are the few points at which the four processes compare their models.
    assert 0 < len(ahead) - len(alone) <= 4 * 4


def test_a_jump_that_does_not_repeat_still_gives_its_draws(always_ahead):
    own = np.random.default_rng(0)
    sampler = rwmh(jumps=[ptmpi.Jump(lambda x, beta, rng: (x + own.normal(size=2), 0.0), weight=5)])
    calls = []
    result = ptmpi.sample(counted_model(calls), sampler, warmup=50, draws=1000, processes=3, **QUIET)
    assert result["x0"].std() == pytest.approx(1, abs=0.15) and len(calls) < result.evaluations + 50


@dataclass
class Steps:
    steps: int


@pytest.mark.parametrize(("kind", "fields"), [(dict, lambda state: state), (Steps, vars)])
def test_a_kernel_that_counts_its_steps_finds_its_state_unchanged(kind, fields, always_ahead):
    class Counting(ptmpi.Kernel):
        def prepare(self, setup):
            self.state = kind(steps=0)

        def step(self, walkers, target):
            fields(self.state)["steps"] += 1
            walkers.table[walkers.active] = target.evaluate(walkers.x / 2, walkers.active).table[walkers.active]
            return Outcome(walkers.active.copy())

    kernel = Counting()
    ptmpi.sample(counted_model([]), ptmpi.Sampler(kernel), warmup=0, draws=30, processes=3, **QUIET)
    assert fields(kernel.state)["steps"] == 30


def test_an_error_names_the_chain_whose_point_it_was(always_ahead):
    def mark(x, beta, rng):
        return np.array([beta, rng.uniform(-1, 1)]), 0.0

    model = shared_call_cases.make_model(lambda x: 1 / 0 if x[0] == 0.25 else None)
    sampler = parallel(chains=3, max_temperature=4, jumps=[ptmpi.Jump(mark, 0.1)])
    with pytest.raises(ptmpi.RunError, match=r"Chain 2, replica \d: .*ZeroDivisionError"):
        ptmpi.sample(model, sampler, draws=500, processes=3, **QUIET)


@pytest.mark.parametrize("workers", [0, 3])
def test_routines_get_their_own_points_and_are_counted(workers):
    def halving(start, steps):
        x, seen = np.array([[start, 2.0], [start, 0.0], [9.0, 9.0]]), []
        for step in range(steps):
            points = yield x / 2**step, step % 2 == 1
            seen.append((points.log_likelihood[1], points.gradient[1, 0]))
        return seen

    model = shared_call_cases.make_model()
    evaluator = Evaluator(model, Ranks(), ShuffledWorkers(model, workers) if workers else None)
    results = evaluator.evaluate_each(halving(start, steps) for start, steps in [(1, 3), (2, 0), (3, 1), (4, 2)])
    expected = [[(-0.5, np.nan), (-0.125, -0.5), (-0.03125, np.nan)], [], [(-4.5, np.nan)], [(-8, np.nan), (-2, -2)]]
    assert all(np.array_equal(*pair, equal_nan=True) for pair in zip(results, expected, strict=True))
    assert evaluator.calls == 15 and evaluator.faults.counts == {"NaN": 6}
    assert sorted(point[3] for point in evaluator.faults.nan_points) == [1, 2.25, 3, 4, 4.5, 4.5]


def test_the_record_of_routines_does_not_depend_on_how_their_points_are_shared_out():
    def ask(x):
        yield x, False
        yield x * 1.1, False

    def record(routines, workers):
        evaluator = Evaluator(model, Ranks(), workers)
        evaluator.evaluate_each(map(ask, np.split(np.random.default_rng(1).uniform(1, 2, (6, 2)), routines)))
        return evaluator.first_points.tobytes(), np.array(evaluator.faults.nan_points).tobytes()

    model = shared_call_cases.make_model()
    assert record(1, None) == record(6, ShuffledWorkers(model, 3))


def test_a_vectorized_likelihood_is_split_the_same_way_every_time(always_ahead):
    sizes = []
    model = ptmpi.Model(lambda x: sizes.append(len(x)) or -(x**2).sum(axis=1), box(2), vectorized=True)
    Evaluator(model, Ranks(), ShuffledWorkers(model, 3)).evaluate(np.zeros((10, 2)))
    assert sorted(sizes) == [2, 4, 4]


def test_faults_are_kept_in_order_whenever_the_ranks_report():
    def report(scan, walker):
        faults = Faults()
        faults.record("NaN", scan, walker, 0, np.zeros(2), is_cold=True)
        return faults

    run = Faults()
    run.add([report(7, 0)])  # rank 0 alone, for the head of a log
    run.add([Faults(), report(5, 1)])
    assert [point[0] for point in run.nan_points + run.cold_points["NaN"]] == [5, 7, 5, 7]
