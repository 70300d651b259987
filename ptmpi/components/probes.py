"""What a few calls can tell about how the likelihood treats components."""

import numpy as np

from ptmpi.components.blocks import Block, Slots
from ptmpi.components.local_moves import Amplitude
from ptmpi.core.parts import Setup
from ptmpi.errors import InputError, LikelihoodError

PROBES = 8
# A difference in the log likelihood that is too small to matter, and the rounding of single precision.
HARMLESS_NATS, ROUNDING = 0.01, 1e-5
# A difference must be this many times the scatter of repeated calls, or it may be noise.
BEYOND_NOISE = 30
# An amplitude adds if a split changes the log likelihood by less than this share of what either half is worth.
SPLIT_TOLERANCE = 0.01
LOG_BASES = 0.0, 1.0, float(np.log(10))


def _with_count(block: Block, x: np.ndarray, count: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
    """The positions `x` with `count` new components."""
    slots = Slots(np.zeros(len(x), int) + count, np.full((len(x), block.most, block.ndim), np.nan))
    slots.values[slots.used] = block.prior.draw(int(slots.count.sum()), rng)
    return block.write(x, slots)


def check_at_start(block: Block, feasible: np.ndarray, setup: Setup) -> None:
    """At draws from the prior, and at counts that it may seldom give."""
    rng, x = setup.random.independent("counts to check", block.count_column), feasible[:PROBES]
    few = np.clip(1 + np.arange(len(x)) % 3, block.least, block.most)
    points = x, _with_count(block, x, few, rng), _with_count(block, x[:3], block.most, rng)
    check_likelihood(block, np.vstack(points), setup)


def check_likelihood(block: Block, x: np.ndarray, setup: Setup, finite_only: bool = False) -> None:
    """Refuses a likelihood that depends on the unused slots, on their number or on the order: counts would be wrong."""
    assert block.kind is not None
    rng, name = setup.random.independent("check", block.count_column), block.kind.name
    slots = block.read(x, room=block.most)
    first, again = setup.evaluate(x).log_likelihood, setup.evaluate(x).log_likelihood
    allowed = HARMLESS_NATS + BEYOND_NOISE * np.fmax.reduce(np.abs(first - again), initial=0)

    def differs(values: np.ndarray) -> str:
        other = setup.evaluate(block.write(x, Slots(slots.count, values))).log_likelihood
        changed = np.abs(other - first) > allowed + ROUNDING * np.fmin(np.abs(first), np.abs(other))
        rows = np.flatnonzero(changed & np.isfinite(other - first) if finite_only else changed)
        # A solver that fails now and then may account for one.
        return f"from {first[rows[0]]:.6g} to {other[rows[0]]:.6g}" if len(rows) > 1 else ""

    if setup.model.vectorized:
        filled, used = slots.values.copy(), f'p["{name}"]["used"]'
        filled[~slots.used] = block.kind.median
        try:
            wider = differs(filled)
        except LikelihoodError as error:
            raise InputError(
                f"the likelihood must take any number of slots of {name!r}. With one more, {error}"
            ) from error
        filled[~slots.used] = block.prior.draw(int((~slots.used).sum()), rng)
        if change := wider or differs(filled):
            cause = "one more of them" if wider else "other values in them"
            raise InputError(
                f"the log likelihood depends on the unused slots of {name!r}: {cause} took it {change}. Leave out "
                f"those where {used} is False. The number of components is {used}.sum(axis=1), not the arrays' width"
            )
    places = np.arange(block.most)
    turned = np.where(slots.used, (places + 1) % np.maximum(slots.count, 1)[:, None], places)
    if change := differs(slots.values[np.arange(len(x))[:, None], turned]):
        raise InputError(
            f"the log likelihood depends on the order of the components of {name!r}: another order took it {change}. "
            "They come in any order, so sort them within the likelihood if it needs one"
        )


def find_amplitude(block: Block, feasible: np.ndarray, setup: Setup) -> Amplitude | None:
    """A field that can be shared out between two copies of a component, with no effect on the likelihood."""
    count = min(max(2, block.least), block.most - 1)
    if count < max(block.least, 1):
        return None
    rng = setup.random.independent("amplitude", block.count_column)
    x = _with_count(block, feasible[np.arange(2 * PROBES) % len(feasible)], count, rng)
    whole, every, first = setup.evaluate(x).log_likelihood, np.ones(len(x), bool), np.zeros(len(x), int)

    def adds(amplitude: Amplitude) -> bool:
        """Whether a is as good as a/2 and a/2; or with a phase, as 3a/2 and, half a turn away, a/2."""
        slots = block.read(x, room=1)
        other = amplitude.given(slots.at(first), (size := amplitude.of(slots.at(first))) / 2)
        if amplitude.phase is not None:
            other[:, amplitude.phase] += (block.prior.high - block.prior.low)[amplitude.phase] / 2
        slots.put(every, first, amplitude.given(slots.at(first), size * (0.5 if amplitude.phase is None else 1.5)))
        worth = np.abs(setup.evaluate(block.write(x, slots)).log_likelihood - whole)
        slots.insert(every, first, other)
        change = np.abs(setup.evaluate(block.write(x, slots)).log_likelihood - whole)
        telling = np.isfinite(worth) & np.isfinite(change) & (worth > 0)
        return bool((change < SPLIT_TOLERANCE * worth)[telling].sum() > max(2, 0.75 * telling.sum()))

    fields = np.flatnonzero(~block.periodic & ~block.integer).tolist()
    if found := next(filter(adds, (Amplitude(field, base) for field in fields for base in LOG_BASES)), None):
        phased = (found._replace(phase=field) for field in np.flatnonzero(block.periodic).tolist())
        return next(filter(adds, phased), found)
    return None
