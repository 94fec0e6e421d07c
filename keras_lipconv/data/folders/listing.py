"""The one table of file, label and split that every layout yields, and the checks on it."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import Part, Source


@dataclasses.dataclass
class Listing:
    """Images and what is said of them, before any is decoded.

    Attributes:
        root: The folder that the files are named from.
        rows: `file`, `label` (empty if there is none) and `split`. Those from a table also have its
            path in `table`, and their `line`.
        origin: What gave the labels: `"folders"`, `"names"` or `"table"`.
        stores: By the path of a table of pixels, its images. A row's is number `image` there.
    """

    root: Path
    rows: pd.DataFrame
    origin: str
    notes: list[str] = dataclasses.field(default_factory=list)
    stores: dict[str, ImageStore] = dataclasses.field(default_factory=dict)

    def checked(self) -> Source:
        """Return the splits, or raise at the first row that is wrong."""
        rows, notes = self.rows, list(self.notes)
        labelled = (rows.label != "").groupby(rows.split).transform("any")
        if (bare := ~labelled & ~rows.split.isin(("train", UNSPLIT))).any():
            notes.append(unlabelled_note(bare.sum(), rows.split[bare].iloc[0]))
            rows = rows[~bare]
        for row in rows[rows.label == ""].head(1).itertuples():
            raise ValueError(
                f"{_place(row)}: {row.file} has no label. If a word like NA is a class, list the "
                "classes with --class-order."
            )
        for row in rows[rows.file.duplicated()].head(1).itertuples():
            first = next(rows[rows.file == row.file].itertuples())
            where = f"on line {first.line}" if first.table == row.table else f"in {_place(first)}"
            raise ValueError(f"{_place(row)}: {row.file} is already listed {where}.")
        check_class_count(rows.label.nunique())
        parts = {str(split): self._part(part) for split, part in rows.groupby("split", sort=False)}
        by_folders = self.origin == "folders"
        return Source(parts, can_flip=not self.stores, notes=notes, by_folders=by_folders)

    def _part(self, rows: pd.DataFrame) -> Part:
        codes, classes = pd.factorize(rows.label)  # One string per class, however many rows.
        names, labels = rows.file.tolist(), classes.to_numpy(object)[codes].tolist()
        if "image" not in rows or rows.image.isna().any():
            return file_part(self.root, names, labels)
        first, *others = rows.table.unique()
        if others:
            raise ValueError(
                f"Both {first} and {others[0]} have {rows.split.iloc[0]} samples. Keep them in one."
            )
        store = self.stores[first]
        return Part(labels, store.reordered(rows.image.to_numpy(int)), names)


def table_of(files: Sequence[str], labels: Any, split: Any, **more: Any) -> pd.DataFrame:
    """Return the rows of a `Listing`."""
    return pd.DataFrame({"file": files, "label": labels, "split": split, **more}, dtype=object)


def file_part(root: Path, names: list[str], labels: list[str]) -> Part:
    """Return the part made of these files, named relative to `root`."""
    return Part(labels, lambda: (os.path.join(root, name) for name in names), names)


def unlabelled_note(count: int, where: str) -> str:
    """Say that images are left out."""
    return f"The {count:,} images of {where} have no labels, so only `predict` can use them."


def _place(row: Any) -> str:
    return f"{row.table}, line {row.line}"
