"""Proposals for many parameters: all chains share the axes of the scouts' modes, and learn only widths along them."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import Part, RoundReport, Setup, State
from ptmpi.kernels.chart import Chart
from ptmpi.kernels.fitted.mixture import AlignedMixture
from ptmpi.kernels.fitted.moves import GROUPS
from ptmpi.kernels.fitted.pooling import FOLDS, Pool, resample
from ptmpi.kernels.scouts.modes import Modes
from ptmpi.kernels.scouts.search import Scouts
from ptmpi.model import Model

MOST_MODES = 4
LEAST_WEIGHT = 0.01
MOST_DRAWS = 4000
# A component's weight, and its centre and widths along its own axes, in units of the prior's spread.
Shapes = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(eq=False)
class AlignedFitter(Part):
    """There is a component for each mode, and a last one along the parameters' own axes."""

    scouts: Scouts

    def bind(self, model: Model) -> None:
        self._chart = Chart(model)

    def first_fit(self, setup: Setup) -> State:
        modes, axes, cut = self._frames()
        scouted = [_tempered(modes, beta) for beta in setup.betas]
        return self._stacked(modes, axes, cut, scouted, scouted)

    def refit(
        self, report: RoundReport, setup: Setup, old: np.ndarray, acceptance: np.ndarray, rng: np.random.Generator
    ) -> State:
        (modes, axes, cut), pool = self._frames(), Pool(report, MOST_DRAWS, MOST_DRAWS // 8)
        standard = (self._chart.forward(pool.points.x, cut)[0] - modes.prior_centre) / modes.prior_spread
        along = (standard @ axes).reshape(len(standard), -1, standard.shape[1])
        scouted, fitted = [_tempered(modes, beta) for beta in setup.betas], []
        for beta, start in zip(setup.betas, scouted, strict=True):
            chosen = resample(pool.log_weights(beta), pool.fold, MOST_DRAWS, 30, rng)
            fitted.append(_fitted(start, along[chosen], pool.fold[chosen] < FOLDS // 2))
        return self._stacked(modes, axes, cut, fitted, scouted)

    def _frames(self) -> tuple[Modes, np.ndarray, np.ndarray]:
        modes = self.scouts.modes.heaviest(1.0, MOST_MODES)
        cut = self._chart.quiet_cut(np.vstack([modes.mean, modes.prior_centre]))
        self._chart.unroll(modes.mean, cut)
        return modes, np.hstack([*modes.axes, np.eye(len(modes.prior_centre))]), cut

    @staticmethod
    def _stacked(modes: Modes, axes: np.ndarray, cut: np.ndarray, fitted: list[Shapes], scouted: list[Shapes]) -> State:
        frames = {"axes": axes, "centre": modes.prior_centre, "spread": modes.prior_spread}
        state: State = {"frames": frames}
        for name, chains in GROUPS.items():
            state[name] = {"margins": {}, "bend": {}, "cut": np.tile(cut, (len(fitted[chains]), 1, 1))}
            for kind, shapes in (("mixture", fitted), ("scouted", scouted)):
                stacks = (np.array(values) for values in zip(*shapes[chains], strict=True))
                state[name][kind] = AlignedMixture.arrays(*stacks, dof=3.0 * len(axes), **frames)
        return state


def _tempered(modes: Modes, beta: float) -> Shapes:
    weight, centre, width = modes.along_axes(beta)
    ndim = len(modes.prior_centre)
    return np.append(weight, LEAST_WEIGHT), np.vstack([centre, np.zeros(ndim)]), np.vstack([width, np.ones(ndim)])


def _fitted(start: Shapes, along: np.ndarray, first_half: np.ndarray) -> Shapes:
    """`along` holds each draw in each component's axes."""
    _, centre, width = (values.copy() for values in start)
    misfit = (((along - centre) / width) ** 2 / 2 + np.log(width)).sum(axis=2)
    owner = misfit[:, : max(1, len(centre) - 1)].argmin(axis=1)
    weight = np.bincount(owner, minlength=len(centre)) / len(owner)
    for k in np.flatnonzero(weight):
        centre[k], width[k] = _shrunk(along[owner == k, k], first_half[owner == k], centre[k], width[k])
    # The parameters' own axes take over the heaviest mode where they suit it better, as in a funnel.
    if (heaviest := weight.argmax()) < len(centre) - 1:
        members = owner == heaviest
        centre[-1], width[-1] = _shrunk(along[members, -1], first_half[members], centre[-1], width[-1])
        if np.log(width[-1]).sum() + len(along.T) ** 0.5 < np.log(width[heaviest]).sum():
            weight[[heaviest, -1]] = 0, weight[heaviest]
    return weight + LEAST_WEIGHT, centre, width


def _shrunk(z: np.ndarray, first_half: np.ndarray, centre: np.ndarray, width: np.ndarray) -> tuple[np.ndarray, ...]:
    """A centre and widths moved toward the draws', as far as the two halves agree (James-Stein)."""
    z = (z - centre) / width
    halves = z[first_half], z[~first_half]
    if min(map(len, halves)) < 4:
        return centre, width

    def agreed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        both = (first + second) / 2
        return both * np.clip(first @ second / (both @ both + 1e-300), 0, 1)

    shift = agreed(*(half.mean(axis=0) for half in halves))
    logs = [np.log(((half - shift) ** 2).mean(axis=0) + 1e-300) / 2 for half in halves]
    stretch = np.exp(agreed(*(values - values.mean() for values in logs)))
    stretch *= np.sqrt((((z - shift) / stretch) ** 2).mean())
    return centre + shift * width, width * stretch
