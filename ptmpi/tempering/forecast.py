"""Says during warm-up, and not only at the end, that a run mixes too slowly for its budget."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.analysis.verdict import MIN_ESS
from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.proposals.mixture import Components
from ptmpi.proposals.ridges.learner import RidgeLearner
from ptmpi.tempering.effort import CAUTION, SAMPLING_TIMES

# A parameter is tied to the others if knowing them narrows it this many times.
TIED_RATIO = 3
MOST_NAMES = 12


@dataclass
class Said:
    # The budget that was last found too small.
    budget: float = 0.0
    # From the latest round, to be said if that turns out to be the last.
    notice: str = ""


@dataclass(eq=False)
class Forecast(Tuner):
    adaptation: RidgeLearner
    state: Said = field(init=False)

    def prepare(self, setup: Setup) -> None:
        self.state = Said()

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        adaptation, budget, time = self.adaptation, setup.goal.evaluations, report.correlation_time
        signs, self.state.notice = adaptation.signs_of_slowness(report), ""
        if budget <= self.state.budget or not any(signs) or adaptation.annealing_batch(report, setup):
            return
        needed = time * (setup.goal.ess if np.isfinite(setup.goal.ess) else MIN_ESS)
        if all(signs):
            # The walkers of all chains must also forget where they began.
            needed = max(needed, time * CAUTION * SAMPLING_TIMES * report.layout.chains * report.row_cost)
        if setup.evaluations() + needed >= budget:
            self.state.notice = self._notice(report, setup)
        # With one sign alone, further rounds may yet mend the pace.
        if all(signs):
            self._say(setup)

    def after_tuning(self, setup: Setup) -> None:
        self._say(setup)

    def _say(self, setup: Setup) -> None:
        if self.state.notice:
            setup.warn(self.state.notice)
            self.state = Said(setup.goal.evaluations)

    def _notice(self, report: RoundReport, setup: Setup) -> str:
        adaptation, budget, time = self.adaptation, setup.goal.evaluations, report.correlation_time
        sentences = [
            f"After {setup.evaluations():,} evaluations, a walker needed {time:,.0f} scans or more for each "
            f"independent draw. At that pace a run does not converge within {budget:,.0f} evaluations."
        ]
        if tied := [setup.model.names[column] for column in tied_columns(adaptation.modes())]:
            others = f" and {len(tied) - MOST_NAMES} more" if len(tied) > MOST_NAMES else ""
            sentences.append(
                f"These parameters are tied together: {', '.join(tied[:MOST_NAMES])}{others}. It helps to sample "
                "the combinations of them that the data measure."
            )
        if enough := adaptation.budget_for_networks(report, setup):
            sentences.append(f"With max_evaluations={enough:_}, networks will try to learn the posterior's shape.")
        return " ".join(sentences)


def tied_columns(modes: Components) -> np.ndarray:
    """By Laplace's approximations, the tightest first. With covariance C, the others narrow j by √(C_jj (C⁻¹)_jj)."""
    whiten = np.linalg.inv(modes.root / np.linalg.norm(modes.root, axis=1, keepdims=True))
    # Each mode counts alike, since along a ridge Laplace's weights mean little.
    ratios = np.median(np.linalg.norm(whiten, axis=2), axis=0)
    return np.argsort(-ratios)[: np.count_nonzero(ratios > TIED_RATIO)]
