"""The [priors] table of a config."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ptmpi.cli.families import FAMILIES, ONLY_BY_NAME, check_arguments
from ptmpi.errors import InputError
from ptmpi.model.components import Components
from ptmpi.model.marginal import Marginal, read_marginal
from ptmpi.model.names import MAX_PARAMETERS, check_count, read_shapes, suggestion


def read_prior(name: str, entry: Any) -> Any:
    """An item of the `priors` of a Model."""
    try:
        if _is_number(entry):
            return entry
        if not isinstance(entry, dict) or not entry:
            raise InputError("write a prior as { uniform = [low, high] }, or a number for a fixed value")
        keys = _folded(entry)
        if keys.keys() & {"components", "count"}:
            return _components(name, keys)
        size = keys.pop("size", None)
        if "scipy" in keys:
            # scipy tells `n` from `N`.
            arguments = {key: value for key, value in entry.items() if key.lower() not in ("scipy", "size")}
            return _elementwise(name, *_from_scipy(name, keys["scipy"], arguments), size)
        if len(keys) != 1:
            raise InputError("give one family, as in { uniform = [low, high] }, and for an array its `size`")
        ((family, given),) = keys.items()
        if family in WHOLE:
            if size is not None:
                raise InputError(f"{family} takes its size from its arguments")
            return WHOLE[family](given)
        return _elementwise(name, *_from_family(family, given), size)
    except (InputError, ArithmeticError) as error:
        if str(error).startswith("[priors]"):  # of a part, which it names already
            raise
        raise InputError(f"[priors] {name} = {entry!r:.300}: {error}") from None


def _components(name: str, keys: dict[str, Any]) -> Components:
    if not {"components", "count"} <= keys.keys() <= {"components", "count", "largest"} or not isinstance(
        keys["components"], dict
    ):
        raise InputError("give a table `components` with a prior for each field, a `count`, and maybe its `largest`")
    if isinstance(keys["count"], list):
        raise InputError("write the count as { integer = [least, largest] }, or as one whole number")
    fields = {field: read_prior(f"{name}.components.{field}", entry) for field, entry in keys["components"].items()}
    return Components(fields, read_prior(f"{name}.count", keys["count"]), keys.get("largest"))


def _folded(table: dict[str, Any]) -> dict[str, Any]:
    if len(folded := {key.lower(): value for key, value in table.items()}) < len(table) and "scipy" not in folded:
        raise InputError("a key is given twice")
    return folded


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _numbers(value: Any, usage: str) -> np.ndarray:
    """A number, or nested lists of them."""
    items = np.array(value, object)
    if not items.size or not all(map(_is_number, items.flat)):
        raise InputError(usage)
    return np.array(value)


def _matched(given: Any, names: Sequence[str]) -> dict[str, Any] | None:
    """Arguments by name or in order. None if they are not these."""
    if isinstance(given, dict):
        return _folded(given) if _folded(given).keys() == set(names) else None
    values = given if isinstance(given, list) else [given]
    return dict(zip(names, values, strict=True)) if len(values) == len(names) else None


def _elementwise(name: str, make: Callable[..., Marginal], arguments: dict[str, np.ndarray], size: Any) -> Any:
    """A marginal, or an array of them where there is a `size` or an argument is an array."""
    shapes = [value.shape for value in arguments.values()]
    wanted = None if size is None else read_shapes({name: size}, "size", MAX_PARAMETERS, "Use fewer")[name]
    try:
        shape = np.broadcast_shapes(*shapes) if wanted is None else wanted
        check_count(math.prod(shape))
        arrays = {key: np.broadcast_to(value, shape) for key, value in arguments.items()}
    except InputError:
        raise
    except ValueError:
        and_size = "" if wanted is None else f" and size {list(wanted)}"
        raise InputError(f"the arguments' shapes {[list(each) for each in shapes]}{and_size} do not match") from None
    marginals, make = np.empty(shape, object), cache(make)
    for index in np.ndindex(shape):
        marginals[index] = make(**{key: float(values[index]) for key, values in arrays.items()})
    return marginals[()]


def _from_family(family: str, given: Any) -> tuple[Callable[..., Marginal], dict[str, np.ndarray]]:
    if family not in FAMILIES:
        known = [*FAMILIES, *WHOLE]
        raise InputError(f'unknown family {family!r} (others go by scipy = "name"); {suggestion(family, known)}')
    forms = {tuple(inspect.signature(form).parameters): form for form in FAMILIES[family]}
    usages = [
        f"{{ {', '.join(f'{key} = ...' for key in names)} }}"
        if names and (place or family in ONLY_BY_NAME)
        else f"the numbers [{', '.join(names)}]"
        if names
        else "[]"
        for place, names in enumerate(forms)
    ]
    usage = f"{family} takes {' or '.join(usages)}"
    fitting = [(form, found) for names, form in forms.items() if (found := _matched(given, names)) is not None]
    if not fitting or (family in ONLY_BY_NAME and not isinstance(given, dict)):
        raise InputError(usage)
    form, arguments = fitting[0]
    if isinstance(given, list) and len(given) > 1 and np.array(given, object).shape == (len(given),) * 2:
        named = ", ".join(f"{key} = [...]" for key in arguments)
        raise InputError(f"these lists could be read either way, by argument or by element: write {{ {named} }}")

    def make(**numbers: float) -> Marginal:
        check_arguments(family, numbers)
        return form(**numbers)

    return make, {key: _numbers(value, usage) for key, value in arguments.items()}


def _from_scipy(
    name: str, family: Any, arguments: dict[str, Any]
) -> tuple[Callable[..., Marginal], dict[str, np.ndarray]]:
    from scipy import stats

    kinds = stats.rv_continuous | stats.rv_discrete
    known = {key: value for key, value in vars(stats).items() if isinstance(value, kinds)}
    if not isinstance(family, str) or family not in known:
        if str(family) in WHOLE:
            raise InputError(f"write it as {{ {family} = ... }}")
        raise InputError(f"scipy.stats has no distribution {family!r}; {suggestion(str(family), known)}")
    generator = known[family]
    shapes = (generator.shapes or "").replace(",", " ").split()
    optional = ["loc", "scale"] if isinstance(generator, stats.rv_continuous) else ["loc"]
    usage = f"{family} takes the numbers {', '.join([*shapes, *(f'{key} (optional)' for key in optional)])}"
    if not set(shapes) <= set(arguments) <= {*shapes, *optional}:
        raise InputError(usage)
    arrays = {key: _numbers(value, usage) for key, value in arguments.items()}
    return lambda **numbers: read_marginal(name, generator(**numbers)), arrays


def _dirichlet(given: Any) -> Any:
    from scipy import stats

    usage = "dirichlet takes a list of two or more positive concentrations"
    alpha = _numbers((_matched(given, ["alpha"]) or {"alpha": given})["alpha"], usage)
    if alpha.ndim != 1 or len(alpha) < 2 or not (alpha > 0).all():
        raise InputError(usage)
    return stats.dirichlet(alpha)


def _multivariate_normal(given: Any) -> Any:
    from scipy import stats

    usage = "multivariate_normal takes { mean = [a list of d numbers], covariance = [d lists of d numbers] }"
    arguments = _matched(given, ["mean", "covariance"]) or {}
    mean, covariance = (_numbers(arguments.get(key), usage) for key in ("mean", "covariance"))
    if mean.ndim != 1 or covariance.shape != mean.shape * 2:
        raise InputError(usage)
    try:
        # The model tests the covariance in a way that does not depend on the parameters' units.
        return stats.multivariate_normal(mean, covariance, allow_singular=True)
    except ValueError:
        raise InputError("the covariance must be finite and positive definite") from None


# The entries that are not one law for each element.
WHOLE: dict[str, Callable[[Any], Any]] = {
    "fixed": lambda given: _numbers(given, "fixed takes a number or a list of numbers"),
    "dirichlet": _dirichlet,
    "multivariate_normal": _multivariate_normal,
}
