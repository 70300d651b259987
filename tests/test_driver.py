"""Ladders, starts, stops, logs and continuing a run, through `ptmpi.sample`."""

import job
import numpy as np
import pytest
from launching import mpiexec
from scipy import stats

import ptmpi
from ptmpi.driver import progress
from ptmpi.samplers import parallel
from ptmpi.storage import chain_logs, open_run

SHORT = {"warmup": 50, "draws": 60, "progress": False, "seed": 1}


def normal_model(log_likelihood=None, ndim=2, **options):
    priors = {f"x{i}": stats.uniform(-10, 20) for i in range(ndim)}
    return ptmpi.Model(log_likelihood or (lambda x: -x @ x / 2), priors, **options)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("options", "temperatures"),
    [
        ({"max_temperature": np.e**2 + 0.01}, (np.e**2 + 0.01) ** np.linspace(0, 1, 5)),
        ({"max_temperature": 1.5, "min_chains": 3}, 1.5 ** np.linspace(0, 1, 3)),
        ({"max_temperature": 16, "chains": 3, "temperature_exponent": 2}, [1, 2, 16]),
    ],
)
def test_the_ladder_and_the_widths_are_bies(options, temperatures, tmp_path):
    result = ptmpi.sample(normal_model(ndim=4), parallel(widths=0.5, **options), output=tmp_path / "fit", **SHORT)
    assert 1 / result.betas == pytest.approx(temperatures)
    assert [log.header["width_factor"] for log in chain_logs(tmp_path / "fit")] == pytest.approx(np.sqrt(temperatures))


def test_round_trips_are_counted_exactly_when_every_swap_succeeds():
    """One walker then reaches the cold end in every other scan. Those that set out in warm-up do not count."""
    sampler = parallel(chains=5, swap_scheme="even_odd")
    result = ptmpi.sample(normal_model(lambda x: 0.0), sampler, **SHORT)
    assert result.round_trips.tolist() == [28] * 4
    assert result.swap_rates.tolist() == [1] * 4


def test_the_swap_probability_is_the_share_of_scans_that_swap():
    sampler = parallel(chains=3, swap_probability=0.2)
    info = ptmpi.sample(normal_model(), sampler, **SHORT | {"draws": 2000, "replicas": 1}).info
    assert sum(info.swap_attempts) == pytest.approx(400, abs=4 * np.sqrt(2000 * 0.2 * 0.8))
    assert info.move_attempts["random walk"] == [2000 - sum(info.swap_attempts)] * 3


def test_log_rows_are_the_draws(tmp_path):
    result = ptmpi.sample(
        normal_model(), parallel(chains=3), output=tmp_path / "fit", log_every=1, keep_hot=True, **SHORT
    )
    for chain in range(3):
        rows = np.loadtxt(tmp_path / f"fit/logs/fit.chainlog.{chain}").reshape(60, 4, -1).swapaxes(0, 1)
        assert np.array_equal(rows[..., 7:], result.subset(chain=chain).draws)
        assert np.array_equal(rows[..., 3], result.subset(chain=chain).log_likelihood)
        assert rows[0, -1, 5] == pytest.approx(result.acceptance[chain], abs=1e-3)


def test_thinning_keeps_every_nth_scan():
    whole, thinned = (ptmpi.sample(normal_model(), "parallel", **SHORT | {"draws": 60 // n, "thin": n}) for n in (1, 3))
    assert np.array_equal(whole.draws[:, 2::3], thinned.draws)


@pytest.mark.parametrize("sampler", ["auto", "parallel"])
def test_a_budget_is_kept_and_every_evaluation_is_counted(sampler):
    seen = []
    model = normal_model(lambda x: seen.append(x) or -(x * x).sum(axis=1), vectorized=True)
    result = ptmpi.sample(model, sampler, max_evaluations=20_000, seed=1, progress=False)
    points, scan = np.concatenate(seen), len(seen[-1]) * 2
    assert len(points) == result.evaluations
    assert 20_000 <= result.evaluations < 20_000 + scan
    assert result.info.warmup_evaluations < 10_000 + scan
    assert np.abs(points).max() <= 10


def test_auto_gives_just_the_draws_asked_for():
    result = ptmpi.sample(normal_model(), draws=7000, seed=1, progress=False)
    assert result.draws.shape == (4, 7000, 2)
    assert result.info.cold_walkers > 1


def first_points(**options):
    """Steps too small to tell, and no warm-up."""
    sampler = ptmpi.samplers.parallel(chains=3, widths=1e-12, swap_probability=1e-9)
    result = ptmpi.sample(normal_model(), sampler, **SHORT | {"warmup": 0, "draws": 1, "keep_hot": True} | options)
    return np.array([result.subset(chain=chain).draws[:, 0] for chain in range(3)])


def test_both_starts():
    assert first_points(start={"x1": 2, "x0": 1}, init="user_supplied") == pytest.approx(np.tile([1, 2], (3, 4, 1)))
    points = first_points(start=[1, 2], init="prior_sampled")
    assert points[0] == pytest.approx(np.tile([1, 2], (4, 1)))
    assert len(np.unique(points[1:].round(6))) == 16


def test_a_start_from_the_last_state_of_an_earlier_run(tmp_path):
    earlier = ptmpi.sample(normal_model(), parallel(chains=3), output=tmp_path / "old", keep_hot=True, **SHORT)
    last = [earlier.subset(chain=chain).draws[:, -1] for chain in range(3)]
    assert first_points(start=tmp_path / "old") == pytest.approx(np.array(last))


@pytest.mark.parametrize("sampler", ["auto", "parallel"])
@pytest.mark.parametrize(
    ("likelihood", "options", "message"),
    [
        (lambda x: -np.inf, {"start_tries": 300}, "all 300 draws from the prior, such as x0"),
        (None, {"start": [0, 11]}, "x1.*11.*outside the prior"),
        (lambda x: np.nan if x[0] > 0 else 0, {"start": [1, 1]}, "-inf or NaN"),
        (None, {"start": [0, 0, 0]}, "each of 2 parameters"),
        (None, {"init": "user_supplied"}, "needs a `start`"),
        (None, {"drawz": 3}, "did you mean 'draws'"),
        (None, {"draws": True}, "draws = True"),
        (None, {"thin": 0}, "thin = 0"),
        (None, {"replicas": 10**6}, "10000"),
    ],
)
def test_bad_input_writes_nothing(sampler, likelihood, options, message, tmp_path):
    with pytest.raises(ptmpi.InputError, match=message):
        ptmpi.sample(normal_model(likelihood), sampler, output=tmp_path / "fit", **options)
    assert not list(tmp_path.iterdir())


def test_size_limits_are_stated():
    with pytest.raises(ptmpi.InputError, match="1,001 chains; the limit is 1,000"):
        ptmpi.sample(normal_model(), parallel(chains=1001))
    many = ptmpi.Model.from_log_posterior(np.sum, [(0, 1)] * 3001)
    with pytest.raises(ptmpi.InputError, match="up to 3,000 parameters"):
        ptmpi.sample(many)


def test_nan_is_a_rejection_that_is_counted_and_logged(tmp_path):
    nans = []
    model = normal_model(lambda x: (nans.append(x.copy()) or np.nan) if x[0] > 1 else -x @ x / 2)
    result = ptmpi.sample(model, "parallel", output=tmp_path / "fit", **SHORT)
    assert result["x0"].max() <= 1
    assert result.info.nan_evaluations == len(nans) > 100
    assert np.array_equal(np.loadtxt(tmp_path / "fit/logs/fit.nan")[:, 2:], nans[:100])
    assert "NaN" in result.summary()


@pytest.mark.parametrize("stop", ["draws", "max_evaluations", "ess"])
def test_raising_a_stop_extends_a_run_as_if_it_had_been_asked_for(stop, tmp_path, capsys):
    low, high = {"draws": (40, 90), "max_evaluations": (4000, 6000), "ess": (30, 400)}[stop]
    options = {"sampler": parallel(chains=3, max_temperature=4, swap_scheme="even_odd"), "warmup": 100}
    short = job.run(tmp_path / "fit", **options, **{stop: low}).draws
    longer = job.run(tmp_path / "fit", **options, **{stop: high}).draws
    assert longer.shape[1] > short.shape[1]
    assert np.array_equal(longer, job.run(None, **options, draws=longer.shape[1]).draws)

    before = files(tmp_path)
    job.run(tmp_path / "fit", **options, **{stop: high}, progress=True)
    assert "nothing to do" in capsys.readouterr().err
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 2}, "run.seed was 1 and is now 2"),
        ({"thin": 2}, "run.thin"),
        ({"sampler": parallel(chains=4)}, "sampler.chains"),
        ({"model": normal_model(lambda x: -x @ x / 2 - 1e-3 * x[0])}, "likelihood or its data has changed"),
        ({"model": normal_model(ndim=3)}, "model.names"),
    ],
)
def test_a_changed_run_is_refused_and_left_alone(change, message, tmp_path):
    options = {"model": normal_model(), "sampler": "parallel", "output": tmp_path / "fit", **SHORT}
    ptmpi.sample(**options)
    before = files(tmp_path)
    with pytest.raises(ptmpi.InputError, match=message):
        ptmpi.sample(**options | {"draws": 100} | change)
    assert files(tmp_path) == before


def test_another_cpus_rounding_and_an_unstated_seed_are_no_change(tmp_path):
    options = {"output": tmp_path / "fit", **SHORT, "seed": None}
    seed = ptmpi.sample(normal_model(), "parallel", **options).info.seed
    rounded = normal_model(lambda x: -x @ x / 2 * (1 + 1e-13))
    result = ptmpi.sample(rounded, "parallel", **options | {"draws": 80})
    assert (result.info.seed, open_run(tmp_path / "fit").scans) == (seed, 80)


@pytest.mark.parametrize(("stop", "is_told"), [({"draws": 60}, True), ({"ess": 20}, False)])
def test_progress_gives_a_time_left_only_where_counts_end_the_run(stop, is_told, capsys, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    ptmpi.sample(normal_model(), "rwmh", warmup=50, seed=1, **stop)
    lines = capsys.readouterr().err.splitlines()
    assert {line.endswith(" left") for line in lines if line.startswith("warm-up")} == {False}
    assert {line.endswith(" left") for line in lines if line.startswith("sampling")} == {is_told}


def test_progress_gives_no_time_for_a_stop_that_is_out_of_reach(capsys, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "LONGEST_FORECAST", 0)
    ptmpi.sample(normal_model(), "rwmh", **SHORT | {"progress": True})
    assert "sampling: scan" in (text := capsys.readouterr().err) and " left" not in text


@pytest.mark.parametrize(
    ("vectorized", "likelihood", "shape"), [(True, lambda x: x @ x, "n, 3"), (False, lambda x: x[:, 0], "3,")]
)
def test_a_likelihood_written_for_the_other_convention_is_told_the_shape(vectorized, likelihood, shape):
    with pytest.raises(ptmpi.RunError, match=rf"vectorized = {vectorized}, it is given an array of shape \({shape}\)"):
        ptmpi.sample(normal_model(likelihood, ndim=3, vectorized=vectorized), "parallel", **SHORT)


def test_a_solver_that_fails_on_part_of_the_posterior_is_counted_and_fails_the_verdict():
    failures = []

    def solver(edge):
        def log_likelihood(x):
            if x[0] > edge:
                failures.append(x)
                raise np.linalg.LinAlgError
            return -x @ x / 2

        return normal_model(log_likelihood, reject=np.linalg.LinAlgError)

    near = ptmpi.sample(solver(0.5), "rwmh", ess=400, seed=1, progress=False)
    assert near.info.rejections == {"LinAlgError": len(failures)}
    assert 0 < near.info.cold_rejections["LinAlgError"] < near.info.cold_evaluations
    assert near.info.cold_evaluations == near.evaluations - near.info.warmup_evaluations
    assert not near.converged and "LinAlgError" in near.verdict.reasons[0]
    far = ptmpi.sample(solver(6), "rwmh", ess=400, seed=1, progress=False)
    assert far.converged and "LinAlgError" in far.summary()


def test_lack_of_memory_is_named_with_its_remedy():
    with pytest.raises(ptmpi.InputError, match="10,000,000 walkers are past the limit"):
        ptmpi.sample(normal_model(), parallel(chains=1000), replicas=10_000)
    text = """
import resource, ptmpi, ptmpi.sampling, rank_cases
model, sampler = ptmpi.Model(rank_cases.wide, rank_cases.box(50), vectorized=True), ptmpi.samplers.parallel(chains=100)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400_000_000,) * 2)
ptmpi.sample(model, sampler, replicas=10_000)
"""
    last_line = mpiexec(None, "-c", text).stderr.splitlines()[-1]
    assert "RunError: out of memory" in last_line and "1,000,000 walkers" in last_line and "fewer replicas" in last_line


@pytest.mark.parametrize("sampler", ["auto", "parallel"])
def test_every_evaluated_point_can_be_kept(sampler, tmp_path):
    seen = []
    model = normal_model(lambda x: seen.append(x) or (-x @ x / 2, x.sum()), extras=["sum"])
    options = {"max_evaluations": 3000, "keep_evaluations": True, "seed": 1, "progress": False}
    result = ptmpi.sample(model, sampler, output=tmp_path / "fit", **options)
    kept = np.loadtxt(tmp_path / "fit/logs/fit.evaluations")
    assert len(kept) == result.evaluations and sorted(map(tuple, kept[:, 2:4])) == sorted(map(tuple, seen))
    assert kept[:, 4] == pytest.approx(-(kept[:, 2:4] ** 2).sum(axis=1) / 2)
    assert np.array_equal(kept[:, 6], kept[:, 2] + kept[:, 3]) and set(kept[:, 1]) >= {-1, 0, 1}
    with pytest.raises(ptmpi.InputError, match="needs an `output`"):
        ptmpi.sample(model, sampler, **options)


def test_progress_shows_the_phases_in_order_and_the_modes_found(capsys, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    model = normal_model(lambda x: -((np.abs(x[:, 0]) - 5) ** 2) - x[:, 1] ** 2, vectorized=True)
    ptmpi.sample(model, max_evaluations=10_000, seed=1)
    lines = [line for line in capsys.readouterr().err.splitlines() if ": scan " in line]
    assert list(dict.fromkeys(line.split(":")[0] for line in lines)) == ["search", "warm-up", "sampling"]
    assert "modes" not in lines[0] and "2 modes found" in lines[-1]
