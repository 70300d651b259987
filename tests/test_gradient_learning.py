"""What is learned from gradients: the metric, the coupling, the length of trajectories, and the search's curvature."""

import numpy as np
import pytest
from scipy import stats

import ptmpi
from ptmpi.estimators import factor as factors
from ptmpi.estimators.factor import Factor, Sloped, fitted
from ptmpi.kernels import coupling as couplings
from ptmpi.kernels import hamiltonian_metric
from ptmpi.search import limited_memory

QUIET = {"seed": 1, "progress": False}


def spiked(ndim, rng, scales=(0.02, 8.0)):
    axes = np.linalg.qr(rng.standard_normal((ndim, len(scales))))[0]
    return Factor(np.exp(rng.normal(0, 1, ndim)), axes, np.array(scales))


def draws_of(truth, count, rng):
    z = rng.standard_normal((count, len(truth.widths)))
    return Sloped(truth.coloured(z), -truth.inverse().coloured(z))


def condition(estimate, truth):
    lengths = np.linalg.svd(estimate.whitened(truth.coloured(np.eye(len(truth.widths)))), compute_uv=False)
    return lengths[0] / lengths[-1]


@pytest.mark.parametrize("rank", [0, 2, 5])
def test_a_factor_agrees_with_its_matrix(rank):
    factor = spiked(5, rng := np.random.default_rng(0), np.linspace(0.3, 4, rank))
    root, x = factor.coloured(np.eye(5)), rng.standard_normal((3, 5))
    covariance = (np.eye(5) + factor.axes * (factor.scales**2 - 1) @ factor.axes.T) * np.outer(*[factor.widths] * 2)
    assert np.allclose(root.T @ root, covariance)
    assert np.allclose(factor.whitened(x) @ root, x) and np.allclose(factor.white_gradients(x), x @ root.T)
    assert np.allclose(factor.deviations() ** 2, covariance.diagonal())
    assert factor.log_volume() == pytest.approx(np.linalg.slogdet(root)[1])


def test_gradients_give_a_metric_from_fewer_draws_than_parameters_and_do_not_spoil_a_good_one():
    truth, held_out = spiked(150, rng := np.random.default_rng(0)), np.arange(100) % 4 == 0
    estimate = Factor.diagonal(truth.deviations())
    assert condition(estimate, truth) > 300
    for _ in range(5):
        estimate = fitted(estimate, draws_of(truth, 100, rng), held_out)
    assert condition(estimate, truth) < 4
    assert condition(fitted(truth, draws_of(truth, 100, rng), held_out), truth) < 1.01


def funnel_draws(count, rng, log_spread=None):
    """Twelve effects about a mean, with a log spread; then two parameters that have no part in that."""
    z = rng.standard_normal((count, 16))
    z[:, 0] = z[:, 0] if log_spread is None else log_spread
    v, slopes, spread = z.copy(), -z, np.exp(z[:, :1])
    v[:, 2:14], slopes[:, 2:14] = z[:, 1:2] + spread * z[:, 2:14], -z[:, 2:14] / spread
    slopes[:, 0] += (z[:, 2:14] ** 2 - 1).sum(axis=1)
    slopes[:, 1] -= slopes[:, 2:14].sum(axis=1)
    return v, slopes


def less_mean(values):
    return values - values.mean(axis=0)


def test_only_the_spread_of_effects_and_their_mean_are_taken_for_hyperparameters():
    rng, held_out = np.random.default_rng(0), np.arange(400) % 4 == 0
    scales, means = couplings.hyperparameters(Sloped(*funnel_draws(400, rng)), np.ones(16, bool), held_out)
    assert (scales.tolist(), means.tolist()) == ([0], [1])
    assert not len(couplings.hyperparameters(draws_of(spiked(300, rng), 400, rng), np.ones(300, bool), held_out)[0])


def test_the_fit_of_a_coupling_has_the_right_gradient():
    rng = np.random.default_rng(0)
    loss = couplings._Divergence(
        *funnel_draws(50, rng), np.array([0, 14]), np.array([1]), np.arange(16) < 15, less_mean
    )
    values, step = rng.normal(0, [[0.1], [1e-6]], (2, loss.size))
    ahead, behind, (_, gradient) = (
        loss(values + sign * step, spiked(16, np.random.default_rng(1))) for sign in (1, -1, 0)
    )
    assert (ahead[0] - behind[0]) / 2 == pytest.approx(gradient @ step, rel=1e-5)


def test_a_coupling_is_carried_over_to_other_draws():
    rng, chosen = np.random.default_rng(0), (np.array([0]), np.array([1]), np.ones(16, bool), less_mean)
    first, second = (couplings._Divergence(*funnel_draws(2000, rng), *chosen) for _ in range(2))
    earlier = first.coupling(rng.normal(0, 0.1, first.size))
    old, new = (each.forward(second.v)[:, 2:] for each in (earlier, second.coupling(second.values_near(earlier))))
    # The metric takes up the constants that are left.
    old, new = (less_mean(y) / y.std(axis=0) for y in (old, new))
    assert np.quantile(np.abs(old - new), 0.99) < 0.02


def test_a_coupling_holds_further_down_a_funnel_than_its_draws_went():
    rng, free, held_out = np.random.default_rng(0), np.ones(16, bool), np.arange(600) % 4 == 0
    draws = Sloped(*funnel_draws(600, rng))
    chosen = couplings.hyperparameters(draws, free, held_out)
    coupling = couplings.fit_coupling(*draws, *chosen, free, less_mean, Factor.diagonal(np.ones(16)), None)
    usual, deep = (coupling.gradients(*funnel_draws(200, rng, level))[:, 2:14].std() for level in (0, -4.5))
    # Without a coupling the effects' gradients are 90 times as large there.
    assert draws.offsets[:, 0].min() > -4 and deep < 2 * usual


def centred_funnel(effects=12, log_spread_sd=1.5):
    """As a likelihood, over a far wider prior."""

    @np.errstate(all="ignore")
    def log_likelihood(x):
        precision = np.exp(-2 * x[:, :1])
        squares = (x[:, 1:] ** 2 * precision).sum(axis=1)
        value = -squares / 2 - effects * x[:, 0]
        return value, np.column_stack([squares - effects, -x[:, 1:] * precision])

    priors = [stats.norm(0, log_spread_sd)] + [stats.norm(0, 1e4)] * effects
    return ptmpi.Model(log_likelihood, priors, vectorized=True, gradient=True)


def test_trajectories_reach_the_neck_of_a_centred_funnel():
    result = ptmpi.sample(
        centred_funnel(),
        ptmpi.samplers.lmc(max_leaps=64),
        ess=1000,
        max_evaluations=300_000,
        start=np.ones(13),
        **QUIET,
    )
    assert result.converged
    for level in (0.01, 0.5, 0.99):
        share = (result["x0"] < stats.norm(0, 1.5).ppf(level)).mean()
        assert abs(share - level) < 4 * np.sqrt(level * (1 - level) / result.verdict.ess)


def test_divergences_that_short_steps_do_not_cure_are_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(hamiltonian_metric, "COUPLING_DRAWS", np.inf)
    monkeypatch.setattr(hamiltonian_metric, "COUPLING_GROWTH", np.inf)
    sampler = ptmpi.samplers.lmc(max_leaps=32)
    result = ptmpi.sample(centred_funnel(4, 4), sampler, draws=4000, output=tmp_path / "fit", **QUIET)
    assert any("Even with far shorter steps" in reason for reason in result.verdict.reasons)
    assert f"{result.info.divergences:,} of the cold chain's" in str(result.summary())
    logged = np.loadtxt(tmp_path / "fit/logs/fit.divergences")
    assert 0.8 * result.info.divergences < logged[-1, 2] <= result.info.divergences


def test_a_wall_is_no_divergence_and_does_not_shrink_the_steps_without_end():
    model = ptmpi.Model(
        lambda x: (np.where((x > 0).all(axis=1), 0, -np.inf), 0 * x), [stats.norm()] * 4, vectorized=True, gradient=True
    )
    result = ptmpi.sample(model, ptmpi.samplers.lmc(max_leaps=500), draws=1600, **QUIET)
    assert not result.info.divergences and result.evaluations < 80_000
    assert abs(result.draws.mean() - np.sqrt(2 / np.pi)) < 4 * 0.6 / np.sqrt(result.verdict.ess)


@pytest.fixture
def limited(monkeypatch):
    """The limit on full matrices, brought down to where a test is quick."""
    for module in (factors, limited_memory):
        monkeypatch.setattr(module, "MOST_FULL_RANK", 100)


def test_auto_holds_no_full_matrix_with_very_many_parameters(limited):
    truth = spiked(140, np.random.default_rng(0), (0.03, 0.1))
    truth = truth._replace(widths=0.1 * truth.widths**0.5)

    def log_likelihood(x):
        z = truth.whitened(x - 1)
        return -(z**2).sum(axis=1) / 2, -truth.inverse().coloured(z)

    model = ptmpi.Model(log_likelihood, [stats.norm(1, 100)] * 140, vectorized=True, gradient=True)
    sampler = ptmpi.samplers.auto(search="local")
    result = ptmpi.sample(model, sampler, start=np.zeros(140), ess=400, **QUIET)
    search = sampler.mode_search()[0]
    assert search.modes.axes.shape == (1, 140, factors.MOST_RANK) and condition(search.modes.factor(0), truth) < 4
    assert result.converged and result.evaluations < 40_000
    assert np.allclose(result.draws.std(axis=(0, 1)), truth.deviations(), rtol=0.15)
    log_evidence = truth.log_volume() - 140 * np.log(100)
    assert abs(result.log_evidence - log_evidence) < 4 * result.log_evidence_error + 0.01 < 1
