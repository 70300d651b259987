"""The prior of one number, read from a scipy distribution of numbers or of arrays."""

from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import scipy  # it loads scipy.special on first use

from ptmpi.errors import InputError
from ptmpi.model.families import ALIASES, FAMILIES, TRUNCATED_COSINE, TRUNCATED_T
from ptmpi.model.names import Shape, check_count, element_names

CUSTOM = "custom"


@dataclass(frozen=True)
class Marginal:
    """A scipy family by name, or any other distribution as `custom`. Equal marginals are the same law."""

    family: str
    shapes: tuple[float, ...]
    loc: float
    scale: float
    low: float
    high: float
    integer: bool = False
    custom: Any = None

    @classmethod
    def common(cls, family: str, *shapes: float, loc: float = 0.0, scale: float = 1.0) -> "Marginal":
        """One of FAMILIES, made without the cost of importing scipy.stats."""
        low, high = (loc + scale * end for end in FAMILIES[family].support(*shapes))
        return cls(family, tuple(map(float, shapes)), float(loc), float(scale), low, high, family == "randint")

    @classmethod
    def uniform(cls, low: float, high: float) -> "Marginal":
        return cls("uniform", (), float(low), float(high - low), float(low), float(high))

    @property
    def log_origin(self) -> float | None:
        """For a size or a rate, the point from which its logarithm is the natural coordinate."""
        if self.family in ("loguniform", "pareto", "truncpareto"):
            return self.loc
        half_line = np.isfinite(self.low) and self.high == np.inf
        return self.low if half_line and not self.integer and self.family not in ("truncnorm", TRUNCATED_T) else None

    def law(self) -> Any:
        return self.custom or frozen(self.family, self.shapes, self.loc, self.scale)

    def describe(self) -> str:
        if self.custom:
            return f"{CUSTOM}(quantiles {', '.join(f'{q:.8g}' for q in self.custom.ppf(np.array([0.1, 0.4, 0.8])))})"
        return f"{self.family}({', '.join([*map(repr, self.shapes), f'loc={self.loc!r}', f'scale={self.scale!r}'])})"


@dataclass(frozen=True)
class _NewStyle:
    """`scipy.stats.Normal` and its kin, under the method names of frozen distributions."""

    variable: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.variable, "icdf" if name == "ppf" else name)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return self.variable.sample(size, rng=random_state)


@dataclass(frozen=True)
class _TruncatedT:
    df: float
    a: float
    b: float
    loc: float
    scale: float

    def cdf(self, x: np.ndarray) -> np.ndarray:
        below, above = scipy.special.stdtr(self.df, [self.a, self.b])
        return np.clip((scipy.special.stdtr(self.df, (x - self.loc) / self.scale) - below) / (above - below), 0, 1)

    def ppf(self, share: np.ndarray) -> np.ndarray:
        below, above = scipy.special.stdtr(self.df, [self.a, self.b])
        return self.loc + self.scale * scipy.special.stdtrit(self.df, below + share * (above - below))


@dataclass(frozen=True)
class _TruncatedCosine:
    a: float
    b: float
    loc: float

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return (np.sin(np.clip(x - self.loc, self.a, self.b)) - np.sin(self.a)) / (np.sin(self.b) - np.sin(self.a))

    def ppf(self, share: np.ndarray) -> np.ndarray:
        return self.loc + np.arcsin(np.sin(self.a) + share * (np.sin(self.b) - np.sin(self.a)))


def frozen(family: str, shapes: Any, loc: Any, scale: Any) -> Any:
    if family == TRUNCATED_T:
        df, a, b = shapes
        return _TruncatedT(df, a, b, loc, scale)
    if family == TRUNCATED_COSINE:
        return _TruncatedCosine(shapes[0], shapes[1], loc)
    from scipy import stats

    generator = getattr(stats, family)
    if isinstance(generator, stats.rv_discrete):
        # NumPy's generators refuse an array of floats for a count, such as the binomial's n.
        counts = (np.asarray(shape, np.int64) if _is_count(shape) else shape for shape in shapes)
        return generator(*counts, loc=loc)
    return generator(*shapes, loc=loc, scale=scale)


def _is_count(values: Any) -> bool:
    return bool(np.all((np.abs(values) < 2**53) & (np.round(values) == values)))


def read_marginals(name: str, given: Any) -> tuple[Shape, list[Marginal]]:
    """Of each element, in C order: from a distribution with arrays for arguments, or nested lists of distributions."""
    if isinstance(given, list | tuple | np.ndarray):
        laws = np.array(given, object)
        if not laws.size or any(isinstance(law, Real | None) for law in laws.flat):
            raise InputError(
                f"the prior of {name!r} must be a scipy distribution, such as stats.uniform(low, high - low), not "
                f"{given!r:.200}. To fix it at several values, give a NumPy array"
            )
        return laws.shape, list(map(read_marginal, element_names(name, laws.shape), laws.flat))
    if not (shape := array_shape(given)):
        return (), [read_marginal(name, given)]
    if 0 in shape:
        raise InputError(f"the prior of {name!r} has empty arrays for arguments")
    check_count(int(np.prod(shape)))
    arguments = _arguments(given)
    by_element = zip(*(np.broadcast_to(value, shape).ravel().tolist() for value in arguments.values()), strict=True)
    # Freezing a distribution takes a millisecond.
    freeze = cache(lambda values: given.dist(**dict(zip(arguments, values, strict=True))))
    return shape, list(map(read_marginal, element_names(name, shape), map(freeze, by_element)))


def array_shape(given: Any) -> Shape:
    """That of a frozen distribution's draws. Whatever is wrong with it is left for `read_marginal` to say."""
    try:
        with np.errstate(all="ignore"):
            return np.shape(given.support()[0]) if hasattr(given, "kwds") else ()
    except (AttributeError, TypeError, ValueError):
        return ()


def _shape_names(generator: Any) -> list[str]:
    return (generator.shapes or "").replace(",", " ").split()


def _arguments(distribution: Any) -> dict[str, Any]:
    names = [*_shape_names(distribution.dist), "loc", "scale"]
    return dict(zip(names, distribution.args, strict=False)) | distribution.kwds


def read_marginal(name: str, distribution: Any) -> Marginal:
    if isinstance(distribution, Marginal):
        return distribution
    try:
        with np.errstate(all="ignore"):
            return _read(distribution)
    except InputError as error:
        raise InputError(f"the prior of {name!r} {error}") from None


def _read(distribution: Any) -> Marginal:
    from scipy import stats

    if isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        if distribution.numargs or _is_scipys(distribution):
            raise InputError(f"lacks its arguments: write {distribution.name}(...)")
        distribution = distribution()
    if isinstance(getattr(distribution, "dist", None), stats.rv_continuous | stats.rv_discrete):
        return _read_frozen(distribution, isinstance(distribution.dist, stats.rv_discrete))
    if all(hasattr(distribution, method) for method in ("icdf", "sample", "support")):
        integer = any(base.__name__ == "DiscreteDistribution" for base in type(distribution).__mro__)
        return Marginal(CUSTOM, (), 0.0, 1.0, *_support(distribution, integer), integer, _NewStyle(distribution))
    raise InputError(
        f"must be a scipy distribution of one variable, such as stats.uniform(low, high - low), not {distribution!r}. "
        "It may also be a fixed number, a dirichlet or a multivariate_normal. Give other joint laws as a ptmpi.Prior"
    )


def _is_scipys(generator: Any) -> bool:
    from scipy import stats

    return type(generator) is type(getattr(stats, str(generator.name), None))


def _read_frozen(distribution: Any, integer: bool) -> Marginal:
    generator = distribution.dist
    low, high = _support(distribution, integer)
    given = _arguments(distribution)
    if integer and np.any(np.mod(getattr(generator, "xk", 0), 1)):
        raise InputError("takes values that are not whole numbers: sample an index into them instead")
    if not _is_scipys(generator) or any(np.ndim(value) for value in given.values()):
        return Marginal(CUSTOM, (), 0.0, 1.0, low, high, integer, distribution)
    shapes = tuple(float(given[shape]) for shape in _shape_names(generator))
    loc, scale = float(given.get("loc", 0)), float(given.get("scale", 1))
    if not np.isfinite([loc, scale]).all() or (integer and loc % 1):
        raise InputError(f"has invalid arguments: loc={loc}, scale={scale}")
    family = ALIASES.get(generator.name, generator.name)
    if family not in FAMILIES:
        return Marginal(family, shapes, loc, scale, low, high, integer)
    if not np.isfinite(FAMILIES[family].constant(*shapes)):
        raise InputError(f"has invalid arguments: {shapes}")
    return Marginal.common(family, *shapes, loc=loc, scale=scale)


def _support(distribution: Any, integer: bool) -> tuple[float, float]:
    try:
        low, high = distribution.support()
    except (TypeError, ValueError) as error:
        raise InputError(f"has invalid arguments: {error}") from None
    if np.ndim(low) or np.ndim(high):
        raise InputError("has arrays for arguments: give a list of distributions, or one such as stats.norm(means, 1)")
    if not (low < high or (integer and low == high)):
        given = [*map(repr, getattr(distribution, "args", ()))]
        given += [f"{key}={value!r}" for key, value in getattr(distribution, "kwds", {}).items()]
        raise InputError(f"has invalid arguments ({', '.join(given)}): are its bounds reversed, or its scale not > 0?")
    return float(low), float(high)
