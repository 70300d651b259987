"""The networks that `auto` fits to thin ridges: their densities are exact, and they learn. Whole runs are in long/."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from exact_draws import CHANCE_LIMIT, Rig, awkward, exact_draws
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from search_alone import begin, finish

import ptmpi
from ptmpi import samplers
from ptmpi.core.parts import walk
from ptmpi.core.target import Target
from ptmpi.proposals import adaptation
from ptmpi.proposals.archive import _self_consistent
from ptmpi.proposals.density import Density
from ptmpi.proposals.fitting import Sample
from ptmpi.proposals.moves import FittedMoves
from ptmpi.proposals.ridges import logistics, training
from ptmpi.proposals.ridges.annealing import Stage
from ptmpi.proposals.ridges.autoregressive import Autoregressive, Conditional
from ptmpi.proposals.ridges.fit import Training, fitted_networks, networks_of
from ptmpi.proposals.ridges.learner import capped
from ptmpi.proposals.ridges.logistics import TERMS, Logistics
from ptmpi.proposals.ridges.moves import Maps
from ptmpi.proposals.ridges.projection import Laplace, Projection
from ptmpi.transforms import Reparameterisation

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
seeded, seeds = settings(derandomize=True, deadline=None, max_examples=15), st.integers(0, 2**31)


def in_turn(function, tasks):
    return [function(None, task) for task in tasks]


def fitted(model, x):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "SHORT_STEPS", 60)
        patch.setattr(training, "LONG_STEPS", 100)
        space, rng = Reparameterisation(model), np.random.default_rng(0)
        draws = Training(x, np.arange(len(x)) % 4, np.ones(len(x)))
        return fitted_networks(None, draws, 0, space, in_turn, rng), space


@seeded
@given(seeds, st.floats(-12, 0))
def test_a_mixture_of_logistics_is_scipys_and_is_inverted_however_thin_its_terms(seed, least_log_scale):
    rng = np.random.default_rng(seed)
    law = Logistics.of(np.vstack([rng.normal(0, 3, (2 * TERMS, 200)), rng.uniform(least_log_scale, 1, (TERMS, 200))]))
    z = rng.normal(0, 3, 200)
    y, log_slope = law.backward(z)
    terms = stats.logistic(law.centre, 1 / law.inverse_scale)
    assert (law.weight * terms.cdf(y)).sum(axis=0) == pytest.approx(stats.norm.cdf(z), rel=1e-6, abs=0)
    assert (law.weight * terms.sf(y)).sum(axis=0) == pytest.approx(stats.norm.sf(z), rel=1e-6, abs=0)
    assert np.log((law.weight * terms.pdf(y)).sum(axis=0)) == pytest.approx(stats.norm.logpdf(z) + log_slope)
    assert np.allclose(law.forward(y), (z, log_slope), atol=1e-5)


@seeded
@given(seeds)
def test_training_follows_the_gradient_of_the_log_density(seed):
    rng = np.random.default_rng(seed)
    outputs, y = rng.normal(0, 0.7, (3 * TERMS, 20)), rng.normal(size=20)
    steps = 1e-6 * np.eye(3 * TERMS)[..., None]
    changes = [Logistics.of(outputs + h).log_density(y) - Logistics.of(outputs - h).log_density(y) for h in steps]
    assert np.allclose(logistics.slopes(outputs, y), np.array(changes) / 2e-6, atol=1e-6)


@cache
def torus():
    """Two angles of different periods, and a ridge that winds about both."""
    model = ptmpi.Model(lambda x: 0.0, {"a": stats.uniform(-1, 2), "b": stats.uniform(3, 1)}, periodic=["a", "b"])
    rng = np.random.default_rng(1)
    a = rng.uniform(-1, 1, 4000)
    return fitted(model, np.column_stack([a, 3 + (0.1 * np.sin(np.pi * a) - a / 2 + rng.normal(0, 0.05, 4000)) % 1]))


def test_a_ridge_that_winds_about_a_torus_is_learned():
    # The true law's is log(0.289 / 0.05) = 1.75.
    second = networks_of(torus()[0])[0].conditionals[1]
    assert 1.3 < second.gain < 1.85


def test_draws_follow_the_density_and_it_integrates_to_the_share_that_land():
    (fit, space), count = torus(), 40_000
    x = fit.draw(count, space, np.random.default_rng(2))
    x = x[np.isfinite(x).all(axis=1)]
    seen = np.histogram2d((x[:, 0] + 1) % 2, x[:, 1] % 1, 8, [(0, 2), (0, 1)])[0]
    centres = (np.arange(240) + 0.5) / 240
    grid = np.stack(np.meshgrid(2 * centres - 1, 3 + centres, indexing="ij"), axis=-1).reshape(-1, 2)
    expected = np.exp(fit.log_density(grid, space)).reshape(8, 30, 8, 30).sum(axis=(1, 3)) * 2 * count / len(grid)
    assert 0.7 * count < len(x) == pytest.approx(expected.sum(), rel=0.008)
    assert np.abs((seen - expected) / np.sqrt(expected + 1)).max() < 4.5
    assert expected.max() > 20 * expected.min()


@cache
def rig_with_networks():
    """Two maps in different orders, on a posterior with bounds, an angle, a scale, an integer and a hole."""
    model = awkward()
    rig = Rig(samplers.auto(chains=3, surrogate="none"), model, warmup=20)
    x = exact_draws(model, 1.0, 3000)
    fit, space = fitted(model, x)
    u, periods, rng = space.forward(x, fit.cut)[0], np.eye(6)[3] * 2 * np.pi, np.random.default_rng(3)
    backwards = [Conditional.untrained(j, tuple(range(j + 1, 6)), u, periods, rng) for j in reversed(range(6))]
    backwards = [replace(c, layers=[w + rng.normal(0, 0.02, w.shape) for w in c.layers]) for c in backwards]
    first = fit.terms[0]
    second = replace(first.transport, networks=replace(first.transport.networks, conditionals=backwards))
    moves = next(part for _, part in walk(rig.kernel) if isinstance(part, FittedMoves))
    moves.state.cold_density = Density.of([*fit.terms, first._replace(transport=second).weighted(0.5)], fit.cut)
    return rig, moves.state.cold_density, u


@pytest.mark.parametrize("move", ["independent", "Crank-Nicolson", "random walk"])
def test_moves_through_networks_keep_exact_draws_exact(move, monkeypatch):
    rig = rig_with_networks()[0]
    turns = [(scan, chains & (rig.betas == 1)) for scan, chains in turns_of(rig)[move] if chains[0]]
    drift, moved = rig.drift(turns, 2000)
    assert drift < CHANCE_LIMIT and moved[:2000].mean() > 0.3

    forward, backward = Autoregressive.forward, Autoregressive.backward
    monkeypatch.setattr(Autoregressive, "forward", lambda self, u: (forward(self, u)[0], -2 * u[..., 1]))
    monkeypatch.setattr(Autoregressive, "backward", lambda self, z: ((u := backward(self, z)[0]), -2 * u[..., 1]))
    assert rig.drift(turns, 2000)[0] > CHANCE_LIMIT


def with_thin(networks, columns):
    """The same map, with these columns taken to be thin, whether or not they are."""
    laws = [replace(each, gain=2.0 * (each.column in columns)) for each in networks.conditionals]
    return replace(networks, conditionals=laws)


@pytest.mark.parametrize(("part", "thin"), [(0, [3]), (0, [1, 4]), (1, [1, 3])])
def test_projected_draws_keep_exact_draws_exact(part, thin, monkeypatch):
    """Across an angle, a constraint and a logged scale, none of them normal, and not all last in the map's order."""
    rig, density, _ = rig_with_networks()
    # Before the kernel is changed, since these are kept for other tests.
    turns = [(scan, rig.betas > 0) for scan, chains in turns_of(rig)["independent"] if chains[0]][:3]
    maps = [with_thin(density.parts[part].transport.networks, thin)]
    kernel = next(part for _, part in walk(rig.kernel) if isinstance(part.state, Maps))
    monkeypatch.setattr(kernel, "state", Maps(maps, np.ones(1)))
    drift, moved = rig.drift(turns, 2000)
    assert drift < CHANCE_LIMIT and moved[:2000].mean() > 0.15 and moved[2000:4000].mean() > 0.05

    monkeypatch.setattr(Laplace, "log_density", lambda self, scores: 0 * self.widths.sum(axis=1))
    assert rig.drift(turns, 2000)[0] > CHANCE_LIMIT


@cache
def turns_of(rig):
    return rig.turns(5)


def test_networks_give_the_same_bits_whichever_rows_a_rank_holds():
    _, density, u = rig_with_networks()
    rows, networks = u[:24].reshape(6, 4, 6), density.parts[0].transport.networks
    for method, values in (networks.forward, rows), (networks.backward, networks.forward(rows)[0]):
        parts = [method(values[first:stop]) for first, stop in [(0, 1), (1, 3), (3, 6)]]
        for whole, pieces in zip(method(values), zip(*parts, strict=True), strict=True):
            assert np.isfinite(whole).all() and np.array_equal(whole, np.concatenate(pieces))


def test_the_coordinate_that_is_a_function_of_the_others_comes_last_and_is_learned_closely():
    rng = np.random.default_rng(4)
    u = rng.normal(size=(6000, 3))
    u[:, 0] = np.cos(2 * u[:, 1]) + np.cos(u[:, 2]) + 0.003 * u[:, 0]
    sample = Sample(u, np.zeros(6000), np.arange(6000) // 1500)
    trainer = training.Trainer(sample, sample, np.zeros(3), [], in_turn, rng)
    (order,) = trainer.orders(1)
    assert order[-1] == 0
    last, held_out = trainer.conditionals([order])[0][-1], sample.held_out.u
    log_density = last.log_density(held_out)
    assert log_density.mean() > -stats.norm(0, 0.003).entropy() - 0.7


def test_points_far_off_a_ridge_are_projected_onto_it_and_their_weights_give_the_evidence():
    def errors(x):
        return np.array([np.exp(x[:, 1]) + x[:, 2] - 1 - x[:, 0] ** 2, 3 * (x[:, 1] - x[:, 2])]) / 1e-4

    priors = [stats.norm(0, 0.1), stats.uniform(-1, 2), stats.uniform(-1, 2)]
    model = ptmpi.Model(lambda x: -(errors(x) ** 2).sum(axis=0) / 2, priors, vectorized=True)
    rng = np.random.default_rng(5)
    u = rng.normal(0, 0.1, (3000, 3))
    laws = [replace(Conditional.untrained(j, (), u, np.zeros(3), rng), gain=7.0 * (j > 0)) for j in range(3)]
    projection = Projection(Autoregressive(laws, np.zeros(3)), Reparameterisation(model), Target(model).evaluate, 1.0)
    points, log_density = projection.draw(*rng.normal(size=(2, 3000, 3)), np.ones(3000, bool))
    assert errors(u).std() > 1000 and points.feasible.all()
    assert np.cov(errors(points.x)) == pytest.approx(np.eye(2), abs=0.12) and abs(errors(points.x).mean()) < 0.08
    # The Jacobian of the two errors is 3 (exp(x1) + 1) / 1e-8, and x1 is close to x0² / 2.
    evidence = 2 * np.pi * 1e-8 / (4 * 3 * 2.005)
    assert np.exp(points.log_density() - log_density).mean() == pytest.approx(evidence, rel=0.03)


def test_projected_points_restore_the_mass_that_a_proposal_misses():
    model, rng = ptmpi.Model(lambda x: -0.0 * x[:, 0], [stats.norm()], vectorized=True), np.random.default_rng(6)
    proposal, source = stats.norm(0, 0.3), stats.norm(0, 1.5)
    drawn, more = (Target(model).evaluate(law.rvs((20_000, 1), rng)) for law in (proposal, source))
    plain = Stage.of(drawn, proposal.logpdf(drawn.x[:, 0]))
    both = plain.joined(Stage.of(more, proposal.logpdf(more.x[:, 0]), source.logpdf(more.x[:, 0])))
    spreads = [np.average(each.points.x[:, 0] ** 2, weights=each.weights(1)) for each in (plain, both)]
    assert spreads[0] < 0.4 and spreads[1] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("points", "share"), [(1, 0.01), (2, 0.02), (60, 0.5)])
def test_stray_points_lose_their_weight_and_those_of_a_new_mode_keep_it(points, share):
    """Before the cut, they have half of the weight."""
    weight = np.exp(capped(np.log(np.r_[np.full(points, (10_000 - points) / points), np.ones(10_000 - points)])))
    assert weight[:points].sum() / weight.sum() == pytest.approx(share)


def test_draws_that_do_not_span_the_space_get_no_networks():
    model = ptmpi.Model(lambda x: 0.0, [stats.norm()] * 2)
    assert fitted(model, np.column_stack([np.ones(100), np.arange(100.0)]))[0] is None


def test_weights_are_found_beside_points_of_absurdly_low_likelihood():
    log_weight = _self_consistent(np.zeros(4), np.array([0, 0.5, 1e150, 1.0]), np.array([-1, -1, 0, 1e140]))
    assert np.exp(log_weight[:2]).sum() > 0.1 and (log_weight[2:] < -1e100).all()


@pytest.mark.parametrize("seed", [1, 2])
def test_a_run_that_is_too_slow_for_its_budget_says_so_early_and_names_what_is_tied(seed, capsys):
    def log_likelihood(x):
        return -(((np.linalg.norm(x[:, :3], axis=1) - 2) / 1e-4) ** 2) / 2 - x[:, 3] ** 2

    model = ptmpi.Model(log_likelihood, dict.fromkeys(["a", "b", "c", "free"], stats.norm()), vectorized=True)
    result = ptmpi.sample(model, seed=seed, max_evaluations=80_000, ess=4000)
    (notice,) = [line for line in capsys.readouterr().err.splitlines() if "tied together" in line]
    assert sorted(notice.split("tied together: ")[1].split(".")[0].split(", ")) == ["a", "b", "c"]
    assert int(notice.split()[1].replace(",", "")) < result.evaluations - 15_000 and "max_evaluations=" in notice
    assert not result.converged and "tied together" in str(result.summary())


@pytest.mark.parametrize(("has_networks", "finds"), [(True, 0), (False, 1)])
def test_further_optima_on_a_ridge_that_networks_hold_do_not_prolong_warm_up(has_networks, finds, monkeypatch):
    model = ptmpi.Model(
        lambda x: -(((np.linalg.norm(x, axis=1) - 4) / 1e-3) ** 2), [stats.uniform(-10, 20)] * 3, vectorized=True
    )
    search, setup, _ = begin(model)
    learner = adaptation.ProposalLearner(finish(search, setup))
    learner.bind(model)
    learner.prepare(setup)
    learner.advance(setup)
    before = learner.state.weighty_finds
    monkeypatch.setattr(adaptation, "networks_of", lambda fit: has_networks)
    learner.state.discoveries, learner.state.log_mass = -1, learner.state.log_mass - 1
    learner.advance(setup)
    assert search.state.crowded and learner.state.weighty_finds - before == finds
