import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ptmpi.errors import InputError
from ptmpi.model import Model, Prior
from ptmpi.model.cells import CellProposal
from ptmpi.model.independent import Independent
from ptmpi.model.marginal import Marginal
from ptmpi.model.ordering import Ordering


def chain(length):
    return [[f"x{i}" for i in range(length)]]


def constrained(priors, constraints):
    """The model, some draws, and the log of the prior mass that it says the constraints keep."""
    model = Model(np.sum, priors, constraints=constraints)
    x = model.draw_prior(3000, np.random.default_rng(2))
    log_mass = Model(np.sum, priors).log_prior(x) - model.log_prior(x)
    assert np.isfinite(log_mass).all() and np.ptp(log_mass) < 1e-9
    return model, model.to_parameters(x), log_mass[0]


def follows(values, law):
    return stats.kstest(values, law.cdf).pvalue > 1e-4


def test_a_long_chain_of_one_law_is_exact():
    model, x, log_mass = constrained([stats.uniform() for _ in range(60)], chain(60))
    assert log_mass == pytest.approx(-math.lgamma(61)) and model.log_prior_error == 0
    assert follows(x[:, 9], stats.beta(10, 51))
    assert (model.log_prior(x[:, ::-1]) == -np.inf).all()


def test_separate_and_branching_constraints_of_one_law_are_exact():
    model, x, log_mass = constrained([stats.uniform()] * 6, [("x2", "x0"), ("x2", "x4"), ("x5", "x1")])
    assert log_mass == pytest.approx(np.log(1 / 3 * 1 / 2)) and model.log_prior_error == 0
    assert follows(x[:, 2], stats.beta(1, 3)) and follows(x[:, 1], stats.beta(2, 1))
    assert follows(x[:, 3], stats.uniform())


@pytest.mark.parametrize("length", [2, 25])
def test_a_chain_of_different_laws(length):
    """Exponentials come in order with probability ∏ rate_i / (rate_i + ... + rate_n), and so do their gaps' laws."""
    rates = 1e-12 * (1 + np.arange(length) / length)
    remaining = np.cumsum(rates[::-1])[::-1]
    model, x, log_mass = constrained([stats.expon(scale=1 / rate) for rate in rates], chain(length))
    assert 0 < model.log_prior_error < 0.002
    assert log_mass == pytest.approx(np.log(rates / remaining).sum(), abs=4 * model.log_prior_error)
    assert follows((np.diff(x, prepend=0) * remaining).ravel(), stats.expon())


def test_integers_may_tie():
    model, x, log_mass = constrained([stats.randint(0, 4)] * 9, chain(9))
    assert log_mass == pytest.approx(np.log(math.comb(12, 9) / 4**9), abs=1e-9 + 4 * model.log_prior_error)
    assert np.mean(x[:, 0] == 0) == pytest.approx(math.comb(11, 8) / math.comb(12, 9), abs=0.035)


def test_priors_that_barely_overlap():
    model, _, log_mass = constrained([stats.norm(6, 1), stats.norm(0, 1)], chain(2))
    assert log_mass == pytest.approx(stats.norm.logcdf(-6 / np.sqrt(2)), abs=4 * model.log_prior_error)


@settings(max_examples=12, derandomize=True, database=None, deadline=None)
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4)).filter(lambda pair: pair[0] < pair[1]), min_size=3))
def test_counting_and_cells_agree_with_enumeration(pairs):
    columns, ordering = next(Ordering(pairs).parts())
    orders = np.array(list(permutations(range(len(columns)))))
    allowed = orders[ordering.holds(orders)]
    assert ordering.count_arrangements() == len(allowed)

    prior = Independent(tuple(map(str, columns)), [Marginal.uniform(0, 1)] * len(columns))
    cells = CellProposal(prior, ordering)
    x = cells.draw(20_000, np.random.default_rng(3))
    kept = x[ordering.holds(x)]
    error = 4.5 / np.sqrt(len(kept))
    assert np.exp(cells.log_mass) * len(kept) / len(x) == pytest.approx(len(allowed) / len(orders), rel=error)
    np.testing.assert_allclose(kept.mean(axis=0), (allowed.mean(axis=0) + 1) / (len(columns) + 1), atol=0.3 * error)


def test_constraints_apply_to_the_parameters_of_a_transform():
    prior = Prior.from_unit_cube(lambda u: u * [1, 2], 2, vectorized=True)
    model, x, log_mass = constrained(prior, chain(2))
    assert (x[:, 0] <= x[:, 1]).all()
    assert log_mass == pytest.approx(np.log(0.75), abs=4 * model.log_prior_error)


def test_a_log_posterior_keeps_its_value_under_constraints():
    model = Model.from_log_posterior(np.sum, [(0, 1), (0, None)], start=[0.5, 2], constraints=chain(2))
    x = model.draw_prior(20, np.random.default_rng(4))
    np.testing.assert_allclose(model.evaluate(x).log_likelihood + model.log_prior(x), x.sum(axis=1))


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ([("x0", "x1"), ("x1", "x0")], "loop"),
        ([("x0", "x0")], "loop"),
        ([("x1", "x0")], "check the direction"),
        (("x0", "x1"), "list of pairs"),
        ([("x0", 3)], "holds 3"),
        ([("x0", "X1")], "did you mean 'x1'"),
    ],
)
def test_bad_constraints_are_refused(constraints, message):
    with pytest.raises(InputError, match=message):
        Model(np.sum, [stats.uniform(0, 1), stats.uniform(2, 1)], constraints=constraints)


def test_a_hopeless_constraint_on_a_transform_is_refused():
    with pytest.raises(InputError, match="build the order into the prior"):
        Model(np.sum, Prior.from_unit_cube(lambda u: u, 12, vectorized=True), constraints=chain(12))
