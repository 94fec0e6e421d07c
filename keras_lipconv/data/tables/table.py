"""A table of file names or ids and labels, as spreadsheets and programs really save it."""

import dataclasses
import re
from pathlib import Path

import pandas as pd

from keras_lipconv.data.decoding import is_image_name
from keras_lipconv.data.listing import Listing, table_of
from keras_lipconv.data.reading import AS_FOUND, Reading
from keras_lipconv.data.source import Source, clean_name
from keras_lipconv.data.splits import UNSPLIT
from keras_lipconv.data.store import ImageStore
from keras_lipconv.data.tables import columns, number_tables, pixel_tables, sheets
from keras_lipconv.data.tables.columns import Columns
from keras_lipconv.data.tables.locating import Images, split_above

# A line number and its cells.
Row = tuple[int, list[str]]
_UNREAD = re.compile(r".+\.(hei[cf]|dcm|nii|npy|raw|cr2|nef|arw|dng|jp2|jxl|exr|svg|psd|pdf)", re.I)
# Western words have accents, but not in a row. Other scripts read as Windows-1252 do.
_GARBLED = re.compile(r"[^\0-\x7f]{4}|^[^\0-\x7f]{2,}$")


class NoImagesError(ValueError):
    """A table is not about these images."""


class RowsError(NoImagesError):
    """A table seems to hold rows of numbers."""


def read(path: Path) -> Source:
    """List the images that the table names, relative to its own folder."""
    return find(path, Images(path.parent))[0].checked()


def find(
    path: Path,
    images: Images,
    reading: Reading = AS_FOUND,
    split: str = UNSPLIT,
    label_title: str | None = None,
    size: tuple[int, int] | None = None,
) -> tuple[Listing, str | None]:
    """Return what a table says of its images, and the title of its labels.

    `split` is that of its rows, unless a column or their folders say otherwise.
    """
    sheet = sheets.read(path, reading.encoding)
    head = next((rows for rows in sheet.chunks() if len(rows)), pd.DataFrame())
    head = _clean(head.head(max(min(sheets.HEAD_ROWS, 50_000 // (head.shape[1] or 1)), 8)))
    has_no_files = reading.expects_rows or pixel_tables.has_titles(head)
    start = None if has_no_files else _first_file(head, path, images, reading)
    stores: dict[str, ImageStore] = {}
    of_images = bool(size) or reading.expects_images
    if reading.expects_rows:
        table, stores[str(path)] = number_tables.read(sheet, reading, label_title)
        reading = dataclasses.replace(reading, label_column=None)  # It is the only one left.
    elif start is not None:
        table = _columns(sheet, head, *start)
        cells = table.rows[start[1]]
    elif reading._rows and not of_images:
        raise RowsError(f"{path} names no images.")
    elif pixel_tables.holds_pixels(head) and (of_images or not pixel_tables.are_measurements(head)):
        table, stores = pixel_tables.read(sheet, head, reading, size)
    else:
        raise (NoImagesError if of_images or not number_tables.fits(head) else RowsError)(
            f"Found no row in {path} with an image's file name and a label, as in cat1.jpg,cat. "
            f"For ids, the images must be under {images.root} or under --image-dir. For rows of "
            "numbers, give --dims 0."
        )
    splits, labels = table.splits(reading), table.labels(reading, label_title)
    splits = pd.Series(split if splits is UNSPLIT else splits, labels.index)
    notes = [*sheet.notes, *table.notes]
    if sheet.assumed:
        _require_western(path, labels, notes)
    place = {"table": str(path), "line": labels.index}
    if stores:
        files = [f"{path.name}:{line}" for line in labels.index]
        rows = table_of(files, labels.array, splits.array, image=range(len(files)), **place)
        return Listing(images.root, rows, "table", notes, stores), table.label_title
    entries = zip(cells.items(), splits, strict=True)
    files = [_locate(images, path, line, cell, split) for (line, cell), split in entries]
    rows = table_of(files, labels.array, splits.array, **place)
    if set(splits) == {UNSPLIT} and reading.split_column is None:
        _split_by_folders(rows)
    # Sorted, so that sorting the sheet does not change the seeded split.
    order = rows.file.map(lambda name: clean_name(name).casefold())
    rows = rows.loc[order.sort_values(kind="stable").index]
    return Listing(images.root, rows, "table", notes), table.label_title


def _clean(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.map(lambda cell: clean_name(cell.strip("\x1a\0\ufeff"))).astype(object)
    return rows[(rows != "").any(axis=1)]


def _first_file(
    head: pd.DataFrame, path: Path, images: Images, reading: Reading
) -> tuple[int, int] | None:
    """Return the line and the column of the first cell that names an image."""
    lines = [(int(line), list(cells)) for line, *cells in head.itertuples()]
    wide = [(line, cells) for line, cells in lines if sum(map(bool, cells)) > 1]
    candidates = list(head.columns)
    if (name := reading.file_column) is not None:
        titled = (c for _, c in lines if columns.plain(str(name)) in map(columns.plain, c))
        header = [] if str(name).isdecimal() else next(titled, wide[0][1] if wide else [])
        candidates = [columns.column_named(path, header, candidates, "--file-column", name)]
    for line, cells in lines:
        for column in candidates:
            if is_image_name(cells[column]) or _UNREAD.fullmatch(cells[column]):
                return line, column
    # Ids: the column that finds the most images. Labels like 0 and 1 find only a few.
    found = {
        column: {
            tuple(files): line
            for line, cells in lines[::-1]
            if cells[column] and (files := images.find(columns.number(cells[column]), path))
        }
        for column in candidates[:64]
    }
    most = max(map(len, found.values()), default=0)
    if most < min(len(lines) / 2 - 1, 20) or not most:
        return None
    best = [column for column in found if len(found[column]) == most]
    line = min(found[best[0]].values())
    above = [cells for number, cells in wide if number < line][-1:]
    best = [c for c in best if not above or columns.plain(above[0][c]) not in columns.INDEX] or best
    if len(best) > 1:
        raise ValueError(f"Cannot tell which column of {path} has the images. Give --file-column.")
    return min(found[best[0]].values()), best[0]


def _columns(sheet: sheets.Sheet, head: pd.DataFrame, first: int, files: int) -> Columns:
    """Part the titles from the data, which start at the line `first` or just above it."""
    rows = pd.concat(map(_clean, sheet.chunks()))
    above = head[(head.index < first) & ((head != "").sum(axis=1) > 1)]
    data = rows[rows.index >= first]
    # A row whose image is missing is no header, and no title: its labels come again below.
    for line, cells in above[::-1].iterrows():
        others = [c for c in cells.index if c != files and cells[c]]
        repeats = data[data[files] != cells[files]]
        is_titled = any(columns.plain(cells[c]) in columns.LABEL_TITLES[:-1] for c in others)
        if is_titled or not cells[files] or not any((repeats[c] == cells[c]).any() for c in others):
            break
        above, data = above.drop(line), rows[rows.index >= line]
    header = above.iloc[-1].tolist() if len(above) else []
    data = data[(data != header).any(axis=1)] if header else data
    width = max(
        max(i for i, cell in enumerate(r) if cell) for r in (header, data.iloc[0]) if any(r)
    )
    width = max(width + 1, sheet.widths.get(above.index[-1], 0) if header else 0, 2)
    for line in data.index[(data.iloc[:, width:] != "").any(axis=1)][:1]:
        raise ValueError(
            f"{sheet.path}, line {line}: there are more cells than columns. "
            "Quote a name that holds the separator."
        )
    return Columns(sheet.path, data, header, [c for c in data.columns[:width] if c != files])


def _locate(images: Images, path: Path, line: int, cell: str, split: str) -> str:
    found = images.find(columns.number(cell), path, split) if cell else []
    if len(found) == 1:
        return found[0]
    if found:
        reason = f"{cell!r} could be {found[0]} or {found[1]}. Give their folder with --image-dir"
    elif _UNREAD.fullmatch(cell):
        reason = f"{cell!r} is in a format that is not read. Convert it to PNG or JPEG"
    elif is_image_name(cell):
        reason = f"there is no file {cell!r} under {images.root}. --image-dir names another folder"
    else:
        reason = f"expected an image's file name or id, not {cell!r}: none is under {images.root}"
    raise ValueError(f"{path}, line {line}: {reason}.")


def _split_by_folders(rows: pd.DataFrame) -> None:
    """Keep the splits of files that lie in `train/` and `test/`, unless those are classes."""
    splits = rows.file.map(split_above)
    are_classes = rows.label.groupby(splits).nunique().eq(1).all()
    if splits.notna().all() and splits.nunique() > 1 and "train" in set(splits) and not are_classes:
        rows["split"] = splits


def _require_western(path: Path, labels: pd.Series, notes: list[str]) -> None:
    accented = [label for label in labels.unique() if not label.isascii()]
    for label in filter(_GARBLED.search, accented):
        raise ValueError(
            f"{path} is not UTF-8, and as Windows-1252 it has the label {label!r}. "
            + sheets.ask_encoding()
        )
    if accented:
        notes.append(
            f"{path.name} is not UTF-8, and is read as Windows-1252. If the label "
            f"{accented[0]!r} looks wrong, give --encoding."
        )
