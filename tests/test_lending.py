"""Calls that one rank makes for another. tests/mpi/test_collectives.py tests the pool itself."""

import re

import job
import lending_cases
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import mpiexec

import ptmpi
from ptmpi.ranks.forecast import Forecast
from ptmpi.ranks.tasks import deal


def test_lending_changes_no_draw_count_or_log(tmp_path):
    lending_cases.run_all(tmp_path / "alone")
    ended = mpiexec(3, lending_cases.__file__, tmp_path)
    assert ended.returncode == 0, ended.stderr
    for name in lending_cases.CASES:
        job.assert_identical(tmp_path / name, tmp_path / "alone" / name)
    assert ptmpi.load(tmp_path / "slice").info.nan_evaluations


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("raise", r"on rank 1: Chain 0, replica \d: .*ZeroDivisionError.* at x0 ?= ?1\b"),
        ("hang", r"on rank 1: the likelihood has not returned .* at x0 ?= ?1\b"),
    ],
)
def test_trouble_in_a_lent_call_is_reported_once_with_its_place(tmp_path, trouble, message):
    ended = mpiexec(2, lending_cases.__file__, tmp_path, trouble)
    assert ended.returncode == 1 and ended.stderr.count("ptmpi: error") == 1
    assert re.search(message, ended.stderr), ended.stderr


def test_fill_gives_each_rank_several_walkers(tmp_path):
    ended = mpiexec(3, *job.arguments(tmp_path, sampler="rwmh", replicas="fill", warmup=10, draws=10))
    assert ended.returncode == 0, ended.stderr
    assert ptmpi.load(tmp_path).info.replicas == 12


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_forecast_finds_the_long_calls_in_any_units(scale):
    rng, forecast = np.random.default_rng(1), Forecast(5)
    for _ in range(40):
        x = np.column_stack([rng.uniform(size=(10, 4)), np.ones(10)])
        forecast.learn(x * scale, 0.01 * 10 ** x[:, 1] * rng.lognormal(0, 0.1, 10))
    assert forecast.seconds(x * scale) == pytest.approx(0.01 * 10 ** x[:, 1], rel=0.15)
    assert 0 < forecast.seconds(np.full((1, 5), -1e100)).item() < 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-6, 10), min_size=1, max_size=30), st.integers(1, 8))
def test_tasks_are_dealt_once_each_and_evenly(seconds, size):
    hands = deal(seconds, size)
    assert sorted(task for hand in hands for task in hand) == list(range(len(seconds))) and len(hands) <= size
    loads = [sum(seconds[task] for task in hand) for hand in hands]
    for hand, load in zip(hands, loads, strict=True):
        assert len(hand) == 1 or load - min(seconds[task] for task in hand) <= min(loads) * (1 + 1e-9)
