"""`from_pymc`, against PyMC's own densities and against known answers."""

import pickle
from importlib import import_module

import cloudpickle
import mirror_source
import numpy as np
import pytest
from launching import ROOT
from manual import run_page
from program_checks import (
    CHANCES,
    COUNTS,
    MEANS,
    VAGUE,
    Y,
    check_batches,
    check_evidence,
    check_gradient,
    check_hierarchy,
    check_jobs,
    check_mean,
    check_no_evidence,
    check_vague_precision,
    log_posterior,
    sample,
    typical_draws,
)
from scipy import stats

import ptmpi
from ptmpi import from_pymc

pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from pytensor.compile.ops import wrap_py  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Data in .* contains missing values")
ORDERED = dict(transform=pm.distributions.transforms.ordered, initval=[-1, 1])


@pytest.fixture
def without_a_compiler(monkeypatch):
    """Calls are slower, but a test that makes few of them saves most of its time."""
    monkeypatch.setattr("ptmpi.interop.generative.TRIAL_DRAWS", 300)
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def check_density(source, model, x):
    """The posterior is PyMC's, however it is divided."""
    log_density, start = source.compile_logp(), source.initial_point()
    ends = np.cumsum([value.size for value in start.values()])[:-1]
    for point, found in zip(model.to_parameters(x), log_posterior(model, x), strict=True):
        parts = zip(start.items(), np.split(point, ends), strict=True)
        values = {name: part.reshape(like.shape).astype(like.dtype) for (name, like), part in parts}
        assert found == pytest.approx(log_density(values), rel=1e-7)


def test_the_manual_finds_both_modes_where_nuts_reports_the_lighter(tmp_path, monkeypatch):
    scope = run_page(ROOT / "docs/from/pymc.md", tmp_path, monkeypatch)
    mirror_source.check_result(scope["result"], "distance")
    trace, source = scope["trace"], scope["source"]
    assert trace.posterior["distance"].coords["station"].values.tolist() == ["A", "B", "C"]
    few = trace.isel(draw=slice(3))
    predicted = pm.sample_posterior_predictive(few, source, random_seed=1, progressbar=False).posterior_predictive
    assert np.abs(predicted["ranges"].mean(["chain", "draw"]).values - mirror_source.RANGES).max() < 0.4
    pointwise = pm.compute_log_likelihood(few, model=source, extend_inferencedata=False, progressbar=False)["ranges"]
    assert np.isin(pointwise.values.sum(axis=(2, 3)).round(6), scope["result"].log_likelihood.round(6)).all()

    nuts = pm.sample(200, tune=300, chains=4, cores=1, model=source, random_seed=1, progressbar=False)
    assert (nuts.posterior["position"].sel(axis="north") < 4).all()


def test_a_hierarchy_with_a_simplex_a_label_and_missing_data_has_its_exact_answer():
    with pm.Model() as source:
        mu = pm.Normal("mu", 0, 2)
        theta = pm.Normal("theta", mu, 1, shape=5)
        pm.Normal("y", theta, 0.5, observed=np.append(Y, np.nan))
        pm.Multinomial("counts", 10, pm.Dirichlet("shares", [1, 2, 3]), observed=COUNTS)
        label = pm.Categorical("label", CHANCES)
        pm.Normal("z", pt.constant(MEANS)[label], 1, observed=-0.5)
    model = from_pymc(source)
    check_batches(model, typical_draws(model))
    result = sample(model, {"mu": 0, "theta": np.zeros(5), "y_unobserved": [0], "shares": [0.2, 0.3, 0.5], "label": 0})

    check_hierarchy(result)


def test_an_ordered_prior_gives_exact_draws_and_an_evidence_only_on_request():
    with pm.Model() as source:
        pm.Normal("y", pm.Normal("mu", 0, 1, shape=2, **ORDERED), 1, observed=[0.0, 0.0])
    model = from_pymc(source)
    result = sample(model, {"mu": [-1, 1]})
    check_no_evidence(result, "'mu'")
    check_mean(result["mu"], np.array([-1, 1]) / np.sqrt(2 * np.pi))
    model.no_evidence = None
    check_evidence(sample(model, {"mu": [-1, 1]}), 2 * stats.norm.logpdf(0, 0, np.sqrt(2)) - np.log(2))


def test_a_cholesky_factor_tempered_from_a_reference_follows_its_law():
    with pm.Model() as source:
        pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Gamma.dist(4, 2))
    # As a pool of processes gets it.
    model = pickle.loads(cloudpickle.dumps(from_pymc(source)))
    result = sample(model, {"factor": [1, 0, 1]})
    check_no_evidence(result, "'factor'")
    check_mean(result["factor_stds"], 2)
    check_mean(result["factor_corr"][..., 0, 1] ** 2, 0.2)


def test_a_vague_prior_whose_draws_underflow_keeps_its_evidence():
    with pm.Model() as source:
        pm.Normal("y", 0, tau=pm.Gamma("tau", VAGUE, VAGUE), observed=Y)
    check_vague_precision(ptmpi.sample(from_pymc(source), seed=1, progress=False))


def flat():
    return pm.Normal("child", pm.Flat("v"), 1) + pm.Poisson("count", pm.HalfFlat("rate"))


def cholesky():
    factor, *_ = pm.LKJCholeskyCov("v", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    return pm.MvNormal("child", np.zeros(2), chol=factor).sum()


def potential():
    pm.Potential("v", -((x := pm.Normal("x")) ** 2))
    return x


def partly_observed():
    return pm.MvNormal("v", np.zeros(2), [[1, 0.5], [0.5, 1]], observed=np.array([[1, np.nan], [0.5, 2]])).sum()


@pytest.mark.usefixtures("without_a_compiler")
@pytest.mark.parametrize(
    ("build", "is_normalised"),
    [
        (flat, False),
        (cholesky, False),
        (potential, False),
        (lambda: pm.Normal("v", transform=pm.distributions.transforms.log, initval=1), False),
        (lambda: pm.Uniform("v", 0, 2, default_transform=pm.distributions.transforms.Interval(0.5, 1.5)), False),
        (lambda: pm.CustomDist("v", logp=lambda x: -(x**2)), False),
        (lambda: pm.GaussianRandomWalk("v", init_dist=pm.Flat.dist(), steps=2).sum(), False),
        (lambda: pm.Normal("v", shape=3, transform=pm.distributions.transforms.ordered).sum(), False),
        (lambda: pm.Categorical("k", logit_p=pm.Flat("v", shape=pm.Data("ids", np.zeros(3)).shape)), False),
        (partly_observed, True),
        (lambda: pm.Uniform("v", 0, pm.HalfNormal("top")) + pm.VonMises("angle", 3, 2), True),
        (lambda: pm.Binomial("v", pm.Poisson("n", 5), 0.5) + pm.DiscreteUniform("k", 2, 5) + pm.Normal("x"), True),
        (lambda: pm.Normal("v", pm.Normal("seen", observed=50.0)) - 50, True),
    ],
)
def test_the_density_is_pymcs_and_the_evidence_needs_normalised_priors(build, is_normalised):
    with pm.Model() as source:
        pm.Normal("y", build(), pm.HalfNormal("sigma"), observed=Y)
    model = from_pymc(source)
    assert model.no_evidence is None if is_normalised else "'v'" in model.no_evidence
    check_density(source, model, x := typical_draws(model))
    check_gradient(model, x)
    # Whatever replaces the others, sigma keeps its own prior.
    assert stats.kstest(np.exp(model.draw_prior(100, np.random.default_rng(1))[:, -1]), "halfnorm").pvalue > 1e-3
    shown = model.outputs.derive(model.to_parameters(x))
    given = shown[:, [model.outputs.derived.index(name) for name in model.outputs.given]]
    assert model.outputs.from_given(given) == pytest.approx(model.to_parameters(x), abs=1e-6)


@pytest.mark.usefixtures("without_a_compiler")
def test_draws_are_conditional_on_observed_parents_and_angles_wrap():
    with pm.Model():
        pm.Normal("v", pm.Normal("seen", observed=50.0), 0.1)
        pm.VonMises("angle", 3, 2)
        model = from_pymc()
    assert model.draw_prior(20, np.random.default_rng(0))[:, 0] == pytest.approx(50, abs=0.5)
    assert model.periodic.tolist() == [False, True]


@pytest.mark.usefixtures("without_a_compiler")
def test_a_matrix_that_overflows_makes_the_point_impossible():
    with pm.Model():
        pm.Normal("y", pt.linalg.solve(pm.LogNormal("v") * np.eye(4) + 1, Y, check_finite=True), observed=Y)
        found = from_pymc().evaluate(np.array([[0.0], [800.0]])).log_likelihood
    assert np.isfinite(found).tolist() == [True, False]


@pytest.mark.usefixtures("without_a_compiler")
def test_a_scale_that_may_be_negative_loses_prior_mass_and_so_the_evidence():
    with pm.Model():
        pm.Normal("v", 0, pm.Normal("scale", 0.5, 1))
        assert "'v'" in from_pymc().no_evidence


@pytest.mark.usefixtures("without_a_compiler")
def test_a_truncation_that_pymc_cannot_draw_keeps_its_evidence():
    with pm.Model():
        pm.Truncated("v", pm.Poisson.dist(pm.Exponential("rate", 1)), lower=3, max_n_steps=5)
        model = from_pymc()
    assert model.no_evidence is None
    rates, step = np.linspace(-10, 3, 40, retstep=True)
    grid = np.stack(np.meshgrid(rates, np.arange(3.0, 30)), axis=-1).reshape(-1, 2)
    assert np.exp(log_posterior(model, grid)).sum() * step == pytest.approx(1, rel=0.01)


@pytest.mark.usefixtures("without_a_compiler")
def test_later_data_do_not_reach_the_model_and_a_black_box_has_no_gradient():
    outside = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda x: np.array(2 * x))
    with pm.Model() as source:
        pm.Normal("y", outside(pm.Normal("log_prior")), observed=pm.Data("data", Y))
        model = from_pymc(source)
        pm.set_data({"data": Y + 100})
    assert not model.has_gradient and model.outputs.shown == ("log_prior_",)
    assert model.evaluate(np.ones((1, 1))).log_likelihood == pytest.approx(stats.norm.logpdf(Y, 2).sum())


@pytest.mark.usefixtures("without_a_compiler")
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: None, "no parameters"),
        (lambda: pm.Multinomial("v", 5, [0.5, 0.5]), "'v' have a fixed sum"),
        (lambda: pm.Normal("y", pm.Normal("v"), observed=pm.Minibatch(Y, batch_size=2), total_size=4), "'y' is random"),
        (lambda: import_module("pymc.dims").Normal("v"), "'v' is not a plain tensor"),
        (lambda: pm.Normal("v", shape=10_001), "limit is 10,000"),
    ],
)
def test_a_model_that_cannot_be_sampled_is_refused(build, message):
    with pm.Model() as source:
        build()
    with pytest.raises(ptmpi.InputError, match=message):
        from_pymc(source)
    with pytest.raises(ptmpi.InputError, match=r"needs a pymc\.Model"):
        from_pymc(build)


def test_ranks_and_processes_give_the_same_draws_and_a_run_resumes(tmp_path):
    page = (ROOT / "docs/from/pymc.md").read_text("utf-8")
    source = page[page.index("import numpy") : page.index("result = ")] + "model = ptmpi.from_pymc(source)"
    check_jobs(source, mirror_source.START, tmp_path)
