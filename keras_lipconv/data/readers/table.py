"""One table: of image files, of pixels or of features."""

import dataclasses

import pandas as pd

from keras_lipconv.data import tables
from keras_lipconv.data.folders import by_tables, naming
from keras_lipconv.data.folders.listing import Listing
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source
from keras_lipconv.data.tables import columns


def matches(request: Request) -> bool:
    """Whether the data are a CSV, JSON Lines or Excel file, or one DataFrame."""
    return isinstance(request.given, pd.DataFrame) or request.is_file(tables.SUFFIXES)


def read(request: Request) -> Source:
    """Return the table's samples."""
    if isinstance(request.given, pd.DataFrame):
        listing = tables.of_frame(request.given, request.reading)
    else:
        listing = _of_file(request)
    listing.rows["label"] = columns.usual_spellings(listing.rows.label, request.reading)
    return listing.checked()


def _of_file(request: Request) -> Listing:
    path = request.path
    reading = request.reading
    images = by_tables.images_under(path.parent, reading)
    try:
        listing, _ = tables.find(path, images, reading, size=request.size)
    except tables.RowsError:
        listing, _ = tables.find(path, images, dataclasses.replace(reading, dims=0))
    if not listing.has_splits and naming.mentioned_split(path.stem) == "train":
        beside = by_tables.tables_in(path.parent)
        tests = [other for other in beside if naming.mentioned_split(other.stem) == "test"]
        if tests:
            listing.notes.append(f"To read {tests[0].name} too, give its folder as the data.")
    return listing
