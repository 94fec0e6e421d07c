"""Labelled images from folders, tables, arrays and TensorFlow Datasets."""

from keras_lipconv.data.dataset import ImageData, Split
from keras_lipconv.data.loading import load, load_for_model
from keras_lipconv.data.masks.pairs import MaskedImages, load_masks
from keras_lipconv.data.preparing import prepare
from keras_lipconv.data.reading import Reading

__all__ = [
    "ImageData",
    "MaskedImages",
    "Reading",
    "Split",
    "load",
    "load_for_model",
    "load_masks",
    "prepare",
]
