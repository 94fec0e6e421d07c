"""The geometry that all convolution layers share with `Conv2D`."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import AffineLayer
from keras_lipconv.ops.padding import PADDINGS, conv2d, kernel_spans
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Pair, Shape, Tensor


def check_data_format(data_format: str | None) -> str:
    """Return the data format, or Keras's global one for `None`."""
    if data_format is None:
        return keras.config.image_data_format()
    return arguments.choice("data_format", data_format, ("channels_last", "channels_first"))


def to_channels_last(shape: Shape, data_format: str) -> Shape:
    """Return an image shape as (batch, height, width, channels)."""
    if len(shape) != 4:
        raise ValueError(
            f"The input must be a batch of images with 4 axes. Received: input_shape={tuple(shape)}"
        )
    return tuple(shape) if data_format == "channels_last" else (shape[0], *shape[2:], shape[1])


def from_channels_last(shape: Shape, data_format: str) -> Shape:
    """Undo `to_channels_last`."""
    return tuple(shape) if data_format == "channels_last" else (shape[0], shape[3], *shape[1:3])


def in_data_format(function: Any, images: Tensor, data_format: str) -> Tensor:
    """Apply a function of channels-last images to images in `data_format`."""
    if data_format == "channels_last":
        return function(images)
    return ops.transpose(function(ops.transpose(images, (0, 2, 3, 1))), (0, 3, 1, 2))


class BaseConv2D(AffineLayer):
    """A convolution. Subclasses create the weights and compute `kernel` from them."""

    _saved = "filters kernel_size strides padding data_format dilation_rate"
    _must_be_one: tuple[str, ...] = ()

    def __init__(
        self,
        filters: int | None,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "circular",
        *,
        data_format: str | None = None,
        dilation_rate: int | Pair = 1,
        groups: int = 1,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.filters = arguments.optional_integer("filters", filters)
        self.kernel_size = arguments.pair("kernel_size", kernel_size)
        self.strides = arguments.pair("strides", strides)
        self.padding = arguments.choice("padding", str(padding).lower(), PADDINGS)
        self.data_format = check_data_format(data_format)
        self.dilation_rate = arguments.pair("dilation_rate", dilation_rate)
        if groups != 1:
            raise arguments.invalid("groups", f"1 in {type(self).__name__}", groups)
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise arguments.invalid("dilation_rate", "1 when `strides` is above 1", dilation_rate)
        for name in self._must_be_one:
            if getattr(self, name) != (1, 1):
                raise arguments.invalid(name, f"1 in {type(self).__name__}", getattr(self, name))

    def _build_weights(self, channels: int) -> None:
        raise NotImplementedError

    def _convolve(self, images: Tensor) -> Tensor:
        kernel = ops.cast(self.kernel, self.compute_dtype)
        return conv2d(images, kernel, self.strides, self.padding, self.dilation_rate)

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        axis = -1 if self.data_format == "channels_last" else 1
        channels = self._input_channels(input_shape, axis)
        self._build_weights(channels)
        self._build_bias(self.filters or channels)
        self.input_spec = keras.InputSpec(ndim=4, axes={axis: channels})

    def call(self, inputs: Tensor) -> Tensor:
        return self._finish(self._convolve, inputs)

    def _finish(self, convolve: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Apply a convolution of channels-last images, the bias and the activation."""
        outputs = in_data_format(
            lambda images: self._add_bias(convolve(images)), inputs, self.data_format
        )
        return self.activation(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = to_channels_last(input_shape, self.data_format)
        spans = kernel_spans(self.kernel_size, self.dilation_rate)
        for axis, size in enumerate(sizes):
            if size is None:
                continue
            size -= spans[axis] - 1 if self.padding == "valid" else 0
            if size < 1:
                raise ValueError(
                    f"With padding='valid', layer {self.name!r} needs images of at least "
                    f"{spans[0]}x{spans[1]}. Received: input_shape={tuple(input_shape)}"
                )
            sizes[axis] = -(-size // self.strides[axis])
        return from_channels_last((batch, *sizes, self.filters or channels), self.data_format)

    def _geometry(self) -> Config:
        return {name: getattr(self, name) for name in BaseConv2D._saved.split()}
