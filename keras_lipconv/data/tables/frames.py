"""A DataFrame as a table, so that its cells mean what they would in a file."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from keras_lipconv.data.folders import naming
from keras_lipconv.data.reading import Reading, listed
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.tables import choosing, storing
from keras_lipconv.data.tables.sheets import Line, Sheet
from keras_lipconv.data.tables.table import Table

_CELLS_AT_ONCE = 2**14


def as_table(frame: pd.DataFrame, name: str) -> Table:
    """Return a frame's cells as text. Its lines count from 1, and `name` is for messages."""
    if frame.empty:
        raise ValueError(f"There are no rows in {name}.")
    return Table.of(Sheet(Path(name), functools.partial(_lines, frame), has_header=True))


def _lines(frame: pd.DataFrame) -> Iterator[Line]:
    yield 0, [str(title) for title in frame.columns]
    step = max(_CELLS_AT_ONCE // frame.shape[1], 1)
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step].astype(object)
        for number, row in enumerate(part.where(part.notna(), "").to_numpy().tolist(), start + 1):
            yield number, [str(cell).strip() for cell in row]


def with_its_categories(frame: pd.DataFrame, reading: Reading) -> Reading:
    """Add the columns of pandas's type `category` to those that the user named."""
    typed = [str(title) for title, dtype in frame.dtypes.items() if dtype == "category"]
    return dataclasses.replace(reading, category_columns=listed(reading.category_columns) + typed)


def is_plain(frame: pd.DataFrame, reading: Reading) -> bool:
    """Whether a frame of features can be taken as the array of its numbers."""
    if reading._preparation:
        return False
    if not reading.may_prepare:
        return True
    if reading.standardize or reading.category_columns or reading.ignore_columns:
        return False
    frame = frame.rename(columns=str)
    if reading.listed_features:
        frame = frame.filter(reading.listed_features)
    return all(dtype.kind in "biuf" for dtype in frame.dtypes) and not frame.isna().any(axis=None)


def stored(frame: pd.DataFrame, name: str, reading: Reading) -> tuple[ImageStore, list[str]]:
    """Store a frame that holds only features, and return notes on it."""
    table = as_table(frame, name)
    reading = with_its_categories(frame, reading)
    found, notes = choosing.choose(table, table.columns, reading)
    if not choosing.given(table, reading) and reading.split_column != "none":
        _require_no_splits(table, list(found))
    store, _ = storing.stored(table, found, [], reading)
    return store, notes


def _require_no_splits(table: Table, columns: list[int]) -> None:
    for column in columns:
        names_splits = all(map(naming.split_in_cell, table.head[:, column]))
        if names_splits or naming.split_flagged_by(table.titles[column]):
            raise ValueError(
                f"The column {table.shown(column)} of {table} marks a split, so it cannot be a "
                "feature. Part the rows by it, and drop it."
            )
