"""Where `auto`'s walkers begin."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Setup
from ptmpi.core.points import Points
from ptmpi.kernels.peaks import steps_from_modes
from ptmpi.proposals.adaptation import ProposalLearner
from ptmpi.tempering.starts import Start


@dataclass(eq=False)
class ArchiveStart(Start):
    """Cold walkers take posterior draws from the archive, where importance sampling has worked.

    The others start about the modes, since fits would learn from walkers on their way in, and hold them there.
    In a funnel a peak says little, so they take the prior draws that the search has already paid for.
    """

    adaptation: ProposalLearner

    def points(self, setup: Setup, layout: Layout) -> Points:
        search = self.adaptation.search
        starts = search.survey[np.arange(layout.walkers) % len(search.survey)]
        if 4 * layout.walkers > setup.goal.evaluations - setup.evaluations():
            return starts
        far, near = (
            self._about_modes(setup, layout) if len(search.modes.mean) and not search.funnels else (starts.x,) * 2
        )
        if (drawn := self.adaptation.posterior_draws(layout.of_chain(0).stop, setup)) is not None:
            far, near = (np.concatenate([drawn, x[len(drawn) :]]) for x in (far, near))
        x, copies = np.unique(np.concatenate([far, near]), axis=0, return_inverse=True)
        tried = setup.evaluate(x)[copies.reshape(2, -1)]
        at_far, at_near = tried.log_density(setup.betas[layout.chain])
        for points, taken in (tried[1], at_near > -np.inf), (tried[0], at_far > at_near - 2 * (setup.model.ndim + 2)):
            starts.table[taken] = points.table[taken]
        return starts

    def _about_modes(self, setup: Setup, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """A draw from Laplace's approximation for each walker, and the mode, in case that draw falls off the peak."""
        mean, step = steps_from_modes(self.adaptation.search, setup, layout, setup.random.independent("start steps"))
        return mean + step, mean
