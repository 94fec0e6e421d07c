"""A number for each sample, or a row or an image of numbers."""

from keras_lipconv.tasks.regression.task import Regression

__all__ = ["Regression"]
