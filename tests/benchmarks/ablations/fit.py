"""The heuristics of `auto` after the search: of the archive, the fit, the moves, the ladder and the reviews."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import field
import numpy as np
import ours
import pytest
import score
import test_auto
import test_fitting
from problems import PROBLEMS
from scipy import stats
from test_auto import CASES, MANY_MODES, Case, flat

import ptmpi
from ablations.ablation import Ablation
from ptmpi.proposals import em, moves, transport, triangular
from ptmpi.proposals.margins import Margins
from ptmpi.proposals.mixture import Components


def typical_size(result):
    """The harmonic mean of the parameters' effective sizes, which is steadier than the verdict's least."""
    return stats.hmean([result.mixing[name].ess for name in result.names], nan_policy="omit")


class Trial(NamedTuple):
    """Passes if the geometric mean of the effective sizes is at least `least`. With a `start` there is no search."""

    name: str
    model: Callable[[], ptmpi.Model]
    evaluations: int
    least: float
    start: object = None
    seeds: int = 2
    size: Callable = typical_size
    options: tuple = ()

    def __call__(self):
        sizes = [self.size(self.run(seed)) for seed in range(1, self.seeds + 1)]
        size = stats.gmean(np.maximum(sizes, 1))
        return size >= self.least, f"{self.name}: {size:,.0f} {'round trips' if self.size is round_trips else 'ESS'}"

    def run(self, seed):
        sampler = ptmpi.samplers.auto(search="global" if self.start is None else "local")
        options = {"seed": seed, "progress": False, "max_evaluations": self.evaluations, **dict(self.options)}
        return ptmpi.sample(self.model(), sampler, start=self.start and list(self.start), **options)


def problem(name, evaluations, least, local=True, **options):
    """A local search starts from the posterior's medians."""
    start = tuple(score.answer(name)["quantiles"][2]) if local else None
    return Trial(name, lambda: ours.model_of(PROBLEMS[name]()), evaluations, least, start, **options)


def case(name, evaluations, least, start=None, **options):
    return Trial(name, CASES[name].model, evaluations, least, start, **options)


def passing(test, *arguments, patches=False):
    """One of the ordinary tests, as a case."""

    def run():
        with pytest.MonkeyPatch.context() as monkeypatch:
            try:
                test(*arguments, *[monkeypatch] * patches)
            except AssertionError:
                return False, "fails"
        return True, f"`{test.__name__}` passes"

    return run


def never_accepted(*numbers):
    def move(group):
        return moves.Step(group.x, -np.inf)

    return tuple(move if number in numbers else each for number, each in enumerate(moves.MOVES))


def skewed(ndim, skew):
    """Log-gamma laws along turned axes."""
    axes = stats.ortho_group.rvs(ndim, random_state=1)

    def log_likelihood(x):
        z = skew * x @ axes
        return ((z - np.exp(z)) / skew**2).sum(1)

    return Case(log_likelihood, [flat(-30, 30)] * ndim, None, None).model()


def plain_covariance(root, scatter, mass):
    variances, axes = np.linalg.eigh(scatter.sum(axis=1) / mass.sum(axis=1)[:, None, None])
    return (axes * np.sqrt(np.abs(variances))[:, None]).swapaxes(1, 2)


def covariance_from_few_draws():
    """200 draws in 30 dimensions, to mend a shape that is twice too narrow in one."""
    z, root = np.random.default_rng(1).normal(size=(200, 30)), np.diag([0.5] + [1.0] * 29)
    fitted = em.refine(Components(np.ones(1), np.zeros((1, 30)), root[None]), em.Draws(z, 100), 1).root[0]
    variances = np.linalg.eigvalsh(fitted.T @ fitted)
    loss = (1 / variances - 1 + np.log(variances)).sum() / 2
    return loss < 1, f"a covariance from 200 draws: {loss:.2f} nats lost"


def without_funnels(u, low, high, _):
    return transport.candidate_transports(u, low, high)


def in_one_order(u):
    return islice(triangular.triangular_maps(u), 1)


def round_trips(result):
    return sum(result.round_trips)


def no_margins(u, low, high):
    return Margins.straight(u.shape[1])


BANANA = problem("banana10", 30_000, 6000, local=False, seeds=5)
SCHOOLS = problem("schools10", 120_000, 5000, local=False)
PLANETS = problem("planets8", 600_000, 3000, local=False)
GAUSS = problem("gauss30", 20_000, 7000)
PROCESS = Trial("gp_pois_regr", lambda: field.load("posteriordb:gp_pois_regr", {})[0], 150_000, 7500, seeds=3)
BOUNDS = case("against the bounds", 20_000, 3000, (1e-3,) * 8)
CURVES = case("two curved modes", 80_000, 4000, seeds=1)
SKEWED = Trial("20 skewed parameters", partial(skewed, 20, 0.8), 30_000, 700, (0.1,) * 20)
VERY_SKEWED = Trial("50 skewed parameters", partial(skewed, 50, 1.0), 60_000, 30, (0.1,) * 50, seeds=1)
WIDE = Trial("130 skewed parameters", partial(skewed, 130, 0.6), 150_000, 200, (0.1,) * 130, seeds=1)
MODES = Trial("512 modes", MANY_MODES.model, 300_000, 3000, seeds=1)
LADDER = BOUNDS._replace(evaluations=100_000, least=8, seeds=1, size=round_trips, options=(("keep_hot", True),))
PEAK = passing(test_auto.test_a_narrow_peak_that_one_walker_meets_is_weighed, patches=True)
SPOILED = passing(test_auto.test_mixing_far_slower_than_promised_sends_the_run_back, patches=True)
SAFEGUARDS = passing(test_fitting.test_safeguards_reach_a_thin_place_and_a_mode_without_draws)
CLUSTERS, EM, FIT, HOT, LEARNER, MOVES, PAIRS, TRANSPORT, TUNER = (
    f"ptmpi.proposals.{name}"
    for name in ["clusters", "em", "fit", "hot", "adaptation", "moves", "pairs", "transport", "tuner"]
)
REVIEWER = "ptmpi.tempering.reviewer"

ABLATIONS = [
    Ablation("Clipped weights", FIT, "clipped", lambda log_weight: log_weight, SKEWED),
    Ablation("Relabelled points", LEARNER, "ProposalLearner._relabelled", lambda _, weighted, rng: weighted, PLANETS),
    Ablation("Draws about the largest ratios", LEARNER, "NEWS_WEIGHT", 1e-12, PEAK),
    Ablation("Narrow draws about them", LEARNER, "NEWS_SCALES", (0.7,), PEAK),
    Ablation("An end to poor batches", LEARNER, "POOR_BATCHES", 10**6, VERY_SKEWED),
    Ablation("Shrinkage of covariances", EM, "_reshaped", plain_covariance, covariance_from_few_draws),
    Ablation("Choice of tails", CLUSTERS, "TAIL_CHOICES", (30,), GAUSS),
    Ablation("Transport maps", CLUSTERS, "fit_cluster", lambda *_: None, BANANA),
    Ablation("A map for each cluster", CLUSTERS, "LEAST_OVERLAP", -1, CURVES),
    Ablation("Maps of margins", TRANSPORT, "fit_margins", no_margins, BOUNDS),
    Ablation("Several orders of the coordinates", TRANSPORT, "triangular_maps", in_one_order, PROCESS),
    Ablation("Non-centred map", CLUSTERS, "candidate_transports", without_funnels, SCHOOLS),
    Ablation("Fit to values", CLUSTERS, "MOST_PARAMETERS_FOR_VALUES", 0, BANANA),
    Ablation("Terms for thin places", FIT, "THIN", np.inf, SAFEGUARDS),
    Ablation("Terms for modes without draws", FIT, "lacking", lambda modes, _: modes.take([]), SAFEGUARDS),
    Ablation("Crank-Nicolson move", MOVES, "MOVES", never_accepted(moves.CRANK_NICOLSON), WIDE),
    Ablation("Pairs move", PAIRS, "may_help", lambda _: False, MODES),
    Ablation("Fits for hot chains", TUNER, "refitted", lambda fits, *_: fits, LADDER),
    Ablation("Maps of margins for hot chains", HOT, "fit_margins", no_margins, LADDER),
    Ablation("Review of trapped walkers", REVIEWER, "traps_a_walker", lambda *_: False, PEAK),
    Ablation("Review of slow mixing", REVIEWER, "SLOWER", np.inf, SPOILED),
    Ablation("Acceptance foreseen by the weights", LEARNER, "ProposalLearner.least_acceptance", 0, SPOILED),
]
