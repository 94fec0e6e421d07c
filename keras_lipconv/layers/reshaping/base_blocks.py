"""What space-to-depth and depth-to-space share."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import keras

from keras_lipconv.layers.base import VersionedLayer
from keras_lipconv.layers.convolutional import base_conv
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


def block_counts(sizes: Sequence[int | None], block_size: Sequence[int]) -> list[int | None]:
    """Return how many blocks cover each side. An unknown side stays unknown."""
    return [
        None if size is None else math.ceil(size / block)
        for size, block in zip(sizes, block_size, strict=True)
    ]


class BaseBlocks(VersionedLayer):
    """Moves values between blocks of places and channels, which keeps every distance."""

    dims: ClassVar[int] = 2
    _saved = ("block_size", "data_format", "groups")
    rounding = "exact"

    def __init__(
        self,
        block_size: int | Sequence[int] = 2,
        data_format: str | None = None,
        *,
        groups: int = 1,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.block_size = arguments.per_axis("block_size", block_size, self.dims)
        self.data_format = base_conv.check_data_format(data_format)
        self.groups = arguments.integer("groups", groups)
        self.input_spec = keras.InputSpec(ndim=self.dims + 2)

    def _move(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _moved_shape(self, sizes: list[int | None], channels: int | None) -> Shape:
        raise NotImplementedError

    def _require_multiple(self, channels: int | None, count: int) -> None:
        if channels and channels % count:
            raise ValueError(
                f"Layer {self.name!r} needs a multiple of {count} channels. Received: {channels}"
            )

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(inputs.shape)  # It checks the number of channels.
        return base_conv.in_data_format(self._move, inputs, self.data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = base_conv.to_channels_last(input_shape, self.data_format, self.dims)
        moved = self._moved_shape(list(shape[1:-1]), shape[-1])
        return base_conv.from_channels_last((shape[0], *moved), self.data_format)
