"""A config file as tables of plain values, with the command line's changes."""

import datetime
import re
import tomllib
from collections.abc import Sequence
from typing import Any

from ptmpi.errors import InputError
from ptmpi.validation import unknown

# The keys of the first three are ours; those of the rest are the user's parameters.
OPTION_TABLES = ("model", "sampler", "run")
TABLES = (*OPTION_TABLES, "priors", "bounds")

Document = dict[str, dict[str, Any]]


def parse_document(text: str, changes: Sequence[str]) -> Document:
    document: Document = {table: {} for table in TABLES}
    for table, entries in _folded(_parse(text)).items():
        if not isinstance(entries, dict):
            raise InputError(f"{table} = {entries!r} must stand under a table's heading, such as [model] or [run]")
        _check_table(table)
        document[table] = _folded(entries) if table in OPTION_TABLES else entries
    for change in changes:
        _apply(document, change)
    # TOML reads an unquoted 01:30:00 as a time of day.
    document["run"] = {
        key: value.isoformat() if isinstance(value, datetime.time) else value for key, value in document["run"].items()
    }
    return document


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = text.split("\n")[int(line[1]) - 1] if line else text.rstrip().rpartition("\n")[2]
        raise InputError(f"not valid TOML: {error}: {shown.strip()[:200]!r}") from None


def _check_table(table: str) -> None:
    if table not in TABLES:
        raise unknown("table", table, TABLES)


def _fold(key: str) -> str:
    return key.lower().replace("-", "_")


def _folded(entries: dict[str, Any]) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in entries.items():
        if _fold(key) in folded:
            raise InputError(f"{_fold(key)!r} is given twice, once as {key!r}")
        folded[_fold(key)] = value
    return folded


def _apply(document: Document, change: str) -> None:
    """TABLE.KEY=VALUE. The value is TOML, or else text, since the shell has eaten its quotes."""
    path, equals, text = change.partition("=")
    table, dot, key = (part.strip() for part in path.partition("."))
    if not (equals and dot and key):
        raise InputError(f"--set {change!r} must have the form TABLE.KEY=VALUE, such as run.seed=2")
    _check_table(table := _fold(table))
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    entries = document[table]
    if table not in OPTION_TABLES:
        if key not in entries:
            raise unknown(f"parameter in --set {table}", key, entries)
        entries[key] = value
        return
    key, _, inner = key.partition(".")
    if not inner:
        entries[_fold(key)] = value
    elif isinstance(parent := entries.setdefault(_fold(key), {}), dict):
        parent[inner] = value
    else:
        raise InputError(f"--set {change!r}: {table}.{key} is not a table")
