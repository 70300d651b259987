import sys
from decimal import Decimal

import numpy as np
import pytest
from scipy import stats

from ptmpi.errors import InputError, LikelihoodError
from ptmpi.model import Model

PRIORS = {"a": stats.uniform(0, 100), "b": stats.uniform(0, 100)}
X = np.arange(10.0).reshape(5, 2)
X.flags.writeable = False
SUMS = X.sum(axis=1)
BUFFER = np.empty(5)
both_ways = pytest.mark.parametrize("vectorized", [False, True])


def evaluate(function, x=X, **options):
    return Model(function, PRIORS, **options).evaluate(x, gradient=True)


def total(x):
    return x.sum(axis=-1)


def scribble(x):
    value = total(x)
    x *= -1
    return value


def into_buffer(x):
    out = BUFFER[: x.size // 2]
    out[:] = total(x)
    return out


@both_ways
@pytest.mark.parametrize(
    "function",
    [
        total,
        scribble,
        into_buffer,
        lambda x: np.array(total(x)),
        lambda x: np.reshape(total(x), (-1, 1)),
        lambda x: np.squeeze(total(x)),
        lambda x: total(x).tolist(),
        lambda x: total(x).astype(int).tolist(),
        lambda x: total(x).astype(np.float32),
        lambda x: np.vectorize(Decimal)(total(x)),
    ],
)
def test_likelihoods_as_people_write_them(function, vectorized):
    model = Model(function, PRIORS, vectorized=vectorized)
    found = [model.evaluate(x).log_likelihood for x in (X, X[4:], X[:0])]
    for values, expected in zip(found, (SUMS, SUMS[4:], SUMS[:0]), strict=True):
        np.testing.assert_array_equal(values, expected, strict=True)


@both_ways
def test_nan_and_masked_values_pass_as_nan(vectorized):
    values = evaluate(lambda x: np.ma.masked_less(total(x), 2), vectorized=vectorized).log_likelihood
    np.testing.assert_array_equal(values, [np.nan, *SUMS[1:]])


@both_ways
def test_args_kwargs_and_comm(vectorized):
    def function(x, shift, *, factor, comm=0):
        return factor * total(x) + shift + comm

    model = Model(function, PRIORS, args=(1,), kwargs={"factor": 2}, surrogate=function, vectorized=vectorized)
    np.testing.assert_array_equal(model.evaluate(X, comm=10).log_likelihood, 2 * SUMS + 11)
    np.testing.assert_array_equal(model.evaluate_surrogate(X), 2 * SUMS + 1)


@pytest.mark.parametrize(
    ("function", "vectorized", "message"),
    [
        (lambda x: x, False, r"shape \(2,\); expected one real number"),
        (lambda x: None, False, "returned None"),
        (lambda x: "1.5", False, "returned '1.5'"),
        (lambda x: 1j, False, "returned 1j"),
        (lambda x: True, False, "returned True"),
        (lambda x: (1.0, [2, 3]), False, "expected one real number"),
        (np.sum, True, r"shape \(5,\) for 5 points"),
        (lambda x: x.sum(axis=0), True, r"shape \(2,\)"),
        (lambda x: [None] * 5, True, "None"),
    ],
)
def test_wrong_returns_are_bad_input(function, vectorized, message):
    with pytest.raises(InputError, match=message):
        evaluate(function, vectorized=vectorized)


def failing_at(*values, error):
    def function(x):
        if np.isin(x[..., 0], values).any():
            raise error
        return total(x)

    return function


@both_ways
@pytest.mark.parametrize("kind", [ZeroDivisionError, SystemExit, StopIteration, InputError])
def test_a_failure_names_its_point(kind, vectorized):
    with pytest.raises(LikelihoodError, match=r"at a=6\.0, b=7\.0") as caught:
        evaluate(failing_at(6, error=kind), vectorized=vectorized)
    assert caught.value.row == 3 and isinstance(caught.value.__cause__, kind)


def test_a_failure_of_the_whole_batch_blames_no_point():
    with pytest.raises(LikelihoodError, match="batch of 5 points") as caught:
        evaluate(lambda x: sys.exit(3) if len(x) > 1 else total(x), vectorized=True)
    assert caught.value.row is None


@both_ways
def test_plus_infinity_is_an_error(vectorized):
    with pytest.raises(LikelihoodError, match=r"\+inf at a=2\.0") as caught:
        evaluate(lambda x: np.where(x[..., 0] == 2, np.inf, 0), vectorized=vectorized)
    assert caught.value.row == 1


@both_ways
def test_named_exceptions_reject_only_their_points(vectorized):
    found = evaluate(failing_at(2, 8, error=OverflowError), reject=ArithmeticError, vectorized=vectorized)
    np.testing.assert_array_equal(found.log_likelihood, [1, -np.inf, 9, 13, -np.inf])
    assert found.rejected == {1: "OverflowError", 4: "OverflowError"}


@both_ways
def test_nan_is_reported_as_a_rejection_and_minus_infinity_is_not(vectorized):
    found = evaluate(lambda x: np.select([total(x) == 5, total(x) == 9], [np.nan, -np.inf]), vectorized=vectorized)
    assert found.rejected == {1: "NaN"}


def test_ctrl_c_is_not_a_failure():
    with pytest.raises(KeyboardInterrupt):
        evaluate(failing_at(0, error=KeyboardInterrupt))


@both_ways
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (total(x), x[..., 0], x[..., 1]),
        lambda x: (total(x), x),
        lambda x: (total(x), (x[..., 0], x[..., 1])),
        lambda x: (total(x), {"q": x[..., 1], "p": x[..., 0]}),
    ],
)
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_extras(function, vectorized, rows):
    found = evaluate(function, X[:rows], extras=["p", "q"], vectorized=vectorized)
    np.testing.assert_array_equal(found.log_likelihood, SUMS[:rows])
    np.testing.assert_array_equal(found.extras, X[:rows])


def test_an_early_return_needs_no_extras_or_gradient():
    found = evaluate(lambda x: -np.inf if x[0] < 1 else (total(x), 2 * x, x[0]), extras="p", gradient=True)
    np.testing.assert_array_equal(found.extras[:, 0], [np.nan, *X[1:, 0]])
    np.testing.assert_array_equal(found.gradient, [[0, 0], *(2 * X[1:])])


@both_ways
@pytest.mark.parametrize("options", [{"extras": ["p"]}, {"gradient": True}])
def test_missing_items_are_bad_input(options, vectorized):
    with pytest.raises(InputError, match=r"expected \(value, "):
        evaluate(total, vectorized=vectorized, **options)


@both_ways
def test_a_gradient_is_asked_only_where_the_likelihood_is_finite(vectorized):
    def gradient(x):
        assert (x[..., 0] > 0).all()
        return 2 * x

    found = evaluate(lambda x: np.where(x[..., 0] > 0, total(x * x), -np.inf), gradient=gradient, vectorized=vectorized)
    np.testing.assert_array_equal(found.gradient, [[0, 0], *(2 * X[1:])])


def test_the_likelihood_sees_whole_numbers():
    model = Model(total, {"k": stats.randint(0, 9), "b": stats.norm()})
    assert model.evaluate(np.array([[2.4, 0.25]])).log_likelihood.tolist() == [2.25]


@both_ways
def test_the_call_in_progress(vectorized):
    seen = []

    def function(x):
        value = scribble(x)
        seen.append(model.in_progress())
        return value

    model = Model(function, PRIORS, vectorized=vectorized)
    model.evaluate(X)
    model.evaluate(X)
    tokens, points = zip(*seen, strict=True)
    assert len(set(tokens)) == len(seen) and model.in_progress() is None
    np.testing.assert_array_equal(np.concatenate(points), np.concatenate([X, X]))
