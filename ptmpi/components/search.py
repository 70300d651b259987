"""The search for components that births from the prior would seldom hit, such as a planet's narrow period.

Each step takes one cold walker, adds many trial components to it one at a time, and climbs from the best. The peaks
that it finds become birth proposals, so it is still the Markov chain that decides whether they are real.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ptmpi.components import probes
from ptmpi.components.blocks import Block, blocks_of, wrapped
from ptmpi.components.climbs import Peaks, climb
from ptmpi.components.local_moves import Amplitude
from ptmpi.components.normals import Terms, roots
from ptmpi.components.solutions import Solution, best_pair, climb_whole
from ptmpi.core.layout import Layout
from ptmpi.core.parts import RoundReport, Search, Setup
from ptmpi.core.points import Points
from ptmpi.model import Model
from ptmpi.storage.search_record import SearchRecord
from ptmpi.tempering.starts import Start

SURVEY_DRAWS = 256
# In a step: components from the prior, known ones with some fields drawn afresh, and climbs.
PRIOR_TRIALS, VARIED_TRIALS, CLIMBS = 2500, 1000, 8
# Pairs of components, in a step that starts from a cold walker.
PAIR_TRIALS = 8000
# The share of the budget that the search may take, and the fewest steps that it should make of that.
BUDGET_SHARE, LEAST_STEPS = 0.3, 12
# Since the last new component, the prior's trials must number this many, and put this many on the narrowest peaks.
LEAST_TRIALS, HITS, NARROW_QUANTILE = 15_000, 10, 0.03
# A peak that gains fewer nats than this says nothing about how narrow components are.
TELLING_GAIN = 2.0
# A width of 1 in the block's coordinates, on either side of a peak, holds this share of the prior.
PRIOR_SHARE_PER_WIDTH = 0.6
# Of the posterior odds for a peak's component: from which on it is news, and below which it is forgotten.
NEWS_ODDS, LEAST_ODDS = 1.0, 1e-3
MOST_PEAKS, MOST_BASES = 24, 32
# One step in so many takes a component away first, and so looks for its aliases.
REPLACING_EVERY = 4
# So many components in a row are added against the odds. A whole solution is news from these odds on.
MOST_FORCED, SOLUTION_ODDS, MOST_SOLUTIONS = 3, 0.05, 3
# For a run that is given only a number of draws.
DEFAULT_BUDGET = 5_000_000


def budget_of(setup: Setup) -> float:
    return setup.goal.evaluations if np.isfinite(setup.goal.evaluations) else DEFAULT_BUDGET


@dataclass
class Findings:
    """For one kind of component."""

    # Their weights are their odds, up to 1.
    peaks: Terms
    amplitude: Amplitude | None
    # Since the last new component.
    trials: int = 0
    # For each telling peak, the share of the prior that its two narrowest directions leave.
    basins: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def lacking(self) -> float:
        narrow = np.quantile(self.basins, NARROW_QUANTILE) if len(self.basins) else 1.0
        return max(0, max(LEAST_TRIALS, HITS / narrow) - self.trials)


@dataclass
class Progress:
    survey_x: np.ndarray
    survey_log_likelihood: np.ndarray
    kinds: list[Findings]
    # Positions of the cold chain, and the one that is being built up by the components just found.
    bases: np.ndarray
    grown: np.ndarray | None = None
    # How many of the components in `grown` were added against the odds.
    forced: int = 0
    # Whole solutions that the cold chain has not reached; and its highest log likelihood and heaviest solution.
    solutions: list[Solution] = field(default_factory=list)
    highest: float = -np.inf
    heaviest: float = -np.inf
    calls: int = 0
    steps: int = 0
    climbs: int = 0
    news: int = 0
    # The count of calls at which the search makes way for the next round.
    until: float = 0.0
    budget: float = 0.0


class ComponentSearch(Search):
    state: Progress

    def __init__(self, local: bool) -> None:
        self.local = local

    def bind(self, model: Model) -> None:
        self._all_blocks, self._ndim = blocks_of(model), model.ndim
        self.blocks = [block for block in self._all_blocks if block.kind]

    def prepare(self, setup: Setup) -> None:
        survey = setup.feasible_draws(SURVEY_DRAWS, "survey")
        kinds = []
        for block in self.blocks:
            probes.check_at_start(block, survey.x, setup)
            kinds.append(
                Findings(Terms.standard(block.ndim).take(slice(0)), probes.find_amplitude(block, survey.x, setup))
            )
        self.state = Progress(survey.x.copy(), survey.log_likelihood.copy(), kinds, survey.x[:0].copy())

    @property
    def survey(self) -> Points:
        """Draws from the prior, with their log likelihoods."""
        state = self.state
        table = np.column_stack([state.survey_x, state.survey_log_likelihood, np.zeros(len(state.survey_x))])
        return Points(table, self._ndim, 0)

    @property
    def wants_more(self) -> bool:
        state = self.state
        return not self.local and state.calls < state.budget and any(kind.lacking for kind in state.kinds)

    @property
    def busy(self) -> bool:
        return self.wants_more and (self.state.calls < self.state.until or self.state.grown is not None)

    def follow(self, report: RoundReport, setup: Setup) -> None:
        cold, state = report.history.x[-1, report.layout.of_chain(0)], self.state
        state.bases, state.budget = cold[:MOST_BASES].copy(), BUDGET_SHARE * budget_of(setup)
        state.highest = float(report.history.log_likelihood[:, report.layout.of_chain(0)].max())
        state.solutions = [each for each in state.solutions if each.log_likelihood > state.highest]
        state.until = state.calls + 2 * report.evaluations
        if self.wants_more:
            # A peak that walkers have not taken up makes way for new ones.
            for kind in state.kinds:
                kind.peaks = kind.peaks._replace(weight=kind.peaks.weight / 2)

    def review(self, setup: Setup) -> None:
        if len(self.state.bases):
            self.state.budget = self.state.until = BUDGET_SHARE * budget_of(setup)

    def advance(self, setup: Setup) -> None:
        state, before = self.state, setup.evaluations()
        rng = setup.random.independent("component search", state.steps)
        lacking = [number for number, kind in enumerate(state.kinds) if kind.lacking]
        block, kind = self.blocks[number := rng.choice(lacking)], state.kinds[number]
        base = rng.choice(state.bases) if state.grown is None else state.grown
        replacing = state.grown is None and state.steps % REPLACING_EVERY == REPLACING_EVERY - 1
        effort = min(1, state.budget / (LEAST_STEPS * (PRIOR_TRIALS + VARIED_TRIALS)))
        step = _Step(block, base, replacing, effort, setup, rng)
        known = _components(block, state.bases)
        peaks = step.climbed(np.vstack([known, kind.peaks.mean]))
        kind.trials += step.counted_trials
        is_news, best = self._take_in(kind, step, peaks, known)
        if state.grown is None and effort > 1 / 2 and block.counts(base) + 2 <= block.most:
            pair = best_pair(block, base, int(effort * PAIR_TRIALS), setup, rng)
            if pair is not None and (solution := climb_whole(self._all_blocks, pair, setup)):
                self._weigh(solution)
        state.grown = best if is_news or best is None else self._look_ahead(base, best, step, setup)
        state.forced = 0 if is_news or state.grown is None else state.forced + 1
        state.steps, state.climbs = state.steps + 1, state.climbs + len(peaks.u)
        state.calls += setup.evaluations() - before

    def _take_in(
        self, kind: Findings, step: "_Step", peaks: Peaks, known: np.ndarray
    ) -> tuple[bool, np.ndarray | None]:
        """Returns whether a peak is news, and the position with that peak's component in it, or else the best's."""
        news, gains, log_odds = None, *step.gains_and_log_odds(peaks)
        seen = known[:0]
        for index in np.argsort(-log_odds):
            u, covariance, odds = peaks.u[index], peaks.covariance[index], np.exp(min(log_odds[index], 0))
            if _lie_on(seen, u, covariance, step.block).any():
                continue
            seen = np.vstack([seen, u])
            if gains[index] > TELLING_GAIN:
                widths = np.sqrt(2 * gains[index] * np.abs(np.linalg.eigvalsh(covariance)[:2]))
                kind.basins = np.append(kind.basins, np.clip(PRIOR_SHARE_PER_WIDTH * widths, 1e-12, 1).prod())
            if not odds > LEAST_ODDS:
                continue
            # A broad peak does not stand for the narrow ones that lie on it.
            same = _lie_on(kind.peaks.mean, u, covariance, step.block)
            same &= roots(kind.peaks.covariance)[2] < roots(covariance)[2] + step.block.ndim
            kind.peaks = kind.peaks.take(~same).joined(Terms(np.array([odds]), u[None], covariance[None]))
            is_known = same.any() or _lie_on(known, u, covariance, step.block).any()
            if odds >= NEWS_ODDS and not is_known and not self.state.forced:
                kind.trials, self.state.news = 0, self.state.news + 1
                news = index if news is None else news
        kind.peaks = kind.peaks.take(np.argsort(kind.peaks.weight, kind="stable")[-MOST_PEAKS:])
        if not len(gains):
            return False, None
        return news is not None, step.with_components(peaks.u[[gains.argmax() if news is None else news]])[0]

    def _look_ahead(self, base: np.ndarray, grown: np.ndarray, step: "_Step", setup: Setup) -> np.ndarray | None:
        """Let all else make room for a component that is not news by itself. Returns the position to go on from."""
        state = self.state
        if step.replaces or step.effort < 1 / 2 or not (solution := climb_whole(self._all_blocks, grown, setup)):
            return None
        if not state.forced and (plain := climb_whole(self._all_blocks, base, setup)):
            state.heaviest = max(state.heaviest, plain.log_mass)
        self._weigh(solution)
        has_room = step.block.counts(solution.x) < step.block.most
        return solution.x if has_room and state.forced + 1 < MOST_FORCED else None

    def _weigh(self, solution: Solution) -> None:
        state = self.state
        # To be news twice, it must outweigh the last.
        needed = max([state.heaviest + np.log(SOLUTION_ODDS), *(each.log_mass + 1 for each in state.solutions)])
        if solution.log_likelihood > state.highest and solution.log_mass > needed:
            state.solutions, state.news = [*state.solutions[1 - MOST_SOLUTIONS :], solution], state.news + 1

    def record(self) -> dict[str, Any] | None:
        state = self.state
        if not isinstance(state, Progress):
            return None
        lacking, trials = sum(kind.lacking for kind in state.kinds), min(kind.trials for kind in state.kinds)
        # A region that holds a share v of the prior escapes N draws with probability exp(-Nv), which is 5% at Nv = 3.
        bound = 3 / max(trials, 3)
        record = SearchRecord(
            local=self.local,
            complete=not lacking,
            needs_ladder=True,
            lacks_points=bool(lacking),
            rough=[],
            calls=state.calls,
            prior_draws=trials,
            climbs=state.climbs,
            optima=sum(len(kind.basins) for kind in state.kinds),
            weighty_modes=0,
            bound=bound,
            prominent_bound=bound,
            budget_needed=int((state.calls + 3 * lacking) / BUDGET_SHARE),
            modes=[],
        )
        return asdict(record)


def _components(block: Block, x: np.ndarray) -> np.ndarray:
    slots = block.read(x)
    return block.forward(slots.values[slots.used])[0]


def _lie_on(points: np.ndarray, peak: np.ndarray, covariance: np.ndarray, block: Block) -> np.ndarray:
    white = wrapped(points - peak, block.period) @ roots(covariance)[1]
    return (white**2).sum(axis=1) < 4 + 3 * block.ndim


class _Step:
    """One position, with a slot for trial components: a new slot, or that of a component which they replace."""

    def __init__(
        self, block: Block, x: np.ndarray, replacing: bool, effort: float, setup: Setup, rng: np.random.Generator
    ) -> None:
        self.block, self._setup, self._rng, self._x = block, setup, rng, x.copy()
        # A small budget makes smaller steps.
        self.effort = effort
        self._original = setup.evaluate(x[None])[0]
        count = int(block.counts(x))
        self._is_full, self.replaces = count == block.most, count == block.most or (replacing and count > 0)
        self._slot = int(rng.integers(count)) if self.replaces else count
        self._x[block.count_column] += not self.replaces
        self._floor, self.counted_trials = float(self._original.log_likelihood), 0

    def with_components(self, u: np.ndarray) -> np.ndarray:
        x = np.tile(self._x, (len(u), 1))
        x[:, self.block.columns[self._slot]] = self.block.backward(u)[0]
        return x

    def _log_density(self, u: np.ndarray) -> np.ndarray:
        """Of the posterior, in the trial component's coordinates."""
        return np.fmax(self._setup.evaluate(self.with_components(u)).log_density() - self.block.backward(u)[1], -np.inf)

    def climbed(self, known: np.ndarray) -> Peaks:
        effort = self.effort
        block, rng, fresh = self.block, self._rng, 1 + int(effort * PRIOR_TRIALS)
        varied = int(effort * VARIED_TRIALS) * (len(known) > 0)
        u = block.forward(block.prior.draw(fresh + varied, rng))[0]
        if varied:
            if self.replaces:
                known = block.forward(self._x[None, block.columns[self._slot]])[0]
            keeping = rng.integers(max(1, block.ndim // 2), max(2, block.ndim), size=(varied, 1))
            kept = rng.random((varied, block.ndim)).argsort(axis=1) < keeping
            u[fresh:] = np.where(kept & (block.ndim > 1), rng.choice(known, varied), u[fresh:])
        log_likelihood = self._setup.evaluate(self.with_components(u)).log_likelihood
        self.counted_trials = fresh if self._is_full or not self.replaces else 0
        if self.replaces:
            # What the state is worth without the component, as nearly as the trials can tell.
            self._floor = min(self._floor, float(np.quantile(log_likelihood[:fresh], 0.8, method="higher")))
        climbs = max(1, round(effort * CLIMBS / 2))
        starts = np.append(
            np.argsort(-log_likelihood[:fresh])[:climbs], fresh + np.argsort(-log_likelihood[fresh:])[:climbs]
        )
        starts = u[starts[log_likelihood[starts] > -np.inf]]
        return climb(self._log_density, starts, self._log_density(starts))

    def gains_and_log_odds(self, peaks: Peaks) -> tuple[np.ndarray, np.ndarray]:
        """Each peak's rise in log likelihood, and the odds of the position with it, by Laplace's approximation."""
        block, original = self.block, self._original
        log_likelihood = self._setup.evaluate(self.with_components(peaks.u)).log_likelihood
        values, log_jacobian = block.backward(peaks.u)
        log_volume = block.prior.log_density(values) - log_jacobian - roots(peaks.covariance)[2]
        gains = log_likelihood - self._floor
        if self.replaces:
            # The replaced component is taken to be as narrow as this one, and was not at its top.
            return gains, np.minimum(gains + log_volume, log_likelihood - original.log_likelihood - block.ndim / 2)
        # The new component could have been in any slot.
        return gains, peaks.value - roots(peaks.covariance)[2] - original.log_density() + np.log(self._slot + 1)


@dataclass(eq=False)
class SurveyStart(Start):
    """Draws from the prior, the better ones for the colder chains. So replicas start apart, at various counts."""

    search: ComponentSearch

    def points(self, setup: Setup, layout: Layout) -> Points:
        survey = self.search.survey
        order = np.argsort(-survey.log_likelihood, kind="stable")
        rank = np.linspace(0, 1, layout.walkers, endpoint=False) ** 2 * len(order) + np.arange(layout.walkers) / 4
        return setup.evaluate(survey.x[order[rank.astype(int) % len(order)]])
