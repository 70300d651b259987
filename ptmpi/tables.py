"""The one reader of users' numeric files: starts, widths, covariances, imported draws."""

import csv
import re
import shlex
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from ptmpi.errors import InputError
from ptmpi.model.names import suggestion

Line = tuple[int, str]
Row = tuple[int, list[str]]

# What a spreadsheet leaves of an empty row, or a typist's rule under a header.
NO_CONTENT = re.compile(r"""[\s,;|"]*|[\s,;|:=+-]*[-=]{3}[\s,;|:=+-]*""")
FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d)")
DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_text(path: str | PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_table(path: str | PathLike, names: Sequence[str] | None = None) -> np.ndarray:
    """A 2-D array from `.npy`, or from text separated by commas, semicolons, tabs, bars or spaces.

    Text may have `#` comments, empty rows, a title and a header. Given `names`, a header (which may be the last
    comment above the numbers) or a first column of labels picks the values by name, in that order.
    """
    if Path(path).suffix.lower() == ".npy":
        return _read_binary(path)
    lines = [(number, line) for number, line in enumerate(read_text(path).split("\n"), 1)]
    try:
        return _parse([(number, line) for number, line in lines if not NO_CONTENT.fullmatch(line)], names)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _read_binary(path: str | PathLike) -> np.ndarray:
    try:
        table = np.atleast_2d(np.load(path, allow_pickle=False).astype(float, casting="same_kind"))
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"cannot read {path} as an array of numbers: {error}") from None
    if table.ndim > 2 or not table.size:
        raise InputError(f"{path} holds an array of shape {table.shape}; expected a table")
    return table


def _parse(lines: list[Line], names: Sequence[str] | None) -> np.ndarray:
    content = [(number, line) for number, line in lines if not _is_comment(line)]
    if not content:
        raise InputError("the file holds no numbers")
    separator = _separator([_uncommented(line) for _, line in content[-2:]])
    rows = [(number, _split(_uncommented(line), separator)) for number, line in content]
    if names is not None and (by_label := _labelled(rows, names)) is not None:
        return by_label
    first = next((index for index, (_, cells) in enumerate(rows) if _is_data(cells, names)), None)
    if first is None:
        raise InputError(f"found no row of numbers; line {content[-1][0]} is {content[-1][1].strip()!r}")
    body = _rectangular(rows[first:])
    width = len(body[0][1])
    above = [line for number, line in lines if number < body[0][0]]
    headers = [_header(line, separator, width) for line in reversed(above)]
    if names is None:
        return _numbers(body, range(width))
    known = {_key(name) for name in names}
    header = next((cells for cells in headers if len(cells) == width and known & {*map(_key, cells)}), None)
    if header is None and first and len(rows[first - 1][1]) == width > 1:
        header = rows[first - 1][1]
    if header is None and (misfit := next((cells for cells in headers if known <= {*map(_key, cells)}), None)):
        raise InputError(f"the header has {len(misfit)} names, but line {body[0][0]} has {width} values")
    return _numbers(body, range(width) if header is None else _match(header, names, "column"))


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith("#")


def _uncommented(line: str) -> str:
    return re.sub(r"\s#\s.*", "", line)


def _separator(last_lines: list[str]) -> str | None:
    """Judged on the last lines, which are past any title. None means spaces."""
    line = re.sub(r'"[^"]*"', "0", last_lines[-1]).strip()
    for separator in ";|\t":
        if separator in line and not (separator == "\t" and re.search(r",\s|\s,|[\d.] +[-+\d.]", line)):
            return separator
    # In "1,5 2,5" the commas are not separators.
    return "," if "," in line and not re.search(r"\d +[-+]?\d", line) else None


def _split(line: str, separator: str | None) -> list[str]:
    if separator:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    elif '"' in line and line.count('"') % 2 == 0 and "'" not in line:
        cells = shlex.split(line.replace("\\", "\\\\"))
    else:
        cells = line.split()
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header(line: str, separator: str | None, width: int) -> list[str]:
    text = line.lstrip().removeprefix("#").lstrip(" ") if _is_comment(line) else line
    cells = _split(text, separator)
    # numpy.savetxt writes its header as given, whatever the delimiter.
    return cells if len(cells) == width else re.split(r"[\s,;]+", text.strip(" \t,;"))


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        pass
    text = FORTRAN_EXPONENT.sub("e", cell.replace("−", "-"))
    if DECIMAL_COMMA.fullmatch(text) and not THOUSANDS.fullmatch(text):
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return None


def _is_data(cells: list[str], names: Sequence[str] | None) -> bool:
    """A row that starts with a number, or is half numbers, is data: a slip in it must not pass for a title."""
    if names is not None and set(names) <= set(cells):
        return False
    numeric = [_number(cell) is not None or bool(re.fullmatch(r"[-+.]?\d[\d.,]*\S?", cell)) for cell in cells if cell]
    return bool(numeric) and (numeric[0] or 2 * sum(numeric) >= len(numeric))


def _rectangular(rows: list[Row]) -> list[Row]:
    first, width = rows[0][0], len(rows[0][1])
    for number, cells in rows:
        if len(cells) != width:
            raise InputError(f"line {number} has {len(cells)} values, but line {first} has {width}")
    return rows


def _numbers(rows: list[Row], columns: Sequence[int]) -> np.ndarray:
    columns = [column for column in columns if rows[0][1][column] or any(cells[column] for _, cells in rows)]
    table = np.empty((len(rows), len(columns)))
    for index, (number, cells) in enumerate(rows):
        values = [_number(cells[column]) for column in columns]
        if None in values:
            cell = cells[columns[values.index(None)]]
            advice = "; write it with a decimal point and no thousands separator" if "," in cell else ""
            raise InputError(f"line {number}: cannot read {cell!r} as a number{advice}")
        table[index] = values
    return table


def _labelled(rows: list[Row], names: Sequence[str]) -> np.ndarray | None:
    """Rows that each start with a parameter's name: one value each gives a point; more give a matrix."""
    known = {_key(name) for name in names}
    rows = [(number, [cell for cell in cells if cell != "="]) for number, cells in rows]
    labelled = [row for row in rows if len(row[1]) > 1 and _key(row[1][0]) in known and _is_data(row[1][1:], names)]
    if not labelled:
        return None
    order = _match([cells[0] for _, cells in _rectangular(labelled)], names, "row")
    width = len(labelled[0][1])
    columns: Sequence[int] = range(1, width)
    above = [cells for number, cells in rows if number < labelled[0][0]]
    if width > 2 and above and known & {*map(_key, above[-1])}:
        columns = [1 + column for column in _match(above[-1][1 - width :], names, "column")]
    elif width == 1 + len(names) > 2:
        columns = [1 + row for row in order]
    table = _numbers([labelled[row] for row in order], columns)
    return table.T.copy() if width == 2 else table


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip(" :='").casefold())


def _match(labels: list[str], names: Sequence[str], what: str) -> list[int]:
    """Exact names first, since `m` and `M` may both be parameters; then regardless of case and spacing."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    taken = set(names)
    for place, label in enumerate(labels):
        (exact.setdefault(label, []) if label in taken else loose.setdefault(_key(label), [])).append(place)
    places = []
    for name in names:
        found = exact.get(name) or loose.pop(_key(name), [])
        if len(found) > 1:
            raise InputError(f"{len(found)} {what}s are named {name!r}")
        if not found:
            others = [label for label in labels if label not in taken]
            raise InputError(f"no {what} is named {name!r}" + (f"; {suggestion(name, others)}" if others else ""))
        places.append(found[0])
    return places
