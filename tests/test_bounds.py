"""Densities that are infinite at a bound, and the map to unbounded coordinates that reaches all of their mass."""

import numpy as np
import pytest
from scipy import special, stats

import ptmpi
from ptmpi.errors import LikelihoodError
from ptmpi.transforms import Unbounded

INF = np.inf
LOW = np.array([0.0, -1.0, 2.0, -1e10, 0.0, -INF, 5.0, -INF])
HIGH = np.array([1.0, 0.0, 7.0, 1e10, INF, 0.0, INF, INF])
SPIKE, GAMMA = stats.beta(0.05, 2), stats.gamma(0.05)


def test_the_unbounded_map_is_undone_to_the_last_digits_at_both_ends_and_in_the_middle():
    x = np.array(
        [
            [1e-300, -1e-300, np.nextafter(2, 3), 1e-9, 1e-300, -1e-300, np.nextafter(5, 6), 3.0],
            [1 - 2**-53, -1 + 2**-53, np.nextafter(7, 0), -3e-20, 1e300, -1e300, 1e9, -1e-9],
            [1e-320, -1e-320, 4.5, 9e9, 1e-320, -1e-320, 6.0, 0.0],
        ]
    )
    v, log_jacobian = Unbounded(LOW, HIGH).forward(x)
    again, same = Unbounded(LOW, HIGH).backward(v)
    assert np.allclose(again, x, rtol=1e-12, atol=0) and np.allclose(same, log_jacobian)
    assert (again[0, [2, 6]] == x[0, [2, 6]]).all() and (again[1, :3] == x[1, :3]).all()


def test_the_jacobian_and_derivatives_are_those_of_the_map():
    space, v, step = Unbounded(LOW, HIGH), np.random.default_rng(0).normal(size=(50, 8)), 1e-5
    slopes = (space.backward(v + step)[0] - space.backward(v - step)[0]) / (2 * step)
    first, second = space.derivatives(v)
    assert np.allclose(first, slopes) and np.allclose(space.backward(v)[1], -np.log(slopes).sum(axis=1))
    assert np.allclose(second, np.log(space.derivatives(v + step)[0] / space.derivatives(v - step)[0]) / (2 * step))


def test_bounds_may_differ_by_chain_and_no_point_falls_on_one():
    space = Unbounded(np.array([[[0.0, -INF]], [[-INF, -INF]]]), np.array([[[1.0, INF]], [[INF, 1.0]]]))
    x = space.backward(np.full((2, 1, 2), 40.0))[0]
    assert np.array_equal(x, [[[np.nan, 40]], [[40, np.nan]]], equal_nan=True)
    assert np.isfinite(space.forward(np.ones((2, 1, 2)))[0]).all()


def with_normal(log_density):
    return lambda x: log_density(x[:, 0]) + stats.norm.logpdf(x[:, 1])


def flat_prior(log_density, low, **options):
    priors = [stats.uniform(low, 1), stats.uniform(-10, 20)]
    return ptmpi.Model(with_normal(lambda x: log_density(x) + np.log(20)), priors, vectorized=True, **options)


def in_the_prior(prior):
    return ptmpi.Model(with_normal(lambda x: np.log(20)), [prior, stats.uniform(-10, 20)], vectorized=True)


def half_line(log_density, bounds):
    return ptmpi.Model.from_log_posterior(with_normal(log_density), [bounds, (-10, 10)], vectorized=True)


# A model whose evidence is 1, and the distribution function of the first parameter's size.
SINGULAR = {
    "likelihood at the lower bound": (lambda: flat_prior(SPIKE.logpdf, 0), SPIKE.cdf),
    "likelihood at the upper bound": (lambda: flat_prior(lambda x: SPIKE.logpdf(-x), -1), SPIKE.cdf),
    "likelihood at both": (lambda: flat_prior(stats.beta(0.05, 0.2).logpdf, 0), stats.beta(0.05, 0.2).cdf),
    "prior at the lower bound": (lambda: in_the_prior(SPIKE), SPIKE.cdf),
    "prior at the upper bound": (lambda: in_the_prior(stats.beta(2, 0.05, -1, 1)), SPIKE.cdf),
    "a lone upper bound": (lambda: half_line(lambda x: GAMMA.logpdf(-x), (None, 0)), GAMMA.cdf),
}


def assert_follows(result, cdf):
    levels = np.array([0.03, 0.1, 0.3, 0.6, 0.9])
    shares = (cdf(np.abs(result["x0"])).reshape(-1, 1) < levels).mean(axis=0)
    assert result.verdict.ess > 400
    assert (np.abs(shares - levels) < 5 * np.sqrt(levels * (1 - levels) / result.verdict.ess)).all()


@pytest.mark.parametrize("name", SINGULAR)
def test_auto_reaches_all_the_mass_of_a_density_that_is_infinite_at_a_bound(name):
    model, cdf = SINGULAR[name][0](), SINGULAR[name][1]
    result = ptmpi.sample(model, seed=1, progress=False)
    assert result.converged
    assert_follows(result, cdf)
    for evidence in (result.default_evidence.best, result.evidence("bridge", model)):
        assert abs(evidence.log_evidence) < 4 * evidence.error + 0.002 < 0.05


def test_gradient_moves_reach_it_too():
    def gradient(x):
        return np.column_stack([-0.95 / x[:, 0] + 1 / (1 + x[:, 0]), -x[:, 1]])

    model = flat_prior(lambda x: SPIKE.logpdf(-x), -1, gradient=gradient)
    assert_follows(ptmpi.sample(model, ptmpi.samplers.lmc(max_leaps=5), seed=1, progress=False), SPIKE.cdf)


def test_an_infinite_likelihood_is_an_error_unless_at_a_bound():
    def log_likelihood(x):
        return special.xlogy(-0.5, (1 - x[0]) * (x[0] != 0.5))

    model = ptmpi.Model(log_likelihood, [stats.uniform()])
    assert model.evaluate(np.array([[1.0], [0.0]])).log_likelihood.tolist() == [-INF, 0]
    with pytest.raises(LikelihoodError, match=r"\+inf at x0=0\.5"):
        model.evaluate(np.array([[1.0], [0.5]]))


BEYOND_FLOATS = {
    "overflow": stats.invgamma(0.001, scale=0.001),
    "underflow": stats.gamma(0.001),
    "rounding to a bound": stats.beta(2, 0.05),
    "both ends": stats.beta(0.002, 0.002),
    "a density that overflows": stats.t(0.004),
    "a family without our own formula": stats.fisk(0.002),
}


@pytest.mark.parametrize("name", BEYOND_FLOATS)
def test_a_prior_beyond_the_range_of_floats_is_refused_if_the_data_allow_that_part(name):
    with pytest.raises(ptmpi.InputError, match=r"% of the prior of 'x0' .* for a float to hold"):
        ptmpi.sample(in_the_prior(BEYOND_FLOATS[name]), seed=1, max_evaluations=10_000, progress=False)


@pytest.mark.filterwarnings("ignore:overflow")
def test_such_a_prior_has_its_evidence_if_the_data_rule_that_part_out():
    a, y = 0.001, np.array([1.2, -0.3, 2.5])
    model = ptmpi.Model(
        lambda x: stats.norm.logpdf(y, 0, np.sqrt(x)).sum(axis=1), [stats.invgamma(a, scale=a)], vectorized=True
    )
    result = ptmpi.sample(model, seed=1, ess=1000, max_evaluations=100_000, progress=False)
    assert result.converged
    assert_follows(result, stats.invgamma(a + 1.5, scale=a + y @ y / 2).cdf)
    assert (
        abs(result.log_evidence - stats.multivariate_t(np.zeros(3), df=2 * a).logpdf(y))
        < 4 * result.log_evidence_error
        < 0.1
    )
    # Its walkers start from the prior, far out, and stay there.
    assert not ptmpi.sample(model, "rwmh", warmup=200, draws=50, seed=1, progress=False).converged


def test_many_such_priors_leave_no_start_and_say_why():
    with pytest.raises(ptmpi.InputError, match="for a float to hold"):
        ptmpi.sample(ptmpi.Model(np.sum, [stats.gamma(0.001)] * 40), start_tries=1000, progress=False)
