"""What a few calls can tell about how the user's functions treat components."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptmpi.components.blocks import Block, Slots
from ptmpi.components.local_moves import Amplitude
from ptmpi.core.parts import Setup
from ptmpi.errors import InputError, LikelihoodError
from ptmpi.model.components import LEAST_WIDTH
from ptmpi.model.derived import BATCH_TOLERANCE
from ptmpi.model.names import Shape, element_names

PROBES = 8
# A difference in the log likelihood that is too small to matter, and the rounding of single precision.
HARMLESS_NATS, ROUNDING = 0.01, 1e-5
# On the posterior, only a difference that is a few steps of a float may be that large. Any other may be this share.
FINE_ROUNDING, ROUNDING_STEPS = 1e-7, 256
# A difference must be this many times the scatter of repeated calls, or it may be noise.
BEYOND_NOISE = 30
# An amplitude adds if a split changes the log likelihood by less than this share of what either half is worth.
SPLIT_TOLERANCE = 0.01
LOG_BASES = 0.0, 1.0, float(np.log(10))
MORE_SLOTS, OTHER_VALUES = "one more of them", "other values in them"

# Positions, and a table of values at them.
Trial = tuple[np.ndarray, np.ndarray]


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


def check_likelihood(block: Block, x: np.ndarray, setup: Setup, on_posterior: bool = False) -> None:
    """Refuses a likelihood that depends on the unused slots, on their number or on the order: counts would be wrong.

    Extras and derived values may depend on the order, as an array with an entry for each component does.
    """
    assert block.kind is not None
    rng, name = setup.random.independent("check", block.count_column), block.kind.name
    slots = block.read(x, room=block.most)
    plain, repeated = setup.evaluate(x), setup.evaluate(x)
    first, again, tried = plain.log_likelihood, repeated.log_likelihood, [plain]
    allowed = HARMLESS_NATS + BEYOND_NOISE * np.fmax.reduce(np.abs(first - again), initial=0)

    def differs(values: np.ndarray) -> str:
        tried.append(setup.evaluate(block.write(x, Slots(slots.count, values))))
        other = tried[-1].log_likelihood
        steps = np.frexp(other - first)[0] * ROUNDING_STEPS
        rounding = np.where(on_posterior & (np.abs(steps - np.rint(steps)) > 1e-3), FINE_ROUNDING, ROUNDING)
        changed = np.abs(other - first) > allowed + rounding * np.fmin(np.abs(first), np.abs(other))
        rows = np.flatnonzero(changed & np.isfinite(other - first) if on_posterior else changed)
        # A solver that fails now and then may account for one.
        return f"from {first[rows[0]]:.10g} to {other[rows[0]]:.10g}" if len(rows) > 1 else ""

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
            cause = MORE_SLOTS if wider else OTHER_VALUES
            raise InputError(
                f"the log likelihood depends on the unused slots of {name!r}: {cause} took it {change}. Leave out "
                f"those where {used} is False. The number of components is {used}.sum(axis=1), not the arrays' width"
            )
        extras = _Values("extra", setup.model.outputs.extra_shapes, lambda x: setup.evaluate(x).extras, block)
        steady = plain.feasible[:, None] & _agree(plain.extras, repeated.extras)
        trials = [(each.x, np.where(steady, each.extras, np.nan)) for each in tried]
        extras.compare(trials[0], trials[1], MORE_SLOTS)
        extras.compare(trials[1], trials[2], OTHER_VALUES)
        if setup.model.outputs.function:
            _check_derived(block, x[: 3 * PROBES], setup)
    places = np.arange(block.most)
    turned = np.where(slots.used, (places + 1) % np.maximum(slots.count, 1)[:, None], places)
    if change := differs(slots.values[np.arange(len(x))[:, None], turned]):
        raise InputError(
            f"the log likelihood depends on the order of the components of {name!r}: another order took it {change}. "
            "They come in any order, so sort them within the likelihood if it needs one"
        )


def _check_derived(block: Block, x: np.ndarray, setup: Setup) -> None:
    assert block.kind is not None
    model, rng = setup.model, setup.random.independent("check of derived values", block.count_column)
    # A value that picks out one component has only unused slots to pick from when there are none.
    x = np.vstack([x, _with_count(block, x[:3], block.least, rng)])
    slots = block.read(x, room=block.most)
    drawn = block.prior.draw(slots.used.size, rng).reshape(slots.values.shape)
    # A value in the first unused slot adds a slot, which a function that knows the largest count need not take.
    as_wide = np.where((np.arange(block.most) == slots.count[:, None])[..., None], np.nan, drawn)

    def derive(x: np.ndarray) -> np.ndarray:
        return model.outputs.try_own(model.variables.expand(model.to_parameters(x)))

    def trial(padding: np.ndarray | float) -> Trial:
        padded = block.write(x, Slots(slots.count, np.where(slots.used[..., None], slots.values, padding)))
        return padded, derive(padded)

    derived = _Values("derived value", model.outputs.own_shapes, derive, block)
    plain, wider = trial(np.nan), trial(block.kind.median)
    derived.compare(plain, trial(as_wide), OTHER_VALUES)
    derived.compare(wider, trial(drawn), OTHER_VALUES)
    derived.compare(plain, wider, MORE_SLOTS)


def _agree(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.isfinite(one) & np.isclose(one, other, ROUNDING, 0)


@dataclass(frozen=True)
class _Values:
    """The extras, or the derived values. `compute` gives their table at some positions."""

    role: str
    shapes: dict[str, Shape]
    compute: Callable[[np.ndarray], np.ndarray]
    block: Block

    def compare(self, before: Trial, after: Trial, cause: str) -> None:
        """Refuses a value that differs between two trials with the same components, and does so every time."""
        assert self.block.kind is not None
        (x, first), (changed_x, other) = before, after
        changed = _differ(first, other, cause == MORE_SLOTS)
        if not changed.any():
            return
        changed &= ~self._of_unused_slots(self.block.counts(x))
        # A solver may go astray at one point.
        if changed.any(axis=1).sum() < 2:
            return
        # A simulated value may have differed by chance.
        varies = np.isfinite(first) & ~_agree(first, self.compute(x))
        varies |= np.isfinite(other) & ~_agree(other, self.compute(changed_x))
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        for (name, shape), columns in zip(self.shapes.items(), np.split(np.arange(ends[-1]), ends[:-1]), strict=True):
            if changed[:, columns].any(axis=1).sum() > 1 and not varies[:, columns].any():
                row, element = np.argwhere(changed[:, columns])[0]
                kind, column = self.block.kind.name, columns[element]
                used = f'p["{kind}"]["used"]'
                raise InputError(
                    f"the {self.role} {element_names(name, shape)[element]!r} depends on the unused slots of {kind!r}: "
                    f"at a count of {self.block.counts(x)[row]}, {cause} took it from {first[row, column]:.8g} to "
                    f"{other[row, column]:.8g}. Leave out those where {used} is False, and give NaN for a component "
                    f"that is not there. The number of components is {used}.sum(axis=1), not the arrays' width"
                )

    def _of_unused_slots(self, count: np.ndarray) -> np.ndarray:
        """As (point, column): in arrays that may have an entry for each slot, the entries past the count."""
        most, slots = self.block.most, []
        for shape in self.shapes.values():
            by_slot = [length == most or length <= min(most, LEAST_WIDTH) for length in shape]
            slots.append(np.indices(shape)[np.array(by_slot, bool)].max(axis=0, initial=-1).ravel())
        return np.concatenate(slots) >= count[:, None]


def _differ(first: np.ndarray, other: np.ndarray, reordered: bool) -> np.ndarray:
    """Beyond what a solver that shares its steps, or rounding, accounts for. Sums of more slots are `reordered`."""
    finite = np.isfinite(first) & np.isfinite(other)
    first, other = np.where(finite, first, 0), np.where(finite, other, 0)
    size = np.maximum(np.abs(first), np.abs(other))
    # A value may be far from 0 and vary little, as a date does.
    spread = first.max(axis=0, where=finite, initial=-np.inf) - first.min(axis=0, where=finite, initial=np.inf)
    single = (first.clip(-1e38, 1e38).astype(np.float32) == first).all(axis=0)
    allowed = BATCH_TOLERANCE * np.minimum(size, spread.clip(0)) + np.where(single, ROUNDING, ROUNDING**2) * size
    # A value that should be 0 is all rounding.
    return np.abs(other - first) > allowed + reordered * ROUNDING * min(1, size.max(initial=0))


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
