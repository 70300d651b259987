"""Checks of users' options, with messages that name the key and the value."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ptmpi.errors import InputError
from ptmpi.model.names import suggestion


def _number(value: Any) -> Any:
    if isinstance(value, bool | str):
        raise ValueError("should be a number")
    return value.item() if isinstance(value, np.generic) else value


Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[Real, Field(gt=0)]
Probability = Annotated[Real, Field(gt=0, lt=1)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True, defer_build=True)


SomeOptions = TypeVar("SomeOptions", bound=BaseModel)


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"unknown {what} {name!r}: {suggestion(name, known)}")


def validate(options: type[SomeOptions], values: Mapping[str, Any], what: str) -> SomeOptions:
    """`values` as `options`, or an InputError about the first `what` that is wrong."""
    for name in values:
        if name not in options.model_fields:
            raise unknown(what, name, options.model_fields)
    try:
        return options(**values)
    except ValidationError as error:
        problems = error.errors()
    # Our choices are all in lower case.
    choices = {str(problem["loc"][0]) for problem in problems if problem["type"] == "literal_error"}
    typed = {name: values[name] for name in choices if isinstance(values[name], str)}
    if lowered := {name: text.lower() for name, text in typed.items() if text != text.lower()}:
        return validate(options, {**values, **lowered}, what)
    where = problems[0]["loc"][:1]
    # A value that fits no branch of a union has a complaint from each.
    complaints = dict.fromkeys(
        problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        for problem in problems
        if problem["loc"][:1] == where
    )
    if not where:
        raise InputError(next(iter(complaints)))
    name = str(where[0])
    if name not in values:
        raise InputError(f"the {what} {name!r} is missing")
    raise InputError(f"{what} {name} = {values[name]!r}: {', or '.join(complaints)}")
