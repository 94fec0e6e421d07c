"""A class for each pixel."""

from keras_lipconv.tasks.segmentation.task import Segmentation

__all__ = ["Segmentation"]
