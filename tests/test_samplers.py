"""What each named sampler promises beyond an exact kernel: its tuning, its starts and its options."""

import re
from dataclasses import replace

import numpy as np
import pytest
from launching import ROOT
from scipy import stats

import ptmpi
from ptmpi import InputError, Jump, Model, Prior, RunError, samplers
from ptmpi.kernels.given import Given
from ptmpi.kernels.independence import stationary_acceptance
from ptmpi.samplers.registry import BUILDERS

# Units a billion apart, and strong correlations.
SD = np.array([1e-5, 1.0, 1e4])
COVARIANCE = 0.9 ** np.abs(np.subtract.outer(range(3), range(3))) * np.outer(SD, SD)
PRECISION = np.linalg.inv(COVARIANCE / np.outer(SD, SD)) / np.outer(SD, SD)
LOG_EVIDENCE = np.linalg.slogdet(2 * np.pi * COVARIANCE)[1] / 2 - np.log(100 * SD).sum()


def slope(x):
    return -(x[:, None] * PRECISION).sum(axis=2)


def log_normal(x):
    return (x * slope(x)).sum(axis=1) / 2


def normal(**options):
    return Model(log_normal, [stats.uniform(-30 * sd, 100 * sd) for sd in SD], vectorized=True, **options)


def two_modes(**options):
    def log_likelihood(x):
        return np.logaddexp(-2 * (x[:, 0] + 5) ** 2, np.log(3) - 2 * (x[:, 0] - 5) ** 2) - x[:, 1] ** 2

    return Model(log_likelihood, [stats.uniform(-10, 20)] * 2, vectorized=True, **options)


def run(model, sampler, **options):
    return ptmpi.sample(model, sampler, **{"seed": 1, "progress": False, "draws": 1200} | options)


def assert_right(result, least_ess=100):
    ess, z = result.verdict.ess, result.draws.reshape(-1, 3) / SD
    assert ess > least_ess and not result.info.warmup_cut_short
    assert np.abs(z.mean(axis=0)).max() < 4.5 / np.sqrt(ess) and np.abs(z.std(axis=0) - 1).max() < 4 / np.sqrt(ess)


def shape_of(walk):
    root = walk.state.factor[0] / SD
    return root.T @ root


@pytest.mark.parametrize(
    ("name", "options", "model"),
    [
        ("dram", {"widths": 1.0}, {}),
        ("slice", {"rotated": True}, {}),
        ("apt", {"chains": 3, "shared_shape": True, "widths": SD / 100}, {}),
        ("apt", {"chains": 3, "robust": True, "widths": SD}, {}),
        ("lmc", {}, {}),
        ("lmc", {}, {"gradient": slope}),
        ("ptlmc", {"hot_chains": 4}, {"gradient": slope}),
        ("hierarchical", {"kernel": "hamiltonian", "chains": 3, "max_temperature": 2}, {"gradient": slope}),
    ],
)
def test_a_sampler_tunes_itself_to_any_units(name, options, model):
    draws = 100 if name == "slice" else 2000
    assert_right(result := run(normal(**model), samplers.build(name, **options), draws=draws))
    assert result.draws.shape == (4, draws, 3)
    if model and name != "hierarchical":
        # Steps follow a normal law exactly, so even the longest are accepted.
        assert result.move_acceptance["Langevin"].min() > 0.8


@pytest.mark.parametrize(("leaps", "rate"), [(1, 0.6), (64, 0.9)])
def test_gradient_moves_are_tuned_to_their_rate_where_the_posterior_is_not_normal(leaps, rate):
    model = Model(lambda x: (-(x**4).sum(axis=1), -4 * x**3), [stats.norm(0, 9)] * 12, vectorized=True, gradient=True)
    result = run(model, samplers.lmc(max_leaps=leaps, acceptance=rate), draws=800)
    assert result.acceptance[0] == pytest.approx(rate, abs=0.06)


@pytest.mark.parametrize("step", ["normal", "uniform"])
def test_rwmh_takes_the_inverse_hessian_and_reaches_its_rate(step):
    sampler = samplers.rwmh(step=step, acceptance=0.35)
    assert_right(result := run(normal(), sampler))
    variance = 1 / 12 if step == "uniform" else 1
    assert variance * shape_of(sampler.kernel.proposal) == pytest.approx(COVARIANCE / np.outer(SD, SD), rel=0.03)
    assert result.acceptance[0] == pytest.approx(0.35, abs=0.05)


def test_a_brief_search_with_many_parameters_ends_after_its_few_climbs():
    model = Model(lambda x: np.zeros(len(x)), [stats.uniform()] * 40, vectorized=True)
    # The search may take a quarter of the budget, and a few climbs need far less.
    assert run(model, "rwmh", warmup=10, draws=20, max_evaluations=400_000).evaluations < 30_000


def test_steps_that_are_given_stay_and_cost_no_search(tmp_path):
    np.savetxt(
        path := tmp_path / "covariance.csv", COVARIANCE[::-1, ::-1], delimiter=",", header="x2,x1,x0", comments=""
    )
    sampler = samplers.rwmh(covariance=path, scale=2)
    result = run(normal(), sampler, start=[0, 0, 0], warmup=50, draws=50)
    assert sampler.kernel.proposal.state.scale == pytest.approx(2**0.5) and result.evaluations < 4 * 100 + 5
    assert shape_of(sampler.kernel.proposal) == pytest.approx(COVARIANCE / np.outer(SD, SD))


@pytest.mark.parametrize(
    "text", ["4 1\n1 9", "x0;x1\n4;1\n1;9", "# x1 x0\n9 1\n1 4", ",x1,x0\nx1,9,1\nx0,1,4", ",x0,x1\nx1,1,9\nx0,4,1"]
)
def test_a_covariance_file_may_name_its_parameters_in_any_order(text, tmp_path):
    (path := tmp_path / "covariance.txt").write_text(text)
    factor = Given(path).factor(two_modes())
    assert factor.T @ factor == pytest.approx(np.array([[4, 1], [1, 9]]))


def test_the_batch_tuner_recovers_from_batches_with_no_acceptance():
    result = run(normal(), samplers.rwmh(covariance=COVARIANCE, scale=1e9, adapt=True), start=[0, 0, 0], draws=500)
    assert result.acceptance[0] == pytest.approx(0.234, abs=0.05)


@pytest.mark.parametrize("scale", [1 / 50, 200])
def test_imh_finds_the_scale_beyond_its_first_grid_and_gives_the_evidence(scale):
    sampler = samplers.imh(step="normal", covariance=COVARIANCE, scale=scale, adapt=True)
    assert_right(result := run(normal(), sampler, start=[0, 0, 0]), least_ess=1500)
    assert 0.75 < sampler.kernel.proposal.state.scale[0] ** 2 < 1.4 and not result.info.warnings
    assert abs(result.log_evidence - LOG_EVIDENCE) < 4 * result.log_evidence_error < 0.1


def test_the_score_of_a_scale_is_the_mean_over_all_pairs():
    states, offers = np.random.default_rng(1).normal(500, 3, (2, 50))
    offers[:5] = -np.inf
    pairs = np.exp(np.minimum(offers - states[:, None], 0))
    assert stationary_acceptance(states, offers) == pytest.approx(pairs.mean())


def test_imh_warns_where_its_search_fails_or_ends_at_the_edge():
    def warnings(scale, **options):
        sampler = samplers.imh(covariance=COVARIANCE, scale=scale, adapt=True, step="normal", batch=20)
        return " ".join(run(normal(), sampler, start=[0, 0, 0], draws=5, **options).info.warnings)

    assert "no draw was accepted" in warnings(1e12)
    assert "Warm-up ended before" in warnings(1, warmup=30)
    flat = Model(lambda x: 0 * x[:, 0], [stats.uniform(-1, 2)], vectorized=True)
    result = run(flat, samplers.imh(widths=1e-4, adapt=True, batch=30), start=[0], draws=5, replicas=30)
    assert "at its edge" in " ".join(result.info.warnings)


@pytest.mark.parametrize("swap_scheme", ["even_odd", "random_pair"])
def test_apt_reaches_its_rates_and_weighs_modes(swap_scheme):
    result = run(two_modes(), samplers.apt(chains=3, swap_rate=0.4, swap_scheme=swap_scheme), replicas=16, draws=1000)
    assert result.swap_rates == pytest.approx(0.4, abs=0.06) and result.acceptance == pytest.approx(0.234, abs=0.05)
    assert abs((result["x0"] > 0).mean() - 0.75) < 4.5 * np.sqrt(0.75 * 0.25 / result.verdict.ess) < 0.2


def test_fixed_ladders_are_those_of_their_sources():
    short = {"warmup": 0, "draws": 1}
    fixed = run(two_modes(), samplers.apt(chains=4, fixed_temperatures=True), **short)
    assert fixed.betas == pytest.approx(np.geomspace(1, 1.5e-8, 4))
    wide = run(two_modes(), samplers.ptlmc(hot_chains=3, max_temperature=16, cold_walkers=5), **short)
    assert 1 / wide.betas == pytest.approx([1, 2, 16**0.625, 16]) and wide.info.cold_walkers == 5


@pytest.mark.parametrize("name", ["rwmh", "lmc"])
def test_a_sampler_without_hot_chains_does_not_vouch_for_two_modes(name):
    result = run(two_modes(), name, warmup=100, draws=320)
    assert not result.converged and "found 2 modes" in " ".join(result.info.warnings)


@pytest.mark.parametrize("surrogate", ["model", "fitted"])
def test_a_good_surrogate_spares_four_fifths_of_the_evaluations(surrogate):
    result = run(normal(surrogate=lambda x: 0.95 * log_normal(x) + 40), samplers.rwmh(surrogate=surrogate), draws=2500)
    assert_right(result)
    assert result.evaluations - result.info.warmup_evaluations < 0.2 * 4 * 2500


def test_a_misleading_surrogate_is_dropped():
    assert_right(result := run(normal(surrogate=lambda x: -3 * log_normal(x)), "rwmh"))
    assert "surrogate did not follow" in " ".join(result.info.warnings)
    # Steps are then tuned as if there had been none.
    assert result.move_acceptance["random walk"][0] == pytest.approx(0.234, abs=0.06)


def test_auto_keeps_its_evidence_with_a_gradient_and_a_surrogate():
    result = run(normal(gradient=slope, surrogate=lambda x: 0.9 * log_normal(x)), "auto", draws=4000)
    assert_right(result, least_ess=2000)
    attempts = {move: counts[0] for move, counts in result.info.move_attempts.items()}
    assert 0 < attempts["Hamiltonian"] < 0.1 * attempts["independent"]
    assert abs(result.log_evidence - LOG_EVIDENCE) < 4 * result.log_evidence_error < 0.2


def test_gradient_moves_leave_a_start_on_a_bound():
    model = Model(lambda x: (-x[0], [-1.0]), [stats.uniform(0, 50)], gradient=True)
    result = run(model, samplers.lmc(cold_walkers=4), start=[0.0], draws=800)
    assert abs(result.draws.mean() - 1) < 4.5 / np.sqrt(result.verdict.ess) < 0.4


def test_gradient_moves_bring_walkers_in_from_the_prior():
    assert_right(run(normal(gradient=slope), "lmc", init="prior_sampled"), least_ess=300)


def test_gradient_moves_change_an_integer_beside_parameters_that_shrink_a_random_walk():
    def log_likelihood(x):
        return -0.5 * (x[:, 0] - 2) ** 2 - x[:, 1:].sum(axis=1), -np.ones_like(x)

    model = Model(log_likelihood, [stats.randint(0, 6)] + [stats.gamma(0.5)] * 30, gradient=True, vectorized=True)
    result = ptmpi.sample(model, samplers.lmc(max_leaps=64), start=[2] + [0.1] * 30, ess=500, seed=1, progress=False)
    share = 1 / np.exp(-0.5 * (np.arange(6) - 2) ** 2).sum()
    assert result.converged and abs(np.mean(result["x0"] == 2) - share) < 4 * np.sqrt(share * (1 - share) / 500)


def test_the_steps_of_an_integer_are_not_taken_for_modes():
    result = run(Model(lambda x: -((x[0] - 7) ** 2) / 8, [stats.randint(0, 30)]), "slice", warmup=20, draws=100)
    assert not result.info.warnings and result["x0"].mean() == pytest.approx(7, abs=0.6)


def test_a_jump_carries_an_untempered_walk_between_modes():
    def mirror(x, beta, rng):
        assert x.shape == (1,) and beta == 1
        return -x, 0.0

    result = run(two_modes(), samplers.rwmh(jumps=[Jump(mirror, 0.25, ["x0"])]), warmup=200)
    assert (result["x0"] > 0).mean() == pytest.approx(0.75, abs=0.05)
    assert result.move_acceptance["jump mirror"][0] == pytest.approx(0.5, abs=0.07) and "mirror" in result.summary()
    assert result.info.move_attempts["jump mirror"][0] == pytest.approx(0.2 * 4 * 1200, rel=0.25)


def test_parts_of_samplers_mix():
    tempered_slice = replace(samplers.slice(), ladder=samplers.apt(chains=3).ladder)
    result = run(two_modes(), tempered_slice, draws=100, replicas=16)
    assert set(result.move_acceptance) == {"slice"} and len(result.betas) == 3
    assert abs((result["x0"] > 0).mean() - 0.75) < 4.5 * np.sqrt(0.75 * 0.25 / result.verdict.ess) < 0.3


def jumping(propose, parameters=None):
    return {"jumps": [Jump(propose, 100, parameters)]}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("apt", {"swap_rates": 0.3}, "did you mean 'swap_rate'"),
        ("rwmh", {"covariance": np.eye(2)}, r"need \(3, 3\)"),
        ("rwmh", {"covariance": np.ones((3, 3))}, "positive definite"),
        ("rwmh", {"covariance": np.tri(3)}, "symmetric"),
        ("rwmh", {"covariance": np.eye(3), "widths": 1}, "not both"),
        ("imh", {"step": "uniform"}, "'normal' or 'student'"),
        ("slice", {"surrogate": "fitted"}, "only Metropolis moves"),
        ("rwmh", {"surrogate": "model"}, "needs a model with a `surrogate`"),
        ("parallel", {"kernel": "langevin"}, "need a model with a `gradient`"),
        ("parallel", {"kernel": "slices"}, "'slice'"),
        ("parallel", {"jumps": [print]}, "instance of Jump"),
        ("parallel", jumping(print, "x3"), "'x3', which is not a parameter"),
        ("parallel", jumping(lambda x, beta, rng: x, ["x0", "x1"]), r"must return \(y, log_q_ratio\)"),
        ("parallel", jumping(lambda x, beta, rng: (x[:2], 0)), "y has 3 values"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        run(normal(), samplers.build(name, **options), warmup=5, draws=1)


def test_jumps_that_cannot_be_right_are_refused():
    with pytest.raises(InputError, match="positive number"):
        Jump(print, 0)
    halve = samplers.parallel(**jumping(lambda x, beta, rng: (x + 0.5, 0)))
    with pytest.raises(InputError, match="whole numbers"):
        run(Model(lambda x: 0.0, [stats.randint(0, 9)]), halve)
    with pytest.raises(InputError, match="unit-cube"):
        run(Model(lambda x: 0.0, Prior.from_unit_cube(lambda u: u, ["a"])), halve)
    with pytest.raises(RunError, match=r"Chain 0, replica 0: the jump lambda\(\) raised ZeroDivisionError.* at x0="):
        run(normal(), samplers.parallel(**jumping(lambda x, beta, rng: 1 / 0)))


@pytest.mark.parametrize("name", BUILDERS)
def test_the_manual_lists_every_option(name):
    manual = (ROOT / "docs" / "samplers.md").read_text()
    assert set(BUILDERS[name]().options) <= set(re.findall(r"`(\w+)`", manual)) and f"`{name}`" in manual
