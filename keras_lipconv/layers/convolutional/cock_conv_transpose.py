"""Orthogonal upsampling: a COCK layer to more channels, then depth-to-space."""

import math
from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_conv import of_dims
from keras_lipconv.layers.convolutional.base_orthogonal import step_options
from keras_lipconv.layers.convolutional.cock_conv2d import BaseCOCKConv
from keras_lipconv.layers.reshaping.depth_to_space import BaseDepthToSpace
from keras_lipconv.ops.padding import crop_sides, halves, pad_sides
from keras_lipconv.ops.pixel_blocks import depth_to_space
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseCOCKConvTranspose(BaseCOCKConv):
    """All of a transposed COCK layer but its number of dimensions."""

    _saved = ("output_padding",)

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "circular",
        output_padding: int | Shape | None = None,
        **kwargs: Any,
    ):
        if padding == "causal":
            rule = "another, as in Keras (a causal COCKConv1D, then DepthToSpace1D, is causal)"
            raise arguments.invalid("padding", rule, padding)
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        self.output_padding = None
        if output_padding is not None:
            given = output_padding if isinstance(output_padding, tuple | list) else [output_padding]
            self.output_padding = tuple(given * self.dims if len(given) == 1 else given)
            if len(self.output_padding) != self.dims:
                raise arguments.invalid("output_padding", "one number, or one per axis", given)
            for amount, stride in zip(self.output_padding, self.strides, strict=True):
                arguments.integer("output_padding", amount, 0, stride - 1)

    def _extra(self, axis: int) -> int:
        """Return how much longer than stride times the input Keras makes the output."""
        span, stride = self._spans[axis], self.strides[axis]
        if self.output_padding is None:
            return max(span - stride, 0) if self.padding == "valid" else 0
        cut = 0 if self.padding == "valid" else span // 2
        return span - stride - 2 * cut + self.output_padding[axis]

    def _output_size(self, size: int, axis: int) -> int:
        return size * self.strides[axis] + self._extra(axis)

    @property
    def _inner_padding(self) -> str:
        return "circular" if self.padding == "circular" else "same"

    def _border(self) -> tuple[Shape, Shape]:
        """Return the zeros to add to each side of the input, and the places to drop at the end."""
        zeros, dropped = [], []
        for axis, stride in enumerate(self.strides):
            more = max(-(-self._extra(axis) // stride), 0)
            zeros.append(halves(more))
            dropped.append((0, more * stride - self._extra(axis)))
        return tuple(zeros), tuple(dropped)

    def _open_folded_size(self, input_shape: Shape) -> Shape:
        axes = zip(self._sizes(input_shape), self._border()[0], strict=True)
        return tuple(size and size + sum(zeros) for size, zeros in axes)

    def _build_weights(self, channels: int) -> None:
        self._build_proxy(channels, math.prod(self.strides))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        zeros, dropped = self._border()

        def upsample(x: Tensor) -> Tensor:
            wide = self._convolve_folded(pad_sides(x, zeros), training)
            return crop_sides(depth_to_space(wide, self.strides, self.groups), dropped)

        return self._finish(upsample, inputs)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Any]:
        (zeros, dropped), places = self._border(), math.prod(self.strides)
        inner = {**options, **self._geometry(), "strides": 1, "padding": self._inner_padding}
        inner.update(filters=places * (self.filters or 0), activation=None)
        layer, weights = self._freeze_folded(input_shape, **inner)
        if self.use_bias:  # Each place in a block gets its channel's.
            by_group = ops.reshape(ops.convert_to_tensor(self.bias), (self.groups, 1, -1))
            weights[-1] = ops.reshape(ops.tile(by_group, (1, places, 1)), (-1,))
        steps = [*self._resizing_steps("ZeroPadding", zeros, options), (layer, weights)]
        if places > 1:
            named = {"groups": self.groups, **step_options(options, "depth_to_space")}
            unfold = of_dims(BaseDepthToSpace, self.dims)
            steps.append((unfold(self.strides, self.data_format, **named), []))
        steps += self._resizing_steps("Cropping", dropped, options)
        if (
            activation := options.get("activation", self.activation)
        ) is not keras.activations.linear:
            named = step_options(options, "activation")
            steps.append((keras.layers.Activation(activation, **named), []))
        return steps


@register
class COCKConv2DTranspose(BaseCOCKConvTranspose):
    """Stands where a `Conv2DTranspose` would, with its output shapes and a norm of at most 1.

    It is a stride-1 `COCKConv2D` to `filters` times the strides' product, then `DepthToSpace`. With
    circular padding and no `output_padding`, every singular value is 1. The arguments are those of
    `COCKConv2D`, and `output_padding`.

    Example:
        >>> layer = COCKConv2DTranspose(4, strides=2)
        >>> layer(keras.Input((8, 8, 16))).shape, tuple(layer.proxy.shape)
        ((None, 16, 16, 4), (5, 16, 16))
    """


@register
class COCKConv1DTranspose(BaseCOCKConvTranspose):
    """`COCKConv2DTranspose` for sequences.

    Example:
        >>> COCKConv1DTranspose(1, strides=2)(keras.Input((4, 8))).shape
        (None, 8, 1)
    """

    dims = 1


@register
class COCKConv3DTranspose(BaseCOCKConvTranspose):
    """`COCKConv2DTranspose` for volumes.

    Example:
        >>> COCKConv3DTranspose(1, strides=2)(keras.Input((4, 4, 4, 8))).shape
        (None, 8, 8, 8, 1)
    """

    dims = 3
