"""The one reader of users' numeric files: starts, widths, covariances, imported draws."""

import csv
import re
import shlex
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from os import PathLike
from pathlib import Path

import numpy as np

from ptmpi.errors import InputError
from ptmpi.model.names import MAX_PARAMETERS, suggestion

Line = tuple[int, str]
Row = tuple[int, list[str]]

# What a spreadsheet leaves of an empty row, a typist's rule under a header, or a Markdown fence.
NO_CONTENT = re.compile(r"""[\s,;|"]*|[\s,;|:=+-]*[-=]{3}[\s,;|:=+-]*|```\w*\s*""")
# A spreadsheet's error, such as #N/A, is a bad value and not a comment.
COMMENT = re.compile(r'[ \t"]*#(?!N/A\b|(DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?)')
FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d)")
# Numbers with a decimal comma and with a decimal point, their thousands perhaps in groups.
WITH_COMMA = re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?([eE][+-]?\d+)?")
WITH_POINT = re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?([eE][+-]?\d+)?")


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
    lines = enumerate(read_text(path).split("\n"), 1)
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
    content = [(number, line) for number, line in lines if not COMMENT.match(line)]
    if not content:
        raise InputError("the file holds no numbers")
    separator = _separator(_uncommented(content[-1][1]))

    def rows(part: list[Line]) -> Iterator[Row]:
        return ((number, _split(_uncommented(line), separator)) for number, line in part)

    if names is not None and (by_label := _labelled(rows(content[: 2 * MAX_PARAMETERS]), names)) is not None:
        return by_label
    first = _first_of_data(rows(content), names)
    if first is None:
        raise InputError(f"found no row of numbers; line {content[-1][0]} is {content[-1][1].strip()!r}")
    *titles, top = rows(content[: first + 1])
    columns = None
    if names is not None and (header := _find_header(lines, titles, top, separator, names)):
        columns = _match(header, names, "column")
    # Long files of plain numbers, such as draws, are read many times faster so.
    with suppress(ValueError):
        table = np.loadtxt([line for _, line in content[first:]], delimiter=separator, comments=None, ndmin=2)
        return table if columns is None else table.take(columns, axis=1)
    body = _rectangular(list(rows(content[first:])))
    filled = [column for column in range(len(top[1])) if any(cells[column] for _, cells in body)]
    return _numbers(body, columns or filled)


def _first_of_data(rows: Iterable[Row], names: Sequence[str] | None) -> int | None:
    """Below a header of all the names, one number is enough: the other columns may hold text."""
    known, headed = {*map(_key, names or ())}, False
    for index, (_, cells) in enumerate(rows):
        if _is_data(cells, names) or (headed and any(_number(cell) is not None for cell in cells)):
            return index
        headed |= bool(known) and known <= {*map(_key, cells)}
    return None


def _find_header(
    lines: list[Line], titles: list[Row], top: Row, separator: str | None, names: Sequence[str]
) -> list[str] | None:
    """Among the lines above the `top` row of numbers. `titles` are those of them that are not comments."""
    width, known = len(top[1]), {_key(name) for name in names}
    above = [line for _, line in takewhile(lambda line: line[0] < top[0], lines)]
    headers = [_header(line, separator, width) for line in reversed(above)]
    for cells in headers:
        if len(cells) == width and known & {*map(_key, cells)}:
            return cells
    if titles and len(titles[-1][1]) == width > 1:
        return titles[-1][1]
    if misfit := next((cells for cells in headers if known <= {*map(_key, cells)}), None):
        raise InputError(f"the header has {len(misfit)} names, but line {top[0]} has {width} values")
    return None


def _uncommented(line: str) -> str:
    return re.sub(r"\s#\s.*", "", line)


def _separator(last_line: str) -> str | None:
    """Judged on the last line, which is past any title. None means spaces."""
    line = re.sub(r'"[^"]*"', "0", last_line).strip()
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
    text = line.lstrip().removeprefix("#").lstrip(" ") if COMMENT.match(line) else line
    cells = _split(text, separator)
    # numpy.savetxt writes its header as given, whatever the delimiter.
    return cells if len(cells) == width else re.split(r"[\s,;]+", text.strip(" \t,;"))


def _plain(cell: str) -> str:
    return FORTRAN_EXPONENT.sub("e", unicodedata.normalize("NFKC", cell).replace("−", "-"))


def _number(cell: str, mark: str = ".") -> float | None:
    """`mark` is the decimal mark."""
    text = _plain(cell)
    if (WITH_POINT if mark == "." else WITH_COMMA).fullmatch(text):
        text = re.sub(rf"[^\w+\-{mark}]", "", text).replace(",", ".")
    elif "." in text:
        return None
    with suppress(ValueError):
        return float(text)
    return None


def _decimal_mark(cells: list[tuple[int, str]]) -> str:
    """One cell that can be read in only one way settles it for the file."""
    doubtful = None
    if any("," in cell for _, cell in cells):
        for line, cell in cells:
            with_point, with_comma = _number(cell, "."), _number(cell, ",")
            if (with_point is None) != (with_comma is None):
                return "," if with_point is None else "."
            if "," in cell and with_point is not None:
                doubtful = doubtful or f"line {line}: {cell!r} may be {with_comma:g} or {with_point:g}"
    if doubtful:
        raise InputError(f"{doubtful}; write it with a decimal point and no thousands separator")
    return "."


def _is_data(cells: list[str], names: Sequence[str] | None) -> bool:
    """A row that starts with a number, or is half numbers, is data: a slip in it must not pass for a title."""
    if names is not None and set(names) <= set(cells):
        return False
    numeric = [
        _number(cell) is not None or bool(re.fullmatch(r"[-+.]?\d[\d., ]*\S?", _plain(cell))) for cell in cells if cell
    ]
    return bool(numeric) and (numeric[0] or 2 * sum(numeric) >= len(numeric))


def _rectangular(rows: list[Row]) -> list[Row]:
    first, width = rows[0][0], len(rows[0][1])
    for number, cells in rows:
        if len(cells) != width:
            raise InputError(f"line {number} has {len(cells)} values, but line {first} has {width}")
    return rows


def _numbers(rows: list[Row], columns: Sequence[int]) -> np.ndarray:
    cells = [(line, row[column]) for line, row in rows for column in columns]
    with suppress(ValueError):
        return np.array([float(cell) for _, cell in cells]).reshape(len(rows), -1)
    mark = _decimal_mark(cells)
    values = [_number(cell, mark) for _, cell in cells]
    if None in values:
        line, cell = cells[values.index(None)]
        raise InputError(f"line {line}: cannot read {cell!r} as a number with the decimal mark {mark!r}")
    return np.array(values).reshape(len(rows), -1)


def _labelled(split: Iterable[Row], names: Sequence[str]) -> np.ndarray | None:
    """Rows that each start with a parameter's name: one value each gives a point; more give a matrix."""
    known = {_key(name) for name in names}
    rows = [(number, [cell for cell in cells if cell != "="]) for number, cells in split]
    named = [(number, cells) for number, cells in rows if len(cells) > 1 and _key(cells[0]) in known]
    sound = {_key(cells[0]) for _, cells in named if _is_data(cells[1:], names)}
    if not sound:
        return None
    # A name's only row is its data, even with a slip in it.
    labelled = [row for row in named if _key(row[1][0]) not in sound or _is_data(row[1][1:], names)]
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
