"""With no options, `auto` gets the draws and the evidence of every kind of model right, or says that it has not."""

from typing import NamedTuple

import numpy as np
import pytest
from known_laws import MOST_ERRORS, errors_off, worst_quantile
from scipy import stats

import ptmpi
from ptmpi.core.parts import Review
from ptmpi.driver import history
from ptmpi.proposals import moves
from ptmpi.proposals.density import Density
from ptmpi.proposals.tuner import MoveTuner
from ptmpi.search import ModeSearch
from ptmpi.search.budget import SearchBudget
from ptmpi.tempering.reviewer import Reviewer

normal_cdf = stats.norm.cdf


def log_normal(x, sd=1.0):
    return -((x / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))


def flat(low, high):
    return stats.uniform(low, high - low)


class Case(NamedTuple):
    log_likelihood: object
    priors: list
    log_evidence: float
    # From draws to values that should be uniform.
    uniform: object
    options: tuple = ()

    def model(self, **options):
        priors = {f"x{i}": prior for i, prior in enumerate(self.priors)}
        return ptmpi.Model(self.log_likelihood, priors, **{"vectorized": True, **dict(self.options), **options})


SIZES, CENTRES = np.array([1e-9, 1e30, 1.0]), np.array([3e-4, 2e35, 1.2e9])
CASES = {
    "one scalar parameter": Case(
        lambda x: log_normal(x[0]), [flat(-10, 10)], -np.log(20), normal_cdf, (("vectorized", False),)
    ),
    "no information": Case(lambda x: 0 * x[:, 0], [flat(0, 1)] * 3, 0, lambda x: x),
    "a millionth of the prior, in any units": Case(
        lambda x: log_normal(x - CENTRES, SIZES).sum(1),
        [flat(centre - 3e5 * size, centre + 7e5 * size) for centre, size in zip(CENTRES, SIZES, strict=True)],
        -np.log(1e6 * SIZES).sum(),
        lambda x: normal_cdf((x - CENTRES) / SIZES),
    ),
    "near one end of a vast prior": Case(
        lambda x: log_normal(x[:, 0] - 5), [flat(0, 1e20)], -np.log(1e20), lambda x: normal_cdf(x - 5)
    ),
    "two needles": Case(
        lambda x: np.logaddexp(*(np.log(w) + log_normal(x - w, 1e-6).sum(1) for w in (0.3, 0.7))),
        [flat(0, 1)] * 2,
        0,
        lambda x: sum(w * normal_cdf(x, w, 1e-6) for w in (0.3, 0.7)),
    ),
    "heavy tails": Case(
        lambda x: -np.log(np.pi * (1 + x * x)).sum(1), [flat(-1e5, 1e5)] * 2, -2 * np.log(2e5), stats.cauchy.cdf
    ),
    "-inf on 99.6% of the prior": Case(
        lambda x: np.where((x * x).sum(1) < 1, 0, -np.inf),
        [flat(-5, 5)] * 3,
        np.log(4 / 3 * np.pi / 1000),
        lambda x: (x * x).sum(-1) ** 1.5,
    ),
    "a huge negative number for impossible": Case(
        lambda x: np.where(x[:, 0] > 0, log_normal(x[:, 0]), -1e300), [flat(-15, 10)], np.log(0.02), stats.halfnorm.cdf
    ),
    "stepped": Case(
        lambda x: -np.floor(np.abs(x)).sum(1),
        [flat(-30, 30)] * 3,
        3 * np.log(2 / (1 - np.exp(-1)) / 60),
        lambda x: np.interp(np.abs(x), np.arange(31), 1 - np.exp(-np.arange(31.0))),
    ),
    "single precision": Case(
        lambda x: (log_normal(x).sum(1) + 1e4).astype(np.float32),
        [flat(-99, 99)] * 3,
        1e4 - 3 * np.log(198),
        normal_cdf,
    ),
    "integer": Case(
        lambda x: log_normal(x[:, 0] - 40, 6) + log_normal(x[:, 1] - 3 * x[:, 2]),
        [stats.randint(0, 1000), flat(-10, 20), stats.randint(0, 2)],
        -np.log(30_000),
        lambda x: (normal_cdf(x[..., 1]) + normal_cdf(x[..., 1] - 3)) / 2,
    ),
    "periodic, across the seam": Case(
        lambda x: stats.vonmises.logpdf(x, [50, 1]).sum(1),
        [flat(0, 2 * np.pi)] * 2,
        -2 * np.log(2 * np.pi),
        lambda x: stats.vonmises.cdf(x, [50, 1]) - 0.5,
        (("periodic", ["x0", "x1"]),),
    ),
    "ordered": Case(
        lambda x: log_normal(x).sum(1),
        [flat(-10, 10)] * 3,
        -3 * np.log(20),
        lambda x: stats.beta.cdf(normal_cdf(x), [1, 2, 3], [3, 2, 1]),
        (("constraints", [("x0", "x1"), ("x1", "x2")]),),
    ),
    "against the bounds": Case(
        lambda x: (np.log(1e3) - 1e3 * x).sum(1), [flat(0, 1)] * 8, 0, lambda x: -np.expm1(-1e3 * x)
    ),
    "curved": Case(
        lambda x: log_normal(x[:, 1]) + log_normal(x[:, 0] - x[:, 1] ** 2, 0.05),
        [flat(-5, 50), flat(-7, 7)],
        -np.log(55 * 14),
        lambda x: normal_cdf(np.stack([x[..., 1], (x[..., 0] - x[..., 1] ** 2) / 0.05], axis=-1)),
    ),
    "two curved modes": Case(
        lambda x: np.logaddexp(
            *(
                log_normal(x[:, a] - b) + log_normal(x[:, 1 - a] - (x[:, a] - b) ** 2, 0.05)
                for a, b in ((0, -9), (1, -7))
            )
        ),
        [flat(-15, 50)] * 2,
        np.log(2 / 65**2),
        lambda x: (x[..., 0] < -1) / 2 + normal_cdf(np.where(x[..., 0] < -1, x[..., 0] + 9, x[..., 1] + 7)) / 2,
    ),
    "group effects whose spread may vanish": Case(
        lambda x: log_normal(x[:, 2:] - x[:, :1], x[:, 1:2]).sum(1),
        [stats.norm(), flat(0, 2)] + [flat(-20, 20)] * 5,
        -5 * np.log(40),
        lambda x: x[..., 1] / 2,
    ),
    "a funnel": Case(
        lambda x: log_normal(x[:, 1:], np.exp(x[:, :1])).sum(1),
        [stats.norm(0, 0.8)] + [flat(-200, 200)] * 3,
        -3 * np.log(400),
        lambda x: normal_cdf(np.concatenate([x[..., :1] / 0.8, x[..., 1:] * np.exp(-x[..., :1])], axis=-1)),
    ),
}


def miss(case, result):
    return worst_quantile(case.uniform(result.draws), result.info.cold_walkers)


@pytest.mark.parametrize("name", CASES)
def test_the_default_run_is_right(name):
    case = CASES[name]
    result = ptmpi.sample(case.model(), seed=1, progress=False)
    assert result.converged
    assert result.verdict.ess >= 4000
    assert result.evaluations - result.info.search["calls"] < 200_000
    assert miss(case, result) < MOST_ERRORS
    assert abs(result.log_evidence - case.log_evidence) <= 4 * result.log_evidence_error + 1e-9 < 0.1


def test_the_check_above_rejects_a_broken_move(monkeypatch):
    right = moves.MOVES[0]
    monkeypatch.setattr(
        moves,
        "MOVES",
        (lambda group: (step := right(group))._replace(here=(step.here + step.there) / 2), *moves.MOVES[1:]),
    )
    case = CASES["one scalar parameter"]
    assert miss(case, ptmpi.sample(case.model(), seed=1, progress=False, max_evaluations=100_000)) > MOST_ERRORS


def test_walkers_reach_the_depth_of_a_funnel():
    result = ptmpi.sample(
        CASES["group effects whose spread may vanish"].model(), seed=2, progress=False, max_evaluations=300_000
    )
    assert result.move_acceptance["funnel"][0] > 0.1
    for depth in (0.03, 0.01):
        assert errors_off(result["x1"] < 2 * depth, depth, result.info.cold_walkers) < MOST_ERRORS
    assert result["x1"].min() < 2e-3


def test_hundreds_of_parameters():
    sd = np.geomspace(0.01, 3, 200)
    case = Case(
        lambda x: log_normal(x, sd).sum(1), [flat(-20, 20)] * 200, -200 * np.log(40), lambda x: normal_cdf(x / sd)
    )
    result = ptmpi.sample(case.model(gradient=lambda x: -x / sd**2), seed=1, progress=False, max_evaluations=40_000)
    assert result.verdict.ess > 1000
    assert worst_quantile(case.uniform(result.draws)[..., ::20], result.info.cold_walkers) < MOST_ERRORS
    assert abs(result.log_evidence - case.log_evidence) < 4 * result.log_evidence_error < 0.1
    # So small a budget cannot pay for a whole search.
    assert result.verdict.precise and not result.converged


def test_a_mode_with_a_small_basin_is_found():
    """The broad mode is the higher at 99.8% of the prior, so a few dozen climbs at random would not do."""
    centre = np.resize([2.0, -2.0], 16)
    modes = (lambda x: log_normal(x + centre).sum(1), lambda x: log_normal(x - centre, 0.57).sum(1))
    model = Case(lambda x: np.logaddexp(*(mode(x) for mode in modes)), [flat(-15, 15)] * 16, 0, None).model()
    x = model.draw_prior(100_000, np.random.default_rng(0))
    assert np.mean(modes[0](x) > modes[1](x)) > 0.998
    result = ptmpi.sample(model, seed=1, progress=False, max_evaluations=150_000)
    assert errors_off(result.draws @ centre > 0, 0.5, result.info.cold_walkers) < MOST_ERRORS


MANY_MODES = Case(
    lambda x: np.logaddexp(np.log(0.3) + log_normal(x + 2, 0.3), np.log(0.7) + log_normal(x - 1, 0.2)).sum(1),
    [flat(-4, 4)] * 9,
    -9 * np.log(8),
    lambda x: 0.3 * normal_cdf(x, -2, 0.3) + 0.7 * normal_cdf(x, 1, 0.2),
)


def test_pairs_carry_a_posterior_with_more_modes_than_a_fit_has_components():
    """There are 512. The odd parameter is paired with a column of zeros, which must not bias the hot chains."""
    case = MANY_MODES
    result = ptmpi.sample(case.model(), seed=1, progress=False, max_evaluations=300_000)
    assert result.move_acceptance["pairs"][0] > 0.1
    assert miss(case, result) < MOST_ERRORS
    ladder = result.evidence("stepping_stone")
    assert abs(ladder.log_evidence - case.log_evidence) < 4 * ladder.error < 0.8


def test_sparse_snapshots_do_not_prolong_warm_up(monkeypatch):
    """A run with many parameters has room for only a few a round."""
    monkeypatch.setattr(history, "MOST_VALUES", 1)
    result = ptmpi.sample(CASES["no information"].model(), seed=1, progress=False, ess=400, max_evaluations=2_000_000)
    assert result.converged and result.info.warmup_evaluations < 200_000


def test_a_small_run_is_topped_up_with_the_calls_already_paid_for(tmp_path):
    case, options = CASES["a funnel"], {"seed": 1, "progress": False, "output": tmp_path / "run"}
    small = ptmpi.sample(case.model(), max_evaluations=2000, **options)
    assert not small.converged and small.info.cold_walkers < 8
    result = ptmpi.sample(case.model(), max_evaluations=100_000, **options)
    assert result.verdict.precise and result.verdict.ess > 8000 and result.evaluations < 101_000
    assert result.info.cold_walkers > 16
    assert miss(case, result) < MOST_ERRORS


def test_a_small_budget_gives_good_draws():
    case = CASES["curved"]
    result = ptmpi.sample(case.model(), seed=1, progress=False, max_evaluations=10_000)
    assert result.verdict.precise and result.verdict.ess > 1000
    assert miss(case, result) < MOST_ERRORS


def test_the_ladder_keeps_watch_cheaply_unless_it_is_asked_for():
    def run(**options):
        result = ptmpi.sample(CASES["against the bounds"].model(), seed=1, progress=False, **options)
        return result, (len(result.info.betas) - 1) / (len(result.info.betas) - 1 + result.info.cold_walkers)

    (watching, small), (working, large) = run(max_evaluations=200_000), run(max_evaluations=200_000, keep_hot=True)
    assert small < 0.1 and large > 0.25 and watching.converged and min(working.round_trips) > 0
    ladder = working.evidence("stepping_stone")
    assert abs(ladder.log_evidence) < 4 * ladder.error < 1


def late_island():
    """Nine tenths of the mass lie on an island, which is flat and which appears only once sampling has begun."""
    sampler = ptmpi.samplers.auto(search="local")
    reviewer, forgotten = next(tuner for tuner in sampler.tuners if isinstance(tuner, Reviewer)), []

    def log_likelihood(x):
        has_appeared = getattr(reviewer.state, "calls", 0) > 0
        if has_appeared and not forgotten:
            forgotten.append(reviewer.adaptation.state.archive.keep_latest(0))
        island = (np.abs(x - 6) < 0.75).all(axis=1) & has_appeared
        return np.where(island, np.log(9 / 1.5**2), log_normal(x).sum(1))

    return Case(log_likelihood, [flat(-8, 8)] * 2, np.log(10 / 256), None), sampler


@pytest.mark.parametrize("climbs", [True, False])
def test_a_mode_met_in_sampling_is_fitted_and_weighed(climbs, monkeypatch):
    if not climbs:
        monkeypatch.setattr(ModeSearch, "investigate", lambda *_: None)
    case, sampler = late_island()
    result = ptmpi.sample(case.model(), sampler, start=[0, 0], seed=1, progress=False, max_evaluations=150_000)
    assert result.verdict.precise and result.verdict.ess > 5000
    assert errors_off(result["x0"] > 5.2, 0.9, result.info.cold_walkers) < MOST_ERRORS
    assert abs(result.log_evidence - case.log_evidence) < 4 * result.log_evidence_error < 0.05


def test_a_narrow_peak_that_one_walker_meets_is_weighed(monkeypatch):
    """It holds half the mass, and appears where a walker lands once tuning is over. No climb helps."""
    monkeypatch.setattr(ModeSearch, "investigate", lambda *_: None)
    sampler, centre = ptmpi.samplers.auto(search="local"), []
    reviewer = next(tuner for tuner in sampler.tuners if isinstance(tuner, Reviewer))

    def log_likelihood(x):
        if not centre and getattr(reviewer.state, "calls", 0):
            centre.append(x[0].copy())
            reviewer.adaptation.state.archive.keep_latest(0)
        return np.logaddexp(log_normal(x).sum(1), log_normal(x - centre[0], 0.03).sum(1) if centre else -np.inf)

    model = Case(log_likelihood, [flat(-8, 8)] * 5, 0, None).model()
    result = ptmpi.sample(model, sampler, start=[0] * 5, seed=1, progress=False, max_evaluations=60_000)
    on_peak = (np.abs(result.draws - centre[0]) < 0.15).all(axis=-1)
    assert result.verdict.precise and on_peak.mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("is_weighty", [False, True])
def test_a_walker_trapped_at_the_last_check_fails_the_run_only_for_a_weighty_place(is_weighty, monkeypatch):
    """No calls are left to weigh the place, and a long run nearly always has a walker in some light one."""
    review, budget, is_last = Reviewer.review, 40_000, []

    def review_at_the_end(reviewer, report, setup):
        is_last.append(setup.evaluations() >= budget)
        return review(reviewer, report, setup) if is_last[-1] else Review.GO_ON

    monkeypatch.setattr(Reviewer, "review", review_at_the_end)
    monkeypatch.setattr("ptmpi.tempering.reviewer.traps_a_walker", lambda *_: True)
    monkeypatch.setattr(ModeSearch, "investigate", lambda *_: None)
    case, sampler = late_island()
    case = case if is_weighty else case._replace(log_likelihood=lambda x: log_normal(x).sum(1))
    result = ptmpi.sample(case.model(), sampler, start=[0, 0], seed=1, progress=False, max_evaluations=budget)
    assert is_last[-1] and result.info.warmup_cut_short == is_weighty and result.verdict.precise != is_weighty
    assert result.evaluations < 1.05 * budget


def test_mixing_far_slower_than_promised_sends_the_run_back(monkeypatch):
    """Here warm-up ends with a proposal that is far too narrow, but reaches everything in time."""
    after_tuning, spoiled = MoveTuner.after_tuning, []

    def spoil_once(tuner, setup):
        after_tuning(tuner, setup)
        if not spoiled:
            spoiled.append(fit := tuner.adaptation.state.fit)
            narrow = [
                each._replace(components=each.components._replace(root=each.components.root / 4)) for each in fit.terms
            ]
            tuner.moves.state.cold_density = Density.of(narrow, fit.cut)

    monkeypatch.setattr(MoveTuner, "after_tuning", spoil_once)
    case = CASES["single precision"]._replace(log_likelihood=lambda x: log_normal(x).sum(1))
    result = ptmpi.sample(case.model(), seed=1, progress=False, max_evaluations=150_000)
    assert result.verdict.ess > 30_000 and miss(case, result) < MOST_ERRORS


def test_all_label_orders_are_found_from_one_climb(monkeypatch):
    """Three sources, each a place and a size. All 6 modes weigh the same."""
    places, sizes = np.array([-3.0, 0.5, 4.0]), np.array([0.2, 0.5, 0.7])

    def log_likelihood(x):
        order = x[:, ::2].argsort(axis=1)
        place, size = (np.take_along_axis(x[:, first::2], order, axis=1) for first in (0, 1))
        return (log_normal(place - places, 0.01) + log_normal(size - sizes, 0.01)).sum(1)

    monkeypatch.setattr(SearchBudget, "affordable_starts", 0)
    model = Case(log_likelihood, [flat(-5, 5), flat(0, 1)] * 3, 0, None).model()
    result = ptmpi.sample(model, seed=1, progress=False, max_evaluations=60_000)
    counts = np.unique(result.draws[..., ::2].argsort(axis=-1).reshape(-1, 3), axis=0, return_counts=True)[1]
    assert counts / counts.sum() == pytest.approx([1 / 6] * 6, abs=4 * np.sqrt(5 / 36 / result.verdict.ess))
    assert result.log_evidence == pytest.approx(np.log(6 / 1000), abs=4 * result.log_evidence_error)
