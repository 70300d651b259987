"""State that comes from a checkpoint, which another version of ptmpi may have written."""

from functools import cache
from inspect import signature
from typing import Any, TypeVar

from ptmpi.errors import InputError

Record = TypeVar("Record")


def other_version(symptom: str) -> InputError:
    return InputError(
        f"this run cannot be continued: its checkpoint {symptom}, so another version of ptmpi or of the sampler wrote "
        "it. Its draws can still be read. Go back to that version, or give its folder as `start` for a new run"
    )


def rebuilt(kind: type[Record], state: dict[str, Any]) -> Record:
    """A dataclass or named tuple from its saved fields, none of which may fall back on a default."""
    try:
        values = [state[name] for name in _fields(kind)]  # type: ignore[arg-type]
    except KeyError as missing:
        raise other_version(f"lacks {kind.__name__}.{missing.args[0]}") from None
    return kind(*values)


@cache
def _fields(kind: type) -> tuple[str, ...]:
    return tuple(signature(kind).parameters)
