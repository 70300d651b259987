"""Whole runs on a ridge that only networks can follow. As a script, it makes the run in the folder that it is given."""

import sys

import job
import numpy as np
import pytest
from launching import mpiexec
from scipy import stats

import ptmpi
from ptmpi.proposals.ridges import annealing, learner
from ptmpi.proposals.ridges.annealing import Annealing

WIDTH = 2e-3


def log_likelihood(x):
    return -(((x[:, 0] - np.sin(x[:, 1]) * np.cos(x[:, 2])) / WIDTH) ** 2) / 2


def run(folder, **options):
    """Networks are called on sooner than they would be, to keep the test short, and all stages project points."""
    priors = {"across": stats.uniform(-2, 4), "along": stats.norm(), "angle": stats.uniform(0, 2 * np.pi)}
    model = ptmpi.Model(log_likelihood, priors, vectorized=True, periodic=["angle"])
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"SLOW_TIME": 0, "SLOW_ROUND_TIME": 0, "TRIAL_SHARE": 0}.items():
            patch.setattr(learner, name, value)
        patch.setattr(annealing, "FAIR_EFFICIENCY", 1)
        sampler, lengths = ptmpi.samplers.auto(chains=3, search="local"), {"warmup": 80, "draws": 4000}
        return ptmpi.sample(model, sampler, seed=1, start=[0, 0, 1], output=folder, **lengths, **options)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ridge") / "run"
    return folder, run(folder)


def test_the_draws_and_the_evidence_are_right(alone):
    result = alone[1]
    assert result.verdict.ess > 500 and result.move_acceptance["projected"][0] > 0.3
    for name, law in ("along", stats.norm()), ("angle", stats.uniform(0, 2 * np.pi)):
        assert stats.kstest(result[name].ravel(), law.cdf).statistic < 2 / np.sqrt(result.verdict.ess)
    exact = np.log(WIDTH * np.sqrt(2 * np.pi) / 4)
    assert abs(result.log_evidence - exact) < 4 * result.log_evidence_error < 0.2


def test_a_run_that_fails_while_annealing_goes_on_to_the_same_bits_on_three_ranks(alone, tmp_path, monkeypatch):
    advance = Annealing.advance

    def failing(self, *arguments):
        if self.stages == 3:
            raise SystemExit
        advance(self, *arguments)

    monkeypatch.setattr(Annealing, "advance", failing)
    with pytest.raises(SystemExit):
        run(tmp_path / "run", checkpoint_every="0.01s")
    ended = mpiexec(3, __file__, tmp_path / "run", timeout=600)
    assert ended.returncode == 0, ended.stderr
    assert job.assert_begins_like(tmp_path / "run", alone[0]) == job.stored_arrays(alone[0])[0].shape[-1]


if __name__ == "__main__":
    run(sys.argv[1])
