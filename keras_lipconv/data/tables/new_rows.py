"""Rows without labels, from files or a DataFrame, in the columns that a model takes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_lipconv.data.tables import cells, choosing, features, frames, workbooks
from keras_lipconv.data.tables.decimals import MissingCellError, Numbers
from keras_lipconv.data.tables.sheets import EncodingError
from keras_lipconv.data.tables.table import Table
from keras_lipconv.models.preparation import Preparation


def numbers_in(path: Path, names: Sequence[str], count: int) -> tuple[np.ndarray, list[str]]:
    """Return a model's bare numbers, by their names if it has any, and each row's place."""
    batches = []
    places = []
    for table in _tables_in(path):
        if names and table.header:
            columns = features.by_name(table, names)
        else:
            columns = [column for column in sorted(table.numeric) if _is_input(table, column)]
        if len(columns) != count:
            raise ValueError(
                f"{table} has {len(columns)} columns of numbers. The model takes {count}."
            )
        numbers = Numbers(table, columns)
        for rows in table.chunks():
            try:
                batches.append(numbers.read(rows).astype("float32"))
            except MissingCellError as error:
                raise ValueError(f"{error} The labelled rows had no missing cells.") from None
            places += [f"{table}:{line}" for line in rows.index]
    return np.concatenate(batches), places


def cells_in(paths: Sequence[Path], preparation: Preparation) -> tuple[pd.DataFrame, list[str]]:
    """Return the cells that a preparation takes, and each row's place."""
    parts = []
    places = []
    for path in paths:
        for table in _tables_in(path):
            parts.append(_cells(table, preparation))
            places += [f"{table}:{line}" for line in parts[-1].index]
    return pd.concat(parts), places


def cells_of(frame: pd.DataFrame, name: str, preparation: Preparation) -> pd.DataFrame:
    """Do what `cells_in` does for a DataFrame. `name` is for messages."""
    return _cells(frames.as_table(frame, name), preparation)


def _cells(table: Table, preparation: Preparation) -> pd.DataFrame:
    found = features.for_model(table, preparation)
    return pd.concat([own for _, own in features.chunks(table, found)])


def _tables_in(path: Path) -> list[Table]:
    try:
        tables, _ = workbooks.tables_in(path, None)
    except EncodingError as error:  # `predict` has no `encoding`.
        raise ValueError(f"{error.cause} Save it as UTF-8.") from None
    return [table for table, _ in tables]


def _is_input(table: Table, column: int) -> bool:
    return table.titles[column] not in cells.SURE_LABEL_TITLES and not choosing.is_id(table, column)
