"""What the 1-Lipschitz poolings share."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from keras_lipconv.layers.base import VersionedLayer
from keras_lipconv.layers.convolutional import base_conv
from keras_lipconv.layers.reshaping.base_blocks import block_counts
from keras_lipconv.ops.pixel_blocks import space_to_depth
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class BasePooling(VersionedLayer):
    """Pools windows that do not overlap. A side that they do not divide is padded with zeros."""

    dims: ClassVar[int] = 2
    _saved = ("pool_size", "data_format")
    rounding = "local"

    def __init__(
        self,
        pool_size: int | Sequence[int] | None = 2,
        data_format: str | None = None,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.pool_size = None
        if pool_size is not None:
            self.pool_size = arguments.per_axis("pool_size", pool_size, self.dims)
        self.data_format = base_conv.check_data_format(data_format)
        self.input_spec = keras.InputSpec(ndim=self.dims + 2)

    @property
    def _axes(self) -> tuple[int, ...]:
        first = 1 if self.data_format == "channels_last" else 2
        return tuple(range(first, first + self.dims))

    def _sums(self, x: Tensor) -> Tensor:
        if self.pool_size is None:
            return ops.sum(x, self._axes)
        return base_conv.in_data_format(self._window_sums, x, self.data_format)

    def _window_sums(self, x: Tensor) -> Tensor:
        assert self.pool_size
        channels = x.shape[-1]
        folded = space_to_depth(x, self.pool_size)
        sums = ops.sum(ops.reshape(folded, (-1, math.prod(self.pool_size), channels)), 1)
        return ops.reshape(sums, (-1, *ops.shape(folded)[1:-1], channels))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = base_conv.to_channels_last(input_shape, self.data_format, self.dims)
        if self.pool_size is None:
            return shape[0], shape[-1]
        sizes = block_counts(shape[1:-1], self.pool_size)
        return base_conv.from_channels_last((shape[0], *sizes, shape[-1]), self.data_format)
