"""Random numbers that are a function of the seed, the scan, their purpose and the walker.

No call depends on an earlier one. So there is no stream to save in a checkpoint, and a rank
gets the same numbers whichever walkers it holds and whichever calls it skips.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from hashlib import blake2b
from math import prod

import numpy as np

# A rank draws a block from its start, so this bounds the numbers that it draws for others' walkers.
VALUES_PER_BLOCK = 8192
# Reseeding costs about as much as this many numbers, so a run with few walkers draws for a span of scans at once.
VALUES_PER_SPAN = 1024
LONGEST_SPAN = 64
MOST_SPANS_HELD = 1024

# A method of numpy's Generator, by name, then its parameters.
Law = tuple[str] | tuple[str, float]


class Randomness:
    """The source of all random numbers in a run."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        # On all ranks together. It sets the length of spans.
        self.walkers = VALUES_PER_SPAN
        self._generator = np.random.Generator(np.random.SFC64(0))
        self.start_scan(0)

    def start_scan(self, scan: int) -> None:
        self.scan = scan
        self._claimed: set[Hashable] = set()

    def shared(self, *purpose: str | int) -> np.random.Generator:
        """A generator that starts alike on every rank. It is good until the next call, which reseeds it."""
        self.claim(purpose)
        return self.reseeded(self.scan, *purpose)

    def independent(self, *purpose: str | int) -> np.random.Generator:
        """A generator of its own, for work between scans."""
        return np.random.default_rng(self._hash("between", self.scan, *purpose))

    def claim(self, purpose: Hashable) -> None:
        if purpose in self._claimed:
            raise ValueError(f"Random numbers for {purpose} were asked for twice in one scan: name each use apart.")
        self._claimed.add(purpose)

    def reseeded(self, *key: str | float) -> np.random.Generator:
        state = {"state": self._hash(*key)}
        self._generator.bit_generator.state = {"bit_generator": "SFC64", "state": state, "has_uint32": 0, "uinteger": 0}
        return self._generator

    def _hash(self, *key: str | float) -> np.ndarray:
        text = "/".join(map(str, (self.seed, *key)))
        return np.frombuffer(blake2b(text.encode(), digest_size=32).digest(), "<u8")


@dataclass(frozen=True)
class WalkerRandomness:
    """Numbers for walkers `start` to `stop` of a group: one row each. Name each use in a scan by its own `purpose`."""

    source: Randomness
    group: str
    start: int
    stop: int
    # For each use, the scans of its latest span and their numbers.
    _spans: dict[Hashable, tuple[range, np.ndarray]] = field(default_factory=dict, repr=False, compare=False)

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        return self._draw(purpose, ("random",), shape)

    def normal(self, purpose: str, *shape: int) -> np.ndarray:
        return self._draw(purpose, ("standard_normal",), shape)

    def log_uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """The log of a uniform number."""
        return -self._draw(purpose, ("standard_exponential",), shape)

    def chi_square(self, purpose: str, dof: float) -> np.ndarray:
        return self._draw(purpose, ("chisquare", float(dof)), ())

    def generator(self, purpose: str, walker: int) -> np.random.Generator:
        """One walker's generator, good until the next request for random numbers."""
        return self.source.shared(self.group, purpose, "walker", self.start + walker)

    def shared(self, purpose: str) -> np.random.Generator:
        """A generator for choices that all walkers of the group make alike."""
        return self.source.shared(self.group, purpose)

    def _draw(self, purpose: str, law: Law, shape: tuple[int, ...]) -> np.ndarray:
        """The caller may change the array. A step that is made again must get the same numbers."""
        self.source.claim((self.group, purpose, "rows"))
        scan, use = self.source.scan, (purpose, law, shape)
        span = self._spans.get(use)
        if span is None or scan not in span[0]:
            span = self._draw_span(*use)
            if len(span[0]) > 1 and (use in self._spans or len(self._spans) < MOST_SPANS_HELD):
                self._spans[use] = span
        return span[1][scan - span[0].start].copy() if len(span[0]) > 1 else span[1][0]

    def _draw_span(self, purpose: str, law: Law, shape: tuple[int, ...]) -> tuple[range, np.ndarray]:
        """The scans of the present span, and their numbers as (scan, walker, ...)."""
        source, values = self.source, max(1, prod(shape))
        length = max(1, min(LONGEST_SPAN, VALUES_PER_SPAN // (source.walkers * values)))
        block = max(1, VALUES_PER_BLOCK // (length * values))
        first_scan, first = source.scan - source.scan % length, self.start - self.start % block
        pieces = []
        for start in range(first, self.stop, block):
            # Uses that differ in any way get other numbers, or one could repeat what another had in an earlier scan.
            rng = source.reseeded(first_scan, length, self.group, purpose, start, *law, *shape)
            pieces.append(getattr(rng, law[0])(*law[1:], (min(block, self.stop - start), length, *shape)))
        numbers = (pieces[0] if len(pieces) == 1 else np.concatenate(pieces))[self.start - first :]
        return range(first_scan, first_scan + length), np.ascontiguousarray(numbers.swapaxes(0, 1))
