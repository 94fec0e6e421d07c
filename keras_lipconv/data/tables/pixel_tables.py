"""A table with one image in each row, as in `label,pixel0,pixel1,...`."""

import math
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from keras_lipconv.data import arrays
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import clean_name
from keras_lipconv.data.store import ImageStore
from keras_lipconv.data.tables import columns
from keras_lipconv.data.tables.columns import Columns
from keras_lipconv.data.tables.sheets import Sheet
from keras_lipconv.utils.aliases import Pair, Shape

_LEAST_PIXELS = 16
_TITLE = re.compile(r"(pixel|pix|px)[\W_]*\d+([\W_]\d+)?|\d+x\d+", re.I)


def has_titles(head: pd.DataFrame) -> bool:
    """Whether the titles call the columns pixels."""
    return any(sum(map(bool, map(_TITLE.fullmatch, cells))) > 3 for cells in head.to_numpy()[:8])


def holds_pixels(head: pd.DataFrame) -> bool:
    """Whether a table's first rows could be images."""
    return has_titles(head) or any(_numbers(cells) >= _LEAST_PIXELS for cells in head.to_numpy())


def are_measurements(head: pd.DataFrame) -> bool:
    """Whether columns that no title calls pixels have names of their own, or make no square."""
    filled = (head != "").sum(axis=1)
    full = head[filled > filled.max() / 2]
    stems = {re.sub(r"[\d\W_]|e[-+]", "", cell) for cell in full.iloc[0]}
    count = _numbers(full.iloc[-1].tolist())  # A label and an id may be among them.
    sides = [
        math.sqrt((count - more) / channels)
        for more in (0, 1, 2)
        for channels in (1, 3)
        if count > more
    ]
    return not has_titles(head) and (len(stems) > 5 or not any(map(float.is_integer, sides)))


def read(
    sheet: Sheet, head: pd.DataFrame, reading: Reading, size: Pair | None
) -> tuple[Columns, dict[str, ImageStore]]:
    """Store the images, and return the other columns."""
    filled = (head != "").sum(axis=1)
    line = head.index[filled > filled.max() / 2][0]
    first = head.loc[line].tolist()
    used = [column for column in head.columns if (head.loc[line:, column] != "").any()]
    # pandas gives columns the titles 0, 1, 2, ...
    counted = [column for column in used if first[column].isdecimal()]
    counts_up = len(counted) > 3 and set(np.diff([int(first[c]) for c in counted])) == {1}
    header = first if counts_up or _numbers(first) < len(used) / 2 else []
    if header:
        titled = [c for c in used if _TITLE.fullmatch(first[c])] or counted * counts_up
        titled.sort(key=lambda column: list(map(int, re.findall(r"\d+", first[column]))))
        known = {*columns.LABEL_TITLES, *columns.INDEX, "id", "split"}
        known |= {columns.plain(str(name)) for name in (reading.label_column, reading.split_column)}
        values = titled or [c for c in used if columns.plain(first[c]) not in known]
    else:
        label = reading.label_column or 1
        label = columns.column_named(sheet.path, [], used, "--label-column", label)
        values = [column for column in used if column != label]
    shape, others = _shape(sheet, len(values), size, reading), []

    def chunks() -> Iterator[np.ndarray]:
        for rows in sheet.chunks():
            rows = rows[rows.index >= line + bool(header)]
            others.append(rows.drop(columns=values).map(clean_name).astype(object))
            if len(rows):
                yield _pixels(sheet, rows[values]).reshape(-1, *shape)
        if not sum(map(len, others)):
            raise ValueError(f"There are no rows of pixels in {sheet.path}.")

    layout = reading.data_format or "channels_last"
    part = arrays.part(chunks(), [], str(sheet.path), reading.pixel_max, reading._white, layout)
    assert isinstance(part.images, ImageStore)
    table = Columns(
        sheet.path, pd.concat(others), header, [c for c in used if c not in set(values)]
    )
    table.notes.append("Tables of pixels often hold digits, so only --augment makes training flip.")
    if not header and reading.label_column is None:
        table.notes.append("The first column is taken as the labels; --label-column picks another.")
    return table, {str(sheet.path): part.images}


def _numbers(cells: list[str]) -> int:
    return sum(bool(re.fullmatch(r"-?\d[\d.,eE+-]*", cell)) for cell in cells)


def _shape(sheet: Sheet, count: int, size: Pair | None, reading: Reading) -> Shape:
    for channels in (1, 3):
        height, width = size or (math.isqrt(count // channels),) * 2
        if height * width * channels != count:
            continue
        if channels == 3 and reading.data_format is None:
            raise ValueError(
                f"The rows of {sheet.path} are colour images. Give --data-format channels_last if "
                "they run R, G, B, R, G, B, or channels_first if all the red comes first."
            )
        first = reading.data_format == "channels_first"
        return (channels, height, width) if first else (height, width, channels)
    raise ValueError(
        f"The rows of {sheet.path} have {count:,} pixels beside the label, which make no "
        f"{f'{size[0]}x{size[1]}' if size else 'square'} image. Give their size with --image-size."
    )


def _pixels(sheet: Sheet, rows: pd.DataFrame) -> np.ndarray:
    try:
        return rows.to_numpy().astype("float32")
    except ValueError:
        values = rows.map(lambda cell: cell.replace(",", ".")).apply(pd.to_numeric, errors="coerce")
    for line in values.index[values.isna().any(axis=1)][:1]:
        cell = rows.loc[line][values.loc[line].isna()].iloc[0]
        raise ValueError(f"{sheet.path}, line {line}: the pixel {cell!r} is not a number.")
    return values.to_numpy("float32")
