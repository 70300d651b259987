"""The one reader of users' numeric files: starts, widths, covariances, data, imported draws.

It takes the forms that docs/config.md lists. Where a file could mean two things, it names them and stops.
"""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ptmpi.errors import InputError
from ptmpi.model.names import suggestion

Line = tuple[int, str]
Row = tuple[int, list[str]]

# In order of preference. The space stands for any white space.
SEPARATORS = ";|\t=, "
# What a spreadsheet leaves of an empty row, or a rule under a header. A lone "" is pandas' missing value.
EMPTY_ROW = re.compile(r'(?!""$)[\s,;|"]*|[\s|:+]*[-=]{3}[\s|:+=-]*')
# A spreadsheet's error, such as #N/A, is a missing value and not a comment.
COMMENT = re.compile(r'[\s"]*#(?!N/A\b|[A-Z/0]+[!?])')
# By decimal mark. The other mark may group thousands.
NUMBER = {
    ".": re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.I),
    ",": re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.I),
}
# A missing value, or a number with a slip in it. Neither must let a row pass for a title.
BAD_VALUE = re.compile(r"#N/A|#[A-Z/0]+[!?]|<?NA>?|(?i:n/a|null|none)|[-?.]+|[-+.]?\d[\d., ]*\S?([+-]?\d+)?")


class Columns(NamedTuple):
    table: np.ndarray
    # Those of the optional columns that the file has.
    optional: dict[str, np.ndarray]


def read_text(path: str | PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_table(path: str | PathLike, names: Sequence[str] | None = None, square: bool = False) -> np.ndarray:
    """A 2-D array from `.npy` or text. Given `names`, a header or a column of labels picks the values, in that order.

    `square` says that a matrix is wanted, so that two lines such as 4,1 cannot be one column with decimal commas.
    """
    return read_columns(path, names or (), square=square).table


def read_columns(
    path: str | PathLike, names: Sequence[str], optional: Sequence[str] = (), square: bool = False
) -> Columns:
    if Path(path).suffix.lower() == ".npy":
        return Columns(_read_binary(path), {})
    lines = enumerate(read_text(path).replace("\N{MINUS SIGN}", "-").split("\n"), 1)
    try:
        return _parse([line for line in lines if not EMPTY_ROW.fullmatch(line[1])], names, optional, square)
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


def _parse(lines: list[Line], names: Sequence[str], optional: Sequence[str], square: bool) -> Columns:
    content = [line for line in lines if not COMMENT.match(line[1])]
    if not content:
        raise InputError("the file holds no numbers")
    separator = _separator(content[-1][1])
    last = _split(content[-1][1], separator)
    if names and not _is_value(last[0]) and (table := _by_labels(lines, separator, names)) is not None:
        return Columns(table, {})

    body = content[_first_row(content, separator, len(last), names) :]
    above = [text for _, text in lines[: lines.index(body[0])]]
    header = _header(above, separator, len(last), names)
    if not square and _is_one_column_with_commas(body, above, header, names):
        separator = ";"
    if header is None:
        if not above:
            _refuse_numbered_header(body, separator)
        # A last column that has a heading and no values must not vanish.
        headings = len(_split(above[-1], separator)) if above and separator != " " else 0
        return Columns(_values(body, separator, headings if headings == body[0][1].count(separator) + 1 else None), {})
    others = {_key(cell) for cell in header if cell not in names} - {_key(name) for name in names if name not in header}
    found = [name for name in optional if _key(name) in others]
    table = _values(body, separator, len(header), _match(header, [*names, *found], "column"))
    return Columns(table[:, : len(names)].copy(), dict(zip(found, table[:, len(names) :].T, strict=True)))


def _separator(last_line: str) -> str:
    """That which gives the most numbers, and then the fewest other cells. The last line is past any title."""

    def merit(separator: str) -> tuple[int, int]:
        numeric = [_is_number(cell) for cell in _split(last_line, separator) if cell]
        return sum(numeric), -len(numeric)

    return max((separator for separator in SEPARATORS if separator in f"{last_line} "), key=merit)


def _split(text: str, separator: str) -> list[str]:
    """Without a final comment or final empty cells."""
    text = re.sub(r"\s#\s.*", "", text)
    if separator in " |":
        text = " ".join(text.split()).removeprefix("|")
    cells = [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells or [""]


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def _is_value(cell: str) -> bool:
    return _is_number(cell) or bool(BAD_VALUE.fullmatch(cell))


def _first_row(content: list[Line], separator: str, width: int, names: Sequence[str]) -> int:
    """The line after a header of all the names, or else the first that holds values rather than words."""
    for index, (_, text) in enumerate(content):
        cells = _split(text, separator)
        values = [_is_value(cell) for cell in cells if cell] or [True]
        if names and {*map(_key, names)} <= {*map(_key, cells)} and len(cells) >= width:
            if index + 1 < len(content):
                return index + 1
        elif values[0] or 2 * sum(values) >= len(values) or (any(values) and len(cells) == width):
            return index
    raise InputError(f"found no row of numbers; line {content[-1][0]} is {content[-1][1].strip()!r}")


def _header(above: list[str], separator: str, width: int, names: Sequence[str]) -> list[str] | None:
    """The nearest line that has one of the names, or else one that should have had them."""
    keys, misfit = {*map(_key, names)}, None
    for text in reversed(above if names else []):
        bare = text.lstrip().removeprefix("#").lstrip(" ") if COMMENT.match(text) else text
        # numpy.savetxt writes its header as given, whatever the delimiter.
        for cells in _split(bare, separator), re.split(r"[\s,;]+", bare.strip()):
            named = keys & {*map(_key, cells)}
            if named and len(cells) == width:
                return cells
            misfit = misfit or (cells if named == keys else None)
        if not misfit and not COMMENT.match(text) and len(cells := _split(text, separator)) == width > 1:
            return cells
    return misfit


def _is_one_column_with_commas(
    body: list[Line], above: list[str], header: list[str] | None, names: Sequence[str]
) -> bool:
    """Lines such as 1,5 may be one number or two. Raises unless the header or the number of names tells which."""
    if not all(NUMBER[","].fullmatch(text.strip()) and "." not in text for _, text in body):
        return False
    if not (doubtful := [line for line in body if "," in line[1]]):
        return False
    if header is not None:
        return len(header) == 1
    # A header has no space after its comma where the rows have none, but a title does.
    has_two_names = bool(above and re.fullmatch(r"[^,]+,[^\s,][^,]*", above[-1]))
    if has_two_names or (len(names) == 2 and len(body) != 2):
        return False
    number, text = doubtful[0]
    raise InputError(
        f"line {number}: {text.strip()!r} may be one number with a decimal comma, or two. Write decimal points for "
        "one column; for two, add a header or a space after the comma"
    )


def _refuse_numbered_header(body: list[Line], separator: str) -> None:
    number, text = body[0]
    cells = _split(text, separator)
    labels = cells[1:] if cells[0] == "" else cells
    if len(body) > 1 and labels == [*map(str, range(len(labels)))] and " " not in text.strip():
        raise InputError(
            f"line {number}: {text.strip()!r:.40} may be values, or the header that pandas writes by default. Delete "
            "it if it is a header; if not, put a header or a comment above it"
        )


def _values(body: list[Line], separator: str, width: int | None, columns: list[int] | None = None) -> np.ndarray:
    """`width` is the header's, and `columns` are those wanted of it."""
    # Long files of plain numbers, such as draws, are read many times faster so.
    with suppress(ValueError):
        table = np.loadtxt([text for _, text in body], delimiter=separator.strip(" ") or None, comments=None, ndmin=2)
        if width in (None, table.shape[1]):
            return table if columns is None else table[:, columns]
    rows = [(number, _split(text, separator)) for number, text in body]
    standard = f"the header has {width} names" if width else f"line {rows[0][0]} has {len(rows[0][1])}"
    width = width or len(rows[0][1])
    for (number, cells), (_, text) in zip(rows, body, strict=True):
        # Cells at the end may be empty, but not absent.
        if len(cells) > width or (len(cells) < width and (separator == " " or text.count(separator) < width - 1)):
            raise InputError(f"line {number} has {len(cells)} values, but {standard}")
        cells += [""] * (width - len(cells))
    return _numbers(rows, range(width) if columns is None else columns)


def _numbers(rows: list[Row], columns: Sequence[int]) -> np.ndarray:
    with suppress(ValueError):
        return np.array([[float(cells[column]) for column in columns] for _, cells in rows])
    cells = [(number, column, row[column]) for number, row in rows for column in columns]
    mark = _decimal_mark(cells)
    for number, column, cell in cells:
        if not NUMBER[mark].fullmatch(cell):
            fault = f"cannot read {cell!r} as a number with the decimal mark {mark!r}" if cell else "the cell is empty"
            raise InputError(f"line {number}, column {column + 1}: {fault}")
    grouping = "," if mark == "." else "."
    return np.array([float(cell.replace(grouping, "").replace(",", ".")) for _, _, cell in cells]).reshape(
        len(rows), -1
    )


def _decimal_mark(cells: list[tuple[int, int, str]]) -> str:
    """One cell that can be read in only one way settles it for the file."""
    doubtful = None
    for number, _, cell in cells if any("," in cell for _, _, cell in cells) else []:
        marks = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
        if marks and "," in cell:
            doubtful = doubtful or f"line {number}: {cell!r} may be {cell.replace(',', '.')} or {cell.replace(',', '')}"
    if doubtful:
        raise InputError(f"{doubtful}; write it with a decimal point and no thousands separator")
    return "."


def _by_labels(lines: list[Line], separator: str, names: Sequence[str]) -> np.ndarray | None:
    """Rows that each start with a name: one value each gives a point, and one for each name a matrix."""
    keys = {*map(_key, names)}
    rows = [(number, _split(text, separator)) for number, text in lines if not COMMENT.match(text)]
    rows = [(number, cells) for number, cells in rows if cells[1:] and _key(cells[0]) in keys and _is_value(cells[1])]
    if not rows:
        return None
    order = _match([cells[0] for _, cells in rows], names, "row of numbers")
    width = len(rows[0][1]) - 1
    for number, cells in rows:
        if len(cells) - 1 != width or width not in (1, len(rows)):
            raise InputError(
                f"line {number} has {len(cells) - 1} values; expected 1 in each row, or {len(rows)} in each"
            )
    if width == 1:
        return _numbers([rows[row] for row in order], [1]).T.copy()
    above = [text for number, text in lines if number < rows[0][0]]
    # The header may have no cell above the labels.
    header = _header(above, separator, width + 1, names) or _header(above, separator, width, names)
    columns = _match(header[-width:], names, "column") if header else order
    return _numbers([rows[row] for row in order], [1 + column for column in columns])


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
            raise InputError(f"more than one {what} is named {name!r}")
        if not found:
            others = [label for label in labels if label not in taken]
            raise InputError(f"no {what} is named {name!r}" + (f"; {suggestion(name, others)}" if others else ""))
        places.append(found[0])
    return places
