"""Random numbers that are a function of the seed, the scan, their purpose and the walker.

Nothing carries over between calls. So there is no stream to save in a checkpoint, and a rank
gets the same numbers whichever walkers it holds and whichever calls it skips.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from hashlib import blake2b
from math import prod

import numpy as np

# A rank draws a block from its start, so this bounds the numbers that it draws for others' walkers.
VALUES_PER_BLOCK = 8192


class Randomness:
    """The source of all random numbers in a run."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._generator = np.random.Generator(np.random.SFC64(0))
        self.start_scan(0)

    def start_scan(self, scan: int) -> None:
        self.scan = scan
        self._used: set[Hashable] = set()

    def shared(self, *purpose: str | int) -> np.random.Generator:
        """A generator that starts alike on every rank. It is good until the next call, which reseeds it."""
        if purpose in self._used:
            raise ValueError(f"Random numbers for {purpose} were asked for twice in one scan: name each use apart.")
        self._used.add(purpose)
        state = {"state": self._hash(self.scan, *purpose)}
        self._generator.bit_generator.state = {"bit_generator": "SFC64", "state": state, "has_uint32": 0, "uinteger": 0}
        return self._generator

    def independent(self, *purpose: str | int) -> np.random.Generator:
        """A generator of its own, for work between scans."""
        return np.random.default_rng(self._hash("between", self.scan, *purpose))

    def _hash(self, *key: str | int) -> np.ndarray:
        text = "/".join(map(str, (self.seed, *key)))
        return np.frombuffer(blake2b(text.encode(), digest_size=32).digest(), "<u8")


@dataclass(frozen=True)
class WalkerRandomness:
    """Numbers for walkers `start` to `stop` of a group: one row each. Name each use in a scan by its own `purpose`."""

    source: Randomness
    group: str
    start: int
    stop: int

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        return self._draw(purpose, shape, np.random.Generator.random)

    def normal(self, purpose: str, *shape: int) -> np.ndarray:
        return self._draw(purpose, shape, np.random.Generator.standard_normal)

    def log_uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """The log of a uniform number."""
        return -self._draw(purpose, shape, np.random.Generator.standard_exponential)

    def chi_square(self, purpose: str, dof: float) -> np.ndarray:
        return self._draw(purpose, (), lambda rng, size: rng.chisquare(dof, size))

    def generator(self, purpose: str, walker: int) -> np.random.Generator:
        """One walker's generator, good until the next request for random numbers."""
        return self.source.shared(self.group, purpose, "walker", self.start + walker)

    def shared(self, purpose: str) -> np.random.Generator:
        """A generator for choices that all walkers of the group make alike."""
        return self.source.shared(self.group, purpose)

    def _draw(self, purpose: str, shape: tuple[int, ...], method: Callable[..., np.ndarray]) -> np.ndarray:
        block = max(1, VALUES_PER_BLOCK // max(1, prod(shape)))
        first = self.start - self.start % block
        pieces = [
            method(self.source.shared(self.group, purpose, start), (min(block, self.stop - start), *shape))
            for start in range(first, self.stop, block)
        ]
        return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces))[self.start - first :]
