"""The way back from sampling to warm-up."""

import job
import numpy as np
import pytest
import review_cases
from launching import mpiexec

import ptmpi
from ptmpi.core.parts import Review
from ptmpi.driver.stops import FIRST_CHECK_SCANS


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for answer in Review:
        review_cases.run(folder / answer.name, answer)
    return folder


def test_adapting_again_keeps_the_draws_and_the_walkers(alone):
    plain, adapted = (ptmpi.load(alone / name) for name in ("GO_ON", "ADAPT"))
    assert (adapted.info.warmup_scans, adapted.info.cold_walkers, adapted.info.scans) == (60, 1, 600)
    assert np.array_equal(adapted.draws[:, :FIRST_CHECK_SCANS], plain.draws[:, :FIRST_CHECK_SCANS])
    assert not np.array_equal(adapted.draws, plain.draws)


def test_draws_that_are_set_aside_leave_the_result_but_not_the_folder(alone):
    plain, result, aside = (ptmpi.load(alone / name) for name in ("GO_ON", "SET_ASIDE", "SET_ASIDE/superseded/1.h5"))
    assert np.array_equal(aside.draws, plain.draws[:, :FIRST_CHECK_SCANS]) and "superseded/" in result.summary()
    assert (result.info.warmup_scans, result.info.cold_walkers, result.info.scans) == (60 + FIRST_CHECK_SCANS, 2, 300)
    assert result.info.warmup_evaluations > aside.evaluations


def test_both_are_the_same_on_several_ranks(alone, tmp_path):
    ended = mpiexec(3, review_cases.__file__, tmp_path)
    assert ended.returncode == 0, ended.stderr
    for answer in Review:
        job.assert_identical(tmp_path / answer.name, alone / answer.name)


@pytest.mark.parametrize("answer", [Review.ADAPT, Review.SET_ASIDE])
def test_both_are_the_same_with_pauses_throughout(alone, tmp_path, answer, interactive):
    while review_cases.run(tmp_path / answer.name, answer, trouble=["signal", None, 23]).status == "paused":
        pass
    job.assert_identical(tmp_path / answer.name, alone / answer.name)


def test_a_spent_budget_ends_the_run_with_its_draws_and_a_failed_verdict():
    result = review_cases.run(None, Review.SET_ASIDE, draws=None, max_evaluations=500)
    assert result.draws.size and result.info.warmup_cut_short and not result.converged
