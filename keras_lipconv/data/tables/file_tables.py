"""A table of image files, by name or by id, with their labels."""

import re

import pandas as pd

from keras_lipconv.data.folders import naming
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import cells, columns, split_columns
from keras_lipconv.data.tables.locating import Images
from keras_lipconv.data.tables.samples import Samples
from keras_lipconv.data.tables.table import Table, text_of

_IMAGE_TITLE = re.compile(r"(image|img|file|photo)(id|name|path)?")
_ID_WORDS = {"id", "image", "img", "file", "photo", "name"}
_ROWS_TRIED = 200
_COLUMNS_TRIED = 64


def speaks_of_images(table: Table) -> bool:
    """Whether a title is like `image_id` or `file`."""
    return any(map(_IMAGE_TITLE.fullmatch, table.titles))


def file_column(table: Table, images: Images, reading: Reading, expects_images: bool) -> int | None:
    """Return the column that names the images, if one does."""
    if reading.file_column is not None:
        return table.named("file_column", reading.file_column)
    for row in table.head[:_ROWS_TRIED]:
        for column, cell in enumerate(row):
            if column not in table.numeric and cells.is_file(cell):
                return column
    could_be_rows = _has_measurements(table) and not expects_images and not speaks_of_images(table)
    found = {}
    for column in range(min(len(table.titles), _COLUMNS_TRIED)):
        if not could_be_rows or _could_name_rows(table, column):
            found[column] = _images_found(table, column, images)
    most = max(found.values(), default=0)
    if not most:
        return None
    best = [column for column in found if found[column] == most]
    best = [column for column in best if not table.is_index(column)] or best
    if len(best) > 1:
        raise ValueError(f"Cannot tell which column of {table} has the images. Give `file_column`.")
    if could_be_rows and best[0] in table.numeric:
        raise ValueError(
            f"The column {table.shown(best[0])} of {table} could name images under {images.root}. "
            "If it does, pick it with `file_column`. To learn from the numbers, give `dims=0`."
        )
    return best[0]


def read(
    table: Table, files: int, images: Images, reading: Reading, label_title: str | None
) -> Samples:
    """Return the rows of a table whose column `files` names the images."""
    if _header_is_a_row(table, files, images):
        table = Table.of(table.sheet, may_have_header=False)
    labels = columns.given(table, reading, label_title)
    free = [column for column in table.columns if column != files]
    splits = split_columns.find(table, free, reading)
    labels = labels or columns.beside_images(table, splits.others(free))
    kept = [files, *labels.used, *splits.used]
    rows = pd.concat([text_of(chunk, kept) for chunk in table.chunks()])
    return Samples(rows, labels, splits, files)


def locate(table: Table, line: int, cell: str, split: str, images: Images) -> str:
    """Return the one file that a cell means."""
    found = images.find(cells.whole(cell), table.sheet.path, split) if cell else []
    if len(found) == 1:
        return found[0]
    if found:
        reason = f"{cell!r} could be {found[0]} or {found[1]}. Give their folder with `image_dir`"
    elif cells.is_unread_file(cell):
        reason = f"{cell!r} is in a format that is not read. Convert it to PNG or JPEG"
    elif is_image_name(cell):
        reason = f"there is no file {cell!r} under {images.root}. `image_dir` names another folder"
    else:
        reason = f"expected an image's file name or id, not {cell!r}: none is under {images.root}"
    raise ValueError(f"{table}, line {line}: {reason}.")


def _header_is_a_row(table: Table, files: int, images: Images) -> bool:
    """An id and a label that occurs once look like titles, until the id finds its image."""
    if not table.header or table.sheet.has_header or any(map(cells.is_file, table.head[:, files])):
        return False
    title = table.header[files]
    return bool(title and not speaks_of_images(table) and images.find(title, table.sheet.path))


def _has_measurements(table: Table) -> bool:
    """Whether several columns of numbers are neither ids, labels nor marks of 0 and 1."""
    count = 0
    for column in table.numeric:
        if table.is_id(column) or table.titles[column] in columns.LABEL_TITLES:
            continue
        if not all(cells.whole(cell) in ("0", "1", "") for cell in table.head[:, column]):
            count += 1
        if count > 1 and (table.header or count > 2):
            return True
    return False


def _could_name_rows(table: Table, column: int) -> bool:
    if table.is_index(column) or not table.is_unique(column):
        return False
    if column not in table.numeric:
        return True
    if not table.header:
        return column == 0
    return table.is_id(column) or bool(_ID_WORDS & set(naming.words(table.header[column])))


def _images_found(table: Table, column: int, images: Images) -> int:
    """Count the images that a column finds as ids: 0 if they are so few that it may be chance."""
    ids = table.head[:_ROWS_TRIED, column]
    found = set()
    for cell in set(ids) - {""}:
        files = images.find(cells.whole(cell), table.sheet.path)
        if files:
            found.add(tuple(files))
    is_titled = table.is_id(column) or _IMAGE_TITLE.fullmatch(table.titles[column])
    if column in table.numeric and table.header and not is_titled:
        least = 0.9 * len(ids)  # Ages or prices match the names of a few images, too.
    else:
        least = min(len(ids) / 2 - 1, 20)
    return len(found) if len(found) >= least else 0
