"""A radius around a table's row, in the units of each of its columns."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import keras
import numpy as np
import pandas as pd

from keras_lipconv.models import pixels
from keras_lipconv.models.preparation import NumberColumn, Preparation
from keras_lipconv.tasks.findings import Section
from keras_lipconv.utils.tables import Table, radius_text

# By the name of a column, how far it may move in each row. It is NaN for a missing cell.
ColumnRadii: TypeAlias = Mapping[str, np.ndarray]

# It outweighs the rounding of a cell's distance from the mean, and of the factor.
_SHRINK = 1 - 1e-9
_PRINTED = 6
_REPORTED = 200
MEANING = (
    "A column's figure is how far it may move alone, in its own units, or in days for a date. "
    "Several may move at once, if the squares of the shares that they use add up to less than 1."
)
UNIT = "standard deviations of the numbers and the dates"
HELD_FIXED = "Categories stay as they are, and a missing cell stays missing."


@dataclasses.dataclass(frozen=True)
class ColumnUnits:
    """What a radius of 1 covers in a table.

    Attributes:
        reach: By the name of each column that can move, how far it may.
        preparation: The model's, if it has one. Otherwise `reach` holds for global radii alone.
    """

    reach: dict[str, float]
    preparation: Preparation | None

    @classmethod
    def of(cls, model: keras.Model, factors: Callable[[int], np.ndarray]) -> "ColumnUnits | None":
        """Return those of a model with named columns. `factors` is as in `Certifier`."""
        preparation = pixels.preparation_of(model)
        if preparation:
            numbers = [each for each in preparation.columns if isinstance(each, NumberColumn)]
            reach = {each.name: _SHRINK / each.factor for each in numbers if each.factor}
            return cls(reach, preparation)
        info = pixels.data_info(model)
        if info is None or not info.columns:
            return None
        pairs = zip(info.columns, factors(len(info.columns)).tolist(), strict=True)
        return cls({name: factor for name, factor in pairs if np.isfinite(factor)}, None)

    def of_rows(self, radii: np.ndarray, cells: pd.DataFrame | None) -> ColumnRadii:
        """Return these radii in each column, but for the missing ones among the `cells`."""
        found = {name: radii * reach for name, reach in self.reach.items()}
        if cells is not None:
            for name, own in found.items():
                own[cells[name].isna().to_numpy()] = np.nan
        return found

    def summary(self, epsilons: Mapping[str, float]) -> str:
        """Say what the first of these radii is in the first columns."""
        name, epsilon = next(iter(epsilons.items()))
        first = list(self.reach.items())[:_PRINTED]
        parts = [
            f"{radius_text(epsilon * reach, 3)} in {self._title(column)}" for column, reach in first
        ]
        changes = ", or ".join(parts)
        if len(self.reach) > _PRINTED:
            changes += ", and so on"
        radius = "A radius" if self.preparation else "A global radius"
        return f"{radius} of {name} covers a change of {changes}."

    def section(self, radii: Mapping[str, float]) -> Section:
        """Return the report's table of what these radii, by their titles, are in each column."""
        rows = []
        for name, reach in list(self.reach.items())[:_REPORTED]:
            figures = [radius_text(radius * reach, 3) for radius in radii.values()]
            rows.append([self._title(name), *figures])
        words = MEANING
        if self.preparation:
            words += f" {HELD_FIXED}"
        else:
            words += " That holds for the global figures, and not for the local ones."
        if len(self.reach) > _REPORTED:
            words += f" These are the first {_REPORTED} of {len(self.reach):,} columns."
        return Section("Radii by column", [words, Table(["column", *radii], rows)])

    def _title(self, name: str) -> str:
        columns = self.preparation.columns if self.preparation else ()
        is_date = any(column.name == name and column.kind == "date" for column in columns)
        return f"{name} (days)" if is_date else name


def titles(radii: ColumnRadii) -> list[str]:
    """Return the titles of these columns in a CSV file."""
    return [f"radius of {name}" for name in radii]


def cells_of_row(radii: ColumnRadii, index: int) -> list[float | str]:
    """Return one row's cells in a CSV file."""
    return ["" if math.isnan(own[index]) else float(own[index]) for own in radii.values()]


def beside(table: Table, radii: ColumnRadii) -> Table:
    """Return a table of answers with the radii of the first columns added, for the terminal."""
    names = list(radii)[:_PRINTED]
    rows = [list(row) for row in table.rows]
    for name in names:
        for row, radius in zip(rows, radii[name][: len(rows)].tolist(), strict=True):
            row.append("-" if math.isnan(radius) else radius_text(radius, 3))
    return dataclasses.replace(table, header=[*table.header, *names], rows=rows)


def signed(radii: ColumnRadii) -> ColumnRadii:
    """Return them under titles that no one takes for those of the cells themselves."""
    return {f"+-{name}": own for name, own in radii.items()}


def legend(model: keras.Model, radii: ColumnRadii) -> str:
    """Say what the radii that `predict` prints for a table mean."""
    words = f"A radius is in the input's own units. {MEANING}"
    if pixels.preparation_of(model):
        words = f"A radius is in {UNIT}. {HELD_FIXED} {MEANING}"
    if len(radii) > _PRINTED:
        words += f" A CSV file gets all {len(radii):,} columns."
    return words
