"""The cells of a CSV, JSON Lines or Excel file, as text."""

import collections
import csv
import dataclasses
import functools
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.limits import MAX_COLUMNS

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx")
_WESTERN = "cp1252"
_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", _WESTERN)
_SEPARATORS = ("\t", ";", "|", ",", " ")
_QUOTED = re.compile('"[^"]*"')
_PADDING = " \t\r\n\xa0\u3000\u200b\ufeff\x1a\0"

# A line's number, and its cells.
Line = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A file's cells, or those of one sheet of a workbook.

    Attributes:
        lines: Yields the lines that are not empty, each time from the start.
        name: The sheet's name, in a workbook that has several.
        separator: What parts the cells, if the file is plain text.
        has_header: Whether the format itself says that the first line holds the titles.
        is_taken_for_western: Whether it is read as Windows-1252 only because it is not Unicode.
    """

    path: Path
    lines: Callable[[], Iterator[Line]]
    name: str = ""
    separator: str | None = None
    has_header: bool = False
    is_taken_for_western: bool = False


class EncodingError(ValueError):
    """A file's text is not in the encoding that it was read in."""

    def __init__(self, cause: str):
        super().__init__(
            f"{cause} Save it as UTF-8, or name its `encoding`, such as cp1251, cp1250, shift_jis "
            "or gbk."
        )
        self.cause = cause


def read(path: Path, encoding: str | None) -> list[Sheet]:
    """Open a file. Only a workbook has more than one sheet."""
    if path.suffix.lower() == ".xlsx":
        return _workbook(path)
    used = encoding or _encoding_of(path)
    is_western = encoding is None and used == _WESTERN
    if path.suffix.lower() == ".jsonl":
        records = functools.partial(_records, path, used)
        return [Sheet(path, records, has_header=True, is_taken_for_western=is_western)]
    separator = _separator(list(itertools.islice(_text(path, used), 200)))
    lines = functools.partial(_separated, path, used, separator)
    return [Sheet(path, lines, separator=separator, is_taken_for_western=is_western)]


def _encoding_of(path: Path) -> str:
    with open(path, "rb") as file:
        start = file.read(2**24) + file.readline(2**24)
    if not start:
        return "utf-8"
    found = UnicodeDammit(start, user_encodings=["utf-8", _WESTERN]).original_encoding
    if found not in _ENCODINGS:  # Any other would be a guess.
        raise EncodingError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text.")
    return found


def _text(path: Path, encoding: str) -> Iterator[str]:
    try:
        with open(path, encoding=encoding) as file:
            for line in file:
                yield line.removeprefix("\ufeff")
    except UnicodeError:
        raise EncodingError(f"{path} is not {encoding} text.") from None


def _separator(lines: list[str]) -> str:
    """Return the separator that cuts the most lines, best into equally many cells."""
    return max(_SEPARATORS, key=functools.partial(_score, lines))


def _score(lines: list[str], separator: str) -> int:
    """Count the lines of several cells, those with a file's name, and those of the usual width."""
    score = 0
    widths: collections.Counter[int] = collections.Counter()
    for line in lines:
        parts = [part.strip().strip('"') for part in line.split(separator, 64)[:64]]
        cells = [part for part in parts if part]
        if len(cells) > 1:
            score += 2 if any(map(is_image_name, cells)) else 1
            # Text has spaces and commas too, but not as many in each line.
            unquoted = _QUOTED.sub("text", line)
            widths[len(unquoted.split(None if separator == " " else separator))] += 1
    del widths[1]
    return score + max(widths.values(), default=0)


def _separated(path: Path, encoding: str, separator: str) -> Iterator[Line]:
    # The empty line at the end comes back as an empty row, unless an open quote swallows it.
    text = itertools.chain(_text(path, encoding), ["\n"])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    number = 1
    last_number = 1
    row: list[str] = []
    try:
        for row in reader:
            yield from _tidy(path, [(number, row)])
            last_number = number
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {number}: {error}. Is a quote left open?") from None
    if row:
        raise ValueError(f"{path}, line {last_number}: there is a quote left open.")


def _records(path: Path, encoding: str) -> Iterator[Line]:
    titles: dict[str, None] = {}
    for _, record in _objects(path, encoding):
        titles.update(dict.fromkeys(record))
    yield from _tidy(path, [(0, list(titles))])
    for number, record in _objects(path, encoding):
        row = [_as_text(record.get(title)) for title in titles]
        yield from _tidy(path, [(number, row)])


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    for number, line in enumerate(_text(path, encoding), 1):
        text = line.strip(_PADDING)
        if not text:
            continue
        try:
            record = json.loads(text)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise ValueError(f"{path}, line {number}: each line must be one JSON object.")
        yield number, record


def _as_text(value: object) -> str:
    return "" if value is None else str(value)


def _workbook(path: Path) -> list[Sheet]:
    try:
        pages = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is damaged, or is no Excel workbook.") from None
    sheets = []
    for name, page in pages.items():
        rows = [list(map(str, row)) for row in page.to_numpy(object, na_value="")]
        lines = list(_tidy(path, enumerate(rows, 1)))
        sheets.append(Sheet(path, lines.__iter__, name if len(pages) > 1 else ""))
    return sheets


def _tidy(path: Path, lines: Iterable[Line]) -> Iterator[Line]:
    for number, row in lines:
        if len(row) > MAX_COLUMNS:
            raise ValueError(f"{path} has {len(row):,} columns, past the limit of {MAX_COLUMNS:,}.")
        cells = [cell.strip(_PADDING) for cell in row]
        if any(cells):
            yield number, cells
