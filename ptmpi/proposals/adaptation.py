"""Learning the cold chain's proposal, by adaptive importance sampling and from the chains' draws."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, Search, Setup
from ptmpi.core.points import Points
from ptmpi.kernels.peaks import nearest_modes, weighty_modes
from ptmpi.model import Model
from ptmpi.proposals.archive import ChainDraws, Evaluated, ImportanceArchive, Weighted
from ptmpi.proposals.assessment import UNREACHED, assessed, lack_a_mode
from ptmpi.proposals.density import Fit, Terms
from ptmpi.proposals.em import expect
from ptmpi.proposals.fit import refitted
from ptmpi.proposals.fitting import IDENTITY, heavy_dof, unrolled
from ptmpi.proposals.limits import (
    ENOUGH_POINTS,
    FOLDS,
    LEAST_DRAWS,
    MOST_DRAWS,
    MOST_HOT_DRAWS,
    least_draws,
    most_components,
)
from ptmpi.proposals.mixture import Components
from ptmpi.proposals.ridges.fit import networks_of
from ptmpi.search import ModeSearch
from ptmpi.search.symmetry import relabellings
from ptmpi.transforms import Reparameterisation

# With more parameters, no run has the draws for a covariance, and importance sampling cannot improve on the search.
MOST_DENSE_PARAMETERS = 128
# Each batch is as large as this share of all before.
BATCH_GROWTH = 0.7
# It takes this many batches to correct Laplace's approximation, to see how well that went, and to probe the tails.
LEAST_BATCHES = 3
# Importance sampling is left to the chains after this many batches that yield less than this share of effective draws.
POOR_BATCHES, POOR_EFFICIENCY = 5, 0.02
# If the correlation time falls toward this as calls^-a, a run is cheapest when learning has taken a times the calls
# that the excess will cost. As for any squared error of an estimate, a is 1.
BEST_TIME = 1.25
# Learning never gets more of a budget.
MOST_LEARNING_SHARE = 0.35
# With more than `MOST_DENSE_PARAMETERS`, only centres and widths are learned, and a is this.
SLOW_LEARNING_RATE = 0.25
# New modes are weighty if they add this share to the mass of the known ones. On a comb, light ones never stop coming.
MUCH_MASS = 0.02
# This many of the points with the largest p/q are shown to the search, and this share of the next batch is drawn
# about them, at these multiples of the fit's width, since they may lie on a narrower peak.
MOST_NEWS, NEWS_WEIGHT, NEWS_SCALES = 8, 0.2, (0.7, 0.1)


@dataclass
class Learning:
    archive: ImportanceArchive = field(default_factory=ImportanceArchive)
    fit: Fit | None = None
    # The search's count of weighty modes that the fit has taken in; -1 until the search has first finished.
    discoveries: int = -1
    # How often those have added much to the modes' mass by Laplace's estimates, and the log of that mass then.
    weighty_finds: int = 0
    log_mass: float = -np.inf
    # Made for learning, in batches and in rounds of warm-up.
    calls: int = 0
    # What the next step is to do.
    draws_next: bool = False
    fits_next: bool = False
    # Batches: drawn so far, their calls, those still owed, and the poor ones still allowed.
    batches: int = 0
    batch_calls: int = 0
    owed: int = 0
    poor_left: int = 0
    # The size that an owed batch has even when the budget is spent.
    granted: int = 0
    # Of the latest batch, effective draws for each point drawn.
    efficiency: float = 0.0
    # From the weights before the latest fit: see `Assessment`; and the effective draws that the fit had.
    time: float = np.inf
    tail_time: float = np.inf
    unreached_share: float = 0.0
    effective_size: float = 0.0
    # Positions, if any, that the proposal did not reach and where p/q was largest.
    news: np.ndarray | None = None
    # Learning goes on to these calls whatever the weights foresee, if sampling has shown that it was too slow.
    least_calls: float = 0.0


def calls_to_goal(time: float, setup: Setup) -> float:
    """The cold chain's calls for the effective size or the draws that were asked for; infinite if neither was."""
    return min(setup.goal.ess * time, setup.goal.draws * setup.replicas)


@dataclass(eq=False)
class ProposalLearner(Search):
    """Lets the search finish, then draws batches from the proposal and refits it, while that repays its cost.

    The chains' draws join the archive after each round. They do the learning where importance sampling cannot.
    """

    search: ModeSearch
    state: Learning = field(init=False)

    def bind(self, model: Model) -> None:
        self.space, self._ndim = Reparameterisation(model), model.ndim
        self.is_dense = model.ndim <= MOST_DENSE_PARAMETERS

    def prepare(self, setup: Setup) -> None:
        self.state = Learning()

    @property
    def busy(self) -> bool:
        state = self.state
        has_work = state.draws_next or state.fits_next
        return self.search.busy or has_work or state.discoveries != self.search.discoveries

    def advance(self, setup: Setup) -> None:
        state = self.state
        if self.search.busy:
            self.search.advance(setup)
        elif state.discoveries != self.search.discoveries:
            self._take_in_modes(setup)
        else:
            # The search may have spent the calls since this batch was planned.
            if state.draws_next and self._batch_size(setup) > 0:
                self._draw_batch(setup)
            self._refit(setup)
            state.fits_next, state.draws_next = False, self._wants_batch(setup)

    def follow(self, report: RoundReport, setup: Setup) -> None:
        self.search.follow(report, setup)
        self.take_in_draws(report)

    def review(self, setup: Setup) -> None:
        self.search.review(setup)

    def take_in_draws(self, report: RoundReport) -> None:
        state = self.state
        state.archive.chains = ChainDraws.of(
            report, ENOUGH_POINTS if networks_of(state.fit) else MOST_DRAWS, MOST_HOT_DRAWS
        )
        state.fits_next = self.is_dense
        if not self.importance_sampling_works:
            # Poor batches add little to the chains' draws, and each one's proposal must be evaluated at them all.
            state.archive.keep_latest(1)
        if report.acceptance["independent"][0] > POOR_EFFICIENCY:
            state.poor_left = max(state.poor_left, 1)

    @property
    def importance_sampling_works(self) -> bool:
        return self.state.efficiency > POOR_EFFICIENCY

    @property
    def least_acceptance(self) -> float:
        """Of independent draws, as the weights foresee it. A measured rate may be that of an earlier fit."""
        return 2 / (1 + self.state.time) * self.importance_sampling_works

    def budget(self, setup: Setup) -> float:
        """The calls that learning and further sampling have between them."""
        return setup.goal.evaluations - setup.evaluations() + self.state.calls

    def calls_due(self, time: float, setup: Setup, sampled: int = 0) -> float:
        """The further calls that learning deserves at this correlation time, after `sampled` calls of sampling."""
        sampling = min(max(0, calls_to_goal(time, setup) - sampled), setup.goal.evaluations - setup.evaluations())
        rate = 1 if self.is_dense else SLOW_LEARNING_RATE
        wanted = min(rate * sampling * (1 - BEST_TIME / time), MOST_LEARNING_SHARE * self.budget(setup))
        return wanted - self.state.calls

    def unreached_share(self, fit: Fit) -> float | None:
        """Of the posterior as the archive now has it, what a proposal does not reach; None if batches are owed."""
        weighted = self.state.archive.weighted(self.space)
        if weighted is None or self.state.owed:
            return None
        return assessed(fit, weighted, self.space).unreached_share

    def has_mode_without(self, draws: np.ndarray, model: Model) -> bool:
        """Whether the archive gives weight to one of the search's modes that these positions all but lack."""
        modes, weighted = weighty_modes(self.search), self.state.archive.weighted(self.space)
        # Along a ridge every climb ends on an optimum of its own.
        if weighted is None or (networks_of(self.state.fit) and self.search.state.crowded):
            return False
        return lack_a_mode(nearest_modes(modes, draws, model), nearest_modes(modes, weighted.points.x, model), weighted)

    def weigh_again(self, batches: int = LEAST_BATCHES, granted_calls: int = 0) -> None:
        """Owe the batches that it takes to fit and weigh a new part of the posterior."""
        state = self.state
        state.owed, state.poor_left, state.granted = batches, POOR_BATCHES, max(state.granted, granted_calls // batches)

    @property
    def has_draws_enough(self) -> bool:
        """A fit that lacks places needs no more draws of the rest, but more steps into those."""
        return self.state.effective_size >= MOST_DRAWS and not self.lacks_places

    @property
    def lacks_places(self) -> bool:
        """Whether walkers that stick where the fit does not reach add more than a scan to the correlation time."""
        return 2 * UNREACHED * self.state.unreached_share > 1

    def _take_in_modes(self, setup: Setup) -> None:
        state = self.state
        state.discoveries = self.search.discoveries
        log_mass = float(np.logaddexp.reduce(self.search.modes.log_masses()))
        # Along a ridge every climb ends on an optimum of its own, whose mass the networks hold already.
        is_more = log_mass > state.log_mass + MUCH_MASS and not (networks_of(state.fit) and self.search.state.crowded)
        if is_weighty := is_more or (state.fit is None and self.is_dense):
            state.weighty_finds, state.log_mass = state.weighty_finds + 1, log_mass
        if not self.is_dense:
            return
        # The prior joins in, for Laplace's approximations are untested.
        modes = self.modes(evened=True)
        cut = self.space.quiet_cut(modes.mean) if state.fit is None else state.fit.cut
        new = Terms(IDENTITY, unrolled(modes, cut, self.space), heavy_dof(self._ndim))
        state.fit = state.fit._replace(terms=[*state.fit.terms, new]) if state.fit else Fit([new], cut, new.components)
        self.weigh_again(LEAST_BATCHES if is_weighty else 1)
        state.draws_next = self._wants_batch(setup)

    def modes(self, evened: bool = False) -> Components:
        """Laplace's approximations. The last component is the prior's, which is kept if `evened` or alone."""
        modes = self.search.modes.tempered(1.0, 2 * most_components(self._ndim), evened)
        kept = modes.weight > 1e-12
        kept[-1] = evened or len(kept) == 1
        return modes.take(kept)

    def _batch_size(self, setup: Setup) -> int:
        """The first gives each training fold the draws for a shape. Batches grow while they are of use."""
        state, least, budget = self.state, (FOLDS - 1) * least_draws(self._ndim), self.budget(setup)
        size = max(least, BATCH_GROWTH * state.batch_calls)
        if state.owed:
            # What is owed is paid even when learning has had its share.
            size = min(size, max(least, ENOUGH_POINTS))
            return max(int(min(size, MOST_LEARNING_SHARE * (budget - state.calls) / LEAST_BATCHES)), state.granted)
        return int(min(size, MOST_LEARNING_SHARE * budget - state.calls))

    def _wants_batch(self, setup: Setup) -> bool:
        """Large batches alternate with rounds, for the chains' local moves find tails that batches never reach."""
        state = self.state
        waits = state.draws_next and state.calls > MOST_DRAWS and not state.owed
        return not waits and self.deserves_batch(setup)

    def deserves_batch(self, setup: Setup) -> bool:
        state, size = self.state, self._batch_size(setup)
        if size < LEAST_DRAWS * FOLDS or not (state.poor_left or self.importance_sampling_works):
            return False
        # A run that stops by its effective size lasts as long as its slowest tail needs, chance included.
        time = state.tail_time if np.isfinite(setup.goal.ess) else state.time
        # That figure is from before the last fit, which had more calls to go by.
        time = BEST_TIME + (time - BEST_TIME) / (1 + BATCH_GROWTH)
        due = 0 if self.has_draws_enough else self.calls_due(time, setup)
        return state.owed > 0 or max(due, state.least_calls - state.calls) > size / 2

    def _draw_batch(self, setup: Setup) -> None:
        state, size = self.state, self._batch_size(setup)
        assert state.fit
        wider = self._widened(state.fit)
        if state.news is not None:
            total = sum(each.weight for each in wider.terms)
            wider.terms.append(self._about(state.news, wider).weighted(total * NEWS_WEIGHT / (1 - NEWS_WEIGHT)))
        rng = setup.random.independent("batch", state.batches)
        points = setup.evaluate(wider.draw(size, self.space, rng))
        if networks_of(state.fit):
            # Each batch's proposal must be evaluated at every point, and these proposals are costly and alike.
            state.archive.keep_latest(1)
        state.efficiency = state.archive.add(points, wider, self.space, rng) / size
        state.calls += size
        state.batches, state.owed = state.batches + 1, max(0, state.owed - 1)
        if self.importance_sampling_works:
            state.batch_calls += size
        else:
            state.poor_left = max(0, state.poor_left - 1)

    def _widened(self, fit: Fit) -> Fit:
        """With heavier tails and more even weights, so that a batch sees beyond the fit."""
        terms = [each.weighted(np.sqrt(each.components.weight)) for each in fit.terms]
        return fit._replace(terms=[each._replace(dof=min(each.dof, heavy_dof(self._ndim))) for each in terms])

    def _about(self, x: np.ndarray, fit: Fit) -> Terms:
        """Terms centred on these positions and shaped like the nearest of the mixture (Raftery & Bao 2010)."""
        u = self.space.forward(x, fit.cut)[0]
        root = fit.plain.root[expect(fit.plain, u)[1].argmax(axis=0)]
        roots = np.concatenate([root * scale for scale in NEWS_SCALES])
        return Terms(
            IDENTITY, Components(np.ones(len(roots)), np.tile(u, (len(NEWS_SCALES), 1)), roots), heavy_dof(self._ndim)
        )

    def _refit(self, setup: Setup) -> None:
        state = self.state
        assert state.fit
        if (weighted := state.archive.weighted(self.space)) is None:
            return
        overall_time, tail_time, unreached_share, log_ratio = assessed(state.fit, weighted, self.space)
        # The slowest of many tails is too slow by chance.
        time = float(np.sqrt(overall_time * tail_time))
        self._note_news(weighted.points, log_ratio, setup)
        # A round's draws are worth a fit of their own only if they show places that the last fit did not know of.
        if state.draws_next or time > state.time or not self.importance_sampling_works:
            state.time, state.tail_time, state.effective_size = time, tail_time, weighted.effective_size
            state.unreached_share = unreached_share
            rng = setup.random.independent("fit", state.batches)
            weighted = self._relabelled(weighted, rng)
            state.fit = refitted(state.fit, weighted, self.modes(), self.search.funnels, self.space, setup.spread, rng)

    def _relabelled(self, weighted: Weighted, rng: np.random.Generator) -> Weighted:
        """A relabelled point is as good as the point, and teaches the fit that label-switched modes weigh the same."""
        orders, points = relabellings(self.search.symmetries, rng), weighted.points
        if not len(orders):
            return weighted
        x = np.take_along_axis(points.x, orders[rng.integers(len(orders), size=len(points.x))], axis=1)
        return weighted._replace(points=points._replace(x=x))

    def _note_news(self, points: Evaluated, log_ratio: np.ndarray, setup: Setup) -> None:
        # A walker that stuck has left many copies of one point.
        rows = np.unique(-log_ratio, return_index=True)[1][:MOST_NEWS]
        rows = rows[log_ratio[rows] > np.log(UNREACHED)]
        self.state.news = points.x[rows] if len(rows) else None
        if len(rows):
            table = np.column_stack([points.x[rows], points.log_likelihood[rows], points.log_prior[rows]])
            self.search.investigate(Points(table, self._ndim, 0), setup)
