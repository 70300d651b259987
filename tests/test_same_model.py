"""One run has one model: on every rank, and in every job that continues it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from launching import PRIVATE_MOUNTS, can_mount, mpiexec
from rank_cases import box
from scipy import stats

import ptmpi
from ptmpi.driver.same_model import check_workers
from ptmpi.evaluation.evaluator import Evaluator
from ptmpi.ranks import Ranks
from ptmpi.ranks.workers import Workers

SCRIPT = """
import os, sys, numpy as np, ptmpi
from ptmpi.ranks import launcher
rank = launcher.own_rank()

def fit(data=0.0, noise=0.0, names="ab", width=6, **options):
    rng = np.random.default_rng(rank)
    density, draw = lambda x: -np.log(2 * width) * 2, lambda n, rng: rng.uniform(-6, 6, (n, 2))
    prior = ptmpi.Prior(density, draw, list(names), bounds=[(-6, 6)] * 2)
    model = ptmpi.Model(lambda x: -((x - data) ** 2).sum() + noise * rng.normal(), prior)
    return ptmpi.sample(model, "rwmh", **{"warmup": 20, "draws": 20, "seed": 1, "progress": False} | options)

def refusal(**options):
    try:
        fit(output="fit", **options)
    except ptmpi.InputError as error:
        assert not os.path.exists("fit")
        return str(error)
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_script(ranks, text):
    ended = mpiexec(ranks, "-c", SCRIPT + text)
    assert ended.returncode == 0, ended.stderr


def test_ranks_with_different_models_are_refused_and_noise_is_not():
    text = """
last = rank == 2
assert "log likelihood is" in (said := refusal(data=0.01 * last)) and "on rank 2" in said and "seed" in said
assert "log likelihood is" in refusal(data=2.0 * last, noise=0.3)
assert "log prior is" in refusal(width=6 + last)
assert "model.names is ['a', 'b'] on rank 0 and ['b', 'a'] on rank 2" in refusal(names="ba" if last else "ab")
assert "run.draws is 20 on rank 0 and 21 on rank 1" in refusal(draws=20 + rank)
for seed in range(10):
    assert fit(noise=1.0, seed=seed).status == "finished"
"""
    run_script(3, text)


def test_every_rank_takes_the_output_and_the_seed_of_rank_0():
    text = """
result = fit(output=f"fit{rank}", seed=5 + rank)
assert (result.path.name, result.info.seed, os.listdir(".")) == ("fit0", 5, ["fit0"])
assert np.array_equal(fit(output=None if rank else "other", seed=5).draws, result.draws)
"""
    run_script(2, text)


@pytest.mark.skipif(not can_mount(), reason="needs a private mount namespace")
def test_a_folder_that_only_rank_0_sees_gives_every_rank_the_result():
    Path("disk").mkdir()
    Path("fit.py").write_text(
        SCRIPT
        + """
if rank:
    import ctypes
    libc = ctypes.CDLL(None)
    assert libc.unshare(0x20000) == 0 and libc.mount(b"tmpfs", b"disk", b"tmpfs", 0, None) == 0
result = fit(output="disk/fit", keep_hot=True)
assert os.path.exists("disk/fit") == (rank == 0) and result.summary()
assert np.array_equal(result.draws, fit().draws)
"""
    )
    ended = mpiexec(None, *PRIVATE_MOUNTS, "mpiexec", "-n", 2, "python", "fit.py")
    assert ended.returncode == 0, ended.stderr


def normal(x):
    return -0.5 * (x**2).sum(axis=1)


def sample(log_likelihood, sampler, seed, draws, extra=lambda x: x[:, 0] * 1e-9, output="fit"):
    calls = []

    def function(x):
        calls.append(len(x))
        return log_likelihood(x), extra(x)

    model = ptmpi.Model(function, [stats.uniform(-10, 20)] * 2, vectorized=True, extras=["size"])
    return ptmpi.sample(model, sampler, seed=seed, draws=draws, warmup=200, output=output, progress=False), sum(calls)


CHANGES = {
    "a band of 3% is excluded": lambda x: np.where((x[:, 0] > 0.5) & (x[:, 0] < 0.588), -np.inf, normal(x)),
    "3% is raised": lambda x: normal(x) + 0.01 * (x[:, 1] > 1.88),
    "a second mode is added": lambda x: np.logaddexp(normal(x), normal(4 * (x - 7))),
}


@pytest.mark.parametrize("sampler", ["rwmh", "parallel"])
@pytest.mark.parametrize("seed", range(3))
def test_a_change_on_a_small_part_is_caught_at_a_small_cost(sampler, seed):
    first, _ = sample(normal, sampler, seed, 1200)
    for changed in CHANGES.values():
        with pytest.raises(ptmpi.InputError, match="likelihood or its data has changed"):
            sample(changed, sampler, seed, 1300)
    with pytest.raises(ptmpi.InputError, match="extra 'size' has changed"):
        sample(normal, sampler, seed, 1300, extra=lambda x: x[:, 0] * 2e-9)
    longer, calls = sample(normal, sampler, seed, 1300)
    assert calls - (longer.evaluations - first.evaluations) < 0.12 * first.evaluations


@pytest.mark.parametrize("noise", [0.3, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_likelihood_continues_unless_its_data_have_moved(noise, seed):
    rng = np.random.default_rng(seed)

    def noisy(shift):
        return lambda x: normal(x - [shift, 0]) + noise * rng.standard_normal(len(x))

    sample(noisy(0), "rwmh", seed, 800)
    with pytest.raises(ptmpi.InputError, match="likelihood or its data has changed"):
        sample(noisy(2), "rwmh", seed, 810)
    for copy in range(5):
        assert sample(noisy(0), "rwmh", seed, 801, output=shutil.copytree("fit", f"copy{copy}"))[0].info.scans == 801


@pytest.mark.parametrize("rate", [0.002, 0.2])
def test_a_solver_that_fails_now_and_then_and_a_random_extra_are_no_change(rate):
    rng = np.random.default_rng(1)

    def flaky(x):
        return np.where(rng.random(len(x)) < rate, np.nan, normal(x))

    for draws in range(800, 806):
        assert sample(flaky, "rwmh", 1, draws, extra=lambda x: rng.random(len(x)))[0].info.scans == draws


@pytest.mark.parametrize("tolerance", [4e-6, 1e-3])
def test_a_solver_that_repeats_only_to_its_tolerance_continues_and_a_small_change_is_caught(tolerance):
    rng = np.random.default_rng(0)

    def solver(error, raised=0):
        return lambda x: normal(x) + rng.uniform(-error, error, len(x)) + raised * (x[:, 1] > 1.5)

    # A warm start stops sooner after a chain's small steps than between the stored points.
    sample(solver(3 * tolerance), "rwmh", 1, 800)
    assert sample(solver(tolerance), "rwmh", 1, 801)[0].info.scans == 801
    with pytest.raises(ptmpi.InputError, match="likelihood or its data has changed"):
        sample(solver(tolerance, raised=1), "rwmh", 1, 802)


def test_many_ranks_with_a_likelihood_of_hits_and_misses_are_not_refused():
    class Many(Workers):
        size = 300

        def ask_each(self, task, workers):
            return [task.function(evaluator.caller, task.argument) for _ in workers]

    rng = np.random.default_rng(0)
    model = ptmpi.Model(lambda x: np.where(rng.random(len(x)) < 0.5, 0, -np.inf), box(2), vectorized=True)
    for _ in range(20):
        evaluator = Evaluator(model, Ranks(), Many())
        evaluator.evaluate(model.draw_prior(4, rng))
        with np.errstate(all="ignore"):
            check_workers(evaluator, range(300))
