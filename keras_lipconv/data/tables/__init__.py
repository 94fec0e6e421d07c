"""CSV, JSON Lines and Excel files: of image names, of pixels or of features."""

from keras_lipconv.data.tables.columns import NoLabelsError
from keras_lipconv.data.tables.locating import Images
from keras_lipconv.data.tables.reader import NoImagesError, RowsError, find, of_frame
from keras_lipconv.data.tables.sheets import SUFFIXES

__all__ = [
    "SUFFIXES",
    "Images",
    "NoImagesError",
    "NoLabelsError",
    "RowsError",
    "find",
    "of_frame",
]
