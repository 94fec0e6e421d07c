"""CSV, JSON Lines and Excel files: of image names, of pixels or of numbers."""

from keras_lipconv.data.tables.columns import NoLabelsError
from keras_lipconv.data.tables.locating import Images
from keras_lipconv.data.tables.sheets import SUFFIXES
from keras_lipconv.data.tables.table import NoImagesError, RowsError, find, read

__all__ = ["SUFFIXES", "Images", "NoImagesError", "NoLabelsError", "RowsError", "find", "read"]
