"""Run under mpiexec, on any number of ranks."""

import numpy as np
import pytest
from stored import append, assert_holds, make_info

from ptmpi.errors import InputError, LikelihoodError
from ptmpi.ranks import Ownership, connect, is_root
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
