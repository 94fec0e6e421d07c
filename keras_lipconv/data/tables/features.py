"""What each feature of a table holds: numbers, dates or categories. And its cells, read as that."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import cells, dates
from keras_lipconv.data.tables.decimals import Numbers
from keras_lipconv.data.tables.table import Table
from keras_lipconv.models.preparation import CategoryColumn, Column, NumberColumn, Preparation

# A column of more different texts than this may be names or free text.
_FEW_CATEGORIES = 20
_AMOUNT = re.compile(
    r"-?(?P<before>[$€£¥₹]) ?-?[\d.,' ]+|-?\d[\d.,'\s]*(?P<after>[^\d.,\s]\D{0,11})"
)
_TRUTH = {"true": "1", "false": "0"}


def category_of(cell: str) -> str:
    """Return the one spelling of a category that people and programs write in several ways."""
    if cells.is_missing(cell):
        return ""
    text = unicodedata.normalize("NFKC", cell).rstrip(".")
    if len(text) > 1:  # Grades such as a and A may differ.
        text = text.lower()
    return _TRUTH.get(text) or cells.whole(text)


def names_of(table: Table) -> list[str]:
    """Return a name for each column: its title, or its number if that does not tell it apart."""
    titles = table.header or [""] * len(table.titles)
    counts = collections.Counter(titles)
    return [
        title if title and counts[title] == 1 else f"column {number}"
        for number, title in enumerate(titles, 1)
    ]


def by_name(table: Table, names: Sequence[str]) -> list[int]:
    """Return the columns that a model takes."""
    places = {name: column for column, name in enumerate(names_of(table))}
    found = []
    for name in names:
        column = places.get(name, table.titled(name))
        if column is None:
            advice = f"Its columns are {table.listed(table.columns)}."
            if not table.header:
                advice = "It has no header."
            raise ValueError(f"{table} has no one column {name!r}, which the model takes. {advice}")
        found.append(column)
    return found


def kinds(
    table: Table, features: list[int], codes: set[int], reading: Reading
) -> dict[int, Column]:
    """Return these columns, not fitted yet. Those among `codes` are categories in any case."""
    names = names_of(table)
    found: dict[int, Column] = {}
    for column in features:
        found[column] = CategoryColumn(names[column])
        if column not in codes:
            found[column] = _kind(table, column, names[column], reading.date_order)
    return found


def _kind(table: Table, column: int, name: str, date_order: str | None) -> Column:
    known = _known(table, column)
    # Before numbers, since 31.12.2024 could be one with marks for thousands.
    if known and dates.is_date(known[0]) and _are_most(list(map(dates.is_date, known))):
        return NumberColumn(name, date_order=dates.order_of(table, column, date_order))
    words = [cell for cell in known if not cells.is_number(cell)]
    if not words:
        return NumberColumn(name)
    has_few_values = len(set(known)) <= _FEW_CATEGORIES
    units = collections.Counter(map(_unit_of, known))
    unit, count = units.most_common(1)[0]
    # 1st and 2nd are categories, and so are 512 MB and 1 GB.
    if unit and (count == len(known) or not has_few_values):
        return NumberColumn(name, unit=unit)
    are_steps = has_few_values and len(set(words)) < len(words)  # As in 0, 1, 2 and 3+.
    are_codes = len(set(words)) > _FEW_CATEGORIES
    if cells.are_numbers(known) and not are_steps and not are_codes:
        return NumberColumn(name)  # A mistyped cell is then refused by its line.
    return CategoryColumn(name)


def _known(table: Table, column: int) -> list[str]:
    """Return a column's first cells that are not missing."""
    first = [cell for cell in table.head[:, column] if not cells.is_missing(cell)]
    return first or [cell for cell in sorted(table.values[column]) if not cells.is_missing(cell)]


def _are_most(flags: list[bool]) -> bool:
    return sum(flags) > len(flags) / 2


def _unit_of(cell: str) -> str:
    parts = _AMOUNT.fullmatch(cells.signed(cell))
    if not parts:
        return ""
    return parts["before"] or parts["after"]


def are_plain(found: Mapping[int, Column]) -> bool:
    """Whether all of these columns are bare numbers."""
    return all(column == NumberColumn(column.name) for column in found.values())


def free_text(table: Table, found: Mapping[int, Column]) -> list[int]:
    """Return the columns of text in which most cells differ, such as names and remarks."""
    texts = [column for column, kind in found.items() if isinstance(kind, CategoryColumn)]
    hashes: dict[int, list[int]] = {
        column: [] for column in texts if len(table.values[column]) > _FEW_CATEGORIES
    }
    if not hashes:
        return []
    for rows in table.chunks():
        for column, own in hashes.items():
            own += [hash(cell) for cell in rows[column].tolist() if not cells.is_missing(cell)]
    return [column for column, own in hashes.items() if len(set(own)) > len(own) / 2]


def with_flags_fixed(table: Table, found: Mapping[int, Column]) -> dict[int, Column]:
    """Make categories of the columns of 0 and 1, or true and false: no small change moves them."""
    fixed = dict(found)
    for column, kind in found.items():
        if kind == NumberColumn(kind.name) and _is_flag(table.head[:, column].tolist()):
            values = table.values[column]
            if _is_flag(list(values)) and not all(map(cells.is_missing, values)):
                fixed[column] = CategoryColumn(kind.name)
    return fixed


def _is_flag(own: list[str]) -> bool:
    return all(category_of(cell) in ("0", "1", "") for cell in own)


def for_model(table: Table, preparation: Preparation) -> dict[int, Column]:
    """Return where a table has the columns of a preparation, with its own order of dates."""
    places = by_name(table, [column.name for column in preparation.columns])
    found: dict[int, Column] = {}
    for place, column in zip(places, preparation.columns, strict=True):
        if isinstance(column, NumberColumn) and column.date_order:
            order = dates.order_of(table, place, column.date_order)
            column = dataclasses.replace(column, date_order=order)
        found[place] = column
    return found


def chunks(
    table: Table, found: Mapping[int, Column], advice: str = ""
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield each chunk's text, and its features as `Preparation.encode` takes them."""
    units = {
        place: column.unit
        for place, column in found.items()
        if isinstance(column, NumberColumn) and not column.date_order
    }
    numbers = Numbers(table, list(units), advice, units)
    for rows in table.chunks():
        values = dict(zip(units, numbers.read_or_missing(rows).T, strict=True))
        for place, column in found.items():
            if isinstance(column, CategoryColumn):
                values[place] = _categories(rows[place])
            elif column.date_order:
                values[place] = dates.read(table, rows[place], place, column.date_order)
        by_names = {column.name: values[place] for place, column in found.items()}
        yield rows, pd.DataFrame(by_names, rows.index)


def _categories(own: pd.Series) -> np.ndarray:
    codes, different = pd.factorize(own)
    return np.array([category_of(cell) for cell in different], object)[codes]
