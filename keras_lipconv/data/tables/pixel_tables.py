"""A table with one image in each row: `label,pixel0,pixel1,...`, or all its pixels in one cell."""

import math
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from keras_lipconv.data.arrays import pixel_arrays
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import cells, columns, split_columns
from keras_lipconv.data.tables.decimals import Numbers
from keras_lipconv.data.tables.samples import Samples
from keras_lipconv.data.tables.table import Table, text_of
from keras_lipconv.utils.aliases import Pair, Shape

_LEAST_PIXELS = 16
_TITLE = re.compile(r"(pixel|pix|px)[\W_]*\d+([\W_]\d+)?|\d+x\d+", re.I)
_BETWEEN_PIXELS = str.maketrans("[],;", "    ")


def has_titles(table: Table) -> bool:
    """Whether the titles call the columns pixels."""
    return len(_titled(table)) > 3


def matches(table: Table, expects_images: bool) -> bool:
    """Whether a table's rows are images. Numbers with names of their own are measurements."""
    if has_titles(table) or _packed_column(table) is not None:
        return True
    if len(table.numeric) < _LEAST_PIXELS:
        return False
    if expects_images:
        return True
    stems = {re.sub(r"[\d\W_]", "", title) for title in table.header}
    # A label and an id may be among the numbers.
    counts = [len(table.numeric) - others for others in (0, 1, 2)]
    return len(stems) <= 5 and any(map(_is_square, counts))


def read(table: Table, reading: Reading, label_title: str | None, size: Pair | None) -> Samples:
    """Store the images."""
    labels = columns.given(table, reading, label_title)
    packed = _packed_column(table)
    pixels = _titled_pixels(table) if packed is None else [packed]
    taken = set(pixels)
    free = [column for column in table.columns if column not in taken]
    splits = split_columns.find(table, free, reading)
    free = splits.others(free)
    if pixels:
        labels = labels or columns.beside_images(table, _without_ids(table, free))
    else:
        labels = labels or _labels_among_pixels(table, free)
        pixels = [column for column in _without_ids(table, free) if column not in labels.used]
    count = len(pixels) if packed is None else len(_unpacked(table.head[0, packed]))
    shape = _shape(table, count, size, reading)
    numbers = Numbers(table, pixels)
    texts = []

    def images() -> Iterator[np.ndarray]:
        for rows in table.chunks():
            texts.append(text_of(rows, [*labels.used, *splits.used]))
            if packed is None:
                yield numbers.read(rows).astype("float32").reshape(-1, *shape)
            else:
                for line, cell in rows[packed].items():
                    yield _packed_image(f"{table}, line {line}", cell, count).reshape(1, *shape)

    layout = reading.data_format or "channels_last"
    store = pixel_arrays.stored(images(), str(table), reading.pixel_max, reading._white, layout)
    notes = ["Tables of pixels often hold digits, so by default training does not flip them."]
    return Samples(pd.concat(texts), labels, splits, store, notes)


def _is_square(count: int) -> bool:
    return any(math.isqrt(count // channels) ** 2 * channels == count for channels in (1, 3))


def _titled(table: Table) -> list[int]:
    return [column for column, title in enumerate(table.header) if _TITLE.fullmatch(title)]


def _titled_pixels(table: Table) -> list[int]:
    """Return the columns called `pixel0, pixel1` or `0, 1`, in the order of those numbers."""
    found = _titled(table)
    if not found:
        found = [column for column, title in enumerate(table.header) if title.isdecimal()]
    if len(found) <= 3:
        return []

    def position(column: int) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", table.header[column])]

    return sorted(found, key=position)


def _without_ids(table: Table, free: list[int]) -> list[int]:
    return [column for column in free if not table.is_id(column)]


def _labels_among_pixels(table: Table, free: list[int]) -> columns.LabelColumns:
    if not table.header:
        return columns.at_an_end(table, free)
    titled = [column for column in free if table.titles[column] in columns.LABEL_TITLES]
    texts = [column for column in free if column not in table.numeric]
    return columns.among_numbers(table, titled or texts or free)


def _packed_column(table: Table) -> int | None:
    """Return the column whose first cell holds a whole image."""
    for column, cell in enumerate(table.head[0]):
        if len(cell) >= 2 * _LEAST_PIXELS - 1:
            parts = _unpacked(cell)
            if len(parts) >= _LEAST_PIXELS and all(map(cells.is_number, parts)):
                return column
    return None


def _unpacked(cell: str) -> list[str]:
    return cell.translate(_BETWEEN_PIXELS).split()


def _packed_image(place: str, cell: str, count: int) -> np.ndarray:
    parts = _unpacked(cell)
    if len(parts) != count:
        raise ValueError(
            f"{place}: there are {len(parts):,} pixels, and {count:,} in the first row."
        )
    try:
        return np.array(parts, "float32")
    except ValueError as error:
        raise ValueError(f"{place}: a pixel is not a number ({error}).") from None


def _shape(table: Table, count: int, size: Pair | None, reading: Reading) -> Shape:
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        height, width = size or (side, side)
        if height * width * channels != count:
            continue
        if channels == 3 and reading.data_format is None:
            raise ValueError(
                f'The rows of {table} are colour images. Give `data_format="channels_last"` if '
                "they run R, G, B, R, G, B, or channels_first if all the red comes first."
            )
        if reading.data_format == "channels_first":
            return (channels, height, width)
        return (height, width, channels)
    wanted = f"{size[0]}x{size[1]}" if size else "square"
    message = f"The rows of {table} have {count:,} pixels, which make no {wanted} image."
    if reading._shape is None:
        message += " Give their size with `image_size`, or `dims=0` if they are no images."
    raise ValueError(message)
