"""Pooling that keeps the norm of activations and of gradients."""

from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.layers.convolutional import base_conv
from keras_lipconv.ops.padding import space_to_depth
from keras_lipconv.ops.tensors import at_least_float32, safe_sqrt
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


@register
class L2NormPooling2D(VersionedLayer):
    """Replaces each window of each channel by its L2 norm. It is 1-Lipschitz.

    Windows do not overlap, and a side that they do not divide is padded with zeros.

    Args:
        pool_size: Integer or pair. `None` pools the whole image, to shape (batch, channels).
        data_format: As in `Conv2D`.

    Example:
        >>> x = keras.Input((8, 7, 3))
        >>> L2NormPooling2D(2)(x).shape, L2NormPooling2D(None)(x).shape
        ((None, 4, 4, 3), (None, 3))
    """

    _saved = "pool_size data_format"
    rounding = "local"

    def __init__(
        self, pool_size: int | Pair | None = 2, data_format: str | None = None, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self.pool_size = None if pool_size is None else arguments.pair("pool_size", pool_size)
        self.data_format = base_conv.check_data_format(data_format)
        self.input_spec = keras.InputSpec(ndim=4)

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        squares = ops.square(at_least_float32(inputs))
        if self.pool_size is None:
            sums = ops.sum(squares, (1, 2) if self.data_format == "channels_last" else (2, 3))
        else:
            sums = base_conv.in_data_format(self._window_sums, squares, self.data_format)
        return ops.cast(safe_sqrt(sums), self.compute_dtype)

    def _window_sums(self, images: Tensor) -> Tensor:
        assert self.pool_size
        folded = space_to_depth(images, self.pool_size)
        window = (self.pool_size[0] * self.pool_size[1], images.shape[-1])
        return ops.sum(ops.reshape(folded, (-1, *ops.shape(folded)[1:3], *window)), 3)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = base_conv.to_channels_last(input_shape, self.data_format)
        if self.pool_size is None:
            return batch, channels
        sizes = [n and -(-n // pool) for n, pool in zip(sizes, self.pool_size, strict=True)]
        return base_conv.from_channels_last((batch, *sizes, channels), self.data_format)
