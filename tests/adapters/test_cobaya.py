"""ptmpi as an external sampler of Cobaya."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
from launching import ROOT, mpiexec
from manual import run_page
from scipy import stats

import ptmpi

cobaya = pytest.importorskip("cobaya")

import getdist  # noqa: E402
from cobaya.log import LoggedError  # noqa: E402
from cobaya.yaml import yaml_dump_file, yaml_load_file  # noqa: E402

NAME = "ptmpi.interop.cobaya.Ptmpi"
QUICK = {"seed": 1, "ess": 500, "method_options": {"search": "local"}}
# Text only, so that it can be written as YAML.
INFO = {
    "likelihood": {
        "modes": {"external": "lambda x: -8 * (abs(x) - 2) ** 2", "type": "main"},
        "rest": "lambda y, phase, centre: 2 * np.cos(phase) - 0.5 * (y - centre) ** 2",
    },
    "prior": {"pull": "lambda x, y: -0.1 * (x - y) ** 2 if y < 2 else -np.inf"},
    "params": {
        "x": {"prior": {"min": -5, "max": 5}, "ref": 2},
        "half": {"prior": {"dist": "norm", "loc": 0, "scale": 1}, "drop": True},
        "y": {"value": "lambda half: 2 * half"},
        "phase": {"prior": {"min": 0, "max": 2 * np.pi}, "periodic": True},
        "centre": 1.0,
        "square": {"derived": "lambda x: x**2"},
    },
}


def described(output=None, **options):
    return copy.deepcopy(INFO) | {"sampler": {NAME: options or None}, "output": output and str(output)}


def exact(tilt=0.0):
    """Draws from the one-dimensional priors, and the weights that make them the posterior."""
    rng, n = np.random.default_rng(0), 1_000_000
    x, y, phase = rng.uniform(-5, 5, n), rng.normal(0, 2, n), rng.uniform(0, 2 * np.pi, n)
    draws = {"x": x, "y": y, "phase": phase, "square": x**2}
    terms = -8 * (abs(x) - 2) ** 2 + 2 * np.cos(phase) - 0.5 * (y - 1) ** 2 - 0.1 * (x - y) ** 2
    return draws, np.exp(terms + tilt * x) * (y < 2)


def assert_right(sample, draws, weights, ess):
    for name, values in draws.items():
        levels = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
        cuts = np.quantile(values, levels, weights=weights, method="inverted_cdf")
        shares = np.average(sample[name].to_numpy()[:, None] < cuts, axis=0, weights=sample["weight"])
        assert (abs(shares - levels) < 4.5 * np.sqrt(2 * levels * (1 - levels) / ess)).all(), name


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("chains") / "fit"
    updated, sampler = cobaya.run(described(prefix, seed=1))
    return str(prefix), updated, sampler


def test_the_draws_and_evidence_are_right(finished):
    prefix, _, sampler = finished
    products, (draws, weights) = sampler.products(), exact()
    assert products["converged"] and list(products["result"].info.periodic) == ["phase"]
    assert_right(products["sample"], draws, weights, 4000)
    error = np.hypot(products["logZstd"], stats.sem(weights) / weights.mean())
    assert products["logZ"] == pytest.approx(np.log(weights.mean()), abs=4 * error) and error < 0.02
    assert yaml_load_file(f"{prefix}.logZ") == {name: products[name] for name in ("logZ", "logZstd", "converged")}


def test_every_column_is_what_cobaya_computes(finished):
    _, _, sampler = finished
    sample = sampler.samples()
    expected = cobaya.collection.SampleCollection(sampler.model)
    for point in sample[["x", "half", "phase"]].to_numpy()[::100]:
        expected.add(point, logpost=sampler.model.logposterior(point))
    assert {"chi2__main", "minuslogprior__pull", "square", "y"} < set(expected.columns)
    np.testing.assert_allclose(sample.data[::100], expected.data, rtol=1e-12, atol=1e-12)


def test_cobaya_and_getdist_read_the_chains(finished):
    prefix, _, sampler = finished
    sample = sampler.samples()
    np.testing.assert_allclose(cobaya.load_samples(prefix, combined=True).data, sample.data, rtol=1e-7)
    for loaded in (getdist.loadMCSamples(prefix), sampler.products(to_getdist=True)["sample"]):
        assert loaded.mean("square") == pytest.approx(sample["square"].mean(), rel=1e-6)
        assert loaded.sampler == "mcmc" and loaded.getGelmanRubin() < 0.02
    np.testing.assert_allclose(np.loadtxt(f"{prefix}.covmat"), sample.cov())


@pytest.mark.parametrize("source", ["files", "memory"])
def test_post_processing(finished, source):
    prefix, updated, sampler = finished
    post = {"post": {"suffix": "tilted", "add": {"likelihood": {"tilt": "lambda x: -0.2 * x"}}}}
    if source == "files":
        cobaya.run({"output": prefix} | post)
        sample = cobaya.load_samples(f"{prefix}.post.tilted", combined=True)
    else:
        sample = cobaya.post(updated | post | {"output": None}, sampler.samples())[1].samples(combined=True)
    assert_right(sample, *exact(tilt=-0.2), 3000)


def test_a_theorys_own_derived_parameters_and_no_output(tmp_path, monkeypatch):
    class Doubler(cobaya.theory.Theory):
        params = {"a": None, "twice": {"derived": True}}  # noqa: RUF012

        def calculate(self, state, want_derived=True, **values):
            if values["a"] < 0:
                return False
            state["derived"] = {"twice": 2 * values["a"]}

    def likelihood(_self):
        return -0.5 * _self.provider.get_param("twice") ** 2

    monkeypatch.chdir(tmp_path)
    info = {"theory": {"doubler": Doubler}, "likelihood": {"normal": {"external": likelihood, "requires": ["twice"]}}}
    info |= {"params": {"a": {"prior": [-4, 4], "ref": 1}}, "sampler": {NAME: QUICK}}
    sample = cobaya.run(info)[1].samples()
    assert np.array_equal(sample["twice"], 2 * sample["a"]) and not list(tmp_path.iterdir())
    assert sample["twice"].mean() == pytest.approx(stats.halfnorm.mean(), abs=4 * stats.halfnorm.std() / 500**0.5)


def test_resume_and_force(tmp_path):
    prefix = tmp_path / "fit"
    short = cobaya.run(described(prefix, seed=1, max_evaluations=3000))[1].products()
    assert not short["converged"] and np.isnan(short["logZstd"])
    assert yaml_load_file(f"{prefix}.checkpoint") == {"sampler": {NAME: {"converged": False}}}
    with pytest.raises(LoggedError):
        cobaya.run(described(prefix, seed=1, max_evaluations=3000))

    longer = cobaya.run(described(prefix, seed=1, ess=1000), resume=True)[1].products()
    assert longer["converged"] and len(cobaya.load_samples(str(prefix), combined=True)) == len(longer["sample"])

    cobaya.run(described(prefix, **QUICK, replicas=2), force=True)
    assert sorted(path.name for path in tmp_path.glob("*.txt")) == ["fit.1.txt", "fit.2.txt"]
    assert ptmpi.load(f"{prefix}.ptmpi_run").info.replicas == 2

    shutil.rmtree(f"{prefix}.ptmpi_run")
    with pytest.raises(LoggedError, match="cannot be resumed"):
        cobaya.run(described(prefix, **QUICK, replicas=2), resume=True)
    assert len(list(tmp_path.glob("*.txt"))) == 2


def test_a_time_limit_leaves_no_chains(tmp_path):
    with pytest.raises(SystemExit) as leaving:
        cobaya.run(described(tmp_path / "fit", max_time=0.01))
    assert leaving.value.code == 75 and not chains(tmp_path)
    with pytest.raises(LoggedError, match="before it had kept any draws"):
        cobaya.run(described(max_time=0.01))


def test_minimize_starts_from_the_chains(finished):
    best = cobaya.run(described(finished[0]), minimize=True)[1].products()["minimum"]
    assert best["minuslogpost"] <= finished[2].samples()["minuslogpost"].min()


def test_a_bad_option_is_refused_before_the_run():
    with pytest.raises(LoggedError, match="did you mean 'auto'"):
        cobaya.run(described(method="atuo"))


def cobaya_run(folder, ranks, *flags, info=None, **options):
    yaml_dump_file(str(folder / "fit.yaml"), info or described(folder / "fit", **options), error_if_exists=False)
    return mpiexec(ranks, "cobaya-run", folder / "fit.yaml", *flags)


def chains(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("fit.*.txt")}


@pytest.fixture(scope="module")
def serial_chains(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    cobaya.run(described(folder / "fit", **QUICK))
    assert len(chains(folder)) > 1
    return chains(folder)


def test_cobaya_run_pauses_and_resumes_on_other_ranks_with_the_same_chains(tmp_path, serial_chains):
    paused = cobaya_run(tmp_path, 2, **QUICK, max_time=0.01)
    assert paused.returncode == 75 and not chains(tmp_path), paused.stdout + paused.stderr
    resumed = cobaya_run(tmp_path, 3, "--resume", **QUICK)
    assert resumed.returncode == 0, resumed.stdout + resumed.stderr
    assert "Continuing" in resumed.stderr and chains(tmp_path) == serial_chains


def test_processes_give_the_same_chains(tmp_path, serial_chains):
    done = cobaya_run(tmp_path, None, **QUICK, processes=2, call_timeout=600)
    assert done.returncode == 0 and chains(tmp_path) == serial_chains, done.stdout + done.stderr


def test_each_rank_has_its_share_of_the_draws(tmp_path):
    script = f"""
import cobaya
from cobaya import mpi
sampler = cobaya.run({described(**QUICK)!r})[1]
whole = sampler.samples(combined=True)["x"]
shares = mpi.allgather(list(sampler.products()["sample"]["x"]))
assert len(shares) == 2 and len(whole) >= 500 and sorted(shares[0] + shares[1]) == sorted(whole)
"""
    done = mpiexec(2, "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_error_on_some_ranks_ends_the_job(tmp_path):
    info = described(tmp_path / "fit", seed=1) | {"stop_at_error": True}
    info["likelihood"]["broken"] = "lambda x: 0 if x > -4.9 else 1 // 0"
    done = cobaya_run(tmp_path, 2, info=info)
    assert done.returncode == 1 and "ZeroDivisionError" in done.stdout + done.stderr and not chains(tmp_path)


def test_the_manuals_example(tmp_path, monkeypatch):
    products = run_page(ROOT / "docs/from/cobaya.md", tmp_path, monkeypatch)["products"]
    x = np.linspace(-5, 5, 10_001)
    evidence = np.mean(np.exp(-8 * (abs(x) - 2) ** 2) * np.sqrt(2 * np.pi) * stats.norm.pdf(x, 0, np.sqrt(10)))
    assert products["converged"] and products["logZ"] == pytest.approx(np.log(evidence), abs=4 * products["logZstd"])
