"""How a table's cells become a model's row of numbers. It is stored as JSON."""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd

from keras_lipconv.layers import DataInfo
from keras_lipconv.utils.aliases import Config

# What marks a category or a missing cell. It is well above 1, so that a 1-Lipschitz model can tell
# two categories apart by a margin that a change of the numbers does not soon use up.
MARK = 3.0


@dataclasses.dataclass(frozen=True)
class NumberColumn:
    """Numbers, or dates as days since 1970.

    Attributes:
        unit: What stands beside each number, such as `kg` or `$`.
        date_order: For dates, `"ymd"`, `"dmy"` or `"mdy"`.
        fill: What stands in for a missing cell.
        mean: Subtracted from each number.
        factor: Then multiplies it: one over the deviation, or 0 for a constant column.
        marks_missing: Whether a second value marks the missing cells.
    """

    name: str
    unit: str = ""
    date_order: str | None = None
    fill: float = 0.0
    mean: float = 0.0
    factor: float = 1.0
    marks_missing: bool = False

    @property
    def kind(self) -> str:
        """`"number"` or `"date"`."""
        return "date" if self.date_order else "number"

    @property
    def titles(self) -> list[str]:
        """The title of each value that it becomes."""
        return [self.name, f"{self.name} is missing"] if self.marks_missing else [self.name]

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Return the values of each cell."""
        numbers = cells.to_numpy("float64")
        is_missing = np.isnan(numbers)
        scaled = (np.where(is_missing, self.fill, numbers) - self.mean) * self.factor
        if self.marks_missing:
            return np.stack([scaled, MARK * is_missing], axis=1)
        return scaled[:, None]

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Return the cells that give these values."""
        numbers = self.mean + values[:, 0] / (self.factor or np.inf)
        return np.where(self.is_marked(values), np.nan, numbers)

    def is_marked(self, values: np.ndarray) -> np.ndarray:
        """Return for each row of its values whether they say that the cell is missing."""
        return values[:, 1:].sum(axis=1) > MARK / 2


@dataclasses.dataclass(frozen=True)
class CategoryColumn:
    """Words or codes. A missing cell is the category `""`.

    Attributes:
        categories: Each has a value of its own. Any other cell leaves them all at 0.
    """

    name: str
    categories: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        """`"category"`."""
        return "category"

    @property
    def titles(self) -> list[str]:
        """The title of each value that it becomes."""
        return [f"{self.name} is {category or 'missing'}" for category in self.categories]

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Return the values of each cell."""
        places = pd.Index(self.categories, dtype=object).get_indexer(cells.to_numpy(object))
        return MARK * (places[:, None] == np.arange(len(self.categories)))

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Return the cells that give these values, with `None` for any other category."""
        with_other = np.c_[values, np.full(len(values), MARK / 2)]
        return np.array([*self.categories, None], object)[with_other.argmax(axis=1)]


Column: TypeAlias = NumberColumn | CategoryColumn


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The columns that a model takes, in order, with what was fitted for each.

    Its methods take or give cells as a DataFrame, with floats and NaN for numbers and dates, and
    with text for categories.

    Example:
        >>> sex = CategoryColumn("sex", ("f", "m"))
        >>> preparation = Preparation((NumberColumn("age", mean=40, factor=0.1), sex))
        >>> preparation.encode(pd.DataFrame({"sex": ["m"], "age": [60]})).tolist()
        [[2.0, 0.0, 3.0]]
    """

    columns: tuple[Column, ...]

    @classmethod
    def of(cls, info: DataInfo | None) -> "Preparation | None":
        """Read what `to_json` wrote for a `DataInfo`, if it has that."""
        if info is None or info.preparation is None:
            return None
        columns: list[Column] = []
        for entry in json.loads(info.preparation):
            if entry.pop("kind") == "category":
                columns.append(CategoryColumn(entry["name"], tuple(entry["categories"])))
            else:
                columns.append(NumberColumn(**entry))
        return cls(tuple(columns))

    def to_json(self) -> str:
        """Return it as text, for a `DataInfo`."""
        return json.dumps(self.entries())

    def entries(self) -> list[Config]:
        """Return each column as plain data."""
        return [{"kind": column.kind, **dataclasses.asdict(column)} for column in self.columns]

    @property
    def titles(self) -> tuple[str, ...]:
        """The title of each value of a prepared row."""
        return tuple(itertools.chain.from_iterable(column.titles for column in self.columns))

    @property
    def number_count(self) -> int:
        """The most values of one row that a radius can be about, and at least 1."""
        return max(int(self.movable(np.zeros((1, len(self.titles)))).sum()), 1)

    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        """Return the prepared rows, in float64."""
        return np.hstack([column.encode(cells[column.name]) for column in self.columns])

    def decode(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the cells that give these prepared rows."""
        rows = np.asarray(rows, "float64")
        cells = {column.name: column.decode(rows[:, span]) for column, span in self.spans()}
        return pd.DataFrame(cells)

    def movable(self, rows: np.ndarray) -> np.ndarray:
        """Return which values of prepared rows a radius is about: numbers that are not missing."""
        can_move = np.zeros(rows.shape, bool)
        for column, span in self.spans():
            if isinstance(column, NumberColumn) and column.factor:
                can_move[:, span.start] = ~column.is_marked(rows[:, span])
        return can_move

    def spans(self) -> Iterator[tuple[Column, slice]]:
        """Yield each column, with the place of its values in a prepared row."""
        start = 0
        for column in self.columns:
            stop = start + len(column.titles)
            yield column, slice(start, stop)
            start = stop
