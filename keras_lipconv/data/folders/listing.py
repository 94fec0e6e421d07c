"""The one table of file, label and split that every layout yields, and the checks on it."""

import dataclasses
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import FilePart, Part, Source, StoredPart
from keras_lipconv.data.targets import texts


@dataclasses.dataclass
class Listing:
    """Images and what is said of them, before any is decoded.

    Attributes:
        root: The folder that the files are named from.
        rows: `file`, `label` (empty if there is none) and `split`. Those from a table also have its
            path in `table`, and their `line`.
        origin: What gave the labels: `"folders"`, `"names"` or `"table"`.
        notes: What the user should know about how they were found.
        stores: By the path of a table of pixels, its images. A row's is number `image` there.
        outputs: The titles of the columns of numbers or labels to predict, if there are such.
    """

    root: Path
    rows: pd.DataFrame
    origin: str
    notes: list[str] = dataclasses.field(default_factory=list)
    stores: dict[str, ImageStore] = dataclasses.field(default_factory=dict)
    outputs: Sequence[str] | None = None

    @property
    def has_splits(self) -> bool:
        """Whether any row has a split."""
        return set(self.rows.split) != {UNSPLIT}

    def checked(self) -> Source:
        """Return the splits, or raise at the first row that is wrong."""
        rows = self.rows
        notes = list(self.notes)
        split_has_labels = (rows.label != "").groupby(rows.split).transform("any")
        is_left_out = ~split_has_labels & ~rows.split.isin(("train", UNSPLIT))
        if is_left_out.any():
            notes.append(unlabelled_note(is_left_out.sum(), rows.split[is_left_out].iloc[0]))
            rows = rows[~is_left_out]
        _require_labels(rows)
        _require_no_repeats(rows)
        check_class_count(sum(texts.END not in label for label in rows.label.unique()))
        parts = {str(split): self._part(own) for split, own in rows.groupby("split", sort=False)}
        by_folders = self.origin == "folders"
        return Source(
            parts, self.outputs, can_flip=not self.stores, notes=notes, by_folders=by_folders
        )

    def _part(self, rows: pd.DataFrame) -> Part:
        names = rows.file.tolist()
        codes, classes = pd.factorize(rows.label)  # One string per class, however many rows.
        labels = classes.to_numpy(object)[codes].tolist()
        if "image" not in rows or rows.image.isna().any():
            return _file_part(str(self.root), names, labels)
        first, *others = rows.table.unique()
        if others:
            raise ValueError(
                f"Both {first} and {others[0]} have {rows.split.iloc[0]} samples. Keep them in one."
            )
        return StoredPart(labels, self.stores[first].reordered(rows.image.to_numpy(int)), names)


def table_of(
    files: Sequence[str], labels: Collection[str], split: Collection[str], **more: Collection
) -> pd.DataFrame:
    """Return the rows of a `Listing`. Where a column is given as one string, all rows have that."""
    return pd.DataFrame({"file": files, "label": labels, "split": split, **more}, dtype=object)


def unlabelled_note(count: int, where: str, noun: str = "image") -> str:
    """Say that samples are left out."""
    return f"The {count:,} {noun}s of {where} have no labels, so only `predict` can use them."


def place_of(row: pd.Series) -> str:
    """Return the table and the line that a row came from."""
    return f"{row.table}, line {row.line}"


def _file_part(root: str, names: list[str], labels: list[str]) -> FilePart:
    def files() -> Iterator[str]:
        return (os.path.join(root, name) for name in names)

    return FilePart(labels, files, names)


def _require_labels(rows: pd.DataFrame) -> None:
    unlabelled = rows[rows.label == ""]
    if len(unlabelled):
        row = unlabelled.iloc[0]
        raise ValueError(
            f"{place_of(row)}: {row.file} has no label. Fill it in, or delete the row. If a word "
            "like NA is a class, list the classes in `class_order`."
        )


def _require_no_repeats(rows: pd.DataFrame) -> None:
    repeats = rows[rows.file.duplicated()]
    if repeats.empty:
        return
    row = repeats.iloc[0]
    first = rows[rows.file == row.file].iloc[0]
    where = f"on line {first.line}" if first.table == row.table else f"in {place_of(first)}"
    raise ValueError(f"{place_of(row)}: {row.file} is already listed {where}.")
