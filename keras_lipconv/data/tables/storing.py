"""Storing a table's features: bare numbers as they are, and any others as cells to prepare."""

import dataclasses
from collections.abc import Mapping

import pandas as pd

from keras_lipconv.data.arrays.signals import require_precision
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.rows.store import RowStore
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.tables import features
from keras_lipconv.data.tables.cells import plain
from keras_lipconv.data.tables.decimals import MissingCellError, Numbers
from keras_lipconv.data.tables.table import Table, text_of
from keras_lipconv.data.targets.jobs import REGRESSION
from keras_lipconv.models.preparation import Column, NumberColumn, Preparation

_TOTALS = ("total", "totals", "grandtotal", "sum")
_ADVICE = "If the column holds none, name it in `category_columns` or `ignore_columns`."


class GapError(ValueError):
    """Features that were read as bare numbers have a missing cell."""


def stored(
    table: Table, found: Mapping[int, Column], kept: list[int], reading: Reading
) -> tuple[ImageStore, pd.DataFrame]:
    """Return the features, and the kept columns as text.

    Raises:
        GapError: Bare numbers have a gap. They are then read again, with `standardize`.
    """
    if reading._preparation:
        return _cells(table, found, kept, advice="")
    is_asked_for = reading.standardize and reading.may_prepare
    if not is_asked_for and features.are_plain(found):
        _require_numbers(table, found)
        return _numbers(table, list(found), kept, reading)
    found = features.with_flags_fixed(table, found)
    _require_numbers(table, found)
    return _cells(table, found, kept, _ADVICE)


def for_next_table(reading: Reading, store: ImageStore) -> Reading:
    """Return how to read another split, whose columns may be in another order."""
    if isinstance(store, RowStore):
        return dataclasses.replace(reading, _preparation=store.preparation)
    return dataclasses.replace(reading, _columns=store.columns)


def _require_numbers(table: Table, found: Mapping[int, Column]) -> None:
    if not any(isinstance(column, NumberColumn) for column in found.values()):
        raise ValueError(
            f"{table} has no column of numbers or dates among its features, so a radius would "
            "cover nothing."
        )


def _require_no_totals(table: Table, last_rows: pd.DataFrame) -> None:
    """A spreadsheet's last row may sum up the others, and would spoil every statistic."""
    last = last_rows.iloc[-1]
    column = int((last != "").argmax())
    is_alone = (last_rows[column] == last[column]).sum() == 1
    if is_alone and plain(last[column]) in _TOTALS:
        raise ValueError(f"{table}, line {last.name}: this seems to be a row of totals. Delete it.")


def _cells(
    table: Table, found: Mapping[int, Column], kept: list[int], advice: str
) -> tuple[RowStore, pd.DataFrame]:
    parts = []
    texts = []
    for rows, cells in features.chunks(table, found, advice):
        parts.append(cells)
        texts.append(text_of(rows, kept))
    _require_no_totals(table, rows)
    return RowStore(pd.concat(parts), Preparation(tuple(found.values()))), pd.concat(texts)


def _numbers(
    table: Table, columns: list[int], kept: list[int], reading: Reading
) -> tuple[ImageStore, pd.DataFrame]:
    if reading.expects_sequences:
        store = ImageStore((len(columns), 1), "float32")
    else:
        store = ImageStore((len(columns),), "float32")
        store.columns = _titles(table, columns)
    store.scale = 1.0
    numbers = Numbers(table, columns, _ADVICE if reading.may_prepare else "")
    texts = []
    for rows in table.chunks():
        try:
            values = numbers.read(rows)
        except MissingCellError as error:
            raise GapError(str(error)) from None
        if not reading._classes:  # A trained model takes float32 in any case.
            require_precision(values, list(map(table.shown, columns)), str(table))
        store.append(values)
        texts.append(text_of(rows, kept))
    if reading._task == REGRESSION:
        _require_no_totals(table, rows)
    return store, pd.concat(texts)


def _titles(table: Table, columns: list[int]) -> tuple[str, ...]:
    """Return the features' titles, if those tell them apart."""
    if not table.header:
        return ()
    names = tuple(table.header[column] for column in columns)
    if all(names) and len(set(names)) == len(names):
        return names
    return ()
