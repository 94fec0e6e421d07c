"""From a student's rows to those of a teacher that prepares the same table in its own way."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from keras_lipconv.data.dataset import ImageData
from keras_lipconv.models.preparation import CategoryColumn, Column, NumberColumn, Preparation


def for_teacher(
    data: ImageData, preparation: Preparation | None, columns: Sequence[str]
) -> Callable[[np.ndarray], np.ndarray]:
    """Return what converts a batch for a teacher with this preparation, or these bare columns."""
    own = data.preparation or _as_they_are(data.columns)
    wanted = preparation or _as_they_are(columns)
    if own == wanted:
        return lambda batch: batch
    offered = {column.name: column for column in own.columns}
    for column in wanted.columns:
        _require_offered(column, offered.get(column.name))

    def convert(batch: np.ndarray) -> np.ndarray:
        cells = own.decode(batch)
        for column in wanted.columns:
            cells[column.name] = _as_kind(cells[column.name], offered[column.name], column)
            if preparation is None:  # It knows of no missing cells.
                source = offered[column.name]
                fill = source.fill if isinstance(source, NumberColumn) else 0.0
                cells[column.name] = cells[column.name].fillna(fill)
        return wanted.encode(cells).astype("float32")

    return convert


def _as_they_are(names: Sequence[str]) -> Preparation:
    return Preparation(tuple(map(NumberColumn, names)))


def _require_offered(wanted: Column, offered: Column | None) -> None:
    if offered is None:
        raise ValueError(f"The teacher needs the column {wanted.name!r}, which the data lack.")
    both = (wanted, offered)
    codes = [code for each in both if isinstance(each, CategoryColumn) for code in each.categories]
    are_codes = all(code.isdecimal() or not code for code in codes)
    if wanted.kind != offered.kind and (not are_codes or "date" in (wanted.kind, offered.kind)):
        raise ValueError(
            f"The column {wanted.name!r} is a {wanted.kind} for the teacher, and a {offered.kind} "
            "in the data."
        )


def _as_kind(cells: pd.Series, offered: Column, wanted: Column) -> pd.Series:
    """Whole numbers such as 0 and 1 may be numbers for one model, and categories for the other."""
    if wanted.kind == offered.kind:
        return cells
    if isinstance(wanted, NumberColumn):
        return pd.to_numeric(cells, errors="coerce")
    return cells.map(lambda number: "" if np.isnan(number) else str(round(number)))
