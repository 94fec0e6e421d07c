"""Files that are named after their class, as in `cat.0.jpg`."""

from keras_lipconv.data.folders import by_folders, kinds, naming
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source


def matches(request: Request) -> bool:
    """Whether the data are a folder. This reader is the last, and says what such a folder lacks."""
    return request.is_folder


def read(request: Request) -> Source:
    """Return the images, labelled by their own names or else by those of their folders."""
    folder = request.folder
    listing = by_folders.find(folder.inner, request.reading, folder.kind)
    labels = listing.rows.label.unique()
    if folder.kind is kinds.SOUNDS and all(map(naming.is_holder, labels)):
        raise ValueError(
            f"The sounds in {folder.root} lie in folders like {labels[0]!r}, which are no classes, "
            "and a table cannot label sounds. Sort them into a folder for each class."
        )
    return listing.checked()
