"""Which of a table's columns hold the labels and the splits, and what their cells say."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from keras_lipconv.data import naming
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.splits import UNSPLIT

LABEL_TITLES = ("label", "labels", "class", "classname", "category", "target", "y")
_SPLIT_TITLES = ("split", "set", "subset")
_HINTS = ("phase", "fold", "kfold", "partition", "usage", "dataset")
INDEX = ("", "unnamed0", "index")
# What pandas, R, databases and spreadsheets write for a missing value. "None" is often a class.
MISSING = re.compile(r"NA|N/A|n/a|<NA>|NaN|nan|NULL|null|\\N|#N/A|#[A-Z/0]+[!?]")
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class NoLabelsError(ValueError):
    """A table names images, and says nothing of them."""


@dataclasses.dataclass
class Columns:
    """A table's data rows and titles, and the columns that have no use yet."""

    path: Path
    rows: pd.DataFrame
    header: list[str]
    free: list[int]
    notes: list[str] = dataclasses.field(default_factory=list)
    # That of the labels, once they are found.
    label_title: str | None = None

    def title(self, column: int) -> str:
        """Return a column's title in its plainest form."""
        return plain(self.header[column]) if self.header else ""

    def named(self, flag: str, name: Any) -> int:
        """Return the column that a flag names."""
        return column_named(self.path, self.header, self.rows.columns, flag, name)

    def splits(self, reading: Reading) -> Any:
        """Return each row's split, or `UNSPLIT`."""
        if reading.split_column == "none":
            return UNSPLIT
        if reading.split_column is not None:
            found = [self.named("--split-column", reading.split_column)]
        else:
            others = [c for c in self.free if self.title(c) not in LABEL_TITLES]
            found = [c for c in others if self.title(c) in _SPLIT_TITLES]
            found += [c for c in others if len(self.free) > 1 and self._share_of_splits(c) == 1]
            for column in [] if found else filter(self._hints_at_splits, others):
                self.notes.append(
                    f"The column {self.shown(column)} of {self.path.name} may give splits, and is "
                    "not used. --split-column picks it."
                )
        if not found:
            return UNSPLIT
        self.free = [column for column in self.free if column != found[0]]
        cells, marked = self.rows[found[0]], self._marked_split(found[0])
        meaning = {cell: naming.split_of(cell) for cell in cells.unique()}
        if marked and all(cell.lower() in _TRUTH for cell in meaning):
            other = "test" if marked == "train" else "train"
            meaning = {cell: marked if _TRUTH[cell.lower()] else other for cell in meaning}
        splits = cells.map(meaning)
        for line in splits.index[splits.isna()][:1]:
            raise ValueError(
                f"{self.path}, line {line}: the split must be train, validation or test, not "
                f"{cells[line]!r}. --split-column picks another column, or none."
            )
        return splits

    def labels(self, reading: Reading, title: str | None = None) -> pd.Series:
        """Return each row's label, or "". `title` is that of the training table's labels."""
        used = [column for column in self.free if (self.rows[column] != "").any()]
        titles = {self.title(column): column for column in self.free}
        if title and self.header and title not in titles:
            raise NoLabelsError(f"{self.path} has no column {title!r}.")
        if reading.label_column is not None:
            return self._typed(self.named("--label-column", reading.label_column), reading)
        if title in titles:
            return self._typed(titles[title], reading)
        used = [column for column in used if not self.is_index(column)]
        # Beside x, the column y is a coordinate.
        wanted = [t for t in LABEL_TITLES if t != "y" or "x" not in titles]
        titled = [titles[t] for t in wanted if [*map(self.title, self.free)].count(t) == 1]
        # Mostly, so that a mistyped cell is refused by its line.
        shares = self._values(used).isin((0, 1))[self.rows[used] != ""].astype(float).mean()
        flags = [column for column in used if self.header and shares[column] > 0.8]
        # Among one-hot columns, one may be for remarks, and a class may be called Y or Target.
        others = [c for c in used if c not in flags and (self.rows[c] != "").all()]
        one_each = len(flags) > 2 and self._values(flags).sum(axis=1).max() == 1
        if len(flags) > 1 and not others and (not titled or (one_each and titled[0] in flags)):
            return self._one_hot(flags)
        if titled or len(used) == 1:
            return self._typed((titled or used)[0], reading)
        if not used:
            raise NoLabelsError(f"{self.path} has no column of labels.")
        raise ValueError(
            f"Cannot tell which column of {self.path} holds the labels: "
            f"{', '.join(map(self.shown, used[:12]))}. Pick one with --label-column, or give it a "
            "header row with one column named 'label'."
        )

    def _typed(self, column: int, reading: Reading) -> pd.Series:
        self.label_title = self.title(column) or None
        cells, classes = self.rows[column], set(reading.listed_classes)
        missing = {c for c in cells.unique() if MISSING.fullmatch(c) and c not in classes}
        return cells.map(lambda cell: "" if cell in missing else number(cell))

    def _one_hot(self, columns: list[int]) -> pd.Series:
        values = self._values(columns)
        for line in values.index[~values.isin((0, 1)).all(axis=1)][:1]:
            raise ValueError(f"{self.path}, line {line}: one-hot labels must be 0 or 1.")
        marks = values == 1
        for line in marks.index[marks.sum(axis=1) > 1][:1]:
            raise ValueError(
                f"{self.path}, line {line}: several classes are marked, but an image must have "
                "one. To learn one column alone, pick it with --label-column."
            )
        return marks.idxmax(axis=1).map(self.header.__getitem__).where(marks.any(axis=1), "")

    def _values(self, columns: list[int]) -> pd.DataFrame:
        cells = self.rows[columns].map(lambda cell: number(cell) or "0")
        return cells.apply(pd.to_numeric, errors="coerce")

    def is_index(self, column: int) -> bool:
        """Whether this is the row number that pandas writes."""
        cells = self.rows[column]
        is_titled = bool(self.header) and self.title(column) in INDEX
        return is_titled and cells.is_unique and all(map(str.isdecimal, cells))

    def _share_of_splits(self, column: int) -> float:
        values = self.rows[column].unique()
        return sum(bool(naming.split_of(v)) for v in values) / len(values) if len(values) < 9 else 0

    def _marked_split(self, column: int) -> str | None:
        """Return the split of a column like `is_valid`."""
        return naming.split_in(self.header[column])[0] if self.header else None

    def _hints_at_splits(self, column: int) -> bool:
        is_titled = self.title(column) in _HINTS
        return bool(is_titled or self._marked_split(column) or self._share_of_splits(column))

    def shown(self, column: int) -> str:
        """Return a column's title or number, for a message."""
        return repr(self.header[column]) if self.title(column) else f"number {column + 1}"


def column_named(
    path: Path, header: list[str], columns: Collection[int], flag: str, name: Any
) -> int:
    """Return the column that has this title, or else this number from 1."""
    for same in (str, plain):
        if (
            len(found := [i for i, title in enumerate(header) if same(title) == same(str(name))])
            == 1
        ):
            return found[0]
    if str(name).isdecimal() and int(name) - 1 in columns:
        return int(name) - 1
    titles = ", ".join(map(repr, list(filter(None, header))[:12]))
    has = f"Its columns are {titles}." if titles else "It has no header, so give a number from 1."
    raise ValueError(f"{path} has no one column {name!r} for {flag}. {has}")


def plain(title: str) -> str:
    """Return a title without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", title.lower())


def number(cell: str) -> str:
    """Return 3 for the 3.0 that a spreadsheet or pandas has made of it."""
    return match[1] if (match := re.fullmatch(r"(\d+)[.,]0+", cell)) else cell


def usual_spellings(labels: pd.Series, notes: list[str]) -> pd.Series:
    """Give each label the commonest way in which it is typed."""
    usual: dict[str, str] = {}
    spellings = {}
    for label, _ in collections.Counter(labels).most_common():
        key = unicodedata.normalize("NFKC", label).strip(".\0")
        # In a set of letters, a and A are two classes.
        spellings[label] = label and usual.setdefault(key.casefold() if key[1:] else key, label)
    if merged := [f"{label!r} as {to!r}" for label, to in spellings.items() if label != to]:
        notes.append(f"Read the label {', '.join(merged[:5])}.")
    return labels.map(spellings)
