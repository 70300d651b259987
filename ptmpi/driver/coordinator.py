"""Rank 0's part in a scan: it decides the swaps, and keeps count of moves, swaps and round trips."""

from typing import Any

import numpy as np

from ptmpi.core.layout import Layout
from ptmpi.core.parts import Part
from ptmpi.core.randomness import Randomness
from ptmpi.driver.ensemble import RESTED, Scalars
from ptmpi.storage.info import rate
from ptmpi.tempering.swaps import Turn, swap_log_ratio


class Coordinator(Part):
    def restart(self, layout: Layout, moves: int, descending: np.ndarray) -> None:
        """Count from zero. `descending` marks the walkers that have been hottest since they were last cold."""
        self.state = {
            # By move (the first is resting), chain, and whether it was accepted.
            "moves": np.zeros((moves + 1, layout.chains, 2), np.int64),
            "swap_attempts": np.zeros(layout.chains, np.int64),
            "swap_accepts": np.zeros(layout.chains, np.int64),
            "swap_probability": np.zeros(layout.chains),
            "round_trips": np.zeros(layout.replicas, np.int64),
            "descending": descending,
            "identity": np.repeat(np.arange(layout.rows, dtype=np.int32), layout.replicas),
        }

    def count_moves(self, layout: Layout, scalars: Scalars) -> None:
        counts = self.state["moves"]
        cell = np.ravel_multi_index((scalars.move - RESTED, layout.chain, scalars.accepted), counts.shape)
        counts += np.bincount(cell, minlength=counts.size).reshape(counts.shape)

    def decide_swaps(
        self, layout: Layout, turn: Turn, betas: np.ndarray, log_likelihood: np.ndarray, random: Randomness
    ) -> tuple[np.ndarray, np.ndarray]:
        """The walker whose point each walker takes, and by hotter chain the mean chance of the swaps tried."""
        state, ladder = self.state, layout.ladder(random.scan)
        probability = np.exp(np.minimum(swap_log_ratio(turn, betas, log_likelihood[ladder]), 0))
        swapped = random.shared("swap").random(probability.shape) < probability
        colder, hotter = ladder[turn.colder][swapped], ladder[turn.hotter][swapped]
        source = np.arange(layout.walkers)
        source[colder], source[hotter] = hotter, colder

        chance, total = np.full(layout.chains, np.nan), probability.sum(axis=1)
        chance[turn.hotter] = total / layout.replicas
        state["swap_attempts"][turn.hotter] += layout.replicas
        state["swap_accepts"][turn.hotter] += swapped.sum(axis=1)
        state["swap_probability"][turn.hotter] += total
        self._follow_walkers(source, ladder[0], ladder[-1])
        return source, chance[1:]

    def _follow_walkers(self, source: np.ndarray, coldest: np.ndarray, hottest: np.ndarray) -> None:
        state = self.state
        state["identity"] = state["identity"][source]
        state["descending"] = descending = state["descending"][source]
        state["round_trips"] += descending[coldest]
        descending[coldest], descending[hottest] = False, True

    def acceptance(self, moves: tuple[str, ...]) -> dict[str, np.ndarray]:
        counts = self.state["moves"][1:]
        return dict(zip(moves, rate(counts[..., 1], counts.sum(axis=2)), strict=True))

    def chain_rates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each chain's share of accepted moves, and of accepted swaps with a colder chain (for the cold one, any)."""
        counts = self.state["moves"][1:].sum(axis=0)
        swaps = rate(self.state["swap_accepts"], self.state["swap_attempts"])
        swaps[0] = swaps[1] if len(swaps) > 1 else np.nan
        return rate(counts[:, 1], counts.sum(axis=1)), swaps

    @property
    def cold_acceptance(self) -> float | None:
        acceptance = float(self.chain_rates()[0][0])
        return None if np.isnan(acceptance) else acceptance

    @property
    def swap_probability(self) -> np.ndarray:
        return rate(self.state["swap_probability"], self.state["swap_attempts"])[1:]

    def describe(self, moves: tuple[str, ...]) -> dict[str, Any]:
        """The counts, as fields of RunInfo."""
        made = [(move, counts) for move, counts in zip(moves, self.state["moves"][1:], strict=True) if counts.any()]
        return {
            "move_attempts": {move: counts.sum(axis=1).tolist() for move, counts in made},
            "move_accepts": {move: counts[:, 1].tolist() for move, counts in made},
            "swap_attempts": self.state["swap_attempts"][1:].tolist(),
            "swap_accepts": self.state["swap_accepts"][1:].tolist(),
            "round_trips": self.state["round_trips"].tolist(),
        }
