"""Where `auto`'s walkers begin."""

from dataclasses import dataclass

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Setup
from ptmpi.core.points import Points
from ptmpi.kernels.peaks import steps_from_modes
from ptmpi.search import ModeSearch
from ptmpi.tempering.starts import Start


@dataclass(eq=False)
class ModeStart(Start):
    """Walkers start about the modes, since fits would learn from walkers on their way in, and hold them there.

    In a funnel a peak says little, so they take the prior draws that the search has already paid for.
    """

    search: ModeSearch

    def points(self, setup: Setup, layout: Layout) -> Points:
        search = self.search
        starts = search.survey[np.arange(layout.walkers) % len(search.survey)]
        # These points, and a scan or two, must fit the budget.
        is_affordable = 4 * layout.walkers <= setup.goal.evaluations - setup.evaluations()
        if search.funnels or not (is_affordable and len(search.modes.mean)):
            return starts
        mean, step = steps_from_modes(search, setup, layout, setup.random.independent("start steps"))
        x, copies = np.unique(np.concatenate([mean + step, mean]), axis=0, return_inverse=True)
        tried = setup.evaluate(x)[copies.reshape(2, -1)]
        at_draw, at_mode = tried.log_density(setup.betas[layout.chain])
        # A draw from Laplace's approximation should lie d / 2 below the mode. Far lower, it has fallen off the peak.
        for points, taken in (tried[1], at_mode > -np.inf), (tried[0], at_draw > at_mode - 2 * (setup.model.ndim + 2)):
            starts.table[taken] = points.table[taken]
        return starts
