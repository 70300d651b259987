"""What a model's functions are given in slots and integers, and what their values may depend on."""

import numpy as np
import pytest
from scipy import stats

import ptmpi
from ptmpi import Components, InputError, Model, Prior, samplers


def log_likelihood(p):
    return -((p["c"]["a"] * p["c"]["used"]).sum(axis=1) ** 2)


def run(value=None, role="derived value", most=4, shape=()):
    """`value` is a function of the fields `a` and `used`."""

    def of(p):
        return {"fine": p["c"]["used"].sum(axis=1), "v": value(p["c"]["a"], p["c"]["used"])}

    priors = {"c": Components({"a": stats.uniform(1, 2)}, stats.randint(0, most + 1))}
    if role == "extra":
        extras = {"fine": (), "v": shape}
        model = Model(lambda p: (log_likelihood(p), of(p)), priors, by_name=True, vectorized=True, extras=extras)
    else:
        model = Model(log_likelihood, priors, by_name=True, vectorized=True, derived=value and of)
    return ptmpi.sample(model, samplers.auto(search="local"), seed=1, warmup=10, draws=10, progress=False)


def curve(a, weight):
    return (weight[..., None] * np.exp(-(((np.linspace(-20, 4, 30) - a[..., None]) / 0.5) ** 2))).sum(axis=1)


UNMASKED = {
    "sum": (lambda a, used: a.sum(axis=1), ()),
    "largest": (lambda a, used: a.max(axis=1), ()),
    "mean over the slots": (lambda a, used: (a * used).mean(axis=1), ()),
    "tiny": (lambda a, used: 1e-21 * a.sum(axis=1), ()),
    "date": (lambda a, used: 2_450_000 + a.max(axis=1), ()),
    "curve": (lambda a, used: curve(a, np.ones(a.shape)), (30,)),
    "shares": (lambda a, used: (used * a / a.sum(axis=1, keepdims=True))[:, :4], (4,)),
}


@pytest.mark.parametrize("role", ["derived value", "extra"])
@pytest.mark.parametrize("case", UNMASKED)
def test_a_value_that_depends_on_unused_slots_is_refused_by_name(case, role):
    value, shape = UNMASKED[case]
    with pytest.raises(InputError, match=rf"the {role} 'v(\[\d+\])?' depends on the unused slots of 'c'"):
        run(value, role, shape=shape)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (lambda a, used: a[np.arange(len(a)), (a * used).argmax(axis=1)], "at a count of 0, other values"),
        (lambda a, used: a @ np.ones(4), "other values"),
        (lambda a, used: a * used / a.shape[1], "one more of them"),
    ],
)
def test_the_refusal_gives_the_cause(value, cause):
    with pytest.raises(InputError, match=cause):
        run(value)


def simulated():
    rng = np.random.default_rng(1)
    return lambda a, used: rng.random(len(a)) < 0.15


def rounding_error(a, used):
    return (a * used).sum(axis=1) - (a * used)[:, ::-1].astype(np.float32).sum(axis=1)


LEGITIMATE = {
    "by slot": (lambda a, used: 1 / a[:, :4], (4,)),
    "by pair of slots": (lambda a, used: a[:, :4, None] - a[:, None, :4], (4, 4)),
    "first or NaN": (lambda a, used: np.where(used[:, 0], a[:, 0], np.nan), ()),
    "least or infinite": (lambda a, used: np.where(used, a, np.inf).min(axis=1), ()),
    "curve": (curve, (30,)),
    "rounding": (rounding_error, ()),
    "simulated": (simulated(), ()),
}


@pytest.mark.parametrize("role", ["derived value", "extra"])
@pytest.mark.parametrize("case", LEGITIMATE)
def test_a_value_may_follow_the_slots_and_their_order(case, role):
    value, shape = LEGITIMATE[case]
    assert run(value, role, most=12, shape=shape)["v"].shape[2:] == shape


@pytest.mark.parametrize("value", [lambda a, used: 1 / a, lambda a, used: (a * used) @ np.ones(4)])
def test_a_derived_value_may_count_on_the_only_width_and_its_test_leaves_the_run_as_it_was(value):
    result, without = run(value), run()
    assert result.info.evaluations == without.info.evaluations
    assert np.array_equal(result["c.a"], without["c.a"], equal_nan=True)


def test_a_derived_function_may_fail_where_the_posterior_is_not():
    def not_when_full(a, used):
        if used.all(axis=1).any():
            raise ValueError("too many")
        return (a * used).sum(axis=1)

    assert np.isfinite(run(not_when_full)["v"]).all()


WHOLE = {
    "field": ({"c": Components({"n": stats.poisson(2)}, 1)}, [1.0]),
    "parameter": ({"n": stats.poisson(2)}, []),
    "without bounds": ({"n": stats.dlaplace(1e-18)}, []),
    "own prior": (Prior(lambda x: -abs(x[0]), lambda n, rng: rng.integers(-3, 4, (n, 1)), ["n"], integer=["n"]), []),
}


@pytest.mark.parametrize("case", WHOLE)
def test_an_integer_that_int64_cannot_hold_is_outside_the_prior(case):
    priors, count = WHOLE[case]
    model = Model(lambda p: 0.0, priors, by_name=True)
    log_prior = model.log_prior(np.array([[*count, n] for n in (2.0**62, 2.0**63, -(2.0**64), 1e300)]))
    assert np.isfinite(log_prior).tolist() == [True, False, False, False]


def test_an_unbounded_integer_field_never_reaches_the_likelihood_negative():
    def checked(p):
        assert (p["c"]["n"] >= 0).all()
        return -0.5 * ((p["c"]["a"] * p["c"]["used"]).sum(axis=1) - 3) ** 2 / 0.04

    kind = Components({"a": stats.norm(), "n": stats.poisson(2)}, stats.randint(0, 6))
    ptmpi.sample(Model(checked, {"c": kind}, by_name=True, vectorized=True), seed=1, ess=400, progress=False)
