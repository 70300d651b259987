"""The [priors] table of a config."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from ptmpi.errors import InputError
from ptmpi.model.marginal import Marginal, read_marginal
from ptmpi.model.names import suggestion

common = Marginal.common

# The arguments' names are part of the config format.
FAMILIES: dict[str, Callable[..., Marginal]] = {
    "uniform": lambda low, high: Marginal.uniform(low, high),
    "loguniform": lambda low, high: common("loguniform", low, high),
    "integer": lambda low, high: common("randint", low, high + 1),
    "normal": lambda mean, sd: common("norm", loc=mean, scale=sd),
    "halfnormal": lambda sd: common("halfnorm", scale=sd),
    "truncated_normal": lambda mean, sd, low, high: common(
        "truncnorm", (low - mean) / sd, (high - mean) / sd, loc=mean, scale=sd
    ),
    "lognormal": lambda log_mean, log_sd: common("lognorm", log_sd, scale=math.exp(log_mean)),
    "exponential": lambda scale: common("expon", scale=scale),
    "gamma": lambda shape, scale: common("gamma", shape, scale=scale),
    "invgamma": lambda shape, scale: common("invgamma", shape, scale=scale),
    "beta": lambda a, b: common("beta", a, b),
    "student_t": lambda df, loc, scale: common("t", df, loc=loc, scale=scale),
    "cauchy": lambda loc, scale: common("cauchy", loc=loc, scale=scale),
    "halfcauchy": lambda scale: common("halfcauchy", scale=scale),
}
POSITIVE = {"sd", "log_sd", "scale", "shape", "a", "b", "df"}


def read_prior(name: str, entry: Any) -> Marginal:
    try:
        if not isinstance(entry, dict) or not entry:
            raise InputError("write a prior as { uniform = [low, high] }, and pass a fixed value in [model] args")
        if "scipy" in entry:
            return _from_scipy(name, **entry)
        if len(entry) > 1:
            raise InputError("give one family, as in { uniform = [low, high] }")
        return _from_family(*next(iter(entry.items())))
    except (InputError, OverflowError) as error:
        raise InputError(f"[priors] {name} = {entry!r}: {error}") from None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _from_family(family: str, given: Any) -> Marginal:
    family = family.lower()
    if family not in FAMILIES:
        raise InputError(f'unknown family {family!r} (others go by scipy = "name"); {suggestion(family, FAMILIES)}')
    names = list(inspect.signature(FAMILIES[family]).parameters)
    if isinstance(given, dict) and sorted(map(str.lower, given)) == sorted(names):
        given = [given[key] for key in sorted(given, key=lambda key: names.index(key.lower()))]
    values = given if isinstance(given, list) else [given]
    if len(values) != len(names) or not all(map(_is_number, values)):
        raise InputError(f"{family} takes the numbers [{', '.join(names)}]")
    arguments = dict(zip(names, values, strict=True))
    _check(family, arguments)
    return FAMILIES[family](**arguments)


def _check(family: str, arguments: dict[str, float]) -> None:
    for name, value in arguments.items():
        if not math.isfinite(value) and not (family == "truncated_normal" and name in ("low", "high")):
            raise InputError(f"{name} must be finite")
        if value <= 0 and (name in POSITIVE or family == "loguniform"):
            raise InputError(f"{name} must be positive")
        if family == "integer" and value % 1:
            raise InputError(f"{name} must be a whole number")
    if "low" in arguments and not arguments["low"] < arguments["high"] + (family == "integer"):
        raise InputError("low must be less than high")


def _from_scipy(name: str, /, scipy: Any, **arguments: Any) -> Marginal:
    from scipy import stats

    kinds = stats.rv_continuous | stats.rv_discrete
    known = {key: value for key, value in vars(stats).items() if isinstance(value, kinds)}
    if not isinstance(scipy, str) or scipy not in known:
        raise InputError(f"scipy.stats has no distribution {scipy!r}; {suggestion(str(scipy), known)}")
    generator = known[scipy]
    shapes = (generator.shapes or "").replace(",", " ").split()
    optional = ["loc", "scale"] if isinstance(generator, stats.rv_continuous) else ["loc"]
    if not set(shapes) <= set(arguments) <= {*shapes, *optional} or not all(map(_is_number, arguments.values())):
        raise InputError(
            f"{scipy} takes the numbers {', '.join([*shapes, *(f'{key} (optional)' for key in optional)])}"
        )
    return read_marginal(name, generator(**arguments))
