"""The search finds the modes that it promises to find, stops when it should, and says what it has ruled out."""

import itertools
import signal
from dataclasses import replace
from pathlib import Path

import format_1_runs
import numpy as np
import pytest
from scipy import stats
from scipy.spatial import KDTree
from search_alone import begin, finish, searched

import ptmpi
from ptmpi.core.parts import Goal
from ptmpi.core.records import decode, encode
from ptmpi.errors import InputError
from ptmpi.search import choosing, draws, multistart, optima, rays, starts

QUIET = {"seed": 1, "progress": False}


def in_box(log_likelihood, ndim, **options):
    return ptmpi.Model(log_likelihood, [stats.uniform(-10, 20)] * ndim, **{"vectorized": True, **options})


def log_normal(x, mean, sd):
    return (-(((x - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(-1)


def pair(ndim, width):
    """Two modes of equal mass, at -3 and 3."""
    return in_box(lambda x: np.logaddexp(log_normal(x, -3, 1.0), log_normal(x, 3, width)), ndim)


def banana(x):
    return log_normal(x[:, ::2] + 3, 0, 1.0) + log_normal(x[:, 1::2] + 3, (x[:, ::2] + 3) ** 2 / 2, 0.3)


def weight_at(search, place, within):
    """Laplace's estimate of the posterior's share in modes whose first parameters are near `place`."""
    modes = search.record()["modes"]
    near = (np.abs(np.array(mode["peak"][: np.size(place)]) - place).max() < within for mode in modes)
    return sum(mode["weight"] for mode, is_near in zip(modes, near, strict=True) if is_near)


def test_a_smooth_posterior_costs_under_twice_the_prior_draws():
    search, setup, counter = begin(in_box(banana, 8))
    record = finish(search, setup).record()
    assert record["complete"] and not record["rough"] and record["weighty_modes"] == 1
    assert record["calls"] == counter.calls < 55_000
    assert counter.batches < 300
    # Curved tails hide small modes, and the bound must own to that.
    assert record["prominent_bound"] == pytest.approx(1e-4) and record["bound"] > 1e-3


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(("ndim", "width"), [(2, 0.01), (8, 0.3)])
def test_a_mode_that_is_highest_on_a_ten_thousandth_of_the_prior_is_found(ndim, width, seed):
    search = searched(pair(ndim, width), seed, Goal(200_000, ess=4000))
    assert weight_at(search, 3, 0.1) == pytest.approx(0.5, abs=0.05)
    assert search.record()["bound"] < 1.5e-4


def test_neighbours_show_a_small_mode_beside_a_curved_one():
    model = in_box(lambda x: np.logaddexp(banana(x), log_normal(x, [-1, -6], 0.008)), 2)
    assert weight_at(searched(model, goal=Goal(60_000)), [-1, -6], 0.01) == pytest.approx(0.5, abs=0.1)


def test_a_spike_within_a_broad_mode_is_found():
    model = in_box(lambda x: np.logaddexp(log_normal(x, 0, 1.0), log_normal(x, 0.31, 0.1)), 10)
    assert weight_at(searched(model), 0.31, 0.05) == pytest.approx(0.5, abs=0.05)


def test_rounding_is_measured_and_does_not_stop_climbs():
    means = np.random.default_rng(0).uniform(-5, 5, (3, 8))
    model = in_box(lambda x: np.logaddexp.reduce([log_normal(x, mean, 0.3) for mean in means]).round(2), 8)
    search = searched(model)
    assert search.state.noise == pytest.approx(0.01 / np.sqrt(12), rel=0.7)
    assert search.record()["rough"] == ["steps or noise"] and search.state.points >= 150_000
    assert [weight_at(search, mean, 0.1) for mean in means] == pytest.approx([1 / 3] * 3, abs=0.1)


def test_flat_ground_is_searched_along_the_flat_parameter():
    """The signal shows on under a hundred-thousandth of the prior."""
    model = in_box(lambda x: 8 * x[:, 1] * np.exp(-(((x[:, 0] - 1.234) / 1e-4) ** 2) / 2) - x[:, 1] ** 2 / 2, 2)
    search = searched(model)
    assert search.record()["rough"] == ["flat ground"]
    assert weight_at(search, 1.234, 1e-4) > 0.99


def test_flat_parameters_share_their_lines():
    seen = []

    def log_likelihood(x):
        seen.append(x[np.abs(x[:, :3]).max(axis=1) < 0.5, 3:])
        return log_normal(x[:, :3], 0, 0.1)

    state = searched(in_box(log_likelihood, 12)).state
    assert state.flat.sum() == 9 and state.complete and state.points < 90_000
    # Lines of its own would give each a ninth of 90,000 points.
    assert min(len(np.unique(column)) for column in np.concatenate(seen).T) > 20_000


def test_a_peak_on_flat_ground_is_climbed_however_dear_a_climb_is():
    model = in_box(lambda x: 8 * x[:, 1] * np.exp(-(((x[:, 0] - 1.234) / 5e-5) ** 2) / 2) - x[:, 1] ** 2 / 2, 2)
    search, setup, _ = begin(model, seed=3)
    with np.errstate(all="ignore"):
        while search.state.stages < 2:
            search.advance(setup)
    assert not weight_at(search, 1.234, 1e-4)
    search.state.climb_calls = 20_000 * search.state.started
    assert weight_at(finish(search, setup), 1.234, 1e-4) > 0.99


def test_the_steps_of_a_category_are_not_flat_ground():
    search = searched(in_box(lambda x: log_normal(x[:, 1:], np.digitize(x[:, :1], [-3, 3]), 1.0), 3))
    assert not search.record()["rough"]


def test_islands_on_a_floor_are_all_found():
    places = [-4, 1, 6]
    model = in_box(lambda x: np.fmax(np.logaddexp.reduce([log_normal(x, at, 0.008) for at in places]), -70), 2)
    search = searched(model)
    assert search.record()["rough"] == ["flat ground"]
    assert [weight_at(search, place, 0.01) for place in places] == pytest.approx([1 / 3] * 3, abs=0.01)


def test_a_floor_does_not_make_parameters_seem_interchangeable():
    search = searched(in_box(lambda x: np.fmax(log_normal(x, np.array([-3, 1, 4]), 0.05), -60), 3))
    assert search.record()["weighty_modes"] == 1 and not len(search.symmetries)


def test_a_period_search_goes_on_until_it_has_the_aliases():
    rng = np.random.default_rng(3)
    t = rng.integers(0, 1000, 30) + rng.normal(0, 0.03, 30)
    y = 2 * np.sin(2 * np.pi * 0.27 * t + 1) + rng.normal(size=30)

    def log_likelihood(x):
        angle = 2 * np.pi * t * x[:, :1]
        return -((y - x[:, 1:2] * np.sin(angle) - x[:, 2:] * np.cos(angle)) ** 2).sum(1) / 2

    model = ptmpi.Model(
        log_likelihood, [stats.loguniform(1e-3, 2), stats.norm(0, 3), stats.norm(0, 3)], vectorized=True
    )
    search = searched(model)
    assert search.record()["complete"] and search.record()["rough"] == ["ruggedness"]
    found = np.exp(search.state.optima.mean[:, 0])
    assert all(np.abs(found - alias).min() < 3e-4 for alias in (0.27, 0.73, 1.27))
    assert search.state.resolving_points > 150_000 and 0 < search.record()["unseen_mass"] < 0.02
    assert not searched(model, goal=Goal(100_000)).record()["complete"]


def test_places_where_climbs_stall_at_a_wall_are_not_taken_for_narrow_peaks():
    def log_likelihood(x):
        return np.where(x.sum(1) < -2, 20 * np.cos(12 * x[:, 0]) - ((x + np.array([5, 0])) ** 2).sum(1) / 4, -np.inf)

    state = searched(in_box(log_likelihood, 2), goal=Goal(300_000, ess=4000)).state
    assert state.rugged.any() and not state.optima.converged.all()
    assert state.complete and state.resolving_points < 30_000


def test_where_climbs_cannot_vouch_for_the_modes_the_ladder_must():
    ring = searched(in_box(lambda x: -(((np.linalg.norm(x, axis=1) - 4) / 1e-3) ** 2), 3))
    assert ring.needs_ladder and ring.record()["complete"]
    assert not searched(pair(2, 1.0)).needs_ladder


def test_a_ridge_that_winds_through_the_prior_is_not_taken_for_noise_about_a_higher_peak():
    search = searched(in_box(lambda x: -((np.sin(6 * x[:, 0] + x[:, 1] ** 2 / 8) / 0.02) ** 2), 2))
    assert search.record()["rough"] == ["ruggedness"] and search.needs_ladder and search.record()["complete"]
    assert search.state.points < 500_000


def test_a_climb_that_the_budget_cuts_short_is_no_mode():
    search, setup, _ = begin(in_box(banana, 8))
    finish(search, setup)
    with np.errstate(all="ignore"), search._climbing(setup) as climbing:
        climbing.start(draws.Starts.at(np.array([[2.0, 9.0] * 4])))
    search.state.busy = True
    assert finish(search, replace(setup, goal=Goal(setup.evaluations()))).record()["optima"] == 1


def test_a_small_budget_is_mostly_left_to_the_sampler():
    record = searched(in_box(banana, 8), goal=Goal(10_000)).record()
    assert record["calls"] < 3000 and record["weighty_modes"] == 1 and not record["complete"]


def test_a_small_budget_goes_to_climbs_once_several_modes_are_known():
    eight = in_box(lambda x: -((x[:, :3] ** 2 - [4, 9, 16]) ** 2).sum(1) - (x[:, 3:] ** 2).sum(1), 8)
    several, one = (searched(model, goal=Goal(30_000)).state for model in (eight, in_box(banana, 8)))
    assert several.weighty_modes == 8 and several.started > 20 and not one.ray_points


def test_a_raised_budget_searches_more():
    search, setup, _ = begin(pair(5, 0.1), goal=Goal(60_000))
    assert finish(search, setup).record()["complete"] and search.discoveries == 1
    search.review(setup)
    assert not search.busy
    search.review(raised := replace(setup, goal=Goal(3_000_000)))
    assert weight_at(finish(search, raised), 3, 0.1) == pytest.approx(0.5, abs=0.05)
    assert search.discoveries == 2


def test_a_surprise_is_climbed_however_dear_a_climb_is():
    search, setup, _ = begin(pair(5, 0.1), goal=Goal(60_000))
    assert finish(search, setup).discoveries == 1
    search.state.climb_calls = 20_000 * search.state.started
    search.review(raised := replace(setup, goal=Goal(3_000_000)))
    assert finish(search, raised).discoveries == 2


def test_a_point_that_the_sampler_hands_over_is_climbed_only_if_no_mode_explains_it():
    search, setup, _ = begin(pair(5, 0.05), goal=Goal(60_000))
    finish(search, setup)
    with np.errstate(all="ignore"):
        search.investigate(setup.evaluate(np.full((1, 5), -2.0)), setup)
        assert not search.busy
        search.investigate(setup.evaluate(np.full((1, 5), 3.05)), setup)
    assert weight_at(finish(search, setup), 3, 0.1) == pytest.approx(0.5, abs=0.05)


def test_neither_checkpoints_nor_the_clock_change_a_search(monkeypatch):
    model, goal = in_box(lambda x: float(banana(x[None])[0]), 2, vectorized=False), Goal(12_000)
    plain = searched(model, goal=goal)
    monkeypatch.setattr(multistart, "SLOW_CALL_SECONDS", 0)
    monkeypatch.setattr(multistart, "STEP_SECONDS", 0)
    search, setup, _ = begin(model, goal=goal)
    with np.errstate(all="ignore"):
        while search.busy:
            search.state = decode(encode(search.state))
            search.advance(setup)
    assert search.record() == plain.record()


def test_good_draws_that_lack_only_the_search_are_called_that_and_the_advice_works(tmp_path):
    model = pair(2, 1.0)
    result = ptmpi.sample(model, max_evaluations=20_000, output=tmp_path, **QUIET)
    verdict = result.verdict
    assert verdict.precise and not (verdict.searched or verdict.converged)
    assert str(result.summary()).startswith("Good draws of the modes found")
    (advice,) = verdict.reasons
    budget = int(advice.partition("max_evaluations=")[2].rstrip("."))
    assert budget <= 75_000
    result = ptmpi.sample(model, max_evaluations=budget, output=tmp_path, **QUIET)
    assert result.converged and result.verdict.ruled_out == pytest.approx(1e-4, rel=0.2)
    assert "any mode that is the highest thing on 0.01" in str(result.summary())


def test_a_local_search_trusts_the_start_and_says_so():
    model, local = pair(8, 0.3), ptmpi.samplers.auto(search="local")
    result = ptmpi.sample(model, local, start=np.full(8, -2.5), ess=400, **QUIET)
    assert result.converged and result.verdict.ruled_out is None
    assert result.info.search["calls"] < 1000
    assert 'No search for other modes was made (search="local")' in str(result.summary())
    with pytest.raises(InputError, match="needs a `start`"):
        ptmpi.sample(model, local, **QUIET)


@pytest.fixture
def random_posterior(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("benchmarks"))
    from random_posteriors import Posterior

    return Posterior


def modes_found(posterior, search):
    return (posterior.membership(search.modes.mean) > 0.5).any(axis=0).sum()


@pytest.mark.parametrize(
    ("number", "budget", "modes"),
    [(1069, 600_000, 2), (1149, 600_000, 4), (1026, 120_000, 4), (1073, 250_000, 3)],
    ids=["by a large batch", "by more starts for several curved modes", "from the prior's middle", "along lines"],
)
def test_the_modes_of_random_posteriors_are_found(number, budget, modes, random_posterior):
    posterior = random_posterior(number)
    assert modes_found(posterior, searched(posterior.model(), goal=Goal(budget, ess=4000))) >= modes


@pytest.mark.parametrize("number", [1377, 1090])
def test_rays_show_a_small_mode_beside_curved_ones(number, random_posterior, monkeypatch):
    posterior, goal = random_posterior(number), Goal(1_500_000, ess=4000)
    assert modes_found(posterior, searched(posterior.model(), number, goal)) == len(posterior.weights)
    monkeypatch.setattr(rays.Rays, "serve", lambda self: False)
    assert modes_found(posterior, searched(posterior.model(), number, goal)) < len(posterior.weights)


@pytest.mark.parametrize("number", [1104, 3087])
def test_the_heaviest_aliases_do_not_hide_the_next(number, random_posterior, monkeypatch):
    posterior, goal = random_posterior(number), Goal(2_000_000, ess=4000)
    assert modes_found(posterior, searched(posterior.model(), number, goal)) == len(posterior.weights)
    monkeypatch.setattr(optima, "RIM", -np.inf)
    assert modes_found(posterior, searched(posterior.model(), number, goal)) < len(posterior.weights)


def test_surprises_that_a_new_mode_uncovers_are_climbed(random_posterior, monkeypatch):
    monkeypatch.setattr(choosing, "CLIMB_SHARE", 0)
    monkeypatch.setattr(choosing, "PATIENCE", 0)
    posterior = random_posterior(620)
    search = searched(posterior.model(), 620)
    assert modes_found(posterior, search) == 5


def test_rankings_take_turns():
    points = draws.Draws.at(np.arange(20.0)[:, None], np.full(20, -1))
    rankings = [starts.Ranking(points, -points.x[:, 0], True, 3), starts.Ranking(points, points.x[:, 0], False)]
    assert sorted(starts.best_in_turn(rankings, 8).x[:, 0]) == [0, 1, 2, 3, 4, 5, 18, 19]


def test_a_ray_fits_any_power_of_the_distance_and_nothing_that_leads_down():
    for power in (0, 1, 2, 4):
        assert rays.misfit(50 * rays.DISTANCES[:, None] ** power) == pytest.approx(0, abs=1e-9)
    assert rays.misfit(50 / rays.DISTANCES[:, None]) == pytest.approx(1)
    assert rays.misfit(50 * (rays.DISTANCES**2 * [0.9, 1, 1])[:, None]) > 3


@pytest.mark.parametrize(("low", "modes"), [(True, 2), (False, 1)])
def test_a_newton_step_reaches_a_mode_that_the_slope_leads_away_from(low, modes, random_posterior):
    posterior = random_posterior(1031)
    search, setup, _ = begin(posterior.model(), goal=Goal(30_000))
    assert modes_found(posterior, finish(search, setup)) == 1
    x = setup.model.draw_prior(300, np.random.default_rng(0))
    x = x[posterior.membership(x)[:, 0] > 0.5][:4]
    setup = replace(setup, goal=Goal(400_000))
    with np.errstate(all="ignore"), search._climbing(setup) as climbing:
        climbing.start(draws.Starts(x, np.full(4, -1), np.full(4, low)))
        while search.state.climbs:
            climbing.advance(search.state.climbs, separately=False)
    assert modes_found(posterior, search) == modes


def test_a_mode_that_was_reached_once_keeps_the_search_going():
    search = searched(pair(4, 0.072))
    assert search.record()["complete"] and search.record()["weighty_modes"] == 2
    assert search.state.optima.arrivals.min() >= 3
    assert 50_000 < search.state.calls < 500_000


def test_even_draws_leave_no_gaps_and_keep_a_joint_prior():
    rng, model = np.random.default_rng(0), in_box(banana, 2)
    # Independent draws would miss one in eight of these discs.
    radius, centres = np.sqrt(7e-5 * 400 / np.pi), rng.uniform(-9, 9, (2000, 2))
    assert np.mean(KDTree(draws.even_prior_draws(30_000, model, rng)).query(centres)[0] > radius) < 0.04
    x = draws.even_prior_draws(1000, in_box(banana, 2, constraints=[("x0", "x1")]), rng)
    assert (x[:, 0] <= x[:, 1]).all()


def test_a_peak_against_a_wall_is_kept_but_confirms_nothing():
    search = searched(in_box(lambda x: np.where(x.sum(1) < -1, log_normal(x, 1, 0.3), -np.inf), 4))
    assert search.needs_ladder and search.record()["complete"]
    assert search.modes.mean[0] == pytest.approx([-0.25] * 4, abs=0.3)


def test_a_run_that_is_paused_in_warm_up_shows_its_modes_as_provisional(tmp_path, interactive):
    calls = itertools.count()

    def log_likelihood(x):
        if len(x) > 1000 and next(calls) == 2:
            signal.raise_signal(signal.SIGUSR1)
        return log_normal(x, [3.0, -2.0], np.array([0.5, 0.01]))

    result = ptmpi.sample(in_box(log_likelihood, 2), output=tmp_path, **QUIET)
    assert result.status == "paused" and not result.converged
    (mode,) = ptmpi.load(tmp_path).info.search["modes"]
    assert mode["peak"] == pytest.approx([3, -2], abs=0.05) and mode["sd"] == pytest.approx([0.5, 0.01], rel=0.05)
    assert "Provisional modes" in str(result.summary())


def test_a_run_of_format_1_is_judged_by_its_round_trips(tmp_path):
    result = ptmpi.load(format_1_runs.copy("auto_finished", tmp_path))
    assert result.verdict.searched and result.verdict.ruled_out is None
    assert result.converged == result.verdict.precise
