"""Run under mpiexec, on any number of ranks."""

import time

import numpy as np
import pytest
from rank_cases import box
from stored import append, assert_holds, make_info

import ptmpi
from ptmpi.errors import InputError, LikelihoodError
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.ranks import Ownership, connect, is_root
from ptmpi.storage import open_run, open_store

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.fixture
def ranks():
    return connect()


@pytest.fixture
def folder(ranks, tmp_path):
    return ranks.lead(lambda: tmp_path / "fit")


@pytest.mark.parametrize("walkers", [1, 2, 11])
def test_rows_are_gathered_in_order(ranks, walkers):
    ownership = Ownership(walkers, ranks.size)
    rows = np.arange(walkers * 6.0).reshape(walkers, 3, 2)
    mine = rows[ownership.of(ranks.rank)]
    assert np.array_equal(ranks.allgather(mine, ownership.counts), rows)
    gathered = ranks.gather(mine[:, 1], ownership.counts)
    assert np.array_equal(gathered, rows[:, 1]) if is_root() else gathered is None


@pytest.mark.parametrize("walkers", [1, 2, 5, 40])
def test_rows_follow_any_rearrangement(ranks, walkers):
    ownership, rng = Ownership(walkers, ranks.size), np.random.default_rng(walkers)
    rows = rng.normal(size=(walkers, 3))
    for repeat in range(20):
        mine = rows[ownership.of(ranks.rank)].copy()
        source = rng.permutation(walkers) if repeat % 2 else rng.integers(walkers, size=walkers)
        ranks.permute(mine, source, ownership)
        assert np.array_equal(mine, rows[source][ownership.of(ranks.rank)])


def square_with_rank(caller, task):
    if task < 0:
        raise LikelihoodError(f"task {task}") from ZeroDivisionError("the cause")
    time.sleep(0.002)
    return task**2, caller.ranks.rank


def slow_evaluator(ranks):
    def log_likelihood(x):
        time.sleep(0.001)
        if ranks.rank and x[0] < 0:
            raise ZeroDivisionError("the cause")
        return np.sin(x[0]), ranks.rank

    return Evaluator(ptmpi.Model(log_likelihood, box(2), extras=["rank"]), ranks)


def test_tasks_are_spread_and_return_in_order(ranks):
    evaluator = slow_evaluator(ranks)
    results = ranks.lead(lambda: evaluator.spread(square_with_rank, range(20)), evaluator.caller)
    assert [square for square, _ in results] == [task**2 for task in range(20)]
    assert {rank for _, rank in results} >= set(range(1, ranks.size))


def test_a_failed_task_is_raised_on_every_rank(ranks):
    evaluator = slow_evaluator(ranks)
    with pytest.raises(LikelihoodError, match="task -1"):
        ranks.lead(lambda: evaluator.spread(square_with_rank, [-1, 0, 2, 3]), evaluator.caller)
    assert ranks.lead(lambda: "still in step") == "still in step"


def test_a_worker_that_is_slow_to_leave_one_lead_keeps_the_next_ones_tasks_for_it(ranks, monkeypatch):
    serve, evaluator = ranks.workers.serve, slow_evaluator(ranks)

    def slowly(is_over, context):
        late = time.monotonic() + 0.3
        serve(lambda: time.monotonic() > late and is_over(), context)

    if not ranks.is_root:
        monkeypatch.setattr(ranks.workers, "serve", slowly)
    ranks.lead(lambda: None)
    assert len(ranks.lead(lambda: evaluator.spread(square_with_rank, range(6)), evaluator.caller)) == 6


def test_a_batch_is_shared_and_returns_in_order(ranks):
    evaluator, x = slow_evaluator(ranks), np.random.default_rng(1).uniform(size=(300, 2))
    points = ranks.lead(lambda: evaluator.evaluate(x), evaluator.caller)
    assert np.array_equal(points.log_likelihood, [np.sin(each) for each in x[:, 0]])
    assert set(points.extras[:, 0]) >= set(range(1, ranks.size))


def test_a_call_on_another_rank_fails_with_its_row_and_cause(ranks):
    evaluator, x = slow_evaluator(ranks), np.column_stack([-np.ones(500), np.arange(500) / 100])
    with pytest.raises(LikelihoodError) as caught:
        ranks.lead(lambda: evaluator.evaluate(x), evaluator.caller)
    assert f"x1={x[caught.value.row, 1]:g}" in str(caught.value).replace(" ", "") and caught.value.rank > 0
    assert "the cause" in caught.value.cause_text
    afterwards = ranks.lead(lambda: evaluator.evaluate(np.zeros((9, 2))), evaluator.caller)
    assert (afterwards.log_likelihood == 0).all()


def test_each_rank_gets_its_own_value_and_all_learn_of_one_that_says_no(ranks):
    assert (
        ranks.scatter([f"for {rank}" for rank in range(ranks.size)] if ranks.is_root else None) == f"for {ranks.rank}"
    )
    assert ranks.all_say(True) and not ranks.all_say(ranks.rank != 1)


def test_an_error_on_all_ranks_can_be_caught(ranks):
    with pytest.raises(InputError), ranks.guard():
        raise InputError("the same everywhere")


def test_followers_enter_each_call_with_their_leader(ranks):
    grouped = connect(ranks_per_call=ranks.size)

    def total(value, comm):
        return comm.allreduce(value * (comm.rank + 1))

    if grouped.is_follower:
        grouped.follow(total)
    else:
        assert grouped.together(total, 2) == ranks.size * (ranks.size + 1)
        grouped.release()
    assert grouped.tell_all(ranks.rank + 5) == 5


@pytest.mark.parametrize("shape", [{"keep_hot": True}, {"replicas": 1, "cold_walkers": 1}])
@pytest.mark.parametrize("on_disk", [True, False])
def test_ranks_store_what_one_process_would(ranks, folder, shape, on_disk):
    info = make_info(**shape)
    with open_store(folder if on_disk else None, ranks, False) as store:
        store.begin()
        append(store, info, 0, 5)
        append(store, info, 5, 12)
        if ranks.is_root:
            assert_holds(store.read(info), 12)
            store.finish(info, {})
    if on_disk:
        assert_holds(ranks.lead(lambda: open_run(folder)), 12)
