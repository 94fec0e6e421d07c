"""Labels from the names of class folders or of files."""

from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming, other_jobs, split_folders
from keras_lipconv.data.folders.kinds import IMAGES, FileKind
from keras_lipconv.data.folders.listing import Listing, table_of, unlabelled_note
from keras_lipconv.data.folders.walking import files_below, prefix_of, visible
from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import clean_name


def find(root: Path, reading: Reading, kind: FileKind) -> Listing:
    """Return what the names under `root` say of its files of this kind."""
    by_split, notes = split_folders.find(root, reading)
    listing = Listing(root, pd.DataFrame(), "folders", notes)
    found: list[pd.DataFrame] = []
    classes: set[str] = set()
    for split in sorted(by_split, key=lambda split: split != "train"):
        folder = split_folders.unwrapped(by_split[split], split, classes, kind)
        rows, notes = in_class_folders(root, folder, split, kind)
        listing.notes += notes
        if rows.empty:
            rows = _by_file_names(listing, folder, split, classes, kind)
        if not found:
            if rows.empty:
                _refuse(root, folder, kind)
            classes = {label.casefold() for label in rows.label.unique()}
        found.append(rows)
    listing.rows = pd.concat(found, ignore_index=True)
    other_jobs.refuse_masks(root, listing.rows.file.tolist())
    if reading.split_column != "none" and listing.origin == "folders":
        listing.rows["split"] = split_folders.inside_classes(listing.rows)
    if UNSPLIT in by_split:
        _settle_test_class(listing, reading, kind.noun)
    return listing


def in_class_folders(
    root: Path, folder: Path, split: str, kind: FileKind = IMAGES
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of the samples in `folder`'s class folders, and a note on other files."""
    entries = visible(folder)
    classes = [Path(entry.path) for entry in entries if entry.is_dir()]
    check_class_count(len(classes))
    files = []
    labels = []
    skipped = [entry.name for entry in entries if kind.matches(entry.name) and entry.is_file()]
    for class_folder in classes:
        label = clean_name(class_folder.name)
        for file in files_below(class_folder, prefix_of(class_folder, root)):
            if kind.matches(file):
                files.append(file)
                labels.append(label)
            else:
                skipped.append(file)
    notes = []
    if skipped and files:
        notes.append(
            f"Skipped {len(skipped)} file(s) in {folder.name} that are not {kind.noun}s in a "
            f"class folder, such as {skipped[0]}."
        )
    return table_of(files, labels, split), notes


def _by_file_names(
    listing: Listing, folder: Path, split: str, classes: Collection[str], kind: FileKind
) -> pd.DataFrame:
    """Return the rows of files like `cat.0.jpg`, if most are named so, and else no rows."""
    names = [entry.name for entry in visible(folder) if kind.matches(entry.name)]
    labels = [naming.label_in(clean_name(name)) or "" for name in names]
    fits = list(map(bool, labels))
    if classes:
        fits = [label.casefold() in classes for label in labels]
    if sum(fits) <= len(names) / 2:
        listing.notes.append(unlabelled_note(len(names), folder.name, kind.noun))
        return table_of([], [], split)
    if "" in labels:
        raise ValueError(
            f"The files in {folder} are named by their class, as in {names[fits.index(True)]}, but "
            f"{names[labels.index('')]} is not."
        )
    if not classes:
        listing.origin = "names"
        listing.notes.append(f"Labels come from the files' names: {names[0]} is {labels[0]!r}.")
    prefix = prefix_of(folder, listing.root)
    return table_of([prefix + name for name in names], labels, split)


def _refuse(root: Path, folder: Path, kind: FileKind) -> NoReturn:
    """Say why a folder gives no labelled sample."""
    files = list(files_below(root))
    other_jobs.refuse_masks(root, files)
    if kind is IMAGES:
        other_jobs.refuse_sounds(root, files)
    raise ValueError(
        f"Found no {kind.noun}s in class folders under {folder}, and no table of their labels. "
        f"The layout is one folder per class, as in cat/1{kind.suffix} and dog/2{kind.suffix}."
    )


def _settle_test_class(listing: Listing, reading: Reading, noun: str) -> None:
    """Have the user or the model say whether `test`, beside other classes, is one of them."""
    labels = listing.rows.label.unique().tolist()
    listed = {name.casefold() for name in reading.listed_classes or reading._classes}
    suspects = [name for name in labels if naming.split_of(name) == "test"]
    # Not `valid`, which beside `invalid` is a class.
    suspects += [name for name in labels if name.lower() in ("val", "validation")]
    if suspects and not listed:
        others = ",".join(label for label in labels if label not in suspects)
        raise ValueError(
            f"{suspects[0]!r} in {listing.root} could be a class, or {noun}s without labels. List "
            f'the classes in `class_order`, with or without it: `class_order="{others[:200]}"` '
            f"leaves its {noun}s out."
        )
    for name in suspects:
        if name.casefold() not in listed:
            is_unlabelled = listing.rows.label == name
            listing.notes.append(unlabelled_note(is_unlabelled.sum(), name, noun))
            listing.rows = listing.rows[~is_unlabelled]
