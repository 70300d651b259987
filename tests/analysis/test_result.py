import csv
import json
from html.parser import HTMLParser
from itertools import product

import numpy as np
import pytest
from made_runs import correlated, run_of, tempered
from scipy import stats

from ptmpi.analysis import Result
from ptmpi.errors import InputError
from ptmpi.model import Model, Prior
from ptmpi.storage import memory_run
from ptmpi.storage.info import RunInfo

AWKWARD = ["<script>alert(1)</script>", r"$\frac{$ a/b", 'say "so", 質量\n\x1b[2J']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture(scope="module")
def model():
    priors = {"mass": stats.norm(0, 3), "count": stats.randint(0, 9)}
    return Model(lambda x: (-0.5 * x[:, 0] ** 2, 2 * x[:, 0]), priors, vectorized=True, extras=["twice"])


@pytest.fixture(scope="module")
def draws():
    rng = np.random.default_rng(0)
    return np.stack([rng.standard_normal((3, 400)), rng.integers(0, 9, (3, 400))], -1)


def test_arrays_and_the_best_point(model, draws):
    result = Result.from_draws(draws, model)
    assert np.array_equal(result.draws, draws)
    assert result["count"].dtype == np.int64
    assert np.array_equal(result["twice"], 2 * draws[..., 0])
    assert np.allclose(result.log_prior, stats.norm.logpdf(draws[..., 0], 0, 3) - np.log(9))
    assert result.best["mass"] == draws[..., 0].flat[np.abs(draws[..., 0]).argmin()]
    assert isinstance(result.best["count"], int)
    with pytest.raises(KeyError, match="did you mean 'mass'"):
        result["Mass"]


def test_estimates(model, draws):
    mass = Result.from_draws(draws, model).estimates["mass"]
    assert (mass.mean, mass.sd) == pytest.approx((draws[..., 0].mean(), draws[..., 0].std(ddof=1)))
    assert list(mass.quantiles.values()) == pytest.approx(np.quantile(draws[..., 0], list(mass.quantiles)), abs=0.01)
    assert mass.mc_error == pytest.approx(1200**-0.5, rel=0.6)


def test_an_angle_is_summarised_across_its_seam():
    angles = np.random.default_rng(0).normal(0.05, 0.2, (1, 4, 1, 2000)) % 7
    angle = Result(run_of(angles, periodic={"x0": [0, 7]})).estimates["x0"]
    assert (angle.mean, angle.sd) == pytest.approx((0.05, 0.2), abs=0.01)


def test_subsets():
    info = RunInfo(["x"], "made", 0, 3, betas=[1, 0.5, 0.1], cold_walkers=2, keep_hot=True, stage="sampling")
    table = np.arange(20 * 12 * 3.0).reshape(20, 12, 3)
    x = table[..., 0].reshape(20, 4, 3).T
    result = Result(memory_run(info, table))
    assert np.array_equal(result["x"], x[:, :2].reshape(3, -1))
    part = result.subset(warmup=5, thin=2, replicas=[2, 0])
    assert np.array_equal(part["x"], x[[2, 0], :2, 5::2].reshape(2, -1))
    assert np.array_equal(part.subset(warmup=1, replicas=0, chain=2)["x"], x[[2], 3, 7::2])
    assert "chain 2, at beta = 0.1" in result.subset(chain=2).summary()
    for bad in ({"warmup": 20}, {"warmup": 0.5}, {"thin": 0}, {"replicas": [3]}, {"replicas": [1, 1]}, {"chain": 3}):
        with pytest.raises(InputError):
            result.subset(**bad)
    with pytest.raises(InputError, match="keep_hot"):
        Result(tempered(0)[0]).subset(chain=1)


def test_the_summary_and_its_json():
    seconds = {"likelihood": [6, 6], "waiting": [1, 3], "writing": [1, 0], "total": [10, 10]}
    run, _ = tempered(0, nan_evaluations=12, first_nan_point=[0.5, 2.0], warnings=["Mind this."], seconds=seconds)
    result = Result(run)
    text, data = result.summary(), json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert text.startswith("Converged.")
    for words in ("NaN at 12 points, first at x0=0.5, x1=2.0", "Mind this.", "likelihood 60%, waiting 20%"):
        assert words in text
    assert (data["converged"], data["log_evidence"], data["barrier"]) == (True, result.log_evidence, 2.5)
    assert data["move_acceptance"]["walk"] == [0.25] * 5 + [None]
    assert data["acceptance"] == [0.25] * 5 + [1]


@pytest.mark.parametrize(("centre", "spread"), [(2457000.123, 1e-4), (3e-21, 1e-23), (6e24, 1e18)])
def test_the_summary_resolves_any_scale(centre, spread):
    x = np.random.default_rng(0).normal(centre, spread, (1, 2, 1, 500))
    row = next(line for line in Result(run_of(x, 0.0)).summary().splitlines() if line.startswith("  x0"))
    assert float(row.split()[1]) == pytest.approx(x.mean(), rel=0, abs=spread / 50)


def test_only_missing_likelihoods_are_computed():
    model = Model(lambda x: -(x[0] ** 2), [stats.norm()])
    result = Result.from_draws([1.0, 2.0, 3.0], model, log_likelihood=[-1, np.nan, -9])
    assert (result.evaluations, result.log_likelihood.tolist()) == (1, [[-1, -4, -9]])


def test_bad_draws_are_refused(model, tmp_path):
    (tmp_path / "nested.csv").write_text("weight,mass,count\n0.1,0,1\n0.9,1,2\n")
    (tmp_path / "uneven.csv").write_text("chain,mass,count\n0,0,1\n0,1,2\n1,1,2\n")
    for source, words in [
        (np.zeros((2, 50)), "shape"),
        ([[0, 1], [np.nan, 1]], "draw 1 is not finite"),
        ([[0, 1], [0, 12]], "draw 1 lies outside the prior"),
        ([[0, 1], [0]], "rectangular"),
        (tmp_path / "nested.csv", "weighted"),
        (tmp_path / "uneven.csv", "differ in size"),
    ]:
        with pytest.raises(InputError, match=words):
            Result.from_draws(source, model)


def test_an_imported_angle_under_a_cube_transform_has_its_own_period():
    prior = Prior.from_unit_cube(lambda u: 7 * (1 - u), ["a"], vectorized=True)
    model = Model(lambda x: np.cos(2 * np.pi * x[:, 0] / 7), prior, periodic=["a"], vectorized=True)
    angle = Result.from_draws(np.random.default_rng(0).normal(0.05, 0.2, 4000) % 7, model).estimates["a"]
    assert (angle.mean, angle.sd) == pytest.approx((0.05, 0.2), abs=0.015)


def test_an_ensemble_in_an_order_that_hides_its_correlation_is_refused():
    model = Model(lambda x: -0.5 * x[:, 0] ** 2, [stats.uniform(-20, 40)], vectorized=True)
    rng = np.random.default_rng(0)
    by_step = correlated(rng, (1, 32, 500), 0.99).T
    for source, words in [(by_step, "swap the first two axes"), (by_step.reshape(-1, 1), "ensemble of 32 walkers")]:
        with pytest.raises(InputError, match=words):
            Result.from_draws(source, model)
    assert not Result.from_draws(by_step.swapaxes(0, 1), model).converged
    for rho, length in product((-0.95, 0, 0.99), (100, 300, 5000)):
        assert Result.from_draws(correlated(rng, (length,), rho), model).draws.shape == (1, length, 1)


def test_a_likelihood_returned_without_its_log_is_pointed_out():
    x = np.random.default_rng(0).normal(size=(1, 4, 1, 500))
    assert "returns a log" in Result(run_of(x, 1e-12 * np.exp(-(x[0] ** 2)))).summary()
    assert "returns a log" not in Result(run_of(x)).summary()


def test_an_export_writes_through_a_link_and_keeps_every_float(tmp_path):
    values = [5e-324, -1.7976931348623157e308, 1e22, 0.1 + 0.2, np.inf, -np.inf, np.nan]
    link, target = tmp_path / "link.csv", tmp_path / "target.csv"
    link.symlink_to(target)
    Result(run_of(np.reshape(values, (1, 1, 1, -1)), 0.0)).export(link)
    assert np.array_equal(np.loadtxt(target, delimiter=",", skiprows=1)[:, 3], values, equal_nan=True)


def test_csv_comes_back_exactly(tmp_path):
    result = Result(tempered(0, walkers=3, scans=20)[0])
    model = Model(lambda x: -49.5 * (x**2).sum(1), [stats.norm()] * 2, vectorized=True)
    again = Result.from_draws(result.export(tmp_path / "draws.csv"), model)
    assert again.selection.shape == (8, 3, 20)
    assert np.array_equal(again.draws, result.draws)


def test_csv_keeps_names_as_they_are(tmp_path):
    names = [*AWKWARD, "scan"]
    path = Result(run_of(np.ones((4, 1, 1, 2)), names=names, integer=["scan"])).export(tmp_path / "draws.csv")
    with path.open(encoding="utf-8", newline="") as file:
        header, first, _ = csv.reader(file)
    assert (header[2:7], first[6]) == (["scan_", *names], "1")


def test_getdist_reads_the_export(model, draws, tmp_path):
    import getdist

    result = Result.from_draws(draws, model)
    result.export(tmp_path / "fit", "getdist")
    samples = getdist.loadMCSamples(str(tmp_path / "fit"), no_cache=True)
    assert samples.getParamNames().list() == ["mass", "count", "twice"]
    assert np.array_equal(samples.samples[:, :2], draws.reshape(-1, 2))
    assert np.allclose(samples.loglikes, -(result.log_likelihood + result.log_prior).ravel())
    assert samples.ranges.getUpper("count") == 8.5
    with pytest.raises(InputError, match="left from other draws"):
        result.subset(replicas=0).export(tmp_path / "fit", "getdist")


def test_an_export_that_cannot_be_written_says_so(model, draws, tmp_path):
    (tmp_path / "run.h5").write_text("kept")
    for target in (tmp_path, tmp_path / "run.h5", tmp_path / "run.h5" / "draws.csv"):
        with pytest.raises(InputError, match="cannot write"):
            Result.from_draws(draws, model).export(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    seconds = {"likelihood": [6.0], "total": [10.0]}
    result = Result(tempered(0, ndim=3, names=AWKWARD, warnings=["<b>bold</b>"], seconds=seconds)[0])
    page = Page(result.report(tmp_path / "report.html"))
    assert not {"script", "link", "b"} & {tag for tag, _ in page.tags}
    images = [attributes for tag, attributes in page.tags if tag == "img"]
    assert [image["alt"].split()[0] for image in images] == ["corner", "traces", "evidence", "ladder", "paths", "time"]
    assert all(image["src"].startswith("data:image/png") for image in images)
    assert set(AWKWARD[:2]) <= set(page.text)
    assert "\x1b" not in result.summary()


@pytest.mark.parametrize("scans", [0, 1])
def test_a_run_that_has_hardly_begun_can_be_looked_at(scans, tmp_path):
    stage = "sampling" if scans else "warmup"
    result = Result(run_of(np.ones((2, 2, 1, scans)), status="running", stage=stage, integer=["x1"]))
    assert result.draws.shape == (2, scans, 2)
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert "Not converged so far" in "".join(Page(result.report(tmp_path / "report.html")).text)


def test_plots_take_chosen_columns(model, draws):
    result = Result.from_draws(draws, model)
    figure = result.plot("marginals", ["twice", "count"])
    assert [axes.get_title() for axes in figure.axes] == ["twice", "count"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="nothing to show"):
        result.plot("ladder")
