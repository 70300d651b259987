import job
import numpy as np
import pytest
import rank_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import mpiexec

import ptmpi
from ptmpi.core.layout import Layout
from ptmpi.core.randomness import Randomness, WalkerRandomness
from ptmpi.driver.progress import describe_ownership


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    rank_cases.run_all(folder)
    return folder


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_draws_and_log_rows_are_the_same_on_any_number_of_ranks(alone, tmp_path, ranks):
    ended = mpiexec(ranks, rank_cases.__file__, tmp_path, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert "rank 0: chain" in ended.stderr.splitlines()[2] or "ranks 0-" in ended.stderr.splitlines()[2]
    for name in rank_cases.CASES:
        job.assert_identical(tmp_path / name, alone / name)


def test_another_seed_gives_other_draws(alone, tmp_path):
    rank_cases.run_all(tmp_path, seed=2)
    for name in rank_cases.CASES:
        assert not np.intersect1d(ptmpi.load(tmp_path / name)["x0"], ptmpi.load(alone / name)["x0"]).size


def test_the_first_lines_say_who_owns_what():
    assert describe_ownership(Layout(chains=3, replicas=1), ranks=2) == [
        "  rank 0: chains 0-1 (2 walkers)",
        "  rank 1: chain 2 (1 walker)",
    ]
    assert describe_ownership(Layout(chains=2, replicas=2), ranks=5)[1:] == [
        "  ranks 2-3: chain 1 (2 walkers)",
        "  rank 4: no chain (0 walkers)",
    ]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 3000), st.integers(1, 200), st.sampled_from([1, 3, 700, 9000]))
def test_a_walker_gets_the_same_numbers_in_any_company(start, count, width):
    start //= width

    def numbers(first, stop):
        random = WalkerRandomness(Randomness(5), "all", first, stop)
        return np.column_stack([random.normal("step", width), random.chi_square("tail", 3)])

    assert np.array_equal(numbers(start, start + count), numbers(0, start + count + 2)[start:-2])


def test_one_purpose_cannot_serve_twice_in_a_scan():
    random = WalkerRandomness(Randomness(5), "all", 0, 4)
    first = random.uniform("step")
    with pytest.raises(ValueError, match="twice"):
        random.normal("step")
    random.source.start_scan(1)
    assert not np.intersect1d(first, random.uniform("step")).size


def numbers_by_scan(scans, first=0, stop=3):
    """As (scan, walker, use), in a run of so few walkers that numbers are drawn for spans of scans."""
    random, rows = WalkerRandomness(Randomness(5), "all", first, stop), []
    random.source.walkers = 3
    for scan in scans:
        random.source.start_scan(scan)
        changing = random.uniform("changing", 1 + scan % 2)[:, 0]
        rows.append(np.column_stack([random.uniform("step", 7), random.chi_square("tail", 3), changing]))
    return np.array(rows)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.sets(st.integers(0, 149), min_size=1).map(sorted), st.integers(0, 2))
def test_a_scan_gets_the_same_numbers_whichever_scans_came_before(scans, walker):
    assert np.array_equal(numbers_by_scan(scans, walker, walker + 1), numbers_by_scan(range(150))[scans, walker, None])


def test_no_number_of_a_span_serves_twice():
    numbers = numbers_by_scan(range(300))
    assert len(np.unique(numbers)) == numbers.size
