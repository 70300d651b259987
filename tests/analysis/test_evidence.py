import json

import numpy as np
import pytest
from made_runs import regression, run_of, tempered
from scipy import special, stats

from ptmpi.analysis import Result, compare, record_evidence
from ptmpi.analysis.evidence.fitted import ESTIMATORS
from ptmpi.errors import InputError
from ptmpi.model import Model, Prior

SAMPLED = [method for method in ESTIMATORS if not method.startswith("laplace")]


def assert_recovers(evidence, truth, most=0.05):
    assert evidence.error < most
    assert abs(evidence.log_evidence - truth) < 4 * evidence.error


@pytest.fixture(scope="module")
def line():
    model, draws, truth = regression(1)
    return model, Result.from_draws(draws, model), truth


def test_errors_of_the_stored_estimates_are_honest():
    scores = []
    for seed in range(60):
        run, truth = tempered(seed, ndim=3, walkers=4, rho=0.8, share=0.4)
        result = Result(run)
        found = [result.default_evidence.best, *result.default_evidence.estimates, result.evidence("thermodynamic")]
        scores.append([(each.log_evidence - truth) / each.error for each in found])
    assert np.abs(np.mean(scores, 0)).max() < 0.5
    assert np.all((np.std(scores, 0) > 0.55) & (np.std(scores, 0) < 1.25))


def test_the_error_of_the_prior_s_normalisation_is_included():
    assert Result(tempered(0, log_prior_error=0.3)[0]).log_evidence_error == pytest.approx(0.3, rel=0.01)


def test_draws_out_of_the_proposal_s_reach_leave_only_the_ladder_s_precision():
    bias = np.zeros((8, 10, 300))
    assert Result(tempered(0, weight_bias=bias)[0]).log_evidence_error < 0.005
    bias[0, 0, :100] = 20
    result = Result(tempered(0, weight_bias=bias)[0])
    assert result.log_evidence_error == result.evidence("stepping_stone").error > 0.02
    assert "Warm-up may have missed a mode" in result.summary()


def with_draws_out_of_reach(inside):
    return Result(tempered(0, scans=inside.shape[-1], weight_bias=20.0 * inside)[0])


@pytest.mark.parametrize(("stay", "blind"), [(5, False), (40, True)])
def test_a_region_is_no_blind_spot_if_walkers_leave_it_sooner_than_swaps_could_take_them(stay, blind):
    inside = (np.random.default_rng(0).random((8, 10, 2000 // stay)) < 0.01).repeat(stay, axis=-1)
    result = with_draws_out_of_reach(inside)
    assert (result.default_evidence.best.warning is not None) == blind
    assert result.converged


def test_a_missed_mode_that_is_still_filling_fails_the_verdict():
    arrivals = np.random.default_rng(0).uniform(0, 7500, (8, 10, 1))
    result = with_draws_out_of_reach(np.arange(600) > arrivals)
    assert "its weight has not settled" in result.verdict.reasons[-1] and result.verdict.shortfall > 1


def test_a_flat_likelihood_gives_its_own_level():
    counts = {"prior": [0, 400]}
    x = np.random.default_rng(0).random((1, 4, 1, 100))
    run = run_of(x, -3.0, ladder=np.full((2, 4, 100), -3.0), betas=[1, 0], move_attempts=counts, move_accepts=counts)
    for method in (Result(run).default_evidence.best, Result(run).evidence("stepping_stone")):
        assert (method.log_evidence, method.error) == pytest.approx((-3, 0))


def test_no_estimate_comes_with_its_reason():
    rng = np.random.default_rng(0)
    x, counts = rng.random((1, 4, 1, 100)), {"prior": [0, 400]}
    apart = -rng.chisquare(10, (2, 4, 100)) * np.array([1, 1e6])[:, None, None]
    for run, words in [
        (run_of(x), "beta = 0"),
        (run_of(x, ladder=apart, betas=[1, 0], move_attempts=counts, move_accepts=counts), "overlap too little"),
        (tempered(0, share=1e-3, notes=["a", "b"])[0], "draws from the prior had a finite likelihood"),
    ]:
        result = Result(run)
        assert (result.log_evidence, result.log_evidence_error) == (None, None)
        assert words in result.no_evidence_reason
        assert words in result.summary()


@pytest.mark.parametrize("method", ESTIMATORS)
def test_each_method_recovers_a_conjugate_regression(line, method):
    model, result, truth = line
    evidence = result.evidence(method, model, evaluations=4000)
    assert evidence.warning is None
    if method in SAMPLED:
        assert_recovers(evidence, truth)
    else:
        # Laplace's own error is of order parameters² / observations.
        assert evidence.error is None
        assert evidence.log_evidence == pytest.approx(truth, abs=0.12)


def test_laplace_is_exact_for_a_normal_posterior_of_any_scale():
    law = stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]])
    centre, scale = np.array([5e8, 3e-9]), np.array([1e2, 1e-12])
    priors = [stats.uniform(0, 1e9), stats.uniform(0, 1e-8)]
    model = Model(lambda x: law.logpdf((x - centre) / scale).reshape(-1), priors, vectorized=True)
    result = Result.from_draws(centre + scale * law.rvs(500, 1), model)
    assert result.evidence("laplace", model).log_evidence == pytest.approx(np.log(scale.prod() / 10), abs=1e-4)


def awkward_posteriors():
    rng, n = np.random.default_rng(3), 8000
    normal, half = rng.standard_normal((n, 2)), np.log(2 * np.pi) / 2

    def gaussian(x):
        return -0.5 * (x**2).sum(1)

    def model(function, priors, **options):
        return Model(function, priors, vectorized=True, **options)

    box = {"a": stats.uniform(-10, 20), "b": stats.uniform(-10, 20)}
    whole = 2 * half - np.log(400)
    yield model(gaussian, [stats.uniform(0, 10)] * 2), np.abs(normal), whole
    yield model(gaussian, box, constraints=[("a", "b")]), np.sort(normal), whole
    yield model(lambda x: np.where(x[:, 0] < x[:, 1], gaussian(x), -np.inf), box), np.sort(normal), whole - np.log(2)
    yield Model.from_log_posterior(gaussian, [(None, None)] * 2, start=[0, 0], vectorized=True), normal, 2 * half
    yield model(gaussian, Prior.from_unit_cube(lambda u: 20 * u - 10, ["a", "b"], vectorized=True)), normal, whole
    angle = model(lambda x: 5 * np.cos(x[:, 0]), [stats.uniform(0, 2 * np.pi)], periodic=["x0"])
    yield angle, rng.vonmises(0, 5, n), np.log(special.i0(5))
    yield model(lambda x: stats.poisson.logpmf(x[:, 0], 4), [stats.randint(0, 50)]), rng.poisson(4, n), -np.log(50)


@pytest.mark.parametrize(
    ("model", "draws", "truth"),
    list(awkward_posteriors()),
    ids=["bound", "constraint", "infeasible", "log posterior", "cube", "periodic", "integer"],
)
def test_supports_of_every_kind(model, draws, truth):
    records = record_evidence(Result.from_draws(draws, model).selection.run, SAMPLED, model)
    for record in records.values():
        assert abs(record["log_evidence"] - truth) < 4 * record["error"] < 0.25, record


def test_two_modes_suit_the_bridge_and_warn_the_rest():
    rng = np.random.default_rng(0)
    model = Model(lambda x: -0.5 * (np.abs(x[:, 0]) - 6) ** 2, [stats.uniform(-50, 100)], vectorized=True)
    result = Result.from_draws(rng.choice([-6, 6], 8000) + rng.standard_normal(8000), model)
    assert_recovers(result.evidence("bridge", model), np.log(2 * np.sqrt(2 * np.pi) / 100))
    assert "the draws have 2" in result.evidence("laplace", model).warning


def test_a_run_records_estimates_made_through_its_own_batches(line):
    model, result, truth = line
    batches = []

    def evaluate(positions):
        batches.append(len(positions))
        return model.evaluate(positions).log_likelihood

    run = Result.from_draws(result.draws, model, result.log_likelihood).selection.run
    records = record_evidence(run, ["bridge", "is", "mueller", "thermodynamic"], model, evaluate)
    assert batches == [9, 10_000]
    run.info.evidence = json.loads(json.dumps(records))
    assert_recovers(Result(run).evidence("bridge"), truth)
    assert "thermodynamic" in Result(run).summary()
    assert "level within" in compare([Result(run), Result(run)])


def test_refusals(line):
    model, result, _ = line
    priors = dict.fromkeys(model.names, stats.norm(0, 10))
    for method, given, words in [
        ("brige", model, "did you mean 'bridge'"),
        ("bridge", None, "pass the run's model"),
        ("bridge", Model(np.sum, [stats.norm()]), "not the run's"),
        ("bridge", Model(np.sum, priors), "not the model that made the draws"),
        ("thermodynamic", None, "beta = 0"),
    ]:
        with pytest.raises(InputError, match=words):
            result.evidence(method, given)


def test_draws_made_under_another_prior_are_refused():
    def model(width):
        return Model(lambda x: -0.5 * x[0] ** 2, [stats.norm(0, width)])

    result = Result.from_draws(np.random.default_rng(0).normal(0, 0.5**0.5, 500), model(1))
    with pytest.raises(InputError, match="not the model that made the draws"):
        result.evidence("bridge", model(5))


def test_compare(line):
    small, large = Result(tempered(0, ndim=1)[0]), Result(tempered(0, ndim=2)[0])
    text = compare({"large": large, "small": small})
    assert text.startswith("small leads large by")
    factor, _, error, probability = text.splitlines()[-1].split()[4:8]
    assert float(factor) == pytest.approx(-np.log(10), abs=4 * float(error))
    assert float(probability) == pytest.approx(1 / 11, rel=0.03)
    assert compare([small, Result(tempered(0, warmup_cut_short=True)[0])]).startswith("Do not rely")
    with pytest.raises(InputError, match="run 1 has no evidence"):
        compare([small, line[1]])
