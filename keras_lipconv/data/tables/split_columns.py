"""The columns that say which rows are for training, validation and test."""

import dataclasses
import re

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import cells
from keras_lipconv.data.tables.table import MANY_VALUES, Table

_TITLES = ("split", "set", "subset")
_DOUBTFUL_TITLES = re.compile(r"k?fold|partition|(data|dataset)split|traintest(split)?")
_YES = ("1", "true", "t", "yes", "y", "x")
_NO = ("0", "false", "f", "no", "n", "")


@dataclasses.dataclass(frozen=True)
class SplitColumns:
    """A table's columns of splits.

    Attributes:
        names: The columns whose cells name a split.
        flags: Columns like `is_test`, each with the split that it marks.
        ignored: Columns that would give splits, had the user not said otherwise.
    """

    table: Table
    names: list[int]
    flags: dict[int, str]
    ignored: list[int]

    @property
    def used(self) -> list[int]:
        """The columns that give the splits."""
        return [*self.names, *self.flags]

    def others(self, columns: list[int]) -> list[int]:
        """Return the columns that have nothing to do with splits."""
        own = {*self.used, *self.ignored}
        return [column for column in columns if column not in own]

    def read(self, rows: pd.DataFrame) -> pd.Series:
        """Return each row's split, or `UNSPLIT` where no column marks it."""
        splits = pd.Series(UNSPLIT, rows.index, dtype=object)
        for column in self.used:
            own = self._column(rows[column], column)
            is_marked = own != UNSPLIT
            clashes = is_marked & (splits != UNSPLIT) & (splits != own)
            if clashes.any():
                line = clashes.idxmax()
                raise ValueError(
                    f"{self.table}, line {line}: the row is marked as both {splits[line]} and "
                    f"{own[line]}. `split_column` picks one of {self.table.listed(self.used)}."
                )
            splits = own.where(is_marked, splits)
        if "train" in self.flags.values():
            rest = "validation" if "test" in self.flags.values() else "test"
            splits = splits.where(splits != UNSPLIT, rest)
        return splits

    def _column(self, own: pd.Series, column: int) -> pd.Series:
        if column in self.flags:
            meanings = {cell: _flagged(cell, self.flags[column]) for cell in own.unique()}
            rule = f"{self.table.shown(column)} must be 1 or 0, or true or false"
        else:
            meanings = {cell: naming.split_in_cell(cell) for cell in own.unique()}
            rule = "the split must be train, validation or test"
        splits = own.map(meanings).astype(object)
        if splits.isna().any():
            line = splits.isna().idxmax()
            raise ValueError(
                f"{self.table}, line {line}: {rule}, not {own[line]!r}. "
                "`split_column` picks another column, or none."
            )
        return splits


def find(table: Table, free: list[int], reading: Reading) -> SplitColumns:
    """Return those of the `free` columns that give splits, or ask about one that might."""
    label = None
    if reading.label_column is not None:
        label = table.titled(str(reading.label_column))
        if label is None and str(reading.label_column).isdecimal():
            label = int(str(reading.label_column)) - 1
    label_titles = {*cells.SURE_LABEL_TITLES, *cells.LIKELY_LABEL_TITLES}
    columns = [each for each in free if each != label and table.titles[each] not in label_titles]
    names = []
    flags = {}
    doubtful = []
    for column in columns:
        flag = naming.split_flagged_by(table.titles[column])
        if table.titles[column] in _TITLES or (len(free) > 1 and _holds_splits(table, column)):
            names.append(column)
        elif flag:
            flags[column] = flag
        elif len(free) > 1 and _may_give_splits(table, column):
            doubtful.append(column)
    # A column called `test` could be a feature. Beside one called `train`, it is not.
    bare = {column: _bare_flag(table, column) for column in doubtful}
    if len(set(bare.values()) - {None}) > 1:
        flags.update({column: split for column, split in bare.items() if split})
        doubtful = []
    if reading.split_column is None:
        if doubtful and not names and not flags:
            raise ValueError(
                f"The column {table.shown(doubtful[0])} of {table} may say which rows are for "
                "testing. If it does, pick it with `split_column`; its cells must say train, "
                'validation or test. If it does not, give `split_column="none"`.'
            )
        return SplitColumns(table, names, flags, [])
    ignored = [*names, *flags]
    if reading.split_column == "none":
        return SplitColumns(table, [], {}, ignored)
    column = table.named("split_column", reading.split_column)
    flag = flags.get(column)
    if table.header and not flag:
        flag, _ = naming.split_in(table.header[column])
    if flag and _is_boolean(table, column):
        return SplitColumns(table, [], {column: flag}, ignored)
    return SplitColumns(table, [column], {}, ignored)


def _flagged(cell: str, split: str) -> str | None:
    answer = cells.whole(cell).lower()
    if answer in _YES:
        return split
    if answer in _NO:
        return UNSPLIT
    return None


def _is_boolean(table: Table, column: int) -> bool:
    return all(_flagged(cell, "test") for cell in table.values[column])


def _holds_splits(table: Table, column: int) -> bool:
    return column not in table.numeric and all(map(naming.split_in_cell, table.values[column]))


def _bare_flag(table: Table, column: int) -> str | None:
    """Return the split of a column of yes and no that is called just `test` or `train`."""
    title = table.titles[column]
    if not title.isalpha():  # test1 and test2 are results.
        return None
    split = naming.split_in_cell(title)
    if split and _is_boolean(table, column):
        return split
    return None


def _may_give_splits(table: Table, column: int) -> bool:
    if _DOUBTFUL_TITLES.fullmatch(table.titles[column]):
        return len(table.values[column]) <= MANY_VALUES
    split = _bare_flag(table, column)
    if split == "train":
        return not _is_one_hot_class(table, column)
    if split:
        return True
    if column in table.numeric or len(table.values[column]) > 8:
        return False
    named = set(map(naming.split_in_cell, table.values[column])) - {None}
    return "test" in named or len(named) > 1


def _is_one_hot_class(table: Table, column: int) -> bool:
    """Whether `train` is one of several classes, beside `bus` and `car`."""
    flags = [each for each in table.columns if _is_boolean(table, each)]
    others = [each for each in flags if each != column]
    if not others or any(naming.split_in_cell(table.titles[each]) for each in others):
        return False
    for row in table.head[:, flags]:
        if sum(cells.whole(cell).lower() in _YES for cell in row) > 1:
            return False
    return True
