"""`from_numpyro`, against NumPyro's own densities and against known answers."""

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
from ptmpi import from_numpyro

numpyro = pytest.importorskip("numpyro")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
from numpyro import distributions as dist  # noqa: E402
from numpyro import handlers  # noqa: E402
from numpyro.contrib.control_flow import scan  # noqa: E402
from numpyro.infer.reparam import LocScaleReparam  # noqa: E402
from numpyro.infer.util import potential_energy  # noqa: E402


def test_the_manual_finds_both_modes_where_nuts_reports_the_lighter(tmp_path, monkeypatch):
    scope = run_page(ROOT / "docs/from/numpyro.md", tmp_path, monkeypatch)
    mirror_source.check_result(scope["result"], "distance")
    assert scope["result"].to_arviz().posterior["position"].dims == ("chain", "draw", "axis")
    assert not jax.config.jax_enable_x64

    kernel = numpyro.infer.NUTS(scope["source"])
    nuts = numpyro.infer.MCMC(kernel, num_warmup=300, num_samples=200, progress_bar=False)
    nuts.run(jax.random.key(1), scope["stations"], scope["ranges"])
    assert (nuts.get_samples()["position"][:, 1] < 4).all()


def test_a_hierarchy_with_a_simplex_a_cholesky_factor_a_label_and_missing_data_has_its_exact_answer():
    def source(y):
        mu = numpyro.sample("mu", dist.Normal(0, 2))
        with numpyro.plate("school", 5), handlers.reparam(config={"theta": LocScaleReparam(0)}):
            theta = numpyro.sample("theta", dist.Normal(mu, 1))
            numpyro.sample("y", dist.Normal(theta, 0.5), obs=y, obs_mask=~np.isnan(y))
        shares = numpyro.sample("shares", dist.Dirichlet(np.array([1.0, 2, 3])))
        numpyro.sample("counts", dist.Multinomial(10, shares), obs=COUNTS)
        label = numpyro.sample("label", dist.Categorical(CHANCES), infer={"enumerate": "parallel"})
        numpyro.sample("z", dist.Normal(jnp.asarray(MEANS)[label], 1), obs=-0.5)
        numpyro.sample("factor", dist.LKJCholesky(2, 2.0))

    model = from_numpyro(source, np.append(Y, np.nan))
    assert model.ndim == 1 + 5 + 1 + 2 + 1 + 1
    check_batches(model, model.draw_prior(300, np.random.default_rng(1)))
    start = {"mu": 0, "theta_decentered": np.zeros(5), "y_unobserved": np.zeros(5), "shares": CHANCES, "label": 0}
    result = sample(model, start | {"factor": np.eye(2)})

    check_hierarchy(result)
    check_mean(result["factor"] ** 2, [[1, 0], [0.2, 0.8]])


def test_a_flat_prior_is_followed_far_from_the_origin_beyond_single_precision():
    def source(y):
        mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(mu, 0.01), obs=y)

    result = ptmpi.sample(from_numpyro(source, 1e6 + Y / 100), seed=1, progress=False)
    check_no_evidence(result, "'mu'")
    check_mean(result["mu"], 1e6 + Y.mean() / 100)
    assert result["mu"].std() == pytest.approx(0.005, rel=0.1)


def test_a_vague_prior_whose_draws_are_clipped_keeps_its_evidence():
    def source(a):
        numpyro.sample("y", dist.Normal(0, numpyro.sample("tau", dist.Gamma(a, a)) ** -0.5), obs=Y)

    check_vague_precision(ptmpi.sample(from_numpyro(source, VAGUE), seed=1, progress=False))


def test_a_model_that_insists_on_single_precision_has_the_right_answer():
    # JAX reuses its double-precision form of an array for as long as another test's trace of it is alive.
    data = Y.copy()

    def source():
        mu = numpyro.sample("mu", dist.Normal(0, 1))
        total, _ = jax.lax.scan(lambda total, y: (total + (y - mu) ** 2, None), jnp.float32(0), data)
        numpyro.factor("y", -jax.lax.cond(mu > -99, lambda: total, lambda: jnp.float32(0)) / 2)

    model = from_numpyro(source)
    values = model.evaluate(typical_draws(model)).log_likelihood
    assert np.array_equal(values, values.astype(np.float32))
    model.no_evidence = None
    result = ptmpi.sample(model, seed=1, progress=False)
    check_mean(result["mu"], Y.sum() / 5)
    check_evidence(result, stats.multivariate_normal(None, 1 + np.eye(4)).logpdf(Y) + 2 * np.log(2 * np.pi))


def test_the_users_own_calls_in_single_precision_and_ours_do_not_disturb_each_other():
    """JAX remembers what it made of a NumPy array, whatever the precision then was."""
    y = 1 + Y * 1e-9

    def total(mu):
        return jax.lax.scan(lambda total, value: (total + value - mu, None), 0.0, y)[0]

    assert jax.jit(total)(1.0) == 0
    model = from_numpyro(lambda: numpyro.factor("y", total(numpyro.sample("mu", dist.Normal()))))
    assert model.evaluate(np.ones((1, 1))).log_likelihood == pytest.approx(Y.sum() * 1e-9, rel=1e-5, abs=0)
    assert jax.jit(lambda mu: total(mu))(1.0) == 0
    assert model.evaluate(np.ones((1, 1)), gradient=True).gradient == -4


def test_arguments_reach_the_model_in_their_order_and_in_double_precision():
    def source(data):
        assert list(data) == ["y", "x"] and data["y"].dtype == np.float64
        numpyro.sample("y", dist.Normal(numpyro.sample("v", dist.Normal()) * data["x"]), obs=data["y"])

    assert from_numpyro(source, data={"y": jnp.ones(2), "x": 2}).ndim == 1


def walk(reverse):
    def step(last, width):
        return (new := numpyro.sample("v", dist.LogNormal(last / 10, width))), new

    return scan(step, 0.0, np.array([0.01, 0.1, 1]), reverse=reverse)[1].sum()


def scaled():
    with handlers.scale(scale=2.0):
        return numpyro.sample("v", dist.HalfNormal())


def soft_constraint():
    numpyro.sample("v", dist.Normal(0, 0.1), obs=(x := numpyro.sample("x", dist.Normal().expand([2]))).sum())
    return x[0]


def with_factor():
    numpyro.factor("v", -((x := numpyro.sample("x", dist.Normal())) ** 2))
    return x


def ordered():
    law = dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,))
    return numpyro.sample("child", dist.Normal(numpyro.sample("v", law).sum()))


@pytest.mark.parametrize(
    ("build", "is_normalised"),
    [
        (ordered, False),
        (scaled, False),
        (soft_constraint, False),
        (with_factor, False),
        (lambda: numpyro.sample("v", dist.Normal(np.zeros(2)).mask(np.array([True, False]))).sum(), False),
        (lambda: numpyro.sample("v", dist.Uniform(0, numpyro.sample("top", dist.HalfNormal()))), True),
        (lambda: walk(reverse=False), True),
        (lambda: walk(reverse=True), True),
    ],
)
def test_the_density_is_numpyros_and_the_evidence_needs_normalised_priors(build, is_normalised):
    def source():
        numpyro.sample("y", dist.Normal(build(), numpyro.sample("sigma", dist.HalfNormal())), obs=Y)

    model = from_numpyro(source)
    assert model.no_evidence is None if is_normalised else "'v'" in model.no_evidence
    check_gradient(model, x := typical_draws(model))
    free = {}
    for name, value in zip(model.names, x[0], strict=True):
        free.setdefault(name.split("_")[0], []).append(value)
    with jax.enable_x64(True):
        free = {name: jnp.array(values).squeeze() for name, values in free.items()}
        assert log_posterior(model, x)[0] == pytest.approx(
            -jax.jit(lambda u: potential_energy(source, (), {}, u))(free)
        )
    # Whatever replaces the others, sigma keeps its own prior.
    draws = model.draw_prior(2000, np.random.default_rng(1))
    assert stats.kstest(np.exp(draws[:, -1]), "halfnorm").pvalue > 1e-3
    # Draws that follow the density have E[x ∂ log p / ∂x] = -1.
    terms = (draws - draws.mean(axis=0)) * model.log_prior_gradient(draws)
    assert (np.abs(terms.mean(axis=0) + 1) < 4.5 * stats.sem(terms)).all() and (stats.sem(terms) < 0.5).all()


def mixture(*parts, **options):
    return dist.MixtureGeneral(dist.Categorical(np.array([0.5, 0.5])), list(parts), **options)


@pytest.mark.parametrize(
    "law",
    [
        lambda: dist.Categorical(jnp.ones(3)),
        lambda: mixture(dist.Uniform(0, 1), dist.Uniform(2, 3)),
        lambda: dist.Normal(0, numpyro.sample("scale", dist.Normal(0.5, 1))),
    ],
)
def test_a_common_law_whose_arguments_spoil_its_mass_has_no_evidence(law):
    assert "'v'" in from_numpyro(lambda: numpyro.sample("v", law())).no_evidence


@pytest.mark.parametrize(
    "law",
    [
        lambda: dist.TruncatedDistribution(dist.StudentT(3.0), low=0.0),
        lambda: mixture(dist.Exponential(), dist.HalfNormal()),
    ],
)
def test_a_half_t_that_cannot_be_drawn_and_a_mixture_on_one_support_keep_their_evidence(law):
    model = from_numpyro(lambda: numpyro.sample("v", law()))
    assert model.no_evidence is None
    grid, step = np.linspace(-20, 10, 600, retstep=True)
    assert np.exp(log_posterior(model, grid[:, None])).sum() * step == pytest.approx(1, rel=1e-3)


def test_any_batch_size_uses_one_compilation_and_angles_wrap():
    traced = []

    def source():
        traced.append(1)
        angle = numpyro.sample("angle", dist.VonMises(3.0, 2.0))
        numpyro.factor("loop", -jax.lax.while_loop(lambda x: x < 10, lambda x: 2 * x, 1 + angle**2))

    model = from_numpyro(source)
    assert model.periodic.all() and not model.has_gradient
    x = model.draw_prior(700, np.random.default_rng(0))
    values, before = model.evaluate(x).log_likelihood, len(traced)
    for size in (1, 2, 3, 50, 257):
        assert np.array_equal(model.evaluate(x[-size:]).log_likelihood, values[-size:])
    assert len(traced) == before


def subsampled():
    with numpyro.plate("rows", 4, subsample_size=2) as rows:
        numpyro.sample("y", dist.Normal(numpyro.sample("v", dist.Normal())), obs=jnp.asarray(Y)[rows])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "needs the model function"),
        (lambda: None, "no parameters"),
        (lambda: numpyro.sample("v", dist.Multinomial(5, np.array([0.5, 0.5]))), "'v' have a fixed sum"),
        (lambda: numpyro.sample("v", dist.ProjectedNormal(np.ones(3))), "no coordinates for 'v'"),
        (lambda: numpyro.sample("v", dist.Normal().expand([10_001])), "limit is 10,000"),
        (subsampled, "'rows' subsamples"),
    ],
)
def test_a_model_that_cannot_be_sampled_is_refused(source, message):
    with pytest.raises(ptmpi.InputError, match=message):
        from_numpyro(source)


def test_a_derived_quantity_that_is_too_large_to_store_is_left_out():
    def source():
        numpyro.deterministic("small", 2 * (v := numpyro.sample("v", dist.Normal())))
        numpyro.deterministic("large", v * jnp.ones(60_000))

    with pytest.warns(UserWarning, match="'large' is not stored"):
        assert from_numpyro(source).outputs.derived == ("v", "small")


def test_ranks_and_processes_give_the_same_draws_and_a_run_resumes(tmp_path):
    page = (ROOT / "docs/from/numpyro.md").read_text("utf-8")
    source = (
        page[page.index("import jax") : page.index("result = ")]
        + "model = ptmpi.from_numpyro(source, stations, ranges)"
    )
    check_jobs(source, mirror_source.START, tmp_path)
