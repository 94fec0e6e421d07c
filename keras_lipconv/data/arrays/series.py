"""A file of the UCR time series archive: in each line a label, and then a series."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_lipconv.data.tables import cells, new_rows, sheets

_NAME = re.compile(r".+_(TRAIN|TEST)")
_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".xlsx")
_LINES_TRIED = 20


class Series(NamedTuple):
    """One line: where it stands, its class, and its values without any NaN at their end."""

    place: str
    label: str
    values: np.ndarray


def split_of(path: Path, encoding: str | None = None) -> str | None:
    """Return the split of a file that is named and laid out as the archive's are, or `None`."""
    name = _NAME.fullmatch(path.stem)
    if not name or path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return None
    lines = sheets.read(path, encoding)[0].lines()
    rows = [row for _, row in itertools.islice(lines, _LINES_TRIED)]
    if rows and all(map(_starts_a_series, rows)):
        return name[1].lower()
    return None


def _starts_a_series(row: list[str]) -> bool:
    return len(row) > 2 and cells.is_whole(row[0]) and cells.are_numbers(row[1:10])


def read(path: Path, encoding: str | None = None) -> list[Series]:
    """Return the series of a file for which `split_of` has a split."""
    found = []
    for number, (label, *row) in sheets.read(path, encoding)[0].lines():
        where = f"{path}, line {number}"
        if not cells.is_whole(label):
            raise ValueError(f"{where}: the label must be a whole number, not {label!r}.")
        found.append(Series(f"{path.name}:{number}", cells.whole(label), _values(row, where)))
    return found


def _values(row: list[str], where: str) -> np.ndarray:
    while row and cells.is_missing(row[-1]):
        row.pop()
    if not row:
        raise ValueError(f"{where}: there is a label, but no series.")
    values = np.array([_number(cell) for cell in row])
    is_wrong = ~(np.abs(values) <= np.finfo("float32").max)
    if is_wrong.any():
        step = int(is_wrong.argmax())
        raise ValueError(
            f"{where}: step {step + 1} of the series is {row[step]!r}, where a number is needed. "
            "Only its end may be missing: fill in any other gaps."
        )
    return values.astype("float32")


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return np.nan


def unlabelled(path: Path, length: int) -> tuple[np.ndarray, list[str]]:
    """Return the series in such a file, or in a table that has no labels, and their places."""
    if not split_of(path):
        rows, places = new_rows.numbers_in(path, (), length)
        return rows[..., None], places
    found = read(path)
    return padded(found, length), [str(path.parent / one.place) for one in found]


def padded(series: list[Series], length: int) -> np.ndarray:
    """Return (count, length, 1), with zeros after each series that is shorter."""
    x = np.zeros((len(series), length, 1), "float32")
    for sample, (place, _, values) in zip(x, series, strict=True):
        if len(values) > length:
            raise ValueError(f"{place} has {len(values):,} steps. The model takes {length:,}.")
        sample[: len(values), 0] = values
    return x
