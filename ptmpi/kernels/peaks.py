"""For samplers that start from the posterior's modes, and take the shape of their steps from the curvature there."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.parts import RoundReport, Setup
from ptmpi.kernels.shapes import shortest, whitened
from ptmpi.model import Model
from ptmpi.proposals.mixture import Components
from ptmpi.search import ModeSearch
from ptmpi.search.findings import Findings
from ptmpi.search.optima import WEIGHTY_SHARE
from ptmpi.transforms import Reparameterisation

# Without hot chains, further modes can only be warned of.
STARTS_FOR_ONE_CHAIN, STARTS_FOR_A_LADDER = 8, 32
VALLEY_DEPTH = 2.0


def normal_fits(search: ModeSearch, setup: Setup, beta: float) -> Components:
    """The modes at β as normal laws of positions, heaviest first. If none was found, one as wide as the prior."""
    fits = search.modes.tempered(beta, evened=False)
    fits = fits.take(np.arange(max(1, len(fits.weight) - 1)))
    fits = fits.take(np.flatnonzero(fits.weight >= min(WEIGHTY_SHARE, fits.weight.max())))
    stretch = np.where(setup.model.log_scaled, np.exp(fits.mean), 1)
    mean = setup.model.wrap(Reparameterisation(setup.model).backward(fits.mean)[0])
    return Components(fits.weight, mean, fits.root * stretch[:, None])


def nearest_fits(fits: Components, x: np.ndarray, model: Model) -> np.ndarray:
    """For each position, the mode that it is fewest standard deviations from."""
    if len(fits.weight) == 1:
        return np.zeros(len(x), int)
    white = (whitened(shortest(x - mean, model), root) for mean, root in zip(fits.mean, fits.root, strict=True))
    return np.argmin([(offsets**2).sum(axis=1) for offsets in white], axis=0)


def main_fit(search: ModeSearch, setup: Setup, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean and root of the mode nearest to the user's start, or else of the heaviest."""
    fits = normal_fits(search, setup, beta)
    chosen = 0 if setup.start is None else nearest_fits(fits, setup.start[:1], setup.model)[0]
    return fits.mean[chosen], fits.root[chosen]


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
        return isinstance(self.state, Findings)

    @property
    def busy(self) -> bool:
        return self.searched and super().busy

    def review(self, setup: Setup) -> None:
        """A longer run needs no further starts."""

    def follow(self, report: RoundReport, setup: Setup) -> None:
        has_jumps = any(move.startswith("jump") for move in report.acceptance)
        if self.searched and report.number == 1 and report.layout.chains == 1 and not has_jumps:
            modes = _separate_modes(normal_fits(self, setup, 1.0).mean, setup)
            if modes > 1:
                setup.warn(
                    f"The search found {modes} modes, and this sampler has no hot chains to carry walkers between "
                    'them, so their weights may be wrong. The sampler "auto" weighs modes.'
                )
