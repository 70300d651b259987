"""Models that look sound until walkers reach the posterior. Each refusal stands beside a like model that is served."""

import numpy as np
import pytest
from scipy import special, stats

from ptmpi import InputError, Model, Prior, sample

RUN = {"seed": 1, "progress": False, "ess": 400, "max_evaluations": 300_000}
PRIORS = [stats.norm(0, 5)] * 2


def normal(x, mean=2.0, sd=1.0):
    return -(0.5 * ((x - mean) / sd) ** 2 + np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)


def assert_evidence(model, truth):
    result = sample(model, **RUN)
    assert result.converged and result.log_evidence == pytest.approx(truth, abs=4 * result.log_evidence_error)


def test_a_sum_that_lacks_its_axis_is_refused():
    with pytest.raises(InputError, match="depends on the others in its batch"):
        sample(Model(lambda x: normal(x) - 0.05 * np.sum(x**2), PRIORS, vectorized=True), **RUN)


def test_noise_is_not_taken_for_that():
    rng = np.random.default_rng(1)
    model = Model(lambda x: normal(x) + rng.normal(0, 3, len(x)), PRIORS, vectorized=True)
    assert sample(model, **RUN | {"max_evaluations": 10_000}).status == "finished"


def test_a_posterior_far_from_the_reference_is_served():
    assert_evidence(Model.from_log_posterior(normal, start=[0], args=(1e6,), vectorized=True), 0)


def test_a_posterior_far_wider_than_the_reference_is_served():
    assert_evidence(Model.from_log_posterior(normal, start=[0, 0], args=(5e6, np.array([1e7, 1])), vectorized=True), 0)


@pytest.mark.parametrize(
    "improper",
    [
        lambda x: -(x[:, 0] ** 2),
        lambda x: -(x[:, 0] ** 2) + x[:, 1],
        lambda x: -((x[:, 0] + x[:, 1] / 2) ** 2),
        lambda x: -(x[:, 0] ** 2) + np.logaddexp(-(x[:, 1] ** 2), -20),
    ],
    ids=["unused", "rising", "ridge", "plateau"],
)
def test_an_improper_posterior_is_refused_at_once_by_the_parameter_s_name(improper, request):
    name = "[ab]" if "ridge" in request.node.name else "b"
    with pytest.raises(InputError, match=f"looks improper.*however far '{name}' goes"):
        sample(
            Model.from_log_posterior(improper, names=["a", "b"], vectorized=True), **RUN | {"max_evaluations": 50_000}
        )


def test_heavy_tails_are_not_taken_for_that():
    model = Model.from_log_posterior(lambda x: -np.log(np.pi * (1 + x[:, 0] ** 2)), names=1, vectorized=True)
    assert_evidence(model, 0)


def test_a_posterior_past_the_last_float_of_the_cube_is_refused():
    def model(mean):
        return Model(normal, Prior.from_unit_cube(special.ndtri, 1, vectorized=True), args=(mean, 0.1), vectorized=True)

    with pytest.raises(InputError, match="than the unit cube can resolve"):
        sample(model(9), **RUN)
    assert_evidence(model(6), stats.norm.logpdf(6, 0, np.sqrt(1.01)))
