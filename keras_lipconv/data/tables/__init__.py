"""CSV, JSON Lines and Excel files: of image names, of pixels or of numbers."""

from keras_lipconv.data.tables.columns import NoLabelsError
from keras_lipconv.data.tables.locating import Images
from keras_lipconv.data.tables.number_tables import unlabelled
from keras_lipconv.data.tables.reader import NoImagesError, RowsError, find
from keras_lipconv.data.tables.sheets import SUFFIXES

__all__ = [
    "SUFFIXES",
    "Images",
    "NoImagesError",
    "NoLabelsError",
    "RowsError",
    "find",
    "unlabelled",
]
