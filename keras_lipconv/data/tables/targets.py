"""A table's columns of numbers or of labels to predict, and the job that they are meant for."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import cells, features
from keras_lipconv.data.tables.columns import LabelColumns
from keras_lipconv.data.tables.decimals import Numbers
from keras_lipconv.data.targets import jobs, texts
from keras_lipconv.data.targets.jobs import MULTILABEL, REGRESSION, OtherJobError
from keras_lipconv.models.preparation import NumberColumn

_CLASS_TITLES = ("", "label", "labels", *cells.LIKELY_LABEL_TITLES)
_SEPARATORS = ";|,"
_BRACKETS = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_IN_BRACKETS = re.compile(r"""'([^']*)'|"([^"]*)"|([^,'"\s][^,]*)""")
_QUOTED_LIST = re.compile(r"""['"]\s*,""")
_MARKS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "-1", "false", "no", "n", ""), False),
}
# With fewer rows that have several marks than this, those may be mistakes in one-hot labels.
_STRAY_SHARE = 0.02


def read(labels: LabelColumns, rows: pd.DataFrame, reading: Reading) -> pd.Series:
    """Return each row's target as text, or "" if it has none.

    Raises:
        OtherJobError: The user named no task, and these are plainly no classes.
    """
    if reading._task == REGRESSION:
        return _numbers(labels, reading)[rows.index]
    if reading._task == MULTILABEL:
        if len(labels.used) > 1:
            return _marked(labels, rows)
        return _listed(rows[labels.used[0]], reading)
    if reading._task is None and len(labels.used) > 1:
        _require_one_hot(labels, rows)
    found = labels.read(rows, reading)
    if reading._task is None and len(labels.used) == 1 and not reading.listed_classes:
        _require_classes(labels, found[found != ""])
    return found


def require_repeats(labels: LabelColumns, found: pd.Series, reading: Reading) -> None:
    """Refuse classes of which most have only one row."""
    if reading._task in (REGRESSION, MULTILABEL) or found.nunique() <= max(len(found) / 2, 20):
        return
    table = labels.table
    raise ValueError(
        f"Most rows of {table} have a label of their own, so {table.listed(labels.used)} holds no "
        'classes. `label_column` picks another column, and `task="regression"` predicts amounts.'
    )


def names(labels: LabelColumns, reading: Reading) -> Sequence[str] | None:
    """Return the name of each output, where the titles give them."""
    header = labels.table.header
    is_by_column = reading._task == REGRESSION
    is_by_column |= reading._task == MULTILABEL and len(labels.used) > 1
    if not header or not is_by_column:
        return None
    return [header[column] for column in labels.used]


def _numbers(labels: LabelColumns, reading: Reading) -> pd.Series:
    table = labels.table
    kinds = features.kinds(table, labels.used, set(), reading)
    units = {column: kind.unit for column, kind in kinds.items() if isinstance(kind, NumberColumn)}
    numbers = Numbers(table, labels.used, "`label_column` picks what to predict.", units)
    found = {}
    for rows in table.chunks():
        for line, values in zip(rows.index, numbers.read_or_missing(rows), strict=True):
            is_missing = np.isnan(values).any()
            found[line] = "" if is_missing else texts.joined(list(map(repr, values.tolist())))
    return pd.Series(found, dtype=object)


def _marks(labels: LabelColumns, rows: pd.DataFrame) -> pd.DataFrame:
    """Return true or false for each cell, or `None` if it is neither."""
    return rows[labels.used].map(lambda cell: _MARKS.get(cells.whole(cell).lower()))


def _marked(labels: LabelColumns, rows: pd.DataFrame) -> pd.Series:
    table = labels.table
    if not table.header:
        raise ValueError(f"{table} needs a header, to name each column's label.")
    marks = _marks(labels, rows)
    for column in labels.used:
        if marks[column].isna().any():
            line = marks[column].isna().idxmax()
            raise ValueError(
                f"{table}, line {line}: {table.shown(column)} has {rows[column][line]!r}. A label "
                "is marked with 1 and 0, yes and no, or true and false."
            )
    if (rows[labels.used] == "").all(axis=None):
        return pd.Series("", rows.index, dtype=object)
    titles = np.array([table.header[column] for column in labels.used], object)
    found = [texts.joined(titles[row].tolist()) for row in marks.to_numpy(bool)]
    return pd.Series(found, rows.index, dtype=object)


def _listed(own: pd.Series, reading: Reading) -> pd.Series:
    different = set(own) - {""}
    if not different:
        return own
    known = {*reading._classes, *reading.listed_classes}
    separator = _separator(different - known, known)
    found = {}
    for cell in {*different, ""}:
        if cell in known:
            found[cell] = texts.joined([cell])
        elif cells.MISSING.fullmatch(cell):
            found[cell] = ""
        else:
            found[cell] = texts.joined(_parts(cell, separator))
    return own.map(found)


def _separator(different: Collection[str], known: Collection[str] = ()) -> str | None:
    """Return what parts the labels in a cell. Spaces do only if the words combine freely."""
    for separator in _SEPARATORS:
        if any(separator in cell for cell in different):
            return separator
    words = {word for cell in different for word in cell.split()}
    if len(words) < len(different) or words <= set(known):
        return " "
    return " " if all(map(str.isdecimal, words)) else None


def _parts(cell: str, separator: str | None) -> list[str]:
    if _BRACKETS.fullmatch(cell):
        parts = list(map("".join, _IN_BRACKETS.findall(cell[1:-1])))
    else:
        parts = cell.split(separator) if separator else [cell]
    return [cells.whole(part.strip()) for part in parts if part.strip()]


def _require_one_hot(labels: LabelColumns, rows: pd.DataFrame) -> None:
    marks = _marks(labels, rows)
    has_digits = rows[labels.used].map(lambda cell: any(map(str.isdigit, cell)))
    if (marks.isna() & has_digits).mean(axis=None) > 0.2:
        raise OtherJobError(REGRESSION)
    if (marks.eq(True).sum(axis=1) > 1).mean() >= _STRAY_SHARE:
        raise OtherJobError(MULTILABEL)


def _require_classes(labels: LabelColumns, found: pd.Series) -> None:
    (column,) = labels.used
    table = labels.table
    where = f"The column {table.shown(column)} of {table}"
    if column in table.numeric:
        _require_codes(found, table.titles[column], where)
    elif len(found):
        _require_single(set(found), where)


def _require_codes(found: pd.Series, title: str, where: str) -> None:
    """Raise unless a column of numbers can only hold the codes of classes."""
    count = found.nunique()
    are_whole = all(map(cells.is_whole, found.unique()))
    is_many = count > jobs.FEW_VALUES
    is_each_its_own = is_many and count > len(found) / 2
    if title in cells.LIKELY_LABEL_TITLES or (title in _CLASS_TITLES and not is_many):
        return
    if is_each_its_own or (is_many and not are_whole):
        raise OtherJobError(REGRESSION)
    codes = (int(cell) for cell in found if cell.removeprefix("-").isdecimal())
    if not are_whole or jobs.may_be_measured(codes, title in _CLASS_TITLES):
        raise jobs.question(
            f"{where} holds {count:,} different numbers.",
            regression="if they are amounts",
            classification="if each is a class",
        )


def _require_single(different: Collection[str], where: str) -> None:
    """Raise unless each cell of a column of text can only be one class."""
    # Numbers in brackets could be ranges, so it takes a quote.
    if all(map(_BRACKETS.fullmatch, different)) and any(map(_QUOTED_LIST.search, different)):
        raise OtherJobError(MULTILABEL)
    separator = _separator(different)
    lists = {cell: _parts(cell, separator) for cell in different}
    several = sorted(cell for cell, parts in lists.items() if len(parts) > 1)
    parts = {part for cell in several for part in lists[cell]}
    also_alone = parts.intersection(different)
    if also_alone and separator in (";", "|"):
        raise OtherJobError(MULTILABEL)
    # Classes like "red" and "dark red" share words too, but have few combinations of them.
    if len(several) > len(parts) or (len(also_alone) > 1 and separator != " "):
        raise jobs.question(
            f"{where} has cells like {several[0]!r}.",
            multilabel="if that is a list of labels",
            classification="if it is one class",
        )
