"""A folder whose tables give the labels, as Kaggle and Hugging Face hand them out."""

from keras_lipconv.data.folders import side_tables
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source


def matches(request: Request) -> bool:
    """Whether a table in the folder labels samples, or an option says that one does."""
    if not request.is_folder:
        return False
    return request.reading.asks_for_table or request.folder.labelled_by_tables is not None


def read(request: Request) -> Source:
    """Return the samples of all the folder's tables."""
    folder = request.folder
    found = folder.labelled_by_tables
    if found is None:
        raise ValueError(f"Found no table in {folder.root} that names its images. Give its path.")
    side_tables.require_no_unread_splits([found.listing], folder.tables, request.reading)
    found.listing.notes.insert(0, f"Labels come from {found.names}.")
    return found.listing.checked()
