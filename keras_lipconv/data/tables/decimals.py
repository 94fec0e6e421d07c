"""Cells as numbers, whichever marks they have for decimals and thousands."""

import collections
import contextlib
import functools
import re

import numpy as np
import pandas as pd

from keras_lipconv.data.tables import cells
from keras_lipconv.data.tables.table import Table

_TRUTH = {"true": 1.0, "false": 0.0}
_SPACES = "' \xa0\u202f"
_EITHER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_ENOUGH_VOTES = 1000


class Numbers:
    """Reads some columns of a table. All of them have one decimal mark."""

    def __init__(self, table: Table, columns: list[int], advice: str = ""):
        """`advice` ends the message about a cell that is no number."""
        self._table = table
        self._columns = columns
        self._advice = advice

    def read(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a chunk's numbers in float64, or raise at the first that float32 cannot hold."""
        text = rows.to_numpy()[:, self._columns]
        values = self._parsed(text)
        is_wrong = ~(np.abs(values) <= np.finfo("float32").max)
        if is_wrong.any():
            row, index = np.argwhere(is_wrong)[0]
            column = self._table.shown(self._columns[index])
            if cells.is_missing(text[row, index]):
                advice = "Fill it in, or delete the row."
            else:
                advice = "Write plain numbers, without units or words."
            message = (
                f"{self._table}, line {rows.index[row]}: {column} has {text[row, index]!r}, which "
                f"is no finite number. {advice} {self._advice}"
            )
            raise ValueError(message.strip())
        return values

    def _parsed(self, text: np.ndarray) -> np.ndarray:
        joined = "".join(text.ravel().tolist())
        mark = self._mark if "." in joined or "," in joined else "."
        if mark == "." and "_" not in joined:
            with contextlib.suppress(ValueError):
                return text.astype("float64")
        codes, different = pd.factorize(text.ravel())
        values = np.array([_number(cell, mark) for cell in different])
        return values[codes].reshape(text.shape)

    @functools.cached_property
    def _mark(self) -> str:
        votes = _votes(self._table.head[:, self._columns])
        if votes:
            return votes.most_common(1)[0][0]
        for rows in self._table.chunks():
            votes = _votes(rows.to_numpy()[:, self._columns])
            if votes:
                return votes.most_common(1)[0][0]
        for rows in self._table.chunks():
            for column, own in zip(self._columns, rows.to_numpy().T[self._columns], strict=True):
                self._require_clear(column, own)
        return "."

    def _require_clear(self, column: int, own: np.ndarray) -> None:
        """Ask about a cell like 2.507 or 2,507, in a table where no other cell settles the mark."""
        doubtful = [cell for cell in own if _EITHER.fullmatch(cell)]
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
        if ("." not in cell and "," not in cell) or _EITHER.fullmatch(cell):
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
    cell = cell.lower().replace("\u2212", "-")
    if not _pattern(mark).fullmatch(cell):
        return _TRUTH.get(cell, np.nan)
    for group in _SPACES + ".,".replace(mark, ""):
        cell = cell.replace(group, "")
    return float(cell.replace(mark, "."))
