"""An independent draw on a ridge, which does not need the networks to be right across it."""

from dataclasses import dataclass, field

import numpy as np

from ptmpi.core.parts import RoundReport, Setup, Tuner
from ptmpi.core.points import Points, Walkers
from ptmpi.core.target import Target
from ptmpi.driver.counts import RESTED
from ptmpi.kernels.base import Outcome, accept, log_target_ratio
from ptmpi.kernels.metropolis import Metropolis
from ptmpi.model import Model
from ptmpi.proposals.adaptation import ProposalLearner
from ptmpi.proposals.ridges.autoregressive import Autoregressive
from ptmpi.proposals.ridges.fit import networks_of
from ptmpi.proposals.ridges.projection import Projection, calls_per_projection
from ptmpi.transforms import Reparameterisation

PROJECTED = "projected"
# The calls for this move, for each call for another.
CALL_ODDS = 3


@dataclass
class Maps:
    """Those with thin coordinates, and for each the chance that a scan is of projected draws from it."""

    networks: list[Autoregressive] = field(default_factory=list)
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, maps: list[Autoregressive]) -> "Maps":
        maps = [each for each in maps if each.thin]
        odds = np.array([CALL_ODDS / (2 * calls_per_projection(each) * len(maps)) for each in maps])
        return cls(maps, odds / (1 + odds.sum()))


class MetropolisWithProjection(Metropolis):
    """Once there are networks, some scans are of projected draws. Only a chain at β = 0 rests in those.

    Warm chains lie on the ridge too, and without this move they hold up the round trips.
    """

    state: Maps

    def bind(self, model: Model) -> None:
        super().bind(model)
        self.moves, self._space = (*self.moves, PROJECTED), Reparameterisation(model)

    def prepare(self, setup: Setup) -> None:
        self.state = Maps()

    def step(self, walkers: Walkers, target: Target) -> Outcome:
        maps = self.state.networks
        turn = self.state.shares.cumsum().searchsorted(walkers.random.shared(PROJECTED).random()) if maps else 0
        if turn == len(maps):
            return super().step(walkers, target)
        proposed, log_ratio = projected_offer(maps[turn], self._space, walkers, target)
        outcome = accept(walkers, proposed, log_target_ratio(walkers, proposed) + log_ratio)
        return outcome._replace(move=np.where(walkers.beta > 0, len(self.moves) - 1, RESTED))


@np.errstate(all="ignore")
def projected_offer(
    networks: Autoregressive, space: Reparameterisation, walkers: Walkers, target: Target
) -> tuple[Points, np.ndarray]:
    """Points, and the log of the proposal's density here over that there.

    Newton's method starts from thin coordinates that the map draws: at the new place, and also at the walker's own.
    Those are auxiliary variables, whose densities cancel. So the move is exact, whichever peak it finds.
    """
    projection = Projection(networks, space, target.evaluate, walkers.beta)
    z, noise, own_z = np.moveaxis(walkers.random.normal(PROJECTED, 3, walkers.ndim), 1, 0)
    proposed, there = projection.draw(walkers.by_row(z), noise, walkers.active & (walkers.beta > 0))
    here = projection.log_density(walkers.by_row(walkers.x), walkers.by_row(own_z), proposed.feasible)
    return proposed, here - there


@dataclass(eq=False)
class ProjectionTuner(Tuner):
    """Hands the learner's networks to the kernel."""

    kernel: MetropolisWithProjection
    learner: ProposalLearner

    def after_round(self, report: RoundReport, setup: Setup) -> None:
        self.kernel.state = Maps.of(networks_of(self.learner.state.fit))
