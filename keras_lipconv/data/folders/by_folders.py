"""Labels from the names of class folders or of files."""

from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming, other_jobs, split_folders
from keras_lipconv.data.folders.listing import Listing, table_of, unlabelled_note
from keras_lipconv.data.folders.walking import files_below, prefix_of, visible
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import clean_name


def find(root: Path, reading: Reading) -> Listing:
    """Return what the names under `root` say of its images."""
    by_split, notes = split_folders.find(root, reading)
    listing = Listing(root, pd.DataFrame(), "folders", notes)
    found: list[pd.DataFrame] = []
    classes: set[str] = set()
    for split in sorted(by_split, key=lambda split: split != "train"):
        folder = split_folders.unwrapped(by_split[split], split, classes)
        rows, notes = in_class_folders(root, folder, split)
        listing.notes += notes
        if rows.empty:
            rows = _by_file_names(listing, folder, split, classes)
        if not found:
            if rows.empty:
                _refuse(root, folder)
            classes = {label.casefold() for label in rows.label.unique()}
        found.append(rows)
    listing.rows = pd.concat(found, ignore_index=True)
    other_jobs.refuse_masks(root, listing.rows.file.tolist())
    if reading.split_column != "none" and listing.origin == "folders":
        listing.rows["split"] = split_folders.inside_classes(listing.rows)
    if UNSPLIT in by_split:
        _settle_test_class(listing, reading)
    return listing


def in_class_folders(root: Path, folder: Path, split: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of the images in `folder`'s class folders, and a note on other files."""
    entries = visible(folder)
    classes = [Path(entry.path) for entry in entries if entry.is_dir()]
    check_class_count(len(classes))
    files = []
    labels = []
    skipped = [entry.name for entry in entries if is_image_name(entry.name) and entry.is_file()]
    for class_folder in classes:
        label = clean_name(class_folder.name)
        for file in files_below(class_folder, prefix_of(class_folder, root)):
            if is_image_name(file):
                files.append(file)
                labels.append(label)
            else:
                skipped.append(file)
    notes = []
    if skipped and files:
        notes.append(
            f"Skipped {len(skipped)} file(s) in {folder.name} that are not images in a class "
            f"folder, such as {skipped[0]}."
        )
    return table_of(files, labels, split), notes


def _by_file_names(
    listing: Listing, folder: Path, split: str, classes: Collection[str]
) -> pd.DataFrame:
    """Return the rows of files like `cat.0.jpg`, if most are named so, and else no rows."""
    names = [entry.name for entry in visible(folder) if is_image_name(entry.name)]
    labels = [naming.label_in(clean_name(name)) or "" for name in names]
    fits = list(map(bool, labels))
    if classes:
        fits = [label.casefold() in classes for label in labels]
    if sum(fits) <= len(names) / 2:
        listing.notes.append(unlabelled_note(len(names), folder.name))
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


def _refuse(root: Path, folder: Path) -> NoReturn:
    """Say why a folder gives no labelled image."""
    files = list(files_below(root))
    other_jobs.refuse_masks(root, files)
    other_jobs.refuse_sounds(root, files)
    raise ValueError(
        f"Found no images in class folders under {folder}, and no table of their labels. "
        "The layout is one folder per class, as in cat/1.jpg and dog/2.jpg."
    )


def _settle_test_class(listing: Listing, reading: Reading) -> None:
    """Have the user or the model say whether `test`, beside other classes, is one of them."""
    labels = listing.rows.label.unique().tolist()
    listed = {name.casefold() for name in reading.listed_classes or reading._classes}
    suspects = [name for name in labels if naming.split_of(name) == "test"]
    # Not `valid`, which beside `invalid` is a class.
    suspects += [name for name in labels if name.lower() in ("val", "validation")]
    if suspects and not listed:
        others = ",".join(label for label in labels if label not in suspects)
        raise ValueError(
            f"{suspects[0]!r} in {listing.root} could be a class, or images without labels. List "
            f'the classes in `class_order`, with or without it: `class_order="{others[:200]}"` '
            "leaves its images out."
        )
    for name in suspects:
        if name.casefold() not in listed:
            is_unlabelled = listing.rows.label == name
            listing.notes.append(unlabelled_note(is_unlabelled.sum(), name))
            listing.rows = listing.rows[~is_unlabelled]
