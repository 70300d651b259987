"""The moves of `auto` for a model with components. In a scan all cold walkers make one, and hot ones another."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ptmpi.components import local_moves
from ptmpi.components.blocks import blocks_of
from ptmpi.components.density import ComponentDensity
from ptmpi.components.joint import JointFit
from ptmpi.components.local_moves import Amplitude, Turn
from ptmpi.core.parts import Setup
from ptmpi.core.points import Walkers
from ptmpi.kernels.base import take_turns
from ptmpi.kernels.metropolis import Offer, Proposal
from ptmpi.model import Model
from ptmpi.storage.info import PRIOR_MOVE

BIRTH, SPLIT, STRETCH, REPLACE, CRANK_NICOLSON, WALK = (
    "birth or death",
    "split or merge",
    "stretch pair",
    "replace",
    "Crank-Nicolson",
    "random walk",
)
EXCHANGE, ORDINARY, INDEPENDENT, JOINT_STEP = "exchange kinds", "ordinary", "independent", "joint step"
# Each move of a kind of component, with its weight in the scans.
COMPONENT_MOVES = {
    BIRTH: (local_moves.birth_or_death, 0.3),
    SPLIT: (local_moves.split_or_merge, 0.15),
    STRETCH: (local_moves.stretch_pair, 0.15),
    REPLACE: (local_moves.replacement, 0.08),
    CRANK_NICOLSON: (local_moves.crank_nicolson, 0.35),
    WALK: (local_moves.random_walk, 0.06),
}
# Of the hot chains' scans, for draws from the fit to a phase transition.
TRANSITION_SHARE = 0.2
ORDINARY_MOVES = (local_moves.crank_nicolson, 0.1), (local_moves.random_walk, 0.04), (local_moves.replacement, 0.1)
# For each kind, shared among its pairs with the others.
EXCHANGE_WEIGHT = 0.06


class LocalMove(NamedTuple):
    name: str
    # It takes a Turn for each of the blocks.
    propose: Callable[..., Offer]
    weight: float
    blocks: tuple[int, ...]


@dataclass
class Tuning:
    # By block.
    densities: list[ComponentDensity]
    amplitudes: list[Amplitude | None]
    # By chain, the size of the components' Crank-Nicolson moves.
    sizes: np.ndarray
    joint: JointFit | None = None
    joint_step: float = 0.5
    # Of the cold chain's scans.
    independent_share: float = 0.0
    joint_step_share: float = 0.0
    # For the hot chains, if no walker could cross the ladder without it: a fit to both sides of a phase transition.
    transition: JointFit | None = None
    # Whether the search has found modes of the ordinary parameters that no step leads to.
    has_ordinary_modes: bool = False


class ComponentMoves(Proposal):
    moves = (*COMPONENT_MOVES, EXCHANGE, ORDINARY, INDEPENDENT, JOINT_STEP, PRIOR_MOVE)
    weighs_draws = True
    state: Tuning

    def bind(self, model: Model) -> None:
        self.model, self.blocks = model, blocks_of(model)
        self._integers = np.concatenate([block.columns[:, block.integer].ravel() for block in self.blocks])
        self._local = [
            LocalMove(name, move, weight, (number,))
            for number, block in enumerate(self.blocks)
            for name, (move, weight) in (
                COMPONENT_MOVES.items() if block.kind else [(ORDINARY, each) for each in ORDINARY_MOVES]
            )
            if block.least < block.most or name not in (BIRTH, SPLIT)
        ]
        varying = [number for number, block in enumerate(self.blocks) if block.least < block.most]
        for pair in combinations(varying, 2):
            weight = 2 * EXCHANGE_WEIGHT / (len(varying) - 1)
            self._local.append(LocalMove(EXCHANGE, local_moves.exchange, weight, pair))

    def prepare(self, setup: Setup) -> None:
        chains = len(setup.betas)
        densities = [ComponentDensity.broad(block, chains) for block in self.blocks]
        self.state = Tuning(densities, [None] * len(self.blocks), np.full(chains, 0.3))

    def _redraw_within_cells(self, walkers: Walkers) -> None:
        """A Gibbs step that costs no call. No check sees these fractions, and unmixed ones bias the bridge."""
        cells = np.floor(walkers.x[:, self._integers] + 0.5)
        drawn = cells + (walkers.random.uniform("within cells", len(self._integers)) - 0.5).reshape(cells.shape)
        is_kept = ~walkers.active[:, None] | (np.floor(drawn + 0.5) != cells)
        walkers.x[:, self._integers] = np.where(is_kept, walkers.x[:, self._integers], drawn)

    def propose(self, walkers: Walkers) -> Offer:
        if len(self._integers):
            self._redraw_within_cells(walkers)
        x, log_ratio = np.empty(walkers.x.shape), np.empty(len(walkers))
        moves, log_densities, cold = np.empty(len(walkers), int), None, len(walkers.cold)
        for group, rows in (walkers.cold, slice(cold)), (walkers.hot, slice(cold, None)):
            if len(group):
                name, offer = self._offer(group, is_cold=group.chain[0] == 0)
                x[rows], log_ratio[rows], moves[rows] = offer.x, offer.log_ratio, self.moves.index(name)
                if offer.log_densities is not None:
                    log_densities = np.full((len(walkers), 2), np.nan)
                    log_densities[rows] = offer.log_densities
        if walkers.rows.stop == walkers.layout.rows:
            hottest = slice(-walkers.layout.replicas, None)
            x[hottest] = self.model.draw_prior(walkers.layout.replicas, walkers.random.shared("prior"))
            log_ratio[hottest] = walkers.log_prior[hottest] - self.model.log_prior(x[hottest])
            moves[hottest] = self.moves.index(PRIOR_MOVE)
        return Offer(x, log_ratio, moves, log_densities)

    def _applies(self, move: LocalMove) -> bool:
        block, amplitude = self.blocks[move.blocks[0]], self.state.amplitudes[move.blocks[0]]
        if move.name == STRETCH:
            return amplitude is not None and amplitude.may_cancel(block) and block.most > 1
        if move.name == ORDINARY and move.propose is local_moves.replacement:
            return self.state.has_ordinary_modes
        return move.name != SPLIT or amplitude is not None

    def _turn(self, walkers: Walkers, number: int) -> Turn:
        state, block = self.state, self.blocks[number]
        sizes = state.sizes if block.kind else np.full(len(state.sizes), 2 / np.sqrt(block.ndim))
        return Turn(walkers, block, state.densities[number], sizes, state.amplitudes[number])

    def _offer(self, walkers: Walkers, is_cold: bool) -> tuple[str, Offer]:
        state = self.state
        local = list(filter(self._applies, self._local))
        hot_shares = TRANSITION_SHARE * (state.transition is not None), 0.0
        joint = np.array((state.independent_share, state.joint_step_share) if is_cold else hot_shares)
        weights = np.array([each.weight for each in local])
        turn = take_turns(np.append(weights * (1 - joint.sum()) / weights.sum(), joint), walkers.random.source.scan)
        if turn < len(local):
            move = local[turn]
            return move.name, move.propose(*(self._turn(walkers, number) for number in move.blocks))
        if state.transition and not is_cold:
            return INDEPENDENT, state.transition.propose(walkers, self.blocks, None)._replace(log_densities=None)
        assert state.joint is not None
        if turn == len(local):
            return INDEPENDENT, state.joint.propose(walkers, self.blocks, None)
        step = np.minimum(state.joint_step * np.exp(walkers.random.uniform("size") - 0.5), 1)
        return JOINT_STEP, state.joint.propose(walkers, self.blocks, step)
