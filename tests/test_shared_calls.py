"""Calls that one rank makes for another. tests/mpi/test_collectives.py tests the messages themselves."""

import re

import job
import pytest
import shared_call_cases
from launching import mpiexec

import ptmpi


def test_sharing_calls_changes_no_draw_count_or_log(tmp_path):
    shared_call_cases.run_all(tmp_path / "alone")
    ended = mpiexec(3, shared_call_cases.__file__, tmp_path)
    assert ended.returncode == 0, ended.stderr
    for name in shared_call_cases.CASES:
        job.assert_identical(tmp_path / name, tmp_path / "alone" / name)
    assert ptmpi.load(tmp_path / "slice").info.nan_evaluations


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("raise", r"on rank 1: Chain 0, replica \d: .*ZeroDivisionError.* at x0 ?= ?1\b"),
        ("hang", r"on rank 1: the likelihood has not returned .* at x0 ?= ?1\b"),
    ],
)
def test_trouble_in_another_ranks_call_is_reported_once_with_its_place(tmp_path, trouble, message):
    ended = mpiexec(2, shared_call_cases.__file__, tmp_path, trouble)
    assert ended.returncode == 1 and ended.stderr.count("ptmpi: error") == 1
    assert re.search(message, ended.stderr), ended.stderr


def test_fill_gives_each_rank_several_walkers(tmp_path):
    ended = mpiexec(3, *job.arguments(tmp_path, sampler="rwmh", replicas="fill", warmup=10, draws=10))
    assert ended.returncode == 0, ended.stderr
    assert ptmpi.load(tmp_path).info.replicas == 12
