"""Files that are named after their class, as in `cat.0.jpg`."""

from keras_lipconv.data.folders import by_folders
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source


def matches(request: Request) -> bool:
    """Whether the data are a folder. This reader is the last, and says what such a folder lacks."""
    return request.is_folder


def read(request: Request) -> Source:
    """Return the images, labelled by their own names or else by those of their folders."""
    folder = request.folder
    return by_folders.find(folder.inner, request.reading, folder.kind).checked()
