"""Stock convolutions and `Dense` seen alike: a matrix that is applied to patches."""

import math

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.padding import kernel_spans, pad_for_conv
from keras_lipconv.ops.tensors import at_least_float32, to_float64
from keras_lipconv.utils.aliases import Config, Shape, Tensor

# By the number of axes that a kernel moves along.
KINDS = (keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)
_GEOMETRY = ("kernel_size", "strides", "padding", "data_format", "dilation_rate")


class Linear:
    """One layer of `KINDS`.

    Attributes:
        layer: That layer.
        taps: The size of its kernel, which for `Dense` has no axes.
        inputs: The channels that one group reads.
        outputs: The channels that one group writes.
    """

    def __init__(self, layer: keras.Layer):
        self.layer = layer
        self.name: str = layer.name
        self.taps: Shape = tuple(layer.kernel.shape[:-2])
        self.groups: int = getattr(layer, "groups", 1)
        self.inputs: int = layer.kernel.shape[-2]
        self.outputs: int = layer.kernel.shape[-1] // self.groups

    @property
    def features(self) -> int:
        """The values in one group's patch."""
        return math.prod(self.taps) * self.inputs

    @property
    def geometry(self) -> Config:
        """The arguments that say where a convolution reads."""
        return {name: getattr(self.layer, name) for name in _GEOMETRY if self.taps}

    @property
    def channel_axis(self) -> int:
        """That of its inputs and outputs."""
        return 1 if self.geometry.get("data_format") == "channels_first" else -1

    @property
    def as_last(self) -> Config:
        """The arguments of the last layer among those that take its place."""
        layer = self.layer
        return {"name": self.name, "activation": layer.activation, "dtype": layer.dtype_policy}

    def kernel(self) -> np.ndarray:
        """Return the kernel, with the groups side by side in its last axis."""
        return to_float64(self.layer.kernel)

    def before_activation(self, x: Tensor) -> Tensor:
        """Return the layer's outputs before its activation, channels last."""
        layer = self.layer
        kernel = ops.convert_to_tensor(layer.kernel)
        x = ops.cast(ops.moveaxis(x, self.channel_axis, -1), layer.variable_dtype)
        if self.taps:
            outputs = conv(x, kernel, layer.strides, layer.padding, layer.dilation_rate)
        else:
            outputs = ops.matmul(x, kernel)
        return outputs + layer.bias if layer.use_bias else outputs

    def patches(self, x: Tensor) -> np.ndarray:
        """Return a view of what the layer reads, as (samples, places..., taps..., channels)."""
        x = ops.moveaxis(at_least_float32(x), self.channel_axis, -1)
        if not self.taps:
            return ops.convert_to_numpy(x)
        layer = self.layer
        spans = kernel_spans(self.taps, layer.dilation_rate)
        padded = ops.convert_to_numpy(pad_for_conv(x, spans, layer.strides, layer.padding))
        channel_axis = len(spans) + 1
        windows = sliding_window_view(padded, spans, range(1, channel_axis))  # type: ignore[call-overload]
        steps = (1, *layer.strides, 1, *layer.dilation_rate)
        windows = windows[tuple(slice(None, None, step) for step in steps)]
        return np.moveaxis(windows, channel_axis, -1)

    def new_layer(self, width: int, **options: object) -> keras.Layer:
        """Return a layer of this kind with `width` outputs, and this geometry but for `options`."""
        options = {**self.geometry, "dtype": self.layer.dtype_policy, **options}
        return KINDS[len(self.taps)](width, **options)

    def like(self, input_shape: Shape, kernel: np.ndarray, bias: np.ndarray | None) -> keras.Layer:
        """Return a built layer for its place, with this kernel, which may be narrower."""
        layer = self.new_layer(kernel.shape[-1], use_bias=bias is not None, **self.as_last)
        weights = [kernel] if bias is None else [kernel, bias]
        return with_weights(layer, input_shape, *weights)


def with_weights(layer: keras.Layer, input_shape: Shape, *weights: np.ndarray) -> keras.Layer:
    """Build a layer, and give it these values in the shapes of its weights."""
    layer.build(input_shape)
    for variable, value in zip(layer.weights, weights, strict=True):
        variable.assign(np.reshape(value, variable.shape))
    return layer
