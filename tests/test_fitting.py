"""The pieces of `auto`'s proposals and ladder."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from ptmpi.proposals.blocks import UNIFORMS, Blocks, fit_blocks, pair_up, paired, unpaired
from ptmpi.proposals.fit import Folded
from ptmpi.proposals.mixture import Components, DenseMixture
from ptmpi.proposals.warp import candidate_warps
from ptmpi.tempering.spacing import respaced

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
    fitted = fit_blocks(u, np.arange(2000) % 2 == 0, pairs, np.full(ndim, -np.inf), np.full(ndim, np.inf))
    blocks, chosen = Blocks(*(values[None] for values in fitted)), np.ones((1, count, len(pairs)), bool)
    uniform = rng.random((*chosen.shape, UNIFORMS))
    new = unpaired(blocks.redrawn(paired(u[None, [0] * count], pairs), chosen, uniform)[0], pairs, ndim)
    # The same numbers lead from a point to itself.
    assert blocks.redrawn(paired(new, pairs), chosen, uniform)[1] == pytest.approx(0, abs=1e-9)

    # Against one fixed offer, the ratios are the density up to a factor. They must weigh a box as the draws do.
    low, high = u.min(axis=0), u.max(axis=0)
    even = rng.uniform(low, high, (1, count, ndim))
    density = np.exp(blocks.redrawn(paired(even, pairs), chosen, uniform[:, [0] * count])[1][0])
    drawn, density = new[0, ((new[0] > low) & (new[0] < high)).all(axis=1)], density / density.mean()
    for cut in (-1.0, 1.5, 4.5, 6.5):
        share = (drawn[:, -1] < cut).mean()
        error = np.sqrt(np.var(density * ((even[0, :, -1] < cut) - share)) / count + 0.25 / len(drawn))
        assert np.mean(density * (even[0, :, -1] < cut)) == pytest.approx(share, abs=5 * error)


@seeded
@given(seeds)
def test_warps_undo_themselves_and_know_their_jacobians(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.normal(size=(4, 3000))
    u = np.column_stack([a, a**2 + 0.1 * b, c * np.exp(a / 2), stats.norm.cdf(d) ** 2])[:, order := rng.permutation(4)]
    low, high = np.array([-np.inf] * 3 + [0])[order], np.array([np.inf] * 3 + [1])[order]
    with np.errstate(all="ignore"):
        warps = list(candidate_warps(u, low, high, try_bend=True))
    assert any(warp.margins and warp.bend for warp in warps)
    points = u[np.abs(d) < 1][:5]
    for warp in warps:
        with np.errstate(all="ignore"):
            z, log_jacobian = warp.forward(points)
            back, log_jacobian_back = warp.backward(z)
            slopes = [warp.forward(points + step)[0] - warp.forward(points - step)[0] for step in 1e-6 * np.eye(4)]
        assert back == pytest.approx(points)
        assert log_jacobian_back == pytest.approx(log_jacobian)
        assert np.linalg.slogdet(np.stack(slopes, axis=1) / 2e-6)[1] == pytest.approx(log_jacobian, abs=1e-5)


def test_growth_finds_clumps_and_stops_at_them():
    rng = np.random.default_rng(1)
    centres = np.array([[0, 0, 0], [12, 0, 3], [0, 15, -9]])
    z = centres[rng.choice(3, 4000, p=[0.6, 0.3, 0.1])] + rng.normal(size=(4000, 3))
    data = Folded(z, np.arange(4000) // 1000)
    with np.errstate(all="ignore"):
        fit = data.polished(data.grown(data.single(), passes=6, most=20, least_gain=0.01))
    fit = fit.take(np.argsort(-fit.weight))
    assert fit.weight == pytest.approx([0.6, 0.3, 0.1], abs=0.03)
    assert fit.mean == pytest.approx(centres, abs=0.2)


@seeded
@given(seeds, st.integers(2, 30), st.integers(2, 30), st.floats(-5, 200))
def test_a_respaced_ladder_runs_down_from_one_to_zero(seed, old, new, log_spread):
    rng = np.random.default_rng(seed)
    betas = np.append(np.geomspace(1, 1e-6, old - 1), 0)
    rejection = rng.choice([0, 0.3, 1], old - 1)
    spaced = respaced(betas, rejection, new, -rng.exponential(10**log_spread, 100))
    assert (spaced[0], spaced[-1]) == (1, 0)
    assert (np.diff(spaced) < 0).all()


def test_respacing_evens_out_the_barrier():
    betas, prior = np.array([1, 1e-1, 1e-4, 0]), -np.linspace(0, 1, 50)
    assert respaced(betas, np.array([0.6, 0.3, 0]), 4, prior)[:3] == pytest.approx([1, 10**-0.5, 0.1], rel=1e-3)
