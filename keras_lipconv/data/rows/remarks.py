"""What the user should know of a table's columns, in words."""

import pandas as pd

from keras_lipconv.models.preparation import CategoryColumn, Column, Preparation

NO_BOX = "The columns of this table are scaled to unlike units, so leave out `box`."
_SHOWN = 20
_HEADINGS = {"number": "Numbers", "date": "Dates", "category": "Categories"}


def on_columns(preparation: Preparation, cells: pd.DataFrame, in_full: bool) -> list[str]:
    """Return a line for each kind of column, with what is missing or left out in these cells."""
    lines = []
    for kind, heading in _HEADINGS.items():
        columns = [column for column in preparation.columns if column.kind == kind]
        shown = columns if in_full else columns[:_SHOWN]
        text = ", ".join(_described(column, cells[column.name]) for column in shown)
        if len(shown) < len(columns):
            text += f", and {len(columns) - len(shown):,} more"
        if columns:
            lines.append(f"{heading}: {text}.")
    return lines


def _described(column: Column, cells: pd.Series) -> str:
    if isinstance(column, CategoryColumn):
        kept = len(column.categories)
        found = cells.nunique()
        return (
            f"{column.name} (the commonest {kept} of {found:,})"
            if found > kept
            else f"{column.name} ({kept})"
        )
    missing = cells.isna().sum()
    return f"{column.name} ({missing:,} missing)" if missing else column.name


def on_surprises(preparation: Preparation, cells: pd.DataFrame) -> list[str]:
    """Return a sentence for each column with cells of a kind that the model has not learnt."""
    found = []
    for column in preparation.columns:
        own = cells[column.name]
        if isinstance(column, CategoryColumn):
            others = own[~own.isin(column.categories)]
            if len(others):
                found.append(
                    f"In {len(others):,} row(s), {column.name!r} has a category that was rare or "
                    f"absent in training, such as {others.iloc[0]!r}. It counts as none of the "
                    "known ones."
                )
        elif not column.marks_missing and own.isna().any():
            found.append(
                f"In {own.isna().sum():,} row(s), {column.name!r} is missing, as it never was in "
                "training. Its median stands in."
            )
    return found[:_SHOWN]
