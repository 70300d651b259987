"""The pieces of `auto`'s proposals and ladder."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special, stats

import ptmpi
from ptmpi.core.target import Target
from ptmpi.proposals import clusters, fit, fitting
from ptmpi.proposals.archive import ChainDraws, Evaluated, ImportanceArchive, clipped, flattened
from ptmpi.proposals.assessment import assessed
from ptmpi.proposals.density import Fit, Terms, log_density_of
from ptmpi.proposals.fitting import IDENTITY, Sample
from ptmpi.proposals.histograms import UNIFORMS, Histograms, fit_histograms, pair_up, paired, unpaired
from ptmpi.proposals.least_squares import fitted_to_values
from ptmpi.proposals.mixture import Components, DenseMixture
from ptmpi.proposals.transport import candidate_transports
from ptmpi.proposals.uncentring import Uncentring
from ptmpi.search.funnels import Funnel
from ptmpi.tempering.spacing import respaced
from ptmpi.transforms import Reparameterisation

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

seeded = settings(derandomize=True, deadline=None, max_examples=20)
seeds = st.integers(0, 2**31)


@seeded
@given(seeds, st.integers(1, 6), st.integers(1, 8))
def test_a_mixtures_density_is_scipys_in_any_units(seed, ndim, count):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(count, ndim, ndim)) + 4 * np.eye(ndim)
    weight, mean, z = rng.dirichlet(np.ones(count)), rng.normal(0, 9, (count, ndim)), rng.normal(0, 9, (20, ndim))
    terms = [
        np.log(w) + stats.multivariate_t(m, r.T @ r, df=7).logpdf(z) for w, m, r in zip(weight, mean, root, strict=True)
    ]
    units = 10.0 ** rng.integers(-30, 30, ndim)
    mixture = DenseMixture.of([Components(weight, mean * units, root * units)], dof=7)
    assert mixture.log_density(z[None] * units)[0] + np.log(units).sum() == pytest.approx(
        special.logsumexp(terms, axis=0)
    )


@seeded
@given(seeds, st.integers(2, 3))
def test_pair_histograms_know_the_density_that_they_draw_from(seed, ndim):
    rng, count = np.random.default_rng(seed), 10_000
    u = rng.normal(size=(2000, ndim)) + 6 * rng.integers(2, size=(2000, 1))
    pairs = pair_up(u)
    fitted = fit_histograms(u, np.arange(2000) % 2 == 0, pairs, np.full(ndim, -np.inf), np.full(ndim, np.inf))
    histograms, chosen = Histograms(*(values[None] for values in fitted)), np.ones((1, count, len(pairs)), bool)
    uniform = rng.random((*chosen.shape, UNIFORMS))
    new = unpaired(histograms.redrawn(paired(u[None, [0] * count], pairs), chosen, uniform)[0], pairs, ndim)
    # The same numbers lead from a point to itself.
    assert histograms.redrawn(paired(new, pairs), chosen, uniform)[1] == pytest.approx(0, abs=1e-9)

    # Against one fixed offer, the ratios are the density up to a factor. They must weigh a box as the draws do.
    low, high = u.min(axis=0), u.max(axis=0)
    even = rng.uniform(low, high, (1, count, ndim))
    density = np.exp(histograms.redrawn(paired(even, pairs), chosen, uniform[:, [0] * count])[1][0])
    drawn, density = new[0, ((new[0] > low) & (new[0] < high)).all(axis=1)], density / density.mean()
    for cut in (-1.0, 1.5, 4.5, 6.5):
        share = (drawn[:, -1] < cut).mean()
        error = np.sqrt(np.var(density * ((even[0, :, -1] < cut) - share)) / count + 0.25 / len(drawn))
        assert np.mean(density * (even[0, :, -1] < cut)) == pytest.approx(share, abs=5 * error)


def sample_of(u, log_target):
    return Sample(u, log_target, np.arange(len(u)) * 4 // len(u))


def normal(*centres, weights=None, sd=1.0):
    mean = np.array(centres, float)
    weight = np.full(len(mean), 1 / len(mean)) if weights is None else np.array(weights)
    return Components(weight, mean, np.tile(sd * np.eye(mean.shape[1]), (len(mean), 1, 1)))


def spread(function, tasks):
    return [function(None, task) for task in tasks]


def unbounded(ndim):
    return np.full(ndim, -np.inf), np.full(ndim, np.inf)


def curved(count, rng, sign=1):
    """Draws from a ridge and a funnel, and their log density."""
    a, b, c = z = rng.normal(size=(3, count))
    return np.column_stack([a, sign * a**2 + 0.1 * b, c * np.exp(a / 2)]), stats.norm.logpdf(z).sum(0) - a / 2 + np.log(
        10
    )


@settings(seeded, max_examples=6)
@given(seeds)
def test_maps_undo_themselves_and_know_their_jacobians(seed):
    rng = np.random.default_rng(seed)
    (u, log_target), edge, order = curved(1000, rng), rng.random(1000) ** 2, rng.permutation(4)
    u, values = np.column_stack([u, edge])[:, order], log_target - np.log(edge) / 2
    low, high = np.array([-np.inf] * 3 + [0])[order], np.array([np.inf] * 3 + [1])[order]
    sample, maps = sample_of(u, values), list(candidate_transports(u, low, high))
    maps.append(fitted_to_values(maps[-1], sample.train.values(), sample.held_out.values(), np.inf).pruned())
    assert len(maps[-1].stages) == 3
    points = u[np.abs(edge - 0.5) < 0.3][:5]
    for transport in maps:
        z, log_jacobian = transport.forward(points)
        back, log_jacobian_back = transport.backward(z)
        slopes = [transport.forward(points + h)[0] - transport.forward(points - h)[0] for h in 1e-6 * np.eye(4)]
        assert back == pytest.approx(points)
        assert log_jacobian_back == pytest.approx(log_jacobian)
        assert np.linalg.slogdet(np.stack(slopes, axis=1) / 2e-6)[1] == pytest.approx(log_jacobian, abs=1e-5)


@pytest.mark.parametrize("bound", [0.0, -np.inf])
def test_a_funnel_is_fitted_at_any_depth_in_its_non_centred_form(bound):
    """Two effects lie about a common mean, which is the second coordinate. The first gives their spread."""
    z = np.random.default_rng(0).normal(size=(2000, 4))
    spread = special.ndtr(z[:, 0])
    level = spread if bound == 0 else np.log(spread)
    # Data at ±1, with errors of 0.3, pull the effects apart as far as the spread lets them.
    pull, sd = np.outer(spread**2 / (spread**2 + 0.09), [1, -1]), (spread**-2 + 0.3**-2) ** -0.5
    u = np.column_stack([level, z[:, 1], z[:, 1:2] + pull + sd[:, None] * z[:, 2:]])
    log_target = stats.norm.logpdf(z[:, 1:]).sum(1) - 2 * np.log(sd) + np.log(spread) * (bound != 0)
    frame = np.vstack([np.zeros(2), linalg.null_space(np.ones((1, 3)))])
    funnel, sample = Funnel(0, 1.0, bound, 1.0, frame, np.zeros(2), frame.T), sample_of(u, log_target)

    uncentring = Uncentring.about(funnel, u)
    mapped, log_jacobian = uncentring.forward(u[:5])
    slopes = [uncentring.forward(u[:5] + h)[0] - uncentring.forward(u[:5] - h)[0] for h in 1e-7 * np.eye(4)]
    assert np.linalg.slogdet(np.stack(slopes, axis=1) / 2e-7)[1] == pytest.approx(log_jacobian, abs=1e-5)
    assert np.column_stack(uncentring.backward(mapped)) == pytest.approx(np.column_stack([u[:5], log_jacobian]))

    def largest_ratio(funnels):
        bounds = np.array([bound, *[-np.inf] * 3]), np.array([1 if bound == 0 else 0, *[np.inf] * 3])
        terms = clusters.fit_cluster(None, clusters.Cluster(sample, fitting.single(sample), [], bounds, funnels))
        return (log_target - log_density_of([terms], u)).max()

    assert largest_ratio([funnel]) < 3 < largest_ratio([])


def test_values_fit_a_map_far_better_than_as_many_positions(monkeypatch):
    rng = np.random.default_rng(0)
    sample, (u, log_target) = sample_of(*curved(300, rng)), curved(3000, rng)

    def spread_of_ratio():
        terms = clusters.fit_cluster(None, clusters.Cluster(sample, fitting.single(sample), [], unbounded(3)))
        return np.std(log_target - log_density_of([terms], u))

    monkeypatch.setattr(clusters, "GOOD_VARIANCE", 0)
    by_values = spread_of_ratio()
    monkeypatch.setattr(clusters, "MOST_PARAMETERS_FOR_VALUES", 0)
    assert by_values < 0.15 < 0.2 < spread_of_ratio()


def test_each_curved_mode_gets_its_own_map_and_one_mode_is_not_split():
    rng, apart = np.random.default_rng(1), np.array([0, 0, 100])
    (one, at_one), (other, at_other) = curved(3000, rng), curved(1000, rng, sign=-1)
    order = rng.permutation(4000)
    sample = sample_of(np.vstack([one, other + apart])[order], np.r_[at_one + np.log(3), at_other][order])
    modes = normal([0, 0, 0], apart)
    terms = clusters.with_maps(sample, fitting.fit_mixture(sample, modes, modes, 0, 8), [], modes, unbounded(3), spread)
    assert [each.weight for each in terms if each.transport.stages] == pytest.approx([0.75, 0.25], abs=0.01)
    assert np.std(sample.log_target - log_density_of(terms, sample.u)) < 0.25

    # These components do not overlap, though they lie on one ridge.
    pieces, mode = normal([-1, 1, 0], [0, 0, 0], [1, 1, 0], sd=0.05), normal([0, 0, 0])
    assert len(clusters.with_maps(sample_of(one, at_one), pieces, [], mode, unbounded(3), spread)) == 1


def test_growth_finds_clumps_and_stops_at_them():
    rng = np.random.default_rng(1)
    centres = np.array([[0, 0, 0], [12, 0, 3], [0, 15, -9]])
    sample = sample_of(centres[rng.choice(3, 4000, p=[0.6, 0.3, 0.1])] + rng.normal(size=(4000, 3)), np.zeros(4000))
    found = fitting.grown(fitting.single(sample), sample, passes=6, most=20)
    found = found.take(np.argsort(-found.weight))
    assert found.weight == pytest.approx([0.6, 0.3, 0.1], abs=0.03)
    assert found.mean == pytest.approx(centres, abs=0.2)


def test_few_draws_leave_a_good_start_as_it_is():
    u, exact = np.random.default_rng(0).normal(size=(60, 20)), normal(np.zeros(20))
    found = fitting.fit_mixture(sample_of(u, stats.norm.logpdf(u).sum(1)), exact, exact, 1, 8)
    assert (found.root == exact.root).all() and not found.mean.any()


def test_tails_are_as_heavy_as_the_posterior_s():
    for dof, least, most in (4, 4, 6), (1e6, 30, 400):
        law = stats.multivariate_t(np.zeros(5), df=dof)
        u = law.rvs(3000, random_state=0)
        chosen = fitting.scored(IDENTITY, normal(np.zeros(5)), sample_of(u, law.logpdf(u)), fitting.TAIL_CHOICES)
        assert least <= chosen.terms.dof <= most


def test_safeguards_reach_a_thin_place_and_a_mode_without_draws():
    rng, main = np.random.default_rng(0), [Terms(IDENTITY, normal([0, 0]), 400)]
    posterior, modes = normal([0, 0], [7, 0], weights=[0.98, 0.02]), normal([0, 0], [0, -30], weights=[0.999, 0.001])
    u = posterior.mean[rng.choice(2, 4000, p=posterior.weight)] + rng.normal(size=(4000, 2))
    sample = sample_of(u, log_density_of([Terms(IDENTITY, posterior, 400)], u))
    terms = fit.with_safeguards(main, sample, np.full(4000, -np.log(4000)), normal([0, 0]), modes, rng)
    assert (
        (sample.log_target - log_density_of(terms, u)).max()
        < 2
        < 10
        < (sample.log_target - log_density_of(main, u)).max()
    )
    assert log_density_of(terms, modes.mean)[1] > np.log(0.001 / (2 * np.pi))


def test_a_stray_weight_is_clipped_and_leaves_the_others_as_they_are():
    log_weight = np.append(np.linspace(0, 1, 99), 50)
    assert (clipped(log_weight) == np.minimum(log_weight, log_weight[90])).all()


def test_weights_that_one_point_carries_are_evened_out():
    weight = flattened(-(np.arange(1000.0) ** 2), least=50)
    assert 1 / (weight @ weight) == pytest.approx(50, rel=0.02) and (np.diff(weight) <= 0).all()


NORMAL = ptmpi.Model(lambda x: stats.norm.logpdf(x).sum(1), [stats.uniform(-20, 40)] * 2, vectorized=True)
SPACE, LOG_EVIDENCE = Reparameterisation(NORMAL), -2 * np.log(40)


def proposal(*centre, sd):
    return Fit([Terms(IDENTITY, normal(centre, sd=sd), 400)], np.empty(0), normal(centre))


def archive_of(proposals, count, rng):
    archive = ImportanceArchive()
    for each in proposals:
        archive.add(Target(NORMAL).evaluate(each.draw(count, SPACE, rng)), each, SPACE, rng)
    return archive


def assert_posterior(weighted, least_size):
    weight, error = np.exp(weighted.log_weight), 4 / np.sqrt(weighted.effective_size)
    assert weighted.effective_size > least_size
    assert weight @ weighted.points.x == pytest.approx([0, 0], abs=error)
    assert weight @ weighted.points.x**2 == pytest.approx([1, 1], abs=2 * error)
    assert weighted.log_evidence == pytest.approx(LOG_EVIDENCE, abs=error)


@pytest.mark.parametrize("count", [3000, 30_000])
def test_proposals_that_are_each_too_narrow_weigh_the_posterior_together(count):
    """The first is forgotten, the last reaches beyond the prior, and batches of the larger size are thinned."""
    proposals = [proposal(9, 9, sd=1), *(proposal(x, 0, sd=0.7) for x in (-1, 0, 1)), proposal(0, 0, sd=12)]
    archive = archive_of(proposals, count, np.random.default_rng(0))
    assert len(archive.batches) == 4 and max(len(batch.points.x) for batch in archive.batches) < 10_500
    assert_posterior(archive.weighted(SPACE), 300)


def test_the_chains_draws_fill_in_where_no_proposal_reached():
    rng, betas = np.random.default_rng(0), np.array([1, 0.25])
    archive = archive_of([proposal(1, 0, sd=0.4)], 3000, rng)
    assert archive.weighted(SPACE).log_evidence < LOG_EVIDENCE - 0.2
    points = Target(NORMAL).evaluate(rng.normal(size=(4000, 2)) / np.repeat(betas, 2000)[:, None] ** 0.5)
    top = stats.norm.logpdf(0) * 2
    archive.chains = ChainDraws(
        Evaluated.of(points, np.arange(4000) % 4), betas, np.array([2000] * 2), -np.log(betas), top, 1
    )
    assert_posterior(archive.weighted(SPACE), 2000)


def test_weights_foresee_a_slow_chain():
    weighted = archive_of([proposal(0, 0, sd=2)], 10_000, np.random.default_rng(0)).weighted(SPACE)
    exact, wide, narrow = (assessed(proposal(0, 0, sd=sd), weighted, SPACE).overall_time for sd in (1, 2, 0.5))
    # The wide one's draws are accepted 40% of the time; the narrow one's as often, but walkers stick in the tails.
    assert exact < 1.1 and 3 < wide < 6 and narrow > 15


@seeded
@given(seeds, st.integers(2, 30), st.integers(2, 30), st.floats(-5, 200))
def test_a_respaced_ladder_runs_down_from_one_to_zero(seed, old, new, log_spread):
    rng = np.random.default_rng(seed)
    betas = np.append(np.geomspace(1, 1e-6, old - 1), 0)
    rejection = rng.choice([0, 0.3, 1], old - 1)
    spaced = respaced(betas, rejection, new, -rng.exponential(10**log_spread, 100))
    assert (spaced[0], spaced[-1]) == (1, 0)
    assert (np.diff(spaced) < 0).all()


def test_a_ladder_that_is_too_short_keeps_its_coldest_chains():
    betas, prior = np.append(np.geomspace(1, 1e-4, 5), 0), -np.linspace(0, 1e4, 50)
    assert respaced(betas, np.full(5, 0.6), 3, prior, most_step=0.6) == pytest.approx([1, 0.1, 0], rel=1e-3)


def test_respacing_evens_out_the_barrier():
    betas, prior = np.array([1, 1e-1, 1e-4, 0]), -np.linspace(0, 1, 50)
    assert respaced(betas, np.array([0.6, 0.3, 0]), 4, prior)[:3] == pytest.approx([1, 10**-0.5, 0.1], rel=1e-3)
