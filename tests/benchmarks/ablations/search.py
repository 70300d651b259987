"""The search's heuristics. Each case runs the search alone."""

from functools import cache
from unittest import mock

import field
import numpy as np
import ours
import search_alone
import test_search
from problems import PROBLEMS
from random_posteriors import Posterior

from ablations.ablation import Ablation
from ptmpi.core.parts import Goal
from ptmpi.estimators.factor import Factor
from ptmpi.search import bfgs, draws

log_normal = test_search.log_normal
# A log likelihood, and the number of parameters.
OWN_MODELS = {
    "near the middle": (lambda x: np.logaddexp(log_normal(x, -4, 1.0), log_normal(x, 1, 0.2)), 20),
    "720 copies": (lambda x: log_normal(np.sort(x), np.arange(-5, 6, 2), 0.2), 6),
}


@cache
def passes(test, *arguments):
    def case():
        try:
            test(*arguments)
        except AssertionError:
            return False, "fails"
        return True, test.__name__

    return case


@cache
def finds_modes(*numbers, budget=1_000_000):
    """Of these random posteriors."""

    def case():
        found = total = 0
        for number in numbers:
            posterior = Posterior(number)
            search = search_alone.searched(posterior.model(), number, Goal(budget, ess=4000))
            found, total = found + test_search.modes_found(posterior, search), total + len(posterior.weights)
        return found == total, f"posterior {', '.join(map(str, numbers))}: {found} of {total} modes"

    return case


def model_of(name, **constants):
    if isinstance(name, int):
        return Posterior(name).model()
    if name == "many scales":
        sd = np.geomspace(0.001, 1, 1600)
        return test_search.in_box(lambda x: log_normal(x, 0, sd), len(sd), gradient=lambda x: -x / sd**2)
    if name in OWN_MODELS:
        return test_search.in_box(*OWN_MODELS[name])
    return ours.model_of(PROBLEMS[name]()) if name in PROBLEMS else field.load(name, constants)[0]


@cache
def costs(name, calls=np.inf, batches=np.inf, seeds=3):
    """The search must confirm its modes, within these means."""

    def case():
        runs = [search_alone.begin(model_of(name), seed) for seed in range(1, seeds + 1)]
        confirmed = sum(not search_alone.finish(search, setup).needs_ladder for search, setup, _ in runs)
        made, in_turn = np.mean([(counter.calls, counter.batches) for *_, counter in runs], axis=0)
        figure = f"{name}: {made:,.0f} calls in {in_turn:,.0f} batches, {confirmed} of {seeds} confirmed"
        return made < calls and in_turn < batches and confirmed == seeds, figure

    return case


@cache
def finds_peak(name, place, within, seeds, misses=0, **constants):
    def case():
        searches = (search_alone.searched(model_of(name, **constants), seed) for seed in range(1, seeds + 1))
        found = sum(test_search.weight_at(search, place, within) > 0.2 for search in searches)
        return found >= seeds - misses, f"{name}: found in {found} of {seeds} seeds"

    return case


def without_rays(case):
    """As where rays explain few draws, which is so in many real models."""
    return mock.patch("ptmpi.search.rays.Rays.serve", lambda rays: False)(case)


def no_scores(scattered, *_):
    return np.full(len(scattered.x), -np.inf)


def no_score(*arguments):
    return np.full(len(arguments[1]), -np.inf)


def by_misfit_alone(rays, scattered, among, count):
    return np.fmax(rays.least_misfit(among), -np.inf)


def at_one_scale(count, optima, objective, rng, every_scale=False, about_modes=draws.about_modes):
    return about_modes(count, optima, objective, rng)


def round_shape(factor, model):
    return bfgs.covariance_of(Factor.diagonal(np.ones(model.ndim)), model)


def off(name, target, replacement, case):
    module, _, attribute = target.partition(".")
    return Ablation(name, f"ptmpi.search.{module}", attribute, replacement, case)


ABLATIONS = [
    # Points
    off(
        "Evenly spaced draws",
        "draws.even_prior_draws",
        lambda count, model, rng: model.draw_prior(count, rng),
        finds_peak("narrow_pair", 3, 0.01, 10),
    ),
    off(
        "Draws toward the prior's middle",
        "draws.toward_middle",
        lambda u, *_: u,
        finds_peak("near the middle", 1, 0.1, 5),
    ),
    off(
        "Draws about modes at every scale",
        "draws.about_modes",
        at_one_scale,
        finds_peak("phase_change", (0.031,) * 10, 0.01, 10, misses=1, SHIFT=0.031),
    ),
    off("More points on rough ground", "findings.ROUGH_FACTOR", 1, finds_peak("needle", 0.6137, 1e-4, 6, WIDTH=3e-6)),
    off(
        "Points on a narrow peak",
        "stages.POINTS_ON_A_PEAK",
        0,
        passes(test_search.test_a_period_search_goes_on_until_it_has_the_aliases),
    ),
    off(
        "Peaks of one height are no noise",
        "findings.LEVEL_OPTIMA",
        np.inf,
        passes(test_search.test_a_ridge_that_winds_through_the_prior_is_not_taken_for_noise_about_a_higher_peak),
    ),
    off("Rays", "rays.Rays.serve", lambda rays: False, finds_modes(1377)),
    off(
        "Rays from all draws for several modes",
        "stages.tolerance",
        lambda noise: np.inf,
        finds_modes(1126, 1388, budget=4_000_000),
    ),
    # Starts
    off(
        "Starts by surprise", "surprise.Surprise.score", no_score, finds_peak("narrow_pair", 3, 0.1, 5, D=8, WIDTH=0.3)
    ),
    off("Starts from peaks of lines", "starts.line_peaks", no_scores, finds_modes(1073, budget=250_000)),
    off("Known modes are left out of those peaks", "optima.RIM", -np.inf, finds_modes(1104, 3087, budget=2_000_000)),
    off("Starts by height", "starts.height_score", lambda scattered: no_score, finds_modes(2251)),
    off(
        "Starts by neighbours",
        "starts.neighbour_score",
        no_scores,
        passes(test_search.test_neighbours_show_a_small_mode_beside_a_curved_one),
    ),
    off("Starts by chance", "starts.chance_score", no_scores, without_rays(finds_modes(1013, 1117, 1135))),
    off("Starts by rays are spread out", "rays.Rays.scores", by_misfit_alone, finds_modes(1501, 1258)),
    off(
        "Unconfirmed modes are left out of rankings",
        "choosing.Choosing._confirmed",
        lambda choosing: choosing.state.optima,
        costs(2009, calls=200_000),
    ),
    off("Climbs get a share of the points", "choosing.CLIMB_SHARE", 0, finds_modes(2012)),
    off("Climbs get a share of the rays", "choosing.RAY_CLIMB_SHARE", 0, finds_modes(1397, budget=4_000_000)),
    off("Starts for each curved mode", "choosing.STARTS_PER_MODE", 8, finds_modes(1080)),
    off("Patience after a new mode", "choosing.PATIENCE", 0, finds_modes(2111, 2115)),
    off(
        "A surprise is climbed however dear",
        "surprise.SURPRISE",
        np.inf,
        passes(test_search.test_a_surprise_is_climbed_however_dear_a_climb_is),
    ),
    # Climbs
    off(
        "A Newton step from low starts", "budget.SearchBudget.hessians_are_cheap", False, finds_modes(1031, 1013, 1125)
    ),
    off(
        "Steps of every size on flat ground",
        "climbing.TRACE_ROUNDS",
        0,
        passes(test_search.test_flat_ground_is_searched_along_the_flat_parameter),
    ),
    off(
        "Climbs begin with a known mode's shape",
        "climbing.covariance_of",
        round_shape,
        costs("many scales", batches=2000, seeds=1),
    ),
    off("Climbs are not dragged into a margin", "bfgs.MARGIN_START", np.inf, costs("gauss30", batches=400, seeds=5)),
    off("First tries are short", "bfgs.GAIN_GROWTH", np.inf, costs("gauss30", batches=400, seeds=5)),
    off("Restarts", "endings.MOST_RESTARTS", 0, costs("posteriordb:gp_pois_regr")),
    off(
        "Noise is measured",
        "climbing.Climbing._measure_noise",
        lambda *_: None,
        passes(test_search.test_rounding_is_measured_and_does_not_stop_climbs),
    ),
    off("Noise is measured at several places", "climbing.NOISE_PLACES", 1, costs("rounded", batches=650)),
    off("Stragglers hold up nothing", "multistart.STRAGGLERS", 0, costs("boehm", batches=830)),
    off(
        "Symmetries",
        "multistart.find_symmetries",
        lambda _, setup: np.empty((0, setup.model.ndim), int),
        costs("720 copies", seeds=1),
    ),
    off(
        "Copies beyond the table are recognised",
        "climbing.Climbing._original_of",
        lambda *_: None,
        costs("720 copies", seeds=1),
    ),
]
