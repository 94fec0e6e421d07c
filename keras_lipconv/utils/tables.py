"""Figures and tables as text: for the terminal, the HTML page and CSV files."""

import csv
import dataclasses
import decimal
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_lipconv.utils import files
from keras_lipconv.utils.progress import printable


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells of text. The first `text_columns` columns are aligned left, the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def __str__(self) -> str:
        rows = [list(map(printable, row)) for row in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(self._line(row, widths) for row in rows)

    def _line(self, row: list[str], widths: list[int]) -> str:
        cells = []
        for column, cell in enumerate(row):
            if column < self.text_columns:
                cells.append(cell.ljust(widths[column]))
            else:
                cells.append(cell.rjust(widths[column]))
        return "  ".join(cells).rstrip()


def percent(fraction: float | None) -> str:
    """Format a fraction."""
    if fraction is None:
        return "-"
    return f"{fraction:.1%}"


def bound_text(bound: float) -> str:
    """Format an upper bound, rounded up so that it stays one."""
    if not math.isfinite(bound):
        return "inf"
    digits = 8 if bound < 1.001 else 5  # Enough to tell an orthogonal layer's rounding from 1.
    rounded = decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(bound)
    return f"{float(rounded):.{digits}g}"


def radius_text(radius: float, digits: int = 4) -> str:
    """Format a radius, rounded down so that it stays true."""
    # From its shortest text, since the float 0.3 is a hair less than 0.3.
    rounded = decimal.Context(digits, decimal.ROUND_FLOOR).create_decimal(str(float(radius)))
    return f"{float(rounded):.4g}"


def write_csv(path: Path, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically. Names stay text in a spreadsheet."""
    with (
        files.atomic(path) as partial,
        open(partial, "w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")):
        return f"'{cell}"
    return cell
