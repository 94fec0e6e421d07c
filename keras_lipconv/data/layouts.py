"""A folder or a table as one listing: which of its folders and tables give the labels."""

import dataclasses
import os
from pathlib import Path

import pandas as pd

from keras_lipconv.data import folders, naming, tables
from keras_lipconv.data.decoding import is_image_name
from keras_lipconv.data.listing import Listing
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.splits import UNSPLIT
from keras_lipconv.data.tables import columns, sheets
from keras_lipconv.data.tables.locating import Images
from keras_lipconv.data.walking import files_below, subfolders, visible
from keras_lipconv.utils.aliases import Pair

# A folder with more tables than this has one for each image, as detection sets do.
_MOST_TABLES = 12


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
    levels = folders.levels(root)
    if reading.label_column == "none" or folders.is_tiny_imagenet(levels[-1]):
        return folders.find(levels[-1], reading)
    holders = [
        f for f in subfolders(levels[-1]) if naming.split_in(f.name)[0] or naming.is_holder(f.name)
    ]
    paths = [path for folder in (*levels, *holders) for path in _tables_in(folder)]
    asked = {reading.label_column, reading.file_column, reading.image_dir} != {None}
    asked |= reading.split_column not in (None, "none")
    by_folders = None if asked else _class_folders(levels[-1], reading)
    try:
        by_tables, is_meant = _of_tables(root, paths, reading, size)
    except ValueError as error:
        if by_folders is None:
            raise
        by_folders.notes.append(f"Labels come from the folders' names, and from no table: {error}")
        return by_folders
    if by_tables is None:
        if asked:
            raise ValueError(f"Found no table in {root} that names its images. Give its path.")
        return by_folders or folders.find(levels[-1], reading)
    names = ", ".join(os.path.relpath(path, root) for path in by_tables.rows.table.unique())
    if by_folders and not (is_meant and _differ(by_folders, by_tables)):
        note = f"Labels and splits come from the folders. To use {names}, give it as the data."
        by_folders.notes.append(note)
        return by_folders
    other = "; --label-column none takes the folders' names instead" * bool(by_folders)
    by_tables.notes.insert(0, f"Labels come from {names}{other}.")
    return by_tables


def _class_folders(root: Path, reading: Reading) -> Listing | None:
    """Return the listing by folders, if they look like classes."""
    try:
        found = folders.find(root, reading)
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


def _differ(by_folders: Listing, by_tables: Listing) -> bool:
    """Whether a table's labels are more than the folders' names, or codes for them."""
    prefix = "".join(f"{part}/" for part in by_folders.root.relative_to(by_tables.root).parts)
    both = by_folders.rows.assign(file=prefix + by_folders.rows.file).merge(
        by_tables.rows, on="file"
    )
    pairs = both[["label_x", "label_y"]].map(str.casefold).drop_duplicates()
    are_codes = pairs.label_x.is_unique and pairs.label_y.is_unique
    return not (are_codes or set(pairs.label_y) <= {*pairs.label_x, ""})
