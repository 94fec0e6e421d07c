"""A sheet with its titles told from its rows."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from keras_lipconv.data.source import clean_name
from keras_lipconv.data.tables import cells, header
from keras_lipconv.data.tables.sheets import Line, Sheet

# Past this many different values, a column's are no longer collected.
MANY_VALUES = 64
_CHUNK_CELLS = 2**20
_HEAD_CELLS = 50_000


@dataclasses.dataclass(frozen=True)
class Table:
    """Titles and rows. Columns count from 0.

    Attributes:
        header: Each column's title as it is typed. Empty if the sheet has none.
        head: The cells of the first rows, as an array of text.
        start: The number of the first line that may hold data.
    """

    sheet: Sheet
    header: list[str]
    head: np.ndarray
    start: int

    @classmethod
    def of(cls, sheet: Sheet, *, may_have_header: bool = True) -> "Table":
        """Find a sheet's titles and its first rows."""
        lines = _first_lines(sheet)
        if not lines:
            return cls(sheet, [], _padded([], 0), 0)
        if sheet.has_header:
            titles = lines[0][1]
            start = 1
        else:
            titles, start = header.find(lines)
        if titles and not may_have_header:
            titles = []
            start -= 1
        rows = [row for number, row in lines if number >= start and row != titles]
        width = len(titles) or collections.Counter(map(len, rows)).most_common(1)[0][0]
        return cls(sheet, list(map(clean_name, titles)), _padded(rows, width), start)

    def __str__(self) -> str:
        return self._with_sheet(str(self.sheet.path))

    @property
    def name(self) -> str:
        """The file's name without its folder, and the sheet's."""
        return self._with_sheet(self.sheet.path.name)

    def _with_sheet(self, file: str) -> str:
        return f"{file}[{self.sheet.name}]" if self.sheet.name else file

    @functools.cached_property
    def titles(self) -> list[str]:
        """Each column's title in its plainest form, or ""."""
        return list(map(cells.plain, self.header)) or [""] * self.head.shape[1]

    @functools.cached_property
    def columns(self) -> list[int]:
        """The columns that are not empty."""
        is_filled = (self.head != "").any(axis=0)
        columns = range(len(is_filled))
        return [column for column in columns if is_filled[column] or self.values[column] != {""}]

    @functools.cached_property
    def numeric(self) -> set[int]:
        """The columns whose first cells are mostly numbers."""
        return {column for column, own in enumerate(self.head.T) if cells.are_numbers(own)}

    @functools.cached_property
    def values(self) -> list[set[str]]:
        """Each column's different cells in all the rows, up to a few more than `MANY_VALUES`."""
        found: list[set[str]] = [set() for _ in self.titles]
        for rows in self.chunks():
            for own, column in zip(found, rows.to_numpy().T, strict=True):
                if len(own) <= MANY_VALUES:
                    own.update(itertools.islice(dict.fromkeys(column.tolist()), MANY_VALUES + 1))
        return found

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the rows, many at a time. Their index is the line."""
        width = len(self.titles)
        lines = self._lines(width)
        while chunk := list(itertools.islice(lines, max(_CHUNK_CELLS // width, 8))):
            rows = _padded([row for _, row in chunk], width)
            yield pd.DataFrame(rows, [number for number, _ in chunk], dtype=object, copy=False)

    def _lines(self, width: int) -> Iterator[Line]:
        titles = None
        for number, row in self.sheet.lines():
            if number < self.start:
                titles = row if self.header else None
                continue
            if any(row[width:]):
                raise ValueError(
                    f"{self}, line {number}: there are more cells than columns. "
                    "Quote a cell that holds the separator."
                )
            if row != titles or self.sheet.has_header:  # Joined files repeat their titles.
                yield number, row

    def shown(self, column: int) -> str:
        """Return a column's title or number, for a message."""
        if self.header and self.header[column]:
            return repr(self.header[column])
        return f"number {column + 1}"

    def listed(self, columns: list[int]) -> str:
        """Return the first of some columns, for a message."""
        return ", ".join(map(self.shown, columns[:12]))

    def is_unique(self, column: int) -> bool:
        """Whether no cell repeats in a column's first rows."""
        return len(set(self.head[:, column])) == len(self.head)

    def is_index(self, column: int) -> bool:
        """Whether this is the row number that pandas writes."""
        if not self.header or self.titles[column] not in cells.INDEX_TITLES:
            return False
        return all(map(str.isdecimal, self.head[:, column])) and self.is_unique(column)

    def is_id(self, column: int) -> bool:
        """Whether a column's title and its cells both say that it only tells the rows apart."""
        if self.header and cells.is_id_title(self.header[column]):
            return self.is_unique(column)
        return self.is_index(column)

    def titled(self, title: str) -> int | None:
        """Return the one column with this title, as typed or else in its plainest form."""
        as_typed, plainest = self._by_title
        for found in (as_typed.get(title, []), plainest.get(cells.plain(title), [])):
            if len(found) == 1:
                return found[0]
        return None

    @functools.cached_property
    def _by_title(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        as_typed = collections.defaultdict(list)
        plainest = collections.defaultdict(list)
        for column, title in enumerate(self.header):
            as_typed[title].append(column)
            plainest[self.titles[column]].append(column)
        return as_typed, plainest

    def named(self, argument: str, name: str | int) -> int:
        """Return the column that an argument names, by its title or else its number from 1."""
        name = str(name)
        column = self.titled(name)
        if column is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.titles):
            return int(name) - 1
        if self.header:
            advice = f"Its columns are {self.listed(self.columns)}."
        else:
            advice = "It has no header, so give a number from 1."
        raise ValueError(f"{self} has no one column {name!r} for `{argument}`. {advice}")


def text_of(rows: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    """Return some columns of a chunk, with their accents in one form."""
    return rows[list(dict.fromkeys(columns))].map(clean_name).astype(object)


def _first_lines(sheet: Sheet) -> list[Line]:
    lines = []
    count = 0
    for line in itertools.islice(sheet.lines(), 1000):
        lines.append(line)
        count += len(line[1])
        if count > _HEAD_CELLS and len(lines) >= 12:
            break
    return lines


def _padded(rows: list[list[str]], width: int) -> np.ndarray:
    padded = np.full((len(rows), width), "", object)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row[:width]
    return padded
