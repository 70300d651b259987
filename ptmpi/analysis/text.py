"""Tables and numbers for people to read."""

from dataclasses import dataclass
from math import floor, isfinite, log10


@dataclass(frozen=True)
class Table:
    """The first column is of labels and the others of numbers, unless `prose` says that the last is words."""

    header: list[str]
    rows: list[list[str]]
    prose: bool = False

    @classmethod
    def with_remarks(cls, header: list[str], rows: list[list[str]]) -> "Table":
        """Rows end in a remark. That column is left out if all are empty."""
        remarks = any(row[-1] for row in rows)
        return cls([*header, ""], rows, prose=True) if remarks else cls(header, [row[:-1] for row in rows])

    def __str__(self) -> str:
        lines = [[printable(cell) for cell in row] for row in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = [str.ljust if self.is_words(column) else str.rjust for column in range(len(widths))]
        padded = ([pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in lines)
        return "\n".join("  ".join(row).rstrip() for row in padded)

    def is_words(self, column: int) -> bool:
        return column == 0 or (self.prose and column == len(self.header) - 1)


def printable(text: str) -> str:
    """Users' text, with control characters written out so that they can neither break a line nor steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def number(value: float | None, spec: str) -> str:
    return format(value, spec) if value is not None and isfinite(value) else "-"


def to_precision(value: float, spread: float) -> str:
    """A value with the digits that show a few hundredths of its spread, at any scale."""
    if not (isfinite(value) and isfinite(spread) and spread > 0):
        return number(value, ".6g")
    last = floor(log10(spread / 3)) - 1
    size = floor(log10(max(abs(value), spread)))
    return f"{value:z.{max(-last, 0)}f}" if -4 <= size < 9 else f"{value:.{min(size - last, 16)}e}"
