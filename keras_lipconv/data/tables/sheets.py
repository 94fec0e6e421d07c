"""The cells of a CSV, JSON Lines or Excel file, as text."""

import dataclasses
import itertools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

from keras_lipconv.data.decoding import is_image_name
from keras_lipconv.data.limits import MAX_COLUMNS

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx")
HEAD_ROWS = 200
WESTERN = "cp1252"
_ENCODINGS = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16", WESTERN: WESTERN}
_CHUNK_CELLS = 2**20


@dataclasses.dataclass
class Sheet:
    """A table's rows that are not empty. Their index is the line, and their columns count from 0.

    Attributes:
        chunks: Yields them, many at a time.
        widths: How many cells the first lines have, empty ones included.
        assumed: Whether the text was taken for Windows-1252 only because it is not Unicode.
    """

    path: Path
    chunks: Callable[[], Iterator[pd.DataFrame]]
    widths: dict[int, int] = dataclasses.field(default_factory=dict)
    assumed: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)


def read(path: Path, encoding: str | None) -> Sheet:
    """Open a table."""
    if path.suffix.lower() == ".xlsx":
        return _workbook(path)
    with open(path, "rb") as file:
        start = file.read(2**24) + file.readline(2**24)
    found = start and UnicodeDammit(start, user_encodings=["utf-8", WESTERN]).original_encoding
    codec = encoding or _ENCODINGS.get(found or "utf-8", "utf-8")
    try:
        sheet = (_records if path.suffix.lower() == ".jsonl" else _separated)(path, codec)
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding or 'UTF-8'} text. {ask_encoding()}") from None
    sheet.assumed = not encoding and codec == WESTERN
    return sheet


def ask_encoding() -> str:
    """Name the flag."""
    return "Give its encoding with --encoding, such as cp1251, cp1250, shift_jis or gbk."


def _separated(path: Path, encoding: str) -> Sheet:
    with open(path, encoding=encoding) as file:
        head = list(itertools.islice(file, HEAD_ROWS))
        separator = max("\t;|, ", key=lambda each: sum(_fit(line, each) for line in head))
        width = max((line.count(separator) + 1 for line in itertools.chain(head, file)), default=1)
    if width > MAX_COLUMNS:
        raise ValueError(f"{path} has {width:,} columns, past the limit of {MAX_COLUMNS:,}.")

    def chunks() -> Iterator[pd.DataFrame]:
        as_typed = {"dtype": object, "na_filter": False, "skip_blank_lines": False}
        shape = {"names": range(width), "chunksize": max(_CHUNK_CELLS // width, 8)}
        try:
            with open(path, encoding=encoding) as file:
                for rows in pd.read_csv(
                    file, sep=separator, header=None, skipinitialspace=True, **shape, **as_typed
                ):
                    yield _tidy(rows)
        except pd.errors.ParserError as error:
            raise ValueError(f"Cannot read {path}. Is a quote left open? {error}".strip()) from None

    widths = {number: line.count(separator) + 1 for number, line in enumerate(head, 1)}
    return Sheet(path, chunks, {} if separator == " " else widths)


def _fit(line: str, separator: str) -> int:
    """Score a separator on a line: it should give several cells, one of them a file's name."""
    cells = [cell for part in line.split(separator, 64) if (cell := part.strip().strip('"'))]
    return 1 + any(map(is_image_name, cells)) if len(cells) > 1 else 0


def _records(path: Path, encoding: str) -> Sheet:
    with open(path, encoding=encoding) as file:
        try:
            rows = pd.read_json(file, lines=True, dtype=False)
        except UnicodeError:
            raise
        except (ValueError, TypeError) as error:
            raise ValueError(f"Each line of {path} must be one JSON object: {error}.") from None
    cells = pd.DataFrame([rows.columns, *rows.astype(object).fillna("").to_numpy()], dtype=object)
    return Sheet(path, lambda: iter([_tidy(cells.map(str), first_line=0)]))


def _workbook(path: Path) -> Sheet:
    try:
        pages = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is damaged, or is no Excel workbook.") from None
    # Its longest sheet, since the first is often a cover.
    name = max(pages, key=lambda name: len(pages[name]))
    sheet = Sheet(path, lambda: iter([_tidy(pages[name].fillna("").map(str))]))
    if sum(not page.empty for page in pages.values()) > 1:
        sheet.notes.append(f"Of the sheets in {path.name}, only {name!r} is read.")
    return sheet


def _tidy(rows: pd.DataFrame, first_line: int = 1) -> pd.DataFrame:
    rows.index = rows.index + first_line
    return rows[(rows.to_numpy() != "").any(axis=1)].astype(object)
