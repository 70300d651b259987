"""A prior for an unknown number of like components: planets, lines, pulses, the terms of a mixture."""

from collections.abc import Collection, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import scipy  # it loads scipy.special on first use

from ptmpi.errors import InputError
from ptmpi.model.bounds import is_labelled
from ptmpi.model.entries import Entry
from ptmpi.model.independent import Independent
from ptmpi.model.marginal import Marginal, array_shape, read_marginal
from ptmpi.model.names import as_names, check_count, element_names
from ptmpi.model.space import Space

COUNT, USED = "count", "used"
MAX_COUNT = 1000
# The share of so many draws from a field's prior that may overflow or underflow.
DRAWS_FOR_CHECK, MOST_LOST = 2000, 0.005
# A vectorized likelihood gets this many slots, or twice as many, and so on up to the largest count.
LEAST_WIDTH = 8
# The standard normal scores at which a run records the quantiles of each field's prior, and the draws that give them.
SCORES, DRAWS_FOR_QUANTILES = np.linspace(-3, 3, 25), 20_000


class Components:
    """An entry of a model's `priors`. The components are independent, and have no order.

    Args:
        priors: One component's scipy distributions, by the name of each of its fields.
        count: A discrete scipy distribution for their number, such as `stats.randint(0, 9)`, or a fixed number.
        largest: Cuts `count` off above this number. It is needed if `count` has no end, like a Poisson law.
    """

    def __init__(self, priors: Mapping[str, Any], count: Any, largest: int | None = None) -> None:
        if not isinstance(priors, Mapping) or not priors:
            raise InputError(f"Components needs a dict with a distribution for each field of one, not {priors!r}")
        fields = as_names(list(priors), "the fields of Components")
        for name in {COUNT, USED}.intersection(fields):
            raise InputError(f"a field of Components cannot be named {name!r}: choose another name")
        self.one = Independent(fields, [_read_field(name, priors[name]) for name in fields])
        self.least, self.log_chances = _read_count(count, largest)

    def entry(self, name: str) -> Entry:
        return ComponentEntry(ComponentSpace(name, self.one, self.least, self.log_chances))


def _read_field(name: str, given: Any) -> Marginal:
    if not hasattr(given, "support") and not isinstance(given, Marginal):
        raise InputError(
            f"the field {name!r} of Components needs a distribution of one variable, such as "
            f"stats.uniform(low, high - low), not {given!r:.200}"
        )
    if array_shape(given):
        raise InputError(f"the field {name!r} of Components has arrays for arguments: make each element a field")
    law = Independent((name,), [marginal := read_marginal(name, given)])
    lost = np.mean(law.log_density(law.draw(DRAWS_FOR_CHECK, np.random.default_rng(0))) == -np.inf)
    if lost > MOST_LOST:
        raise InputError(
            f"{lost:.0%} of the prior of the field {name!r} lies beyond what a float can hold, which would lower the "
            "odds of every component by as much. Give a prior for its logarithm"
        )
    return marginal


def _read_count(count: Any, largest: Any) -> tuple[int, np.ndarray]:
    """The least count, and the log of the prior of each from there to the largest."""
    if isinstance(count, Integral):
        count = Marginal.common("randint", int(count), int(count) + 1)
    try:
        law = read_marginal(COUNT, count)
    except InputError:
        law = None
    if law is None or not law.integer or law.low < 0:
        raise InputError(
            "the count of Components must be a whole number, or a discrete scipy distribution with no negative "
            f"values, such as stats.randint(0, 9); not {law.describe() if law else repr(count)}"
        )
    if largest is not None and (not isinstance(largest, Integral) or int(largest) < law.low):
        raise InputError(f"largest must be a whole number of at least {law.low:.0f}, not {largest!r}")
    most = law.high if largest is None else min(law.high, int(largest))
    if not 1 <= most <= MAX_COUNT:
        advice = " Give `largest` to cut it off." if most else ""
        raise InputError(f"the largest count of Components must be from 1 to {MAX_COUNT:,}, not {most:,.0f}.{advice}")
    counts = np.arange(law.low, most + 1)
    log_chances = Independent((COUNT,), [law]).log_density(counts[:, None])
    possible = np.flatnonzero(np.isfinite(log_chances))
    if not len(possible) or len(possible) <= possible[-1] - possible[0] or not counts[possible[-1]]:
        raise InputError(
            "components are born one at a time, so their count's prior must allow at least one, and every number "
            f"between its least and its largest. It allows {counts[possible].astype(int).tolist()}"
        )
    return int(counts[possible[0]]), log_chances[possible] - np.logaddexp.reduce(log_chances[possible])


class ComponentSpace(Space):
    """The count k, and then each field's slots. The first k slots are in use, and the others hold NaN.

    The density is P(k) times that of each component in use, as a density of ordered lists.
    """

    def __init__(self, name: str, one: Independent, least: int, log_chances: np.ndarray) -> None:
        self.name, self.one, self.least, self.log_chances = name, one, least, log_chances
        self.most = most = least + len(log_chances) - 1
        check_count(1 + most * len(one.names))
        self.shapes = {f"{name}.{COUNT}": (), **{f"{name}.{field}": (most,) for field in one.names}}
        # As (slot, field).
        self.slot_columns = 1 + np.arange(most * len(one.names)).reshape(-1, most).T

        def after(first: Any, by_field: np.ndarray) -> np.ndarray:
            return np.append(first, by_field.repeat(most))

        names = tuple(column for key, shape in self.shapes.items() for column in element_names(key, shape))
        low, high = after(least, one.low + 0.5 * one.integer), after(most, one.high - 0.5 * one.integer)
        super().__init__(names, low, high, after(True, one.integer))
        self.log_scaled, self.log_origin = after(False, one.log_scaled), after(0.0, one.log_origin)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        count = np.floor(x[:, 0] + 0.5)
        inside = (count >= self.least) & (count <= self.most)
        count = np.where(inside, count, 0).astype(int)
        rows, slots = (np.arange(count.max(initial=0)) < count[:, None]).nonzero()
        each = self.one.log_density(x[rows[:, None], self.slot_columns[slots]])
        chance = np.where(inside, self.log_chances.take(count - self.least, mode="clip"), -np.inf)
        return chance + np.bincount(rows, each, len(x))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        """No move of components uses one."""
        return np.zeros(x.shape)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        x, chances = np.full((n, len(self.names)), np.nan), np.exp(self.log_chances).cumsum()
        x[:, 0] = count = self.least + chances.searchsorted(rng.random(n) * chances[-1])
        rows, slots = (np.arange(self.most) < count[:, None]).nonzero()
        x[rows[:, None], self.slot_columns[slots]] = self.one.draw(len(rows), rng)
        return x

    def describe(self) -> dict[str, Any]:
        chances = [f"{chance:.8g}" for chance in np.exp(self.log_chances)]
        return {"fields": self.one.describe(), "least": self.least, "chances": chances}

    @cached_property
    def quantiles(self) -> np.ndarray:
        """Of one component's prior, as (score, field)."""
        draws = self.one.draw(DRAWS_FOR_QUANTILES, np.random.default_rng(0))
        return np.quantile(draws, scipy.special.ndtr(SCORES), axis=0, method="nearest")

    @property
    def median(self) -> np.ndarray:
        return self.quantiles[len(SCORES) // 2]

    def padded_width(self, x: np.ndarray) -> np.ndarray:
        """It follows from a point's own count, so that a point gets the same bits in any batch.

        A point with values in its unused slots is a test of the likelihood, and gets one slot more.
        """
        count = x[:, 0].astype(int)
        is_test = (count < self.most) & ~np.isnan(x[np.arange(len(x)), 1 + np.minimum(count, self.most - 1)])
        return np.minimum(2 ** np.ceil(np.log2(np.maximum(count, LEAST_WIDTH))), self.most).astype(int) + is_test


class ComponentEntry(Entry):
    needs_gradient = False
    prior: ComponentSpace

    def __init__(self, space: ComponentSpace) -> None:
        super().__init__(space.name, space)
        self.columns, self.shapes, self.integer = space.names, dict(space.shapes), space.names[:1]
        # What an unused slot holds for a vectorized likelihood: values that it can compute with.
        self._padding = space.one.to_parameters(space.median[None])[0]

    def argument(self, values: np.ndarray) -> dict[str, np.ndarray]:
        space, one = self.prior, self.prior.one
        slots = values[..., 1:].reshape(*values.shape[:-1], len(one.names), space.most)
        if values.ndim == 1:
            given = dict(zip(one.names, slots[:, : int(values[0])], strict=True))
        else:
            width = space.padded_width(values[:1])[0]
            slots = slots[..., :width].swapaxes(0, 1)
            if width > space.most:
                slots = np.pad(slots, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
            given = {
                name: np.where(np.isnan(field), padding, field)
                for name, field, padding in zip(one.names, slots, self._padding, strict=True)
            }
            given[USED] = np.arange(slots.shape[2]) < values[:, :1]
        for field in one.integer.nonzero()[0]:
            given[one.names[field]] = given[one.names[field]].astype(np.int64)
        return given

    def batch_key(self, values: np.ndarray) -> np.ndarray:
        return self.prior.padded_width(values)

    def from_shown(self, values: np.ndarray) -> np.ndarray:
        unused = np.tile(np.arange(self.prior.most) >= values[:, :1], len(self.prior.one.names))
        return np.column_stack([values[:, 0], np.where(unused, np.nan, values[:, 1:])])


def find_components(
    entries: Mapping[str, tuple[Entry, slice]], periodic: np.ndarray, constrained: Collection[str]
) -> list[tuple[ComponentSpace, int]]:
    """Each kind with its first column. Refuses options that would tell one slot from another."""
    kinds = [(entry.prior, at.start) for entry, at in entries.values() if isinstance(entry, ComponentEntry)]
    for space, first in kinds:
        turning = periodic[first + space.slot_columns]
        if periodic[first] or (turning != turning[0]).any():
            raise InputError(
                f"periodic must name whole fields of components, such as '{space.name}.{space.one.names[-1]}'"
            )
        for name in sorted(set(constrained).intersection(space.names)):
            raise InputError(f"a constraint names {name!r}, but components have no order, and take no constraints")
    return kinds


def padded(point: Any, kinds: list[tuple[ComponentSpace, int]]) -> Any:
    """A point by name, with each kind's count and all its slots. Its fields may be short, or end in NaN."""
    if not kinds or not is_labelled(point):
        return point
    point = {name: point[name] for name in point.keys()}  # noqa: SIM118
    for space, _ in kinds:
        count, *fields = space.shapes
        if isinstance(point.get(space.name), Mapping):
            point |= {f"{space.name}.{field}": values for field, values in point.pop(space.name).items()}
        if np.array_equal(point.get(count, -1), 0):
            point = {field: [] for field in fields} | point
        for field in filter(point.__contains__, fields):
            try:
                values = np.array(point[field], float).ravel()
            except (TypeError, ValueError):
                raise InputError(f"start must give {field!r} a list of numbers, not {point[field]!r:.200}") from None
            values = values[~np.isnan(values)]
            if len(values) != point.setdefault(count, len(values)) or not space.least <= len(values) <= space.most:
                raise InputError(
                    f"start has {len(values)} values of {field!r}. All fields need as many as {count!r}, "
                    f"which may be from {space.least} to {space.most}"
                )
            point[field] = np.pad(values, (0, space.most - len(values)))
    return point
