"""A table with one sample in each row, as in `age,height,weight,label`."""

import collections
import re
from pathlib import Path

import numpy as np
import pandas as pd

from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import clean_name
from keras_lipconv.data.store import ImageStore
from keras_lipconv.data.tables import columns, sheets
from keras_lipconv.data.tables.columns import Columns

_TRUTH = {"true": "1", "false": "0"}
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' \xa0\u202f]*(e[-+]?\d+)?|true|false", re.I)
_ID = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")
_IMAGE = re.compile(r"(image|img|file|photo)[\W_]*(id|name|path)?", re.I)
# The mark can only be a decimal one: it does not stand where one of thousands would.
_DECIMAL = r"(?![1-9]\d{{0,2}}{0}\d{{3}}$)[^{0}]*{0}\d+(e.*)?"


def fits(head: pd.DataFrame) -> bool:
    """Whether a table's first rows have several columns of numbers, and do not speak of images."""
    names_images = any(map(_IMAGE.fullmatch, head.to_numpy()[:8].ravel()))
    numeric = sum(_is_numeric(head[column]) for column in head.columns)
    return numeric > 1 and head.shape[1] > 2 and not names_images


def read(
    sheet: sheets.Sheet, reading: Reading, label_title: str | None = None
) -> tuple[Columns, ImageStore]:
    """Store the rows' numbers, and return the columns of the labels and the splits."""
    head = _head(sheet)
    numeric = [column for column in head.free if _is_numeric(head.rows[column])]
    head.splits(reading)
    taken = {*head.rows.columns} - {*head.free}
    wanted = reading._columns or reading.listed_features
    chosen = [head.named("--feature-columns", name) for name in wanted]
    head.free = [column for column in head.free if column not in chosen]
    label = _label(head, numeric, reading, label_title)
    if label in chosen:
        raise ValueError(f"The labels of {sheet.path}, {head.shown(label)}, cannot be a feature.")
    if not chosen:
        others = [column for column in head.free if column != label]
        chosen = [c for c in others if c in numeric and not _is_id(head, c)]
        if unused := ", ".join(head.shown(c) for c in others if c not in chosen):
            head.notes.append(f"Left out as ids or text: {unused}. --feature-columns chooses.")
    if not chosen:
        raise ValueError(f"{sheet.path} has no column of numbers beside its labels.")
    store, rows = _store(sheet, head, chosen, [label, *taken])
    if rows[label].nunique() > max(len(rows) / 2, 20):
        raise ValueError(
            f"Most rows of {sheet.path} have a label of their own, so {head.shown(label)} holds no "
            "classes. --label-column picks another column."
        )
    return Columns(sheet.path, rows, head.header, [label, *taken], head.notes), store


def unlabelled(path: Path, names: tuple[str, ...], count: int) -> tuple[np.ndarray, list[str]]:
    """Return the columns that a model takes, by name if it has any, and each row's place."""
    head = _head(sheet := sheets.read(path, None))
    if names and head.header:
        chosen = [head.named("the model", name) for name in names]
    else:
        chosen = [c for c in head.free if _is_numeric(head.rows[c]) and not _is_id(head, c)]
    if len(chosen) != count:
        raise ValueError(f"{path} has {len(chosen)} columns of numbers. The model takes {count}.")
    store, rows = _store(sheet, head, chosen, [])
    return store.read(np.arange(store.count)), [f"{path}:{line}" for line in rows.index]


def _head(sheet: sheets.Sheet) -> Columns:
    """Return the titles and the first rows of data, without any lines above them."""
    rows = _clean(next((r for r in sheet.chunks() if len(r)), pd.DataFrame()).head(1000))
    filled = (rows != "").sum(axis=1)
    rows = rows[(filled > filled.max() / 2).cummax()]
    header: list[str] = []
    if len(rows):
        first, below = rows.iloc[0].tolist(), rows.iloc[1:]
        texts = [c for c in rows if not (_NUMBER.fullmatch(first[c]) or _is_missing(first[c]))]
        counted = [int(cell) for cell in first if cell.isdecimal()]  # pandas: 0, 1, 2, ...
        counts_up = len(counted) > 2 and counted == list(range(len(counted)))
        if counts_up or len(texts) == len(first) or any(_is_numeric(below[c]) for c in texts):
            header, rows = first, below
    if not len(rows):
        raise ValueError(f"There are no rows of data in {sheet.path}.")
    used = [column for column in rows.columns if (rows[column] != "").any()]
    width = max(c for c in rows.columns if (header or rows.iloc[0].tolist())[c]) + 1
    used = [column for column in used if column < width]
    return Columns(sheet.path, rows[used], header, used)


def _clean(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.map(lambda cell: clean_name(cell.strip("\x1a\0\ufeff"))).astype(object)
    return rows[(rows != "").any(axis=1)]


def _is_missing(cell: str) -> bool:
    return cell in ("", "?", "-") or bool(columns.MISSING.fullmatch(cell))


def _is_numeric(cells: pd.Series) -> bool:
    """Mostly, so that a mistyped cell is refused by its line."""
    known = [cell for cell in cells if not _is_missing(cell)]
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in known) > len(known) / 2


def _is_id(head: Columns, column: int) -> bool:
    """An id would let the model learn the order of the rows."""
    cells = head.rows[column]
    if head.header and (head.is_index(column) or _ID.fullmatch(head.header[column])):
        return True
    counts = len(cells) > 20 and all(map(str.isdecimal, cells))
    return counts and set(np.diff([int(cell) for cell in cells])) == {1}


def _label(head: Columns, numeric: list[int], reading: Reading, title: str | None) -> int:
    titles = {head.title(column): column for column in head.free}
    if title and head.header and title not in titles:
        raise columns.NoLabelsError(f"{head.path} has no column {title!r}.")
    if reading.label_column is not None:
        return head.named("--label-column", reading.label_column)
    every = {head.title(column) for column in head.rows.columns}
    # Beside x, the column y is a coordinate.
    known = [t for t in (title, *columns.LABEL_TITLES) if t != "y" or "x" not in every]
    if titled := [titles[each] for each in known if each in titles]:
        return titled[0]
    free = [column for column in head.free if not _is_id(head, column)]
    texts = [c for c in free if c not in numeric and head.rows[c].nunique() <= len(head.rows) / 2]
    has_flag = any(head.rows[column].nunique() == 2 for column in free if column in numeric)
    if len(free) == 1:
        return free[0]
    if len(texts) == 1 and (texts[0] == free[-1] or not has_flag):
        head.notes.append(f"The labels are {head.shown(texts[0])}; --label-column picks others.")
        return texts[0]
    likely = sorted(free, key=lambda column: head.rows[column].nunique())[:12]
    raise ValueError(
        f"Cannot tell which column of {head.path} holds the labels: "
        f"{', '.join(map(head.shown, likely))}. Pick one with --label-column."
    )


def _store(
    sheet: sheets.Sheet, head: Columns, chosen: list[int], kept: list[int]
) -> tuple[ImageStore, pd.DataFrame]:
    """Return the chosen columns as numbers, and the kept ones as text."""
    store, others, mark = ImageStore((len(chosen),), "float32"), [], _decimal_mark(head, chosen)
    names = [head.header[column] for column in chosen] if head.header else []
    are_names = len(set(map(columns.plain, names))) == len(names) and all(names)
    store.scale, store.columns = 1.0, tuple(names) if are_names else ()
    for rows in sheet.chunks():
        rows = rows[rows.index >= head.rows.index[0]]
        rows = rows[~rows.iloc[:, 1:].eq("").all(axis=1) | (rows[0].str.strip("\x1a\0 \t") != "")]
        if head.header:  # Files that were joined repeat their titles.
            rows = rows[rows[chosen[0]].str.strip("\ufeff ") != head.header[chosen[0]]]
        width = max(sheet.widths.get(head.rows.index[0], rows.shape[1]), max(chosen + kept) + 1)
        width = min(width, max(i for i, t in enumerate(head.header or "x" * width) if t) + 1)
        for line in rows.index[(rows.iloc[:, width:] != "").any(axis=1)][:1]:
            raise ValueError(f"{sheet.path}, line {line}: there are more cells than columns.")
        with np.errstate(over="ignore"):
            values = np.stack([_numbers(rows[c], mark) for c in chosen], 1).astype("float32")
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            raise ValueError(
                f"{sheet.path}, line {rows.index[row]}: {head.shown(chosen[column])} has "
                f"{rows[chosen[column]].iloc[row]!r}, which is no finite number. Fill it in, or "
                "leave the column out with --feature-columns."
            )
        store.append(values)
        others.append(rows[kept].map(lambda cell: clean_name(cell.strip("\x1a\0"))).astype(object))
    return store, pd.concat(others)


def _decimal_mark(head: Columns, chosen: list[int]) -> str:
    cells = [cell.lstrip("-+\u2212") for cell in head.rows[chosen].to_numpy().ravel()[:50_000]]
    cells = list(filter(_NUMBER.fullmatch, cells))
    patterns = {mark: re.compile(_DECIMAL.format(re.escape(mark)), re.I) for mark in ".,"}
    votes = collections.Counter(m for cell in cells for m in ".," if patterns[m].fullmatch(cell))
    for cell in [] if votes else [cell for cell in cells if cell.count(",") == 1][:1]:
        raise ValueError(
            f"In {head.path}, the comma of {cell!r} could mark decimals or thousands. Save the "
            "numbers with a decimal point, and without marks for thousands."
        )
    return max(".,", key=votes.__getitem__)


def _numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """Return NaN for what is not a number with this decimal mark."""
    if mark == "." and not (values := pd.to_numeric(cells, errors="coerce")).isna().any():
        return values.to_numpy("float64")
    groups = "' \xa0\u202f" + ".,".replace(mark, "")
    pattern = re.compile(rf"[-+]?([1-9]\d{{0,2}}([{groups}]\d{{3}})+|\d*)(\{mark}\d*)?(e[-+]?\d+)?")
    marks = str.maketrans(mark, ".", groups)

    def plain(cell: str) -> str:
        cell = cell.strip(" \t\xa0\x1a\0\ufeff").lower().replace("\u2212", "-")
        return cell.translate(marks) if pattern.fullmatch(cell) else _TRUTH.get(cell, "")

    return pd.to_numeric(cells.map(plain), errors="coerce").to_numpy("float64")
