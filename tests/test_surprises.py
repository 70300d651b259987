"""Likelihoods and options as people really write them, and runs that are continued after something has changed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ptmpi
from ptmpi.samplers import parallel, rwmh

QUIET = {"seed": 1, "progress": False}
SHORT = {"warmup": 30, "draws": 40, **QUIET}


def normal(x):
    return -0.5 * ((x - 1) ** 2).sum(axis=1)


def model(log_likelihood=normal, **options):
    return ptmpi.Model(log_likelihood, dict.fromkeys("ab", stats.uniform(-10, 20)), vectorized=True, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "stand_in", [-1e10, -1e20, -1e30, np.float32(-1e30), -0.5 * 1e99, -1e300, np.nan_to_num(-np.inf)]
)
def test_a_stand_in_for_minus_infinity_is_taken_for_it(stand_in):
    values = np.array([stand_in, -1.2345e30, -1e12, -np.inf, np.nan, 0])
    found = model(lambda x: values).evaluate(np.zeros((6, 2))).log_likelihood
    assert np.array_equal(found, [-np.inf, *values[1:]], equal_nan=True)


def test_a_likelihood_that_is_the_same_everywhere_is_pointed_out():
    result = ptmpi.sample(model(lambda x: np.full(len(x), -1e6)), ess=400, **QUIET)
    assert "-1e+06 at every draw" in result.summary()


def test_a_huge_constant_only_shifts_the_evidence():
    result = ptmpi.sample(model(lambda x: normal(x) - 1e12), ess=400, **QUIET)
    assert result.log_evidence + 1e12 == pytest.approx(np.log(2 * np.pi / 400), abs=4 * result.log_evidence_error)


def test_an_option_of_the_sampler_and_an_empty_output_are_refused():
    with pytest.raises(ptmpi.InputError, match=r"ptmpi\.samplers\.NAME\(chains="):
        ptmpi.sample(model(), chains=4)
    with pytest.raises(ptmpi.InputError, match="should name a folder"):
        ptmpi.sample(model(), output="")


def test_a_run_that_cannot_move_gives_up():
    result = ptmpi.sample(model(lambda x: np.where((x == 1).all(axis=1), 0, -np.inf)), start=[1, 1], **QUIET)
    assert (result.info.stopped_by, result.converged) == ("lack of movement", False)
    assert "never changed" in result.summary()


def test_a_warm_up_cut_short_does_not_keep_an_extension_going_for_ever():
    ptmpi.sample(model(), "apt", output="fit", max_evaluations=2000, **QUIET)
    result = ptmpi.sample(model(), "apt", output="fit", ess=400, max_evaluations=10**6, **QUIET)
    assert result.info.stopped_by == "ess" and not result.converged
    assert "Start again with a larger budget" in result.verdict.reasons[0]


def test_a_few_walkers_that_arrive_late_fail_the_verdict():
    draws = np.random.default_rng(0).normal(1, 1, (4, 2000, 2))
    assert ptmpi.Result.from_draws(draws, model()).converged
    draws[2, :5] = -9
    result = ptmpi.Result.from_draws(draws, model())
    assert result.verdict.warmup_failed and "subset(warmup=10)" in result.verdict.reasons[0]
    assert result.subset(warmup=10).converged


def test_walkers_start_near_a_mode_that_lies_on_a_constraint():
    ordered = ptmpi.Model(normal, [stats.norm(1, 100)] * 2, vectorized=True, constraints=[("x0", "x1")])
    assert ptmpi.sample(ordered, "lmc", warmup=0, draws=16, **QUIET).log_likelihood.min() > -30


def test_an_evidence_method_can_be_added_to_a_finished_run(tmp_path):
    options = {"output": "fit", "draws": 400, **QUIET}
    draws = ptmpi.sample(model(), **options).draws
    ptmpi.sample(model(), evidence="bridge", **options)
    found, before = ptmpi.load("fit").evidence("bridge"), contents(tmp_path)
    assert found.log_evidence == pytest.approx(np.log(2 * np.pi / 400), abs=4 * found.error)
    assert np.array_equal(ptmpi.sample(model(), evidence="bridge", **options).draws, draws)
    assert contents(tmp_path) == before


def test_a_likelihood_may_change_directory(tmp_path, monkeypatch):
    (tmp_path / "solver").mkdir()
    moving = model(lambda x: monkeypatch.chdir(tmp_path / "solver") or normal(x))
    assert ptmpi.sample(moving, parallel, output="fit", **SHORT).path == tmp_path / "fit"


def test_pandas_objects_are_read_by_their_labels():
    def draws(start, **options):
        return ptmpi.sample(model(), rwmh(**options), start=start, output="fit", overwrite=True, **SHORT).draws

    expected = draws([1, 2], widths=[0.1, 3])
    assert np.array_equal(draws(pd.Series({"b": 2, "a": 1}), widths=pd.Series({"b": 3, "a": 0.1})), expected)
    assert np.array_equal(draws(pd.DataFrame({"b": [2], "a": [1]}), widths=[0.1, 3]), expected)
    expected = draws([1, 2], covariance=[[1, 0.5], [0.5, 4]])
    for index in (None, ["b", "a"]):
        matrix = pd.DataFrame([[4, 0.5], [0.5, 1]], index, ["b", "a"])
        assert np.array_equal(draws([1, 2], covariance=matrix), expected)
    frame = pd.DataFrame(
        {"chain": np.repeat(range(4), 40), "b": expected[..., 1].ravel(), "a": expected[..., 0].ravel()}
    )
    assert np.array_equal(ptmpi.Result.from_draws(frame, model()).draws, expected)


def test_the_best_draw_is_a_start():
    with_extra = model(lambda x: (normal(x), x[:, 0]), extras=["copy"])
    best = ptmpi.sample(with_extra, "parallel", **SHORT).best
    result = ptmpi.sample(with_extra, rwmh(widths=1e-12), start=best, **SHORT)
    assert result["b"] == pytest.approx(best["b"])


@pytest.mark.parametrize("name", ["start", "widths"])
def test_a_changed_file_is_refused(name, tmp_path):
    def run():
        return ptmpi.sample(model(), parallel(widths="widths"), start="start", output="fit", **SHORT)

    for each in ("start", "widths"):
        (tmp_path / each).write_text("1 2\n")
    run()
    (tmp_path / name).write_text("b,a\n2.0,1.0\n")
    assert run().status == "finished"
    (tmp_path / name).write_text("1 3\n")
    with pytest.raises(ptmpi.InputError, match=f"{name} was"):
        run()


def test_a_run_goes_on_without_the_file_that_it_started_from(tmp_path):
    (tmp_path / "start").write_text("1 2\n" * 20)
    ptmpi.sample(model(), "parallel", start="start", output="fit", **SHORT)
    (tmp_path / "start").unlink()
    assert ptmpi.sample(model(), "parallel", start="start", output="fit", **SHORT | {"draws": 50}).info.scans == 50


def test_single_precision_may_round_differently_when_a_run_is_continued():
    def run(offset, draws):
        single = model(lambda x: (normal(x) - offset).astype(np.float32))
        return ptmpi.sample(single, "parallel", output="fit", **SHORT | {"draws": draws})

    run(2500, 40)
    assert run(2500.004, 50).info.scans == 50
    with pytest.raises(ptmpi.InputError, match="has changed"):
        run(2500.1, 60)
