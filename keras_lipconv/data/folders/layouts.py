"""A folder or a table as one listing: which of its folders and tables give the labels."""

import dataclasses
import os
from pathlib import Path

import pandas as pd

from keras_lipconv.data import tables
from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import class_folders, naming, side_tables
from keras_lipconv.data.folders.listing import Listing
from keras_lipconv.data.folders.walking import files_below, subfolders, visible
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import columns, sheets
from keras_lipconv.data.tables.locating import Images
from keras_lipconv.utils.aliases import Pair

# A folder with more tables than this has one for each image, as detection sets do.
_MOST_TABLES = 12
_NEEDS_LABELS = "splits must be in one table with the images' names and their labels."


def of_table(path: Path, reading: Reading, size: Pair | None) -> Listing:
    """Return the listing of one table."""
    images = _images(path.parent, reading)
    try:
        listing, _ = tables.find(path, images, reading, size=size)
    except tables.RowsError:
        listing, _ = tables.find(path, images, dataclasses.replace(reading, dims=0))
    listing.rows["label"] = columns.usual_spellings(listing.rows.label, reading)
    if set(listing.rows.split) == {UNSPLIT} and naming.split_in(path.stem)[0] == "train":
        tests = [p for p in _tables_in(path.parent) if naming.split_in(p.stem)[0] == "test"]
        listing.notes += [f"To read {p.name} too, give its folder as the data." for p in tests[:1]]
    return listing


def of_folder(root: Path, reading: Reading, size: Pair | None) -> Listing:
    """Return the listing of a folder: by its tables, unless its class folders say the same."""
    levels = class_folders.levels(root)
    if class_folders.is_tiny_imagenet(levels[-1]):
        return class_folders.find(levels[-1], reading)
    holders = [
        f for f in subfolders(levels[-1]) if naming.split_in(f.name)[0] or naming.is_holder(f.name)
    ]
    paths = [path for folder in (*levels, *holders) for path in _tables_in(folder)]
    if reading.label_column == "none":
        by_folders = class_folders.find(levels[-1], reading)
        if reading.split_column == "none":
            return by_folders
        reading = dataclasses.replace(reading, label_column=None)
        return _beside_tables(by_folders, root, paths, reading, size, may_label=False)
    asked = {reading.label_column, reading.file_column, reading.image_dir} != {None}
    asked |= reading.split_column not in (None, "none")
    with_classes = None if asked else _class_folders(levels[-1], reading)
    if with_classes:
        return _beside_tables(with_classes, root, paths, reading, size, may_label=True)
    by_tables, _ = _of_tables(root, paths, reading, size)
    if by_tables:
        _require_no_unread_splits([by_tables], paths, reading, _NEEDS_LABELS)
        by_tables.notes.insert(0, f"Labels come from {_names(by_tables, root)}.")
        return by_tables
    if asked:
        raise ValueError(f"Found no table in {root} that names its images. Give its path.")
    return class_folders.find(levels[-1], reading)


def _beside_tables(
    by_folders: Listing,
    root: Path,
    paths: list[Path],
    reading: Reading,
    size: Pair | None,
    may_label: bool,
) -> Listing:
    """Return the listing of class folders, with the splits or the labels that tables add."""
    wants_splits = reading.split_column != "none"
    reason = _NEEDS_LABELS
    try:
        by_tables, is_meant = _of_tables(root, paths, reading, size)
    except ValueError as error:
        if may_label and any("label" in path.stem.lower() for path in paths):
            raise ValueError(f"{error} --label-column none takes the folders' names.") from error
        by_folders.notes.append(f"Labels come from the folders' names, and from no table: {error}")
        by_tables, is_meant, reason = None, False, str(error)
    found = [listing for listing in (by_folders, by_tables) if listing]
    _require_no_unread_splits(found, paths, reading, reason)
    if by_tables is None:
        return by_folders
    if wants_splits and reading.split_column is None:
        side_tables.require_same_tests(by_folders, by_tables)
    names = _names(by_tables, root)
    if may_label and is_meant and side_tables.labels_differ(by_folders, by_tables):
        note = f"Labels come from {names}; --label-column none takes the folders' names instead."
        by_tables.notes.insert(0, note)
        side_tables.give_splits(by_folders, by_tables)
        return by_tables
    by_folders.notes.append(f"Labels come from the folders. To use {names}, give it as the data.")
    if wants_splits:
        side_tables.take_splits(by_folders, by_tables, names)
    return by_folders


def _require_no_unread_splits(
    found: list[Listing], paths: list[Path], reading: Reading, reason: str
) -> None:
    """Before a test split is made for these listings, make sure that no other table gives one."""
    has_splits = any(set(listing.rows.split) != {UNSPLIT} for listing in found)
    if has_splits or reading.split_column == "none":
        return
    used = {table for listing in found for table in listing.rows.get("table", ())}
    for path in paths:
        if str(path) not in used:
            side_tables.require_no_splits(found[0], path, reading.encoding, reason)


def _names(by_tables: Listing, root: Path) -> str:
    return ", ".join(os.path.relpath(path, root) for path in by_tables.rows.table.unique())


def _class_folders(root: Path, reading: Reading) -> Listing | None:
    """Return the listing by folders, if they look like classes."""
    try:
        found = class_folders.find(root, reading)
    except ValueError:  # A table may do better.
        return None
    are_shards = all(map(naming.is_holder, found.rows.label.unique()))
    return found if found.origin == "folders" and not are_shards else None


def _images(root: Path, reading: Reading) -> Images:
    if reading.image_dir is None:
        return Images(root)
    given = Path(reading.image_dir).expanduser()
    for folder in (root / given, given):
        if folder.is_dir():
            return Images(folder, chosen=True)
    raise ValueError(f"There is no folder {given} for --image-dir, here or in {root}.")


def _tables_in(folder: Path) -> list[Path]:
    names = [e.name for e in visible(folder) if e.name.lower().endswith(sheets.SUFFIXES)]
    # Kaggle's sample submission has made-up labels, and ~$ marks Excel's lock.
    names = [name for name in names if "submission" not in name.lower() and name[:2] != "~$"]
    if len(names) > _MOST_TABLES:
        names = [name for name in names if not name.lower().endswith(".txt")][:_MOST_TABLES]
    return [folder / name for name in names if (folder / name).is_file()]


def _of_tables(
    root: Path, paths: list[Path], reading: Reading, size: Pair | None
) -> tuple[Listing | None, bool]:
    """Join the tables that label images. Also returns whether they say that they hold labels."""

    def split_of(path: Path) -> str:
        names = (path.stem, *path.relative_to(root).parts[-2:-1])
        return next(filter(None, (naming.split_in(name)[0] for name in names)), UNSPLIT)

    images, notes, of_rows = _images(root, reading), [], False
    found: dict[str, Listing] = {}
    title: str | None = None
    if reading.expects_rows:  # Beside other tables, a text file is a description.
        paths = [path for path in paths if path.suffix.lower() != ".txt"] or paths
    for path in sorted(paths, key=lambda p: (split_of(p) != "train", split_of(p) != UNSPLIT)):
        split = split_of(path)
        if split == UNSPLIT and "train" in found:
            continue
        try:
            listing, own_title = tables.find(path, images, reading, split, title, size)
        except tables.NoImagesError as error:
            of_rows |= isinstance(error, tables.RowsError)
            continue
        except columns.NoLabelsError:
            noun = "rows" if reading.expects_rows else "images"
            notes.append(f"{path.name} has no labels, so only `predict` can use its {noun}.")
            continue
        if split in found:
            raise ValueError(
                f"Both {found[split].rows.table.iloc[0]} and {path} label images. Give one of them "
                "as the data."
            )
        found[split], title = listing, title or own_title
        for store in listing.stores.values():  # The next table's columns may be in another order.
            reading = dataclasses.replace(reading, _columns=store.columns)
    if not found and of_rows and not any(map(is_image_name, files_below(root, ""))):
        return _of_tables(root, paths, dataclasses.replace(reading, dims=0), size)
    if not found:
        return None, False
    rows = pd.concat([listing.rows for listing in found.values()], ignore_index=True)
    if len(found) > 1:
        rows["split"] = rows.split.replace(UNSPLIT, "train")
    notes = list(dict.fromkeys([*(n for each in found.values() for n in each.notes), *notes]))
    rows["label"] = columns.usual_spellings(rows.label, reading)
    stores = {name: store for each in found.values() for name, store in each.stores.items()}
    stem = Path(rows.table.iloc[0]).stem.lower()
    is_meant = title in columns.LABEL_TITLES or UNSPLIT not in found
    is_meant |= any(word in stem for word in ("label", "class", "metadata"))
    return Listing(images.root, rows, "table", notes, stores), is_meant and not stores
