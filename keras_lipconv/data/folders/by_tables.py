"""Labels and splits from the tables in a folder."""

import dataclasses
import os
from pathlib import Path

import pandas as pd

from keras_lipconv.data import tables
from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.folders.listing import Listing
from keras_lipconv.data.folders.walking import files_below, visible
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import columns, storing
from keras_lipconv.utils.aliases import Pair

# A folder with more tables than this has one for each image, as detection sets do.
_MOST_TABLES = 12
_LABEL_WORDS = ("label", "class", "metadata")


@dataclasses.dataclass(frozen=True)
class Found:
    """What a folder's tables say together.

    Attributes:
        listing: All their rows.
        names: The tables' paths from the folder, for a note.
        claims_labels: Whether they name image files, and a name or a title says that they are
            meant to label those.
    """

    listing: Listing
    names: str
    claims_labels: bool


def images_under(root: Path, reading: Reading) -> tables.Images:
    """Return the images among which to look for those that a table names."""
    if reading.image_dir is None:
        return tables.Images(root)
    given = Path(reading.image_dir).expanduser()
    for folder in (root / given, given):
        if folder.is_dir():
            return tables.Images(folder, chosen=True)
    raise ValueError(f"There is no folder {given} for `image_dir`, here or in {root}.")


def tables_in(folder: Path) -> list[Path]:
    """Return the tables that lie directly in a folder and could hold labels."""
    names = [entry.name for entry in visible(folder) if _could_hold_labels(entry.name)]
    if len(names) > _MOST_TABLES:
        names = [name for name in names if not name.lower().endswith(".txt")]
    paths = [folder / name for name in names[:_MOST_TABLES]]
    return [path for path in paths if path.is_file()]


def _could_hold_labels(name: str) -> bool:
    name = name.lower()
    # Kaggle's sample submission has made-up labels, and ~$ marks Excel's lock.
    return name.endswith(tables.SUFFIXES) and "submission" not in name and name[:2] != "~$"


def find(root: Path, paths: list[Path], reading: Reading, size: Pair | None) -> Found | None:
    """Join those of these tables that label samples, if any does."""
    if reading.expects_rows:  # Beside other tables, a text file is a description.
        paths = [path for path in paths if path.suffix.lower() != ".txt"] or paths
    images = images_under(root, reading)
    by_split: dict[str, Listing] = {}
    notes = []
    label_title = None
    has_rows = False
    for path, split in _training_first(root, paths):
        if split == UNSPLIT and "train" in by_split:
            continue
        try:
            listing, title = tables.find(path, images, reading, split, label_title, size)
        except tables.RowsError:
            has_rows = True
            continue
        except tables.NoImagesError:
            continue
        except tables.NoLabelsError:
            noun = "rows" if reading.expects_rows else "images"
            notes.append(f"{path.name} has no labels, so only `predict` can use its {noun}.")
            continue
        if split in by_split:
            raise ValueError(
                f"Both {by_split[split].rows.table.iloc[0]} and {path} label images. Give one of "
                "them as the data."
            )
        by_split[split] = listing
        label_title = label_title or title
        reading = reading.settled()
        for store in listing.stores.values():
            reading = storing.for_next_table(reading, store)

    if by_split:
        joined = _joined(list(by_split.values()), notes, reading)
        names = ", ".join(os.path.relpath(path, root) for path in joined.rows.table.unique())
        return Found(joined, names, _claims_labels(joined, label_title, UNSPLIT not in by_split))
    if has_rows and not any(map(is_image_name, files_below(root))):
        return find(root, paths, dataclasses.replace(reading, dims=0), size)
    return None


def _training_first(root: Path, paths: list[Path]) -> list[tuple[Path, str]]:
    """Return each table with the split that its name or its folder gives."""
    tables_with_splits = []
    for path in paths:
        folder = path.relative_to(root).parent
        split = naming.mentioned_split(path.stem) or naming.mentioned_split(folder.name)
        tables_with_splits.append((path, split or UNSPLIT))
    ranks = {"train": 0, UNSPLIT: 1}
    return sorted(tables_with_splits, key=lambda entry: ranks.get(entry[1], len(ranks)))


def _joined(listings: list[Listing], later_notes: list[str], reading: Reading) -> Listing:
    rows = pd.concat([listing.rows for listing in listings], ignore_index=True)
    if len(listings) > 1:
        rows["split"] = rows.split.replace(UNSPLIT, "train")
    rows["label"] = columns.usual_spellings(rows.label, reading)
    notes = []
    stores = {}
    for listing in listings:
        notes += listing.notes
        stores.update(listing.stores)
    distinct_notes = list(dict.fromkeys(notes + later_notes))
    return Listing(listings[0].root, rows, "table", distinct_notes, stores, listings[0].outputs)


def _claims_labels(listing: Listing, label_title: str | None, are_named_by_split: bool) -> bool:
    if listing.stores:
        return False
    if are_named_by_split or label_title in columns.LABEL_TITLES:
        return True
    stem = Path(listing.rows.table.iloc[0]).stem.lower()
    return any(word in stem for word in _LABEL_WORDS)
