"""For samplers that start from the posterior's modes, and take the shape of their steps from the curvature there."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import RoundReport, Setup
from ptmpi.estimators.factor import Factor
from ptmpi.kernels.shapes import shortest
from ptmpi.model import Model
from ptmpi.search import ModeSearch
from ptmpi.search.findings import SearchFindings
from ptmpi.search.modes import Modes
from ptmpi.search.optima import WEIGHTY_SHARE
from ptmpi.transforms import Reparameterisation

# Without hot chains, further modes can only be warned of.
STARTS_FOR_ONE_CHAIN, STARTS_FOR_A_LADDER = 8, 32
VALLEY_DEPTH = 2.0
MOST_MODES = 24


def weighty_modes(search: ModeSearch, beta: float = 1.0) -> Modes:
    """At β, heaviest first."""
    modes = search.modes.heaviest(beta, MOST_MODES)
    weight = modes.weights(beta, evened=False)
    return modes.take(weight >= min(WEIGHTY_SHARE, weight.max(initial=0)))


def normal_fit(modes: Modes, row: int, beta: float, model: Model) -> tuple[np.ndarray, Factor]:
    """A mode at β as a normal law of positions. If there is no mode, one as wide as the prior."""
    mean, factor = modes.prior_centre, Factor.diagonal(modes.prior_spread)
    if len(modes.mean):
        mean, factor = modes.centre(row, beta), modes.factor(row, beta)
    widths = factor.widths * np.where(model.log_scaled, np.exp(mean), 1)
    return model.wrap(Reparameterisation(model).backward(mean[None])[0])[0], factor._replace(widths=widths)


def nearest_modes(modes: Modes, x: np.ndarray, model: Model) -> np.ndarray:
    """For each position, the mode that it is fewest standard deviations from."""
    if len(modes.mean) < 2:
        return np.zeros(len(x), int)
    space = Reparameterisation(model)
    return modes.distances(space.forward(x)[0], space).argmin(axis=0)


def lie_in_several_modes(search: ModeSearch, x: np.ndarray, model: Model) -> bool:
    """Whether there are several, and they describe most of these draws. The peaks of a hierarchical model do not."""
    modes, space = weighty_modes(search), Reparameterisation(model)
    if len(modes.mean) < 2:
        return False
    return bool(np.median(modes.distances(space.forward(x)[0], space).min(axis=0)) < 3 * model.ndim)


def main_factor(search: ModeSearch, setup: Setup, beta: float) -> tuple[np.ndarray, Factor]:
    """The mean and shape at β of the mode nearest to the user's start, or else of the heaviest."""
    modes = weighty_modes(search)
    row = 0 if setup.start is None else nearest_modes(modes, setup.start[:1], setup.model)[0]
    return normal_fit(modes, row, beta, setup.model)


def main_fit(search: ModeSearch, setup: Setup, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """The same, with a d by d root."""
    mean, factor = main_factor(search, setup, beta)
    return mean, factor.coloured(np.eye(len(mean)))


def steps_from_modes(
    search: ModeSearch, setup: Setup, layout: Layout, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each walker, the mean of a mode at its β, and a draw of the offset from it.

    Replicas take the modes in turn, so that R-hat shows it if walkers cannot leave them.
    """
    step = rng.standard_normal((layout.walkers, setup.model.ndim))
    mean = np.empty(step.shape)
    for chain, beta in enumerate(setup.betas):
        modes = weighty_modes(search, beta)
        for row in range(count := max(1, len(modes.mean))):
            rows = (layout.chain == chain) & (layout.replica % count == row)
            mean[rows], factor = normal_fit(modes, row, beta, setup.model)
            step[rows] = factor.coloured(step[rows])
    return mean, step


def _separate_modes(peaks: np.ndarray, setup: Setup) -> int:
    """One, and one for each further peak with a valley between it and the first. Steps and ridges have none."""
    ways = peaks[0] + shortest(peaks[1:] - peaks[0], setup.model)[:, None] * np.linspace(0.2, 1, 5)[:, None]
    heights = setup.evaluate(ways.reshape(-1, setup.model.ndim)).log_density().reshape(-1, 5)
    return 1 + int(np.count_nonzero(heights.min(axis=1) < heights[:, -1] - VALLEY_DEPTH))


@dataclass(eq=False)
class Peaks(ModeSearch):
    """A brief search, before the first round. If it is wanted only for starts, the user's own start spares it."""

    most_starts: int | None = STARTS_FOR_ONE_CHAIN
    only_for_starts: bool = False

    def prepare(self, setup: Setup) -> None:
        if setup.start is None or not self.only_for_starts:
            super().prepare(setup)

    @property
    def searched(self) -> bool:
        return isinstance(self.state, SearchFindings)

    @property
    def busy(self) -> bool:
        return self.searched and super().busy

    def review(self, setup: Setup) -> None:
        """A longer run needs no further starts."""

    def follow(self, report: RoundReport, setup: Setup) -> None:
        has_jumps = any(move.startswith("jump") for move in report.acceptance)
        if self.searched and report.number == 1 and report.layout.chains == 1 and not has_jumps:
            peaks = Reparameterisation(setup.model).backward(weighty_modes(self).mean)[0]
            modes = _separate_modes(peaks, setup) if len(peaks) else 0
            if modes > 1:
                setup.warn(
                    f"The search found {modes} modes, and this sampler has no hot chains to carry walkers between "
                    'them, so their weights may be wrong. The sampler "auto" weighs modes.'
                )
