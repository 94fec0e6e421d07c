"""A table with one sample in each row, as in `age,height,weight,label`."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_lipconv.data.arrays.signals import require_precision
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.tables import cells, columns, split_columns, workbooks
from keras_lipconv.data.tables.decimals import Numbers
from keras_lipconv.data.tables.samples import Samples
from keras_lipconv.data.tables.sheets import EncodingError
from keras_lipconv.data.tables.table import Table, text_of

_ROW_NUMBER_TITLES = ("", "no", "nr", "num", "number", "row", "rownames", "rownumber", "idx")


def matches(table: Table) -> bool:
    """Whether a table has several columns of numbers."""
    return len(table.numeric) > 1 and len(table.titles) > 2


def read(table: Table, reading: Reading, label_title: str | None) -> Samples:
    """Store each row's numbers, as a row or as a sequence."""
    labels = columns.given(table, reading, label_title)
    splits = split_columns.find(table, table.columns, reading)
    features = _given_features(table, reading)
    taken = set(features)
    free = [column for column in splits.others(table.columns) if column not in taken]
    if labels is None and reading.expects_sequences and not table.header and len(free) > 1:
        labels = columns.at_an_end(table, free)
    labels = labels or columns.among_numbers(table, free)
    (label,) = labels.used
    if label in taken:
        raise ValueError(f"The labels of {table}, {table.shown(label)}, cannot be a feature.")
    if reading.listed_features and taken & set(splits.used):
        raise ValueError(
            f"The splits of {table}, {table.listed(splits.used)}, cannot be a feature. "
            'If they are no splits, give `split_column="none"`.'
        )
    notes = []
    if reading.label_column is None and table.titles[label] not in cells.SURE_LABEL_TITLES:
        notes.append(f"The labels are in the column {table.shown(label)}.")
    if not features:
        others = [column for column in free if column != label]
        ids = [column for column in others if _is_id(table, column)]
        features = sorted(set(others) - set(ids))
        _require_numbers(table, features)
        if ids:
            notes.append(f"These columns only tell the rows apart: {table.listed(ids)}.")
    store, rows = _store(table, features, [label, *splits.used], reading)
    if rows[label].nunique() > max(len(rows) / 2, 20):
        raise ValueError(
            f"Most rows of {table} have a label of their own, so {table.shown(label)} holds no "
            "classes. `label_column` picks another column."
        )
    return Samples(rows, labels, splits, store, notes)


def unlabelled(path: Path, names: Sequence[str], count: int) -> tuple[np.ndarray, list[str]]:
    """Return the columns that a model takes, by name if it has any, and each row's place."""
    batches = []
    places = []
    try:
        tables, _ = workbooks.tables_in(path, None)
    except EncodingError as error:  # `predict` has no `encoding`.
        raise ValueError(f"{error.cause} Save it as UTF-8.") from None
    for table, _ in tables:
        if names and table.header:
            features = _by_title(table, names)
        else:
            features = [column for column in sorted(table.numeric) if _is_input(table, column)]
        if len(features) != count:
            raise ValueError(
                f"{table} has {len(features)} columns of numbers. The model takes {count}."
            )
        numbers = Numbers(table, features)
        for rows in table.chunks():
            batches.append(numbers.read(rows).astype("float32"))
            places += [f"{table}:{line}" for line in rows.index]
    return np.concatenate(batches), places


def _is_input(table: Table, column: int) -> bool:
    return table.titles[column] not in cells.SURE_LABEL_TITLES and not _is_id(table, column)


def _by_title(table: Table, titles: Sequence[str]) -> list[int]:
    found = []
    for title in titles:
        column = table.titled(title)
        if column is None:
            raise ValueError(
                f"{table} has no one column {title!r}, which the model takes. "
                f"Its columns are {table.listed(table.columns)}."
            )
        found.append(column)
    return found


def _given_features(table: Table, reading: Reading) -> list[int]:
    """Return the columns that the model or the user asks for, if either does."""
    if reading._columns and table.header:
        return _by_title(table, reading._columns)
    features: list[int] = []
    for name in reading.listed_features:
        span = re.fullmatch(r"(\d+)-(\d+)", name)
        if (
            span
            and table.titled(name) is None
            and int(span[1]) <= int(span[2]) <= len(table.titles)
        ):
            features += range(max(int(span[1]) - 1, 0), int(span[2]))
        else:
            features.append(table.named("feature_columns", name))
    return features


def _counts_rows(table: Table, column: int) -> bool:
    own = table.head[:, column]
    if len(own) <= 20 or not all(map(str.isdecimal, own)):
        return False
    return set(np.diff([int(cell) for cell in own])) == {1}


def _is_id(table: Table, column: int) -> bool:
    """An id would let the model learn the order of the rows."""
    if table.is_id(column):
        return True
    return table.titles[column] in _ROW_NUMBER_TITLES and _counts_rows(table, column)


def _require_numbers(table: Table, features: list[int]) -> None:
    """Refuse the columns that can neither be used as they are nor be left out unasked."""
    texts = [column for column in features if column not in table.numeric]
    ids = [column for column in features if column in table.numeric and _may_be_id(table, column)]
    usable = sorted(set(features) - {*texts, *ids})
    if not usable and not ids:
        raise ValueError(f"{table} has no column of numbers beside its labels.")
    if texts:
        advice = (
            f"Write each category of {table.listed(texts)} as a column of 0 and 1, or do without "
            f"them: {_as_argument(table, usable or ids)}"
        )
        numbers = Numbers(table, texts, advice)
        for rows in table.chunks():
            numbers.read(rows)
    if ids:
        raise ValueError(
            f"In {table}, {table.listed(ids)} could be ids or features. List the features, as in "
            f"{_as_argument(table, usable or ids)}"
        )


def _may_be_id(table: Table, column: int) -> bool:
    is_titled = bool(table.header) and cells.is_id_title(table.header[column])
    return is_titled or _counts_rows(table, column)


def _as_argument(table: Table, features: list[int]) -> str:
    return f'`feature_columns="{_as_list(table, features)}"`'


def _as_list(table: Table, features: list[int]) -> str:
    """Return the value of `feature_columns` that picks these columns."""
    if table.header and len(features) <= 8:
        titles = [table.header[column] for column in features]
        if all(map(str.isidentifier, titles)):
            return ",".join(titles)
    numbers = np.array(features) + 1
    spans = []
    for run in np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1):
        if len(run) == 1 and table.titled(str(run[0])) is None:
            spans.append(str(run[0]))
        else:
            spans.append(f"{run[0]}-{run[-1]}")
    return ",".join(spans)


def _store(
    table: Table, features: list[int], kept: list[int], reading: Reading
) -> tuple[ImageStore, pd.DataFrame]:
    """Return the features as numbers, and the kept columns as text."""
    if reading.expects_sequences:
        store = ImageStore((len(features), 1), "float32")
    else:
        store = ImageStore((len(features),), "float32")
        store.columns = _names(table, features)
    store.scale = 1.0
    advice = ""
    if reading._shape is None and not reading.expects_sequences:
        advice = "`feature_columns` can leave the column out."
    numbers = Numbers(table, features, advice)
    texts = []
    for rows in table.chunks():
        values = numbers.read(rows)
        if not reading._classes:  # A trained model takes float32 in any case.
            require_precision(values, list(map(table.shown, features)), str(table))
        store.append(values)
        texts.append(text_of(rows, kept))
    return store, pd.concat(texts)


def _names(table: Table, features: list[int]) -> tuple[str, ...]:
    """Return the features' titles, if those tell them apart."""
    if not table.header:
        return ()
    names = tuple(table.header[column] for column in features)
    if all(names) and len(set(names)) == len(names):
        return names
    return ()
