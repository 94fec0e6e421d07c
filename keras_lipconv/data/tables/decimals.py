"""Cells as numbers, whichever marks they have for decimals and thousands."""

import collections
import contextlib
import functools
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from keras_lipconv.data.tables import cells
from keras_lipconv.data.tables.table import Table

_TRUTH = {"true": 1.0, "false": 0.0}
_SPACES = "' \xa0\u202f"
_EITHER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_ENOUGH_VOTES = 1000


class MissingCellError(ValueError):
    """A column of numbers has a cell without a value."""


class Numbers:
    """Reads some columns of a table. All of them have one decimal mark.

    Args:
        table: The table.
        columns: Those to read.
        advice: Ends the message about a cell that is no number.
        units: By column, what may stand beside its numbers. As in a spreadsheet, 12% is 0.12.
    """

    def __init__(
        self,
        table: Table,
        columns: list[int],
        advice: str = "",
        units: Mapping[int, str] | None = None,
    ):
        self._table = table
        self._columns = columns
        self._advice = advice
        self._units = [(units or {}).get(column, "") for column in columns]

    def read(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a chunk's numbers in float64, or raise at the first that float32 cannot hold."""
        values = self.read_or_missing(rows)
        if np.isnan(values).any():
            finding = self._finding(rows, np.isnan(values))
            raise MissingCellError(f"{finding} Fill it in, or delete the row.")
        return values

    def read_or_missing(self, rows: pd.DataFrame) -> np.ndarray:
        """Do what `read` does, with NaN for a missing cell."""
        written = rows.to_numpy()[:, self._columns]
        values = self._parsed(self._bare(rows.to_numpy()))
        is_wrong = ~(np.abs(values) <= np.finfo("float32").max)
        is_wrong[is_wrong] = [not cells.is_missing(cell) for cell in written[is_wrong]]
        if is_wrong.any():
            finding = self._finding(rows, is_wrong)
            raise ValueError(f"{finding} Write a plain number. {self._advice}".strip())
        for index, unit in enumerate(self._units):
            if unit == "%":
                values[["%" in cell for cell in written[:, index]], index] /= 100
        return values

    def _finding(self, rows: pd.DataFrame, is_wrong: np.ndarray) -> str:
        row, index = np.argwhere(is_wrong)[0]
        column = self._columns[index]
        return (
            f"{self._table}, line {rows.index[row]}: {self._table.shown(column)} has "
            f"{rows.iat[row, column]!r}, which is no finite number."
        )

    def _bare(self, rows: np.ndarray) -> np.ndarray:
        """Return the columns' text without their units."""
        text = rows[:, self._columns]
        for index, unit in enumerate(self._units):
            if unit:
                text[:, index] = [cell.replace(unit, "", 1).strip() for cell in text[:, index]]
        return text

    def _parsed(self, text: np.ndarray) -> np.ndarray:
        joined = "".join(text.ravel().tolist())
        mark = self._mark if "." in joined or "," in joined else "."
        if mark == "." and "_" not in joined:
            with contextlib.suppress(ValueError):
                return np.where(text == "", "nan", text).astype("float64")
        codes, different = pd.factorize(text.ravel())
        values = np.array([_number(cell, mark) for cell in different])
        return values[codes].reshape(text.shape)

    @functools.cached_property
    def _mark(self) -> str:
        votes = _votes(self._bare(self._table.head))
        if votes:
            return votes.most_common(1)[0][0]
        for rows in self._table.chunks():
            votes = _votes(self._bare(rows.to_numpy()))
            if votes:
                return votes.most_common(1)[0][0]
        for rows in self._table.chunks():
            for column, own in zip(self._columns, self._bare(rows.to_numpy()).T, strict=True):
                self._require_clear(column, own)
        return "."

    def _require_clear(self, column: int, own: np.ndarray) -> None:
        """Ask about a cell like 2.507 or 2,507, in a table where no other cell settles the mark."""
        doubtful = [cell for cell in own if _EITHER.fullmatch(cells.signed(cell))]
        separator = self._table.sheet.separator
        # A program that writes 2.507 as a decimal writes 900.000 beside it, and no semicolons.
        is_mixed = separator is not None and any(map(str.isdecimal, own))
        if separator != ";" and not is_mixed:
            doubtful = [cell for cell in doubtful if "," in cell]
        if doubtful:
            raise ValueError(
                f"In the column {self._table.shown(column)} of {self._table}, the sign in "
                f"{doubtful[0]!r} could mark decimals or thousands. Save the numbers without marks "
                "for thousands or, if these are decimals, with four decimal places."
            )


def _votes(text: np.ndarray) -> collections.Counter[str]:
    """Count the cells that can have only one decimal mark, by that mark."""
    votes: collections.Counter[str] = collections.Counter()
    for cell in text.ravel().tolist():
        if ("." not in cell and "," not in cell) or _EITHER.fullmatch(cells.signed(cell)):
            continue
        for mark in ".,":
            if not np.isnan(_number(cell, mark)):
                votes[mark] += 1
        if votes.total() >= _ENOUGH_VOTES:
            break
    return votes


@functools.cache
def _pattern(mark: str) -> re.Pattern[str]:
    groups = _SPACES + ".,".replace(mark, "")
    whole = rf"[1-9]\d{{0,2}}([{groups}]\d{{3}})+|\d+"
    return re.compile(rf"[-+]?(({whole})(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?")


def _number(cell: str, mark: str) -> float:
    """Return NaN for what is not a number with this decimal mark."""
    cell = cells.signed(cell).lower().replace("\u2212", "-")
    if not _pattern(mark).fullmatch(cell):
        return _TRUTH.get(cell, np.nan)
    for group in _SPACES + ".,".replace(mark, ""):
        cell = cell.replace(group, "")
    return float(cell.replace(mark, "."))
