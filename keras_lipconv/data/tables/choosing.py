"""Which of a table's columns are features. What is to be predicted is chosen elsewhere."""

import re

import numpy as np

from keras_lipconv.data.reading import Reading, listed
from keras_lipconv.data.tables import cells, features
from keras_lipconv.data.tables.table import Table
from keras_lipconv.models.preparation import Column, NumberColumn

_ROW_NUMBER_TITLES = ("", "no", "nr", "num", "number", "row", "rownames", "rownumber", "idx")


def given(table: Table, reading: Reading) -> list[int]:
    """Return the features that the model or the user asks for, if either does."""
    if reading._preparation:
        return features.by_name(table, [column.name for column in reading._preparation.columns])
    if reading._columns and table.header:
        return features.by_name(table, reading._columns)
    return named(table, "feature_columns", reading.listed_features)


def spoken_for(table: Table, reading: Reading) -> set[int]:
    """Return the columns that cannot be what is predicted: given features, and ignored ones."""
    return {*given(table, reading), *_ignored(table, reading)}


def choose(table: Table, free: list[int], reading: Reading) -> tuple[dict[int, Column], list[str]]:
    """Return the features with their kinds, and notes. `free` holds no target and no split."""
    if reading._preparation:
        return features.for_model(table, reading._preparation), []
    ignored = _ignored(table, reading)
    codes = set(named(table, "category_columns", listed(reading.category_columns)))
    asked = given(table, reading)
    notes = []
    chosen = [column for column in asked or free if column not in ignored]
    if not asked:
        ids = [column for column in chosen if column not in codes and is_id(table, column)]
        chosen = sorted(set(chosen) - set(ids))
        _require_no_doubtful_ids(table, chosen, codes)
        if ids:
            notes.append(f"These columns only tell the rows apart: {table.listed(ids)}.")
    if reading._columns or reading.expects_sequences:
        names = features.names_of(table)
        return {column: NumberColumn(names[column]) for column in chosen}, notes
    found = features.kinds(table, chosen, codes, reading)
    if not asked:
        unasked = {column: kind for column, kind in found.items() if column not in codes}
        texts = features.free_text(table, unasked)
        found = {column: kind for column, kind in found.items() if column not in texts}
        if texts:
            notes.append(
                f"These columns hold names or free text, and are left out: {table.listed(texts)}."
            )
    return found, notes


def is_id(table: Table, column: int) -> bool:
    """Whether a column only numbers the rows. It would let the model learn their order."""
    if table.is_id(column):
        return True
    return table.titles[column] in _ROW_NUMBER_TITLES and _counts_rows(table, column)


def _ignored(table: Table, reading: Reading) -> set[int]:
    if reading._preparation or (reading._columns and table.header):
        return set()  # The features are settled, and this table need not have the others.
    return set(named(table, "ignore_columns", listed(reading.ignore_columns)))


def named(table: Table, argument: str, names: list[str]) -> list[int]:
    """Return the columns that an argument lists, by title, by number or as spans."""
    found: list[int] = []
    for name in names:
        span = re.fullmatch(r"(\d+)-(\d+)", name)
        is_title = table.titled(name) is not None
        if span and not is_title and int(span[1]) <= int(span[2]) <= len(table.titles):
            found += range(max(int(span[1]) - 1, 0), int(span[2]))
        else:
            found.append(table.named(argument, name))
    return found


def _counts_rows(table: Table, column: int) -> bool:
    own = table.head[:, column]
    if len(own) <= 20 or not all(map(str.isdecimal, own)):
        return False
    return set(np.diff([int(cell) for cell in own])) == {1}


def _require_no_doubtful_ids(table: Table, chosen: list[int], codes: set[int]) -> None:
    """Refuse the columns that can neither be used as they are nor be left out unasked."""
    ids = [column for column in chosen if column not in codes and _may_be_id(table, column)]
    if ids:
        others = sorted(set(chosen) - set(ids))
        raise ValueError(
            f"In {table}, {table.listed(ids)} could be ids or features. Name each in "
            "`ignore_columns` or `category_columns`, or list the features, as in "
            f'`feature_columns="{_as_list(table, others or ids)}"`'
        )


def _may_be_id(table: Table, column: int) -> bool:
    if column not in table.numeric:
        return False
    is_titled = bool(table.header) and cells.is_id_title(table.header[column])
    return is_titled or _counts_rows(table, column)


def _as_list(table: Table, chosen: list[int]) -> str:
    """Return the value of `feature_columns` that picks these columns."""
    if table.header and len(chosen) <= 8:
        titles = [table.header[column] for column in chosen]
        if all(map(str.isidentifier, titles)):
            return ",".join(titles)
    numbers = np.array(chosen) + 1
    spans = []
    for run in np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1):
        if len(run) == 1 and table.titled(str(run[0])) is None:
            spans.append(str(run[0]))
        else:
            spans.append(f"{run[0]}-{run[-1]}")
    return ",".join(spans)
