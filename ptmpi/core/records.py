"""Typed state as the nested dicts of arrays and numbers that a checkpoint holds, and back. No pickle is involved."""

import sys
from dataclasses import fields, is_dataclass
from typing import Any

# The key under which a dict names the type that it stands for.
TYPE = "@type"
_SEQUENCES = {"list": list, "tuple": tuple}


class OtherVersion(Exception):
    """The saved state does not fit today's types."""


def encode(value: Any) -> Any:
    """Dataclasses and named tuples go by the names of their fields, and lists and tuples by position."""
    if (names := _field_names(type(value))) is not None:
        kind = f"{type(value).__module__}:{type(value).__name__}"
        return {TYPE: kind} | {name: encode(getattr(value, name)) for name in names}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {TYPE: kind} | {str(index): encode(item) for index, item in enumerate(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return value


def decode(saved: Any) -> Any:
    """Raises OtherVersion if a type has gone, or has other fields than it had. No default fills a gap."""
    if not isinstance(saved, dict):
        return saved
    items = {key: decode(item) for key, item in saved.items() if key != TYPE}
    if TYPE not in saved:
        return items
    if saved[TYPE] in _SEQUENCES:
        return _SEQUENCES[saved[TYPE]](items.values())
    # A file must not make us import anything, nor call anything but a record's constructor.
    module, _, name = saved[TYPE].partition(":")
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if kind is None or (names := _field_names(kind)) is None or set(names) != items.keys():
        raise OtherVersion(saved[TYPE])
    return kind(**items)


def _field_names(kind: Any) -> tuple[str, ...] | None:
    if not isinstance(kind, type):
        return None
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind) if field.init)
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None
