"""The model zoo. Every model takes channels-last pixels in [0, 1] and returns logits."""

from keras_lipconv.models.lipconvnet import LipConvNet

__all__ = ["LipConvNet"]
