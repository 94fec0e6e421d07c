"""Tiny ImageNet as it is distributed."""

from pathlib import Path

import pandas as pd

from keras_lipconv.data.folders import by_folders
from keras_lipconv.data.folders.listing import Listing, table_of
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source

_ANNOTATIONS = Path("val", "val_annotations.txt")


def matches(request: Request) -> bool:
    """Whether the folder has its list of classes and its table of validation labels."""
    if not request.is_folder:
        return False
    root = request.folder.inner
    return (root / "wnids.txt").is_file() and (root / _ANNOTATIONS).is_file()


def read(request: Request) -> Source:
    """Return the training images, and the validation images as the test split."""
    root = request.folder.inner
    test = _annotated(root / _ANNOTATIONS)
    # Each class folder also holds a file of boxes, which is not worth a note.
    train, _ = by_folders.in_class_folders(root, root / "train", "train")
    rows = pd.concat([train, test], ignore_index=True)
    note = "Tiny ImageNet's test images have no labels, so its val folder is the test split."
    return Listing(root, rows, "folders", [note]).checked()


def _annotated(path: Path) -> pd.DataFrame:
    lines = path.read_text("utf-8-sig").splitlines()
    rows = {number: line.split() for number, line in enumerate(lines, 1) if line.strip()}
    if not rows or any(len(row) < 2 for row in rows.values()):
        raise ValueError(f"Each line of {path} must give a file name and a class.")
    files = [f"val/images/{row[0]}" for row in rows.values()]
    labels = [row[1] for row in rows.values()]
    return table_of(files, labels, "test", table=str(path), line=list(rows))
