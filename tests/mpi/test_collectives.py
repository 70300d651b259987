"""Run under mpiexec, on any number of ranks."""

import os
import time

import numpy as np
import pytest
from stored import append, assert_holds, make_info

from ptmpi.errors import InputError, LikelihoodError
from ptmpi.ranks import Ownership, connect, is_root
from ptmpi.ranks import pool as pool_module
from ptmpi.ranks.pool import Calls
from ptmpi.storage import open_run, open_store

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.fixture
def ranks():
    return connect()


@pytest.fixture
def folder(ranks, tmp_path):
    return ranks.lead(lambda _: tmp_path / "fit")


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


def square_with_rank(rank, task):
    if task < 0:
        raise LikelihoodError(f"task {task}", row=3) from ZeroDivisionError("the cause")
    return task**2, rank


def test_tasks_are_spread_and_return_in_order(ranks):
    results = ranks.lead(lambda spread: spread(square_with_rank, range(20)) + spread(square_with_rank, []), ranks.rank)
    assert [square for square, _ in results] == [task**2 for task in range(20)]
    assert {rank for _, rank in results} == set(range(ranks.size))


def test_the_first_failed_task_is_raised_on_every_rank(ranks):
    with pytest.raises(LikelihoodError, match="task -1") as caught:
        ranks.lead(lambda spread: spread(square_with_rank, [0, -1, -2, 3]), ranks.rank)
    assert caught.value.row == 3
    assert ranks.lead(lambda _: "still in step") == "still in step"


def nap(rank, seconds):
    time.sleep(seconds)
    return rank


def test_a_task_that_was_long_gets_a_rank_to_itself(ranks):
    tasks = [0.2] + [0.001] * 2 * ranks.size
    first, again = ranks.lead(lambda spread: (spread(nap, tasks), spread(nap, tasks)), ranks.rank)
    assert first.count(first[0]) > 1 and again.count(again[0]) == 1


def pooled_calls(ranks):
    def function(x, gradient):
        time.sleep(0.001 * len(x))
        if ranks.rank and (x[:, 0] < 0).any():
            raise LikelihoodError(f"at {x[-1, 1]}", row=len(x) - 1) from ZeroDivisionError("the cause")
        return np.column_stack([np.sin(x[:, 0]) + gradient, np.full(len(x), ranks.rank)])

    return Calls(function, 2, 2)


@pytest.mark.parametrize("points", [100, 300])
def test_one_ranks_batch_is_shared_and_returns_in_order(ranks, points):
    x = np.random.default_rng(1).uniform(size=(points, 2))
    with ranks.guard():
        pool = ranks.open_pool(pooled_calls(ranks))
        plain, raised = ranks.lead(lambda _: (pool.evaluate(x, False), pool.evaluate(x, True)))
    assert np.array_equal(plain[:, 0], np.sin(x[:, 0])) and np.array_equal(raised[:, 0], np.sin(x[:, 0]) + 1)
    assert len({*plain[:, 1], *raised[:, 1]}) > 1


def test_ranks_may_post_different_numbers_of_batches(ranks):
    rng, right = np.random.default_rng(ranks.rank), []
    with ranks.guard():
        pool = ranks.open_pool(pooled_calls(ranks))
        for _ in range(10):
            for x in [rng.uniform(size=(rng.integers(1, 6), 2)) for _ in range(rng.integers(4))]:
                right.append(np.array_equal(pool.evaluate(x, False)[:, 0], np.sin(x[:, 0])))
            pool.end_step()
    assert right and all(right)


def test_a_lent_call_fails_on_its_owner_with_its_row_and_cause(ranks):
    x = np.column_stack([-np.ones(2000), np.arange(2000)])
    with ranks.guard():
        pool = ranks.open_pool(pooled_calls(ranks))
        with pytest.raises(LikelihoodError) as caught:
            ranks.lead(lambda _: pool.evaluate(x, False))
        afterwards = ranks.lead(lambda _: pool.evaluate(np.zeros((9, 2)), True))
    assert str(caught.value) == f"at {x[caught.value.row, 1]}" and caught.value.rank > 0
    assert "the cause" in caught.value.cause_text and (afterwards[:, 0] == 1).all()


def test_a_pool_leaves_no_file(ranks, folder, monkeypatch):
    monkeypatch.setattr(pool_module, "_SHARED_MEMORY", str(folder.parent))
    with ranks.guard():
        pool = ranks.open_pool(pooled_calls(ranks))
        assert pool and ranks.lead(lambda _: os.listdir(folder.parent)) == []


@pytest.mark.parametrize("unable", [0, 1])
def test_there_is_no_pool_unless_all_can_join(ranks, monkeypatch, unable):
    def refuse(*_):
        raise PermissionError

    if ranks.rank == unable:
        monkeypatch.setattr(pool_module, "open", refuse, raising=False)
    assert ranks.open_pool(pooled_calls(ranks)) is None


def test_an_error_on_all_ranks_can_be_caught(ranks):
    with pytest.raises(InputError), ranks.guard():
        raise InputError("the same everywhere")


def test_followers_enter_each_call_with_their_leader(ranks):
    grouped = connect(ranks_per_call=ranks.size)

    def total(value, comm):
        return comm.allreduce(value * (comm.rank + 1))

    if grouped.is_follower:
        assert grouped.follow(total) == "done"
    else:
        assert grouped.together(total, 2) == ranks.size * (ranks.size + 1)
        grouped.release("done")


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
        assert_holds(ranks.lead(lambda _: open_run(folder)), 12)
