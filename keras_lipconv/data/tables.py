"""A CSV of file names and labels, as spreadsheets really save it."""

import codecs
import collections
import csv
import io
import re
import unicodedata
from pathlib import Path

from keras_lipconv.data.decoding import is_image_name
from keras_lipconv.data.folders import file_part
from keras_lipconv.data.source import Source, clean_name
from keras_lipconv.data.splits import SPLIT_NAMES, UNSPLIT

_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target", "y")
_SPLIT_HEADERS = ("split", "set", "subset")
# A line number and its cells.
Row = tuple[int, list[str]]


def read(path: Path) -> Source:
    """List the images that the table names, relative to its own folder."""
    header, rows = _parse(path)
    file_column, label_column, split_column = _columns(path, header, rows)
    listed: dict[str, list[tuple[str, str]]] = {}
    seen: dict[str, int] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        cells = [*cells, *[""] * (len(header) + len(rows[0][1]) - len(cells))]
        if any(cells[max(len(header), len(rows[0][1])) :]):
            raise ValueError(
                f"{where}: there are more cells than columns. "
                "Quote a name that holds the separator."
            )
        name, label = _locate(path, cells[file_column], where), _label(cells[label_column])
        if not label:
            raise ValueError(f"{where}: {name} has no label.")
        if seen.setdefault(name, line) != line:
            raise ValueError(f"{where}: {name} is already listed on line {seen[name]}.")
        split = UNSPLIT if split_column is None else _split(cells[split_column], where)
        listed.setdefault(split, []).append((name, label))
    source = Source({})
    spellings = _spellings([label for entries in listed.values() for _, label in entries])
    if merged := [
        f"{label!r} as {usual!r}" for label, usual in spellings.items() if label != usual
    ]:
        source.notes.append(f"Read the label {', '.join(merged[:5])}.")
    for split, entries in listed.items():
        # Sorted, so that sorting the sheet does not change the seeded split.
        names, labels = zip(
            *sorted(entries, key=lambda e: clean_name(e[0]).casefold()), strict=True
        )
        source.parts[split] = file_part(
            path.parent, list(names), [spellings[label] for label in labels]
        )
    return source


def _text(path: Path) -> str:
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig").rstrip("\x1a\0")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _parse(path: Path) -> tuple[list[str], list[Row]]:
    """Return the header (or nothing) and the data rows, under the separator that fits best."""
    text = _text(path)
    best: tuple[int, list[Row]] = (0, [])
    for separator in "\t;|,":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [clean_name(cell) for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        rows = [row for row in rows if any(row[1])]
        best = max(best, (sum(_is_data(cells) for _, cells in rows), rows), key=lambda b: b[0])
    if not best[0]:
        raise ValueError(
            f"Found no row in {path} with an image's file name and a label, as in cat1.jpg,cat."
        )
    rows = best[1]
    start = next(
        index
        for index, (_, cells) in enumerate(rows)
        if any(map(is_image_name, cells)) and len(cells) > 1
    )
    above = [cells for _, cells in rows[:start] if sum(map(bool, cells)) > 1]
    header = above[-1] if above else []
    return header, [row for row in rows[start:] if row[1] != header]


def _is_data(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(is_image_name, cells))


def _columns(path: Path, header: list[str], rows: list[Row]) -> tuple[int, int, int | None]:
    first = rows[0][1]
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    files = next(index for index, cell in enumerate(first) if is_image_name(cell))
    splits = next((index for index, title in enumerate(titles) if title in _SPLIT_HEADERS), None)
    for wanted in _LABEL_HEADERS:
        if titles.count(wanted) == 1:
            return files, titles.index(wanted), splits
    used = {index for _, cells in rows for index, cell in enumerate(cells) if cell}
    others = used - {files, splits}
    if len(others) != 1:
        raise ValueError(
            f"Cannot tell which column of {path} holds the labels. "
            "Give it a header row with one column named 'label'."
        )
    return files, others.pop(), splits


def _split(cell: str, where: str) -> str:
    if cell.lower() not in SPLIT_NAMES:
        raise ValueError(f"{where}: the split must be train, validation or test, not {cell!r}.")
    return SPLIT_NAMES[cell.lower()]


def _label(cell: str) -> str:
    # A spreadsheet or pandas may have written the class 3 as 3.0.
    return match[1] if (match := re.fullmatch(r"(\d+)[.,]0+", cell)) else cell


def _spellings(labels: list[str]) -> dict[str, str]:
    """Map each label to the commonest way in which it is typed."""
    usual: dict[str, str] = {}
    spellings = {}
    for label, _ in collections.Counter(labels).most_common():
        key = unicodedata.normalize("NFKC", label).strip(".\0")
        # In a set of letters, a and A are two classes.
        spellings[label] = usual.setdefault(key.casefold() if len(key) > 1 else key, label)
    return spellings


def _locate(table: Path, cell: str, where: str) -> str:
    if not is_image_name(cell):
        raise ValueError(f"{where}: expected an image's file name, not {cell!r}.")
    for folder in ("", "images", table.stem):
        for form in ("NFC", "NFD"):
            name = Path(folder, unicodedata.normalize(form, cell.replace("\\", "/")))
            if (table.parent / name).is_file():
                return name.as_posix()
    raise ValueError(f"{where}: there is no file {cell!r} under {table.parent}.")
