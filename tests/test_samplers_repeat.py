"""Every named sampler gives the same draws on any number of ranks, and after any number of pauses."""

import family_runs
import job
import pytest
from family_runs import CASES
from launching import mpiexec

from ptmpi.samplers.registry import BUILDERS


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for case in CASES:
        family_runs.run(case, folder)
    return folder


def test_every_named_sampler_has_a_case():
    assert {name for name, _, _ in CASES.values()} == set(BUILDERS)


def test_three_ranks_give_the_draws_of_one(alone, tmp_path):
    finished = mpiexec(3, family_runs.__file__, tmp_path, timeout=300)
    assert finished.returncode == 0, finished.stderr
    for case in CASES:
        assert job.assert_begins_like(tmp_path / case, alone / case) >= 8, case


@pytest.mark.parametrize("case", CASES)
def test_pauses_in_warm_up_and_after_it_change_nothing(case, alone, tmp_path, interactive):
    stages, pause_every = [], {"slice": 400, "hierarchical": 400, "parallel": 10}.get(case, 22)
    while (result := family_runs.run(case, tmp_path, pause_every)).status == "paused":
        stages.append(result.info.stage)
    assert stages.count("warmup") >= 2
    job.assert_identical(tmp_path / case, alone / case)
