"""A frozen network from images of one shape to features."""

import math

import keras
import numpy as np
from keras import ops

from keras_lipconv.models.backbones import repository
from keras_lipconv.models.backbones.architecture import Architecture
from keras_lipconv.models.backbones.dinov2 import DINOv2
from keras_lipconv.models.backbones.resnet import LAYOUTS, ResNet
from keras_lipconv.utils.aliases import Pair, Shape, Tensor

ARCHITECTURES: tuple[type[Architecture], ...] = (ResNet, DINOv2)
# Smaller images lose much accuracy, and larger ones than the backbones trained on only cost time.
_SIDES = (112, 224)
# Few enough that the maps stay in a CPU's cache.
_BATCH_SIZE = 32


class Backbone(keras.Model):
    """Takes grey or colour images in [0, 1], and resizes and normalises them itself.

    Attributes:
        size: The (height, width) at which the network sees them.
    """

    def __init__(self, architecture: Architecture, stored: dict[str, np.ndarray], shape: Shape):
        super().__init__(name="backbone", dtype="float32")
        self._architecture = architecture
        self.size = working_size(shape, architecture.stride)
        self._by_name = {}
        for name, value in architecture.arranged(stored, self.size).items():
            weight = self.add_weight(shape=value.shape, initializer="zeros", trainable=False)
            weight.assign(value.astype("float32"))
            self._by_name[name] = weight
        self.built = True

    def call(self, images: Tensor) -> Tensor:
        images = ops.image.resize(
            images, self.size, "bicubic", antialias=True, data_format="channels_last"
        )
        # A grey image is broadcast to three channels here.
        centred = images - np.array(self._architecture.mean, "float32")
        normalised = centred / np.array(self._architecture.deviation, "float32")
        return self._architecture.features(self._by_name, normalised)

    def features(self, images: np.ndarray) -> np.ndarray:
        """Return a vector for each image."""
        parts = []
        for start in range(0, len(images), _BATCH_SIZE):
            batch = np.asarray(images[start : start + _BATCH_SIZE], "float32")
            parts.append(self.predict_on_batch(batch))
        return np.concatenate(parts)


def load(source: str, shape: Shape) -> Backbone:
    """Return the backbone in this folder, or of this name on the hub, for images of this shape."""
    repository.check_installed()
    config = repository.read_config(source)
    kind = next((kind for kind in ARCHITECTURES if kind.matches(config)), None)
    if kind is None:
        raise ValueError(
            f"The backbone {source} is of a kind that cannot be loaded. Those that can are "
            f"facebook/dinov2-small, -base and -large, and timm's {', '.join(LAYOUTS)}. "
            "Any other network can teach as a function from a batch to logits."
        )
    stored = repository.read_weights(source)
    try:
        backbone = Backbone(kind(config), stored, shape)
        backbone.call(ops.zeros((1, *shape)))
    except KeyError as error:
        raise ValueError(f"The backbone {source} is incomplete: it lacks {error}.") from None
    return backbone


def working_size(shape: Shape, stride: int) -> Pair:
    """Return a size of about the images' proportions, in whole strides."""
    height, width = shape[:2]
    side = math.sqrt(height * width)
    scale = float(np.clip(side, *_SIDES)) / side

    def in_strides(length: int) -> int:
        return max(int(length * scale / stride + 0.5), 1) * stride

    return in_strides(height), in_strides(width)
