"""A folder for each class, perhaps in split folders and with tables beside them."""

import dataclasses

from keras_lipconv.data.folders import by_folders, by_tables, side_tables
from keras_lipconv.data.folders.folder import Folder
from keras_lipconv.data.folders.listing import Listing
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source
from keras_lipconv.data.targets.jobs import CLASSIFICATION

_TAKES_FOLDERS = '`label_column="none"` takes the folders\' names'


def matches(request: Request) -> bool:
    """Whether the folders look like classes, or the user says that they are."""
    if not request.is_folder:
        return False
    if request.reading.label_column == "none":
        return True
    if request.reading.asks_for_table or request.folder.class_folders is None:
        return False
    return request.reading._task in (None, CLASSIFICATION) or not request.folder.labelled_by_tables


def read(request: Request) -> Source:
    """Return the images, with the splits or the labels that tables add."""
    folder = request.folder
    reading = request.reading
    listing = folder.class_folders or by_folders.find(folder.inner, reading, folder.kind)
    if reading.label_column == "none" and reading.split_column == "none":
        return listing.checked()
    return _with_tables(listing, folder).checked()


def _with_tables(listing: Listing, folder: Folder) -> Listing:
    may_label = folder.reading.label_column is None
    reading = dataclasses.replace(folder.reading, label_column=None, _task=CLASSIFICATION)
    try:
        found = by_tables.find(folder.root, folder.tables, reading, folder.size)
    except ValueError as error:
        if may_label and any("label" in path.stem.lower() for path in folder.tables):
            raise ValueError(f"{error} {_TAKES_FOLDERS}.") from error
        listing.notes.append(f"Labels come from the folders' names, and from no table: {error}")
        side_tables.require_no_unread_splits([listing], folder.tables, reading, str(error))
        return listing
    if found is None:
        side_tables.require_no_unread_splits([listing], folder.tables, reading)
        return listing

    side_tables.require_no_unread_splits([listing, found.listing], folder.tables, reading)
    if reading.split_column is None:
        side_tables.require_same_tests(listing, found.listing)
    if may_label and found.claims_labels and side_tables.labels_differ(listing, found.listing):
        found.listing.notes.insert(0, f"Labels come from {found.names}; {_TAKES_FOLDERS} instead.")
        side_tables.give_splits(listing, found.listing)
        return found.listing
    listing.notes.append(
        f"Labels come from the folders. To use {found.names}, give it as the data."
    )
    if reading.split_column != "none":
        side_tables.take_splits(listing, found.listing, found.names)
    return listing
