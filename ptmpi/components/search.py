"""The search for components that births from the prior would seldom hit, such as a planet's narrow period.

Each step takes one cold walker, adds many trial components to it one at a time, and climbs from the best. The peaks
that it finds become birth proposals, so it is still the Markov chain that decides whether they are real.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ptmpi.components import probes
from ptmpi.components.blocks import Block, blocks_of, wrapped
from ptmpi.components.climbs import Peaks
from ptmpi.components.local_moves import Amplitude
from ptmpi.components.normals import Terms, roots
from ptmpi.components.ordinary_search import OrdinarySearch
from ptmpi.components.solutions import Solution, best_pair, climb_whole
from ptmpi.components.trials import PRIOR_TRIALS, VARIED_TRIALS, Trials, copies
from ptmpi.core.layout import Layout
from ptmpi.core.parts import RoundReport, Search, Setup
from ptmpi.core.points import Points
from ptmpi.model import Model
from ptmpi.storage.search_record import SearchRecord
from ptmpi.tempering.starts import Start

SURVEY_DRAWS = 256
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
# With several kinds, each is also tried in the place of the others' components, this many times for each other trial.
EXCHANGE_SHARE = 0.3
# Walkers have found something by themselves if this quantile of their log likelihoods lies so many nats above all
# that they had when the count of trials began.
RISEN_QUANTILE, RISEN_NATS = 0.9, 2.0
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
    exchange_share: float
    # Since the last new component.
    trials: int = 0
    exchange_trials: int = 0
    # For each telling peak, the share of the prior that its two narrowest directions leave.
    basins: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def needed(self) -> float:
        narrow = np.quantile(self.basins, NARROW_QUANTILE) if len(self.basins) else 1.0
        return max(LEAST_TRIALS, HITS / narrow)

    @property
    def lacking(self) -> float:
        needed = self.needed
        return max(0, needed - self.trials) + max(0, self.exchange_share * needed - self.exchange_trials)


@dataclass
class Progress:
    survey_x: np.ndarray
    survey_log_likelihood: np.ndarray
    kinds: list[Findings]
    # Positions of the cold chain, and the one that is being built up by the components just found.
    bases: np.ndarray
    grown: np.ndarray | None = None
    # The position whose components the search of the ordinary parameters holds, and the modes that it has found.
    held: np.ndarray | None = None
    ordinary_peaks: Terms | None = None
    # How many of the components in `grown` were added against the odds.
    forced: int = 0
    # Whole solutions that the cold chain has not reached; and its highest log likelihood and heaviest solution.
    solutions: list[Solution] = field(default_factory=list)
    highest: float = -np.inf
    heaviest: float = -np.inf
    # Its highest log likelihood in the first round after the last new component; None until that round has been made.
    level: float | None = None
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
        self.local, self.ordinary = local, OrdinarySearch()

    def bind(self, model: Model) -> None:
        self._all_blocks, self._ndim = blocks_of(model), model.ndim
        self.blocks = [block for block in self._all_blocks if block.kind]
        self._searches_ordinary = not self.local and len(self.blocks) < len(self._all_blocks)
        if self._searches_ordinary:
            self.ordinary.bind_block(model, self._all_blocks[-1])

    def prepare(self, setup: Setup) -> None:
        survey = setup.feasible_draws(SURVEY_DRAWS, "survey")
        kinds = []
        for block in self.blocks:
            probes.check_at_start(block, survey.x, setup)
            peaks, amplitude = Terms.standard(block.ndim).take(slice(0)), probes.find_amplitude(block, survey.x, setup)
            kinds.append(Findings(peaks, amplitude, EXCHANGE_SHARE * (len(self.blocks) > 1)))
        self.state = Progress(survey.x.copy(), survey.log_likelihood.copy(), kinds, survey.x[:0].copy())

    @property
    def survey(self) -> Points:
        """Draws from the prior, with their log likelihoods."""
        state = self.state
        table = np.column_stack([state.survey_x, state.survey_log_likelihood, np.zeros(len(state.survey_x))])
        return Points(table, self._ndim, 0)

    def peaks_of(self, number: int) -> Terms:
        """Of one block, for its proposals."""
        if self._all_blocks[number].kind:
            return self.state.kinds[number].peaks
        return self.state.ordinary_peaks or Terms.standard(self._all_blocks[number].ndim).take(slice(0))

    @property
    def _lacks_trials(self) -> bool:
        return any(kind.lacking for kind in self.state.kinds)

    @property
    def _ordinary_is_due(self) -> bool:
        """They wait for the components, beside which a faint mode may not show."""
        is_first = self._searches_ordinary and not self.ordinary.has_begun and not self._lacks_trials
        return is_first or self.ordinary.busy

    @property
    def wants_more(self) -> bool:
        state = self.state
        return self._ordinary_is_due or (not self.local and state.calls < state.budget and self._lacks_trials)

    @property
    def busy(self) -> bool:
        state = self.state
        return self._ordinary_is_due or (self.wants_more and (state.calls < state.until or state.grown is not None))

    def follow(self, report: RoundReport, setup: Setup) -> None:
        cold, state = report.history.x[-1, report.layout.of_chain(0)], self.state
        state.bases, state.budget = cold[:MOST_BASES].copy(), BUDGET_SHARE * budget_of(setup)
        state.highest = float(report.history.log_likelihood[:, report.layout.of_chain(0)].max())
        state.solutions = [each for each in state.solutions if each.log_likelihood > state.highest]
        state.until = state.calls + 2 * report.evaluations
        if self.walkers_have_risen(report):
            self._count_afresh()
        state.level = state.highest if state.level is None else state.level
        if self.wants_more:
            # A peak that walkers have not taken up makes way for new ones.
            for kind in state.kinds:
                kind.peaks = kind.peaks._replace(weight=kind.peaks.weight / 2)

    def walkers_have_risen(self, report: RoundReport) -> bool:
        """If so, they may hold a component that the other kinds have not been offered."""
        level, cold = self.state.level, report.history.log_likelihood[:, report.layout.of_chain(0)]
        has_rivals = len(self.blocks) > 1 and not self.local
        return has_rivals and level is not None and bool(np.quantile(cold, RISEN_QUANTILE) > level + RISEN_NATS)

    def review(self, setup: Setup) -> None:
        if len(self.state.bases):
            self.state.budget = self.state.until = BUDGET_SHARE * budget_of(setup)
        if self.ordinary.has_begun and not self.ordinary.state.complete:
            self.ordinary.review(self._given_components(setup))

    def advance(self, setup: Setup) -> None:
        if self._ordinary_is_due:
            self._search_ordinary(setup)
            return
        state, before = self.state, setup.evaluations()
        rng = setup.random.independent("component search", state.steps)
        lacking = [number for number, kind in enumerate(state.kinds) if kind.lacking]
        block, kind = self.blocks[number := rng.choice(lacking)], state.kinds[number]
        base = rng.choice(state.bases) if state.grown is None else state.grown
        effort = min(1, state.budget / (LEAST_STEPS * (PRIOR_TRIALS + VARIED_TRIALS)))
        # Exchanges wait for a round, in which walkers take up the last new component.
        can_exchange = state.level is not None
        is_behind = kind.exchange_trials < kind.exchange_share * kind.trials and state.grown is None and can_exchange
        if kind.trials < kind.needed and not is_behind:
            self._add(number, base, effort, setup, rng)
        elif can_exchange:
            state.grown, state.forced, rivals = None, 0, self._rivals(block, base)
            kind.exchange_trials += 1 + int(effort * PRIOR_TRIALS)
            for other, slot in rivals:
                self._exchange(number, other, slot, base, effort / len(rivals), setup, rng)
        else:
            self._make_way()
        state.steps += 1
        state.calls += setup.evaluations() - before

    def _add(self, number: int, base: np.ndarray, effort: float, setup: Setup, rng: np.random.Generator) -> None:
        state, block, kind = self.state, self.blocks[number], self.state.kinds[number]
        replacing = state.grown is None and state.steps % REPLACING_EVERY == REPLACING_EVERY - 1
        step = Trials(block, base, replacing, effort, setup, rng)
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

    def _rivals(self, block: Block, x: np.ndarray) -> list[tuple[Block, int]]:
        """The components of other kinds that one of this kind could replace, each with its slot."""
        if block.counts(x) == block.most:
            return []
        others = [other for other in self.blocks if other is not block and other.counts(x) > other.least]
        return [(other, slot) for other in others for slot in range(other.counts(x))]

    def _exchange(
        self, number: int, other: Block, slot: int, x: np.ndarray, effort: float, setup: Setup, rng: np.random.Generator
    ) -> None:
        """A signal that one kind has explained leaves nothing for another kind to gain, until it is taken away."""
        block, slots = self.blocks[number], other.read(x[None])
        rival = slots.values[0, slot].copy()
        slots.remove(np.ones(1, bool), np.full(1, slot))
        without = other.write(x[None], slots)[0]
        if not setup.evaluate(without[None]).feasible[0]:
            return
        rival_log_odds = max(0, Trials(other, without, False, effort, setup, rng).log_odds_of(rival))
        step = Trials(block, without, False, effort, setup, rng)
        peaks = step.climbed(copies(rival, other, block, rng), try_known=True)
        known = _components(block, self.state.bases)
        is_news, best = self._take_in(self.state.kinds[number], step, peaks, known, rival_log_odds)
        if is_news and best is not None and (solution := climb_whole(self._all_blocks, best, setup)):
            self._weigh(solution)

    def _given_components(self, setup: Setup) -> Setup:
        assert self.state.held is not None
        return self.ordinary.given(self.state.held, setup, budget_of(setup))

    def _search_ordinary(self, setup: Setup) -> None:
        """Modes in which no cold walker lies are news, and components are then looked for again."""
        state, block, before = self.state, self._all_blocks[-1], setup.evaluations()
        if state.held is None:
            state.held = state.bases[setup.evaluate(state.bases).log_likelihood.argmax()].copy()
            state.calls += setup.evaluations() - before
        self.ordinary.advance(self._given_components(setup))
        if self.ordinary.busy:
            return
        known = np.vstack([_components(block, np.vstack([state.held, state.bases])), self.peaks_of(-1).mean])
        peaks, before = self.ordinary.peaks(), setup.evaluations()
        news = [u for _, u, covariance in zip(*peaks, strict=True) if not _lie_on(known, u, covariance, block).any()]
        state.ordinary_peaks = peaks if news or len(peaks.weight) > 1 else None
        if news:
            x = state.held.copy()
            x[block.columns[0]] = block.backward(news[0][None])[0][0]
            if solution := climb_whole(self._all_blocks, x, setup):
                self._weigh(solution)
            self._note_news()
        state.calls += setup.evaluations() - before
        self._make_way()

    def _make_way(self) -> None:
        """For the next round."""
        self.state.grown, self.state.forced, self.state.until = None, 0, self.state.calls

    def _note_news(self) -> None:
        self.state.news += 1
        self._count_afresh()

    def _count_afresh(self) -> None:
        self.state.level = None
        for kind in self.state.kinds:
            kind.trials = kind.exchange_trials = 0

    def _take_in(
        self, kind: Findings, step: Trials, peaks: Peaks, known: np.ndarray, rival_log_odds: float = 0.0
    ) -> tuple[bool, np.ndarray | None]:
        """Returns whether a peak is news, and the position with that peak's component in it, or else the best's."""
        news, gains, log_odds = None, *step.gains_and_log_odds(peaks)
        log_odds, seen = log_odds - rival_log_odds, known[:0]
        self.state.climbs += len(peaks.u)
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
                self._note_news()
                news = index if news is None else news
        kind.peaks = kind.peaks.take(np.argsort(kind.peaks.weight, kind="stable")[-MOST_PEAKS:])
        if not len(gains):
            return False, None
        return news is not None, step.with_components(peaks.u[[gains.argmax() if news is None else news]])[0]

    def _look_ahead(self, base: np.ndarray, grown: np.ndarray, step: Trials, setup: Setup) -> np.ndarray | None:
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
        return asdict(self.ordinary.added_to(record) if self._searches_ordinary else record)


def _components(block: Block, x: np.ndarray) -> np.ndarray:
    slots = block.read(x)
    return block.forward(slots.values[slots.used])[0]


def _lie_on(points: np.ndarray, peak: np.ndarray, covariance: np.ndarray, block: Block) -> np.ndarray:
    white = wrapped(points - peak, block.period) @ roots(covariance)[1]
    return (white**2).sum(axis=1) < 4 + 3 * block.ndim


@dataclass(eq=False)
class SurveyStart(Start):
    """Draws from the prior, the better ones for the colder chains. So replicas start apart, at various counts."""

    search: ComponentSearch

    def points(self, setup: Setup, layout: Layout) -> Points:
        survey = self.search.survey
        order = np.argsort(-survey.log_likelihood, kind="stable")
        rank = np.linspace(0, 1, layout.walkers, endpoint=False) ** 2 * len(order) + np.arange(layout.walkers) / 4
        return setup.evaluate(survey.x[order[rank.astype(int) % len(order)]])
