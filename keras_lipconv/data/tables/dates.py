"""Cells as dates, counted in days since 1970."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from keras_lipconv.data.tables import cells
from keras_lipconv.data.tables.table import Table

_TIME = r"(?P<time>(T|,? +)\d{1,2}:\d\d.{0,25})?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_YEAR_FIRST = re.compile(rf"[12]\d{{3}}(-(0\d|1[0-2])|[-/.]\d\d?[-/.]\d\d?){_TIME}")
_YEAR_LAST = re.compile(
    rf"(?P<first>\d\d?)(?P<sign>[-/.])(?P<second>\d\d?)(?P=sign)(?P<year>\d{{4}}|\d\d){_TIME}"
)
_WITH_MONTH = re.compile(
    rf"([a-z]{{3,9}}, )?({_DAY}[- ]{_MONTH}|{_MONTH} {_DAY}),?[- ](\d{{4}}|\d\d){_TIME}", re.I
)
_SECONDS_A_DAY = 86_400
# As in POSIX, a year of two digits is in the 1900s from this one on.
_PIVOT = 69


def is_date(cell: str) -> bool:
    """Whether a cell has the form of a date, with or without a time."""
    return any(form.fullmatch(cell) for form in (_YEAR_FIRST, _YEAR_LAST, _WITH_MONTH))


def order_of(table: Table, column: int, usual: str | None) -> str:
    """Return the order that a column's own cells show, or else the `usual` one."""
    first = [cell for cell in table.head[:, column] if is_date(cell)]
    if first and not any(map(_YEAR_LAST.fullmatch, first)):
        return usual or "ymd"
    doubtful = None
    for line, cell in _cells(table, column):
        parts = _YEAR_LAST.fullmatch(cell)
        if not parts:
            continue
        if int(parts["second"]) > 12:
            return "mdy"
        if int(parts["first"]) > 12 or (parts["sign"] == "." and usual != "mdy"):
            return "dmy"
        doubtful = doubtful or f"{table}, line {line}: {table.shown(column)} has {cell!r}"
    if doubtful is None:
        return usual or "ymd"
    if usual in ("dmy", "mdy"):
        return usual
    advice = "Write the dates as 2024-12-31"
    if usual is None:  # `predict` has no such argument.
        advice += ', or give `date_order="dmy"` or `date_order="mdy"`'
    raise ValueError(
        f"{doubtful}, and no date shows whether the day or the month is first. {advice}."
    )


def _cells(table: Table, column: int) -> Iterator[tuple[int, str]]:
    for rows in table.chunks():
        yield from rows[column].items()


def read(table: Table, own: pd.Series, column: int, order: str) -> np.ndarray:
    """Return some cells of a column as days, with NaN for the missing ones."""
    codes, different = pd.factorize(own)
    texts = [_year_first(cell, order) if is_date(cell) else "" for cell in different]
    times = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    for index in np.flatnonzero(times.isna()):
        if not cells.is_missing(different[index]):
            line = own.index[np.argmax(codes == index)]
            raise ValueError(
                f"{table}, line {line}: {table.shown(column)} has {different[index]!r}, which is "
                "no date like those in the other rows. Write it as 2024-12-31."
            )
    seconds = (times - pd.Timestamp(0, unit="s", tz="UTC")).total_seconds().to_numpy()
    return seconds[codes] / _SECONDS_A_DAY


def _year_first(cell: str, order: str) -> str:
    """Rewrite 31.12.2024, or give "": a parser would swap the day and the month as it sees fit."""
    parts = _YEAR_LAST.fullmatch(cell)
    if not parts:
        return cell
    day = int(parts["first"])
    month = int(parts["second"])
    if order == "mdy":
        day, month = month, day
    if month > 12 or order == "ymd":
        return ""
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= _PIVOT else 2000
    return f"{year:04}-{month:02}-{day:02}{(parts['time'] or '').removeprefix(',')}"
