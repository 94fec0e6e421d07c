"""Which sheets of a file hold its samples, and the split of each."""

from pathlib import Path

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.tables import sheets
from keras_lipconv.data.tables.table import Table


class EmptyError(ValueError):
    """A table has no rows."""


def tables_in(path: Path, encoding: str | None) -> tuple[list[tuple[Table, str]], list[str]]:
    """Return the tables to read with their splits, that for training first, and notes."""
    every = [Table.of(sheet) for sheet in sheets.read(path, encoding)]
    tables = [table for table in every if len(table.head)]
    if not tables:
        if any(table.header for table in every):
            raise EmptyError(f"{path} is empty: it has a line of titles, and no rows.")
        raise EmptyError(f"{path} is empty.")
    splits = naming.splits_among(table.sheet.name for table in tables)
    chosen = [(table, splits[table.sheet.name]) for table in tables if table.sheet.name in splits]
    others = [table for table in tables if table.sheet.name not in splits]
    if not chosen:
        chosen = [(_longest(others), UNSPLIT)]
    elif "train" not in splits.values():
        alike = [table for table in others if _are_alike(table, chosen[0][0])]
        if alike:
            chosen.append((_longest(alike), "train"))
    chosen.sort(key=lambda entry: entry[1] != "train")
    notes = []
    if tables[0].sheet.is_taken_for_western:
        notes.append(f"{path.name} is read as Windows-1252 text; `encoding` names another.")
    if len(chosen) < len(tables):
        names = ", ".join(repr(table.sheet.name) for table, _ in chosen)
        notes.append(f"Of the sheets in {path.name}, these are read: {names}.")
    return chosen, notes


def _longest(tables: list[Table]) -> Table:
    """Return the sheet with the data. The others may be a cover or a legend, but not more data."""
    if len(tables) == 1:
        return tables[0]
    longest = max(tables, key=lambda table: sum(1 for _ in table.sheet.lines()))
    for table in tables:
        if table is not longest and _are_alike(table, longest):
            raise ValueError(
                f"The sheets {longest.sheet.name!r} and {table.sheet.name!r} of {table.sheet.path} "
                "have the same columns. Call them train and test, or keep the rows on one sheet."
            )
    return longest


def _are_alike(first: Table, second: Table) -> bool:
    """Whether two sheets have the same columns, but perhaps for the labels."""
    if not first.header or not second.header:
        return len(first.titles) == len(second.titles) and first.numeric == second.numeric
    shared = set(first.titles) & set(second.titles)
    return len(shared) > 1 and len(set(first.titles) ^ set(second.titles)) <= 1
