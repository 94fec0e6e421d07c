"""Orthogonal upsampling: a COCK layer to more channels, then depth-to-space."""

import math
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional import steps
from keras_lipconv.layers.convolutional.base_conv import of_dims
from keras_lipconv.layers.convolutional.borders import Border, transposed_border
from keras_lipconv.layers.convolutional.cock_conv2d import BaseCOCKConv
from keras_lipconv.layers.reshaping.depth_to_space import BaseDepthToSpace
from keras_lipconv.ops.padding import crop_sides, pad_sides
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
        self.output_padding = self._check_output_padding(output_padding)

    def _check_output_padding(self, given: int | Shape | None) -> Shape | None:
        if given is None:
            return None
        amounts = tuple(given) if isinstance(given, tuple | list) else (given,)
        if len(amounts) == 1:
            amounts *= self.dims
        if len(amounts) != self.dims:
            raise arguments.invalid("output_padding", "one number, or one per axis", given)
        for amount, stride in zip(amounts, self.strides, strict=True):
            arguments.integer("output_padding", amount, 0, stride - 1)
        return amounts

    def _extra(self, axis: int) -> int:
        """Return how much longer than stride times the input Keras makes the output."""
        span = self._spans[axis]
        stride = self.strides[axis]
        if self.output_padding is None:
            return max(span - stride, 0) if self.padding == "valid" else 0
        extra = span - stride + self.output_padding[axis]
        if self.padding != "valid":
            extra -= 2 * (span // 2)
        return extra

    def _output_size(self, size: int, axis: int) -> int:
        return size * self.strides[axis] + self._extra(axis)

    @property
    def _inner_padding(self) -> str:
        if self.padding == "circular" or self._is_orthogonal_valid:
            return "circular"
        return "same"

    @property
    def _inner_filters(self) -> int:
        return super()._inner_filters * math.prod(self.strides)

    def _axis_border(self, axis: int) -> Border:
        return transposed_border(self._extra(axis), self.strides[axis])

    def _folded_side(self, size: int, axis: int) -> int:
        return size + sum(self._axis_border(axis).zeros)

    def _build_weights(self, channels: int) -> None:
        self._build_proxy(channels)

    def _with_strides(self, convolve: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        zeros, _, outputs = self._border()
        folded = convolve(pad_sides(images, zeros))
        return crop_sides(depth_to_space(folded, self.strides, self.groups), outputs)

    def _folded_bias(self) -> Tensor:
        """Return the bias before depth-to-space: each place in a block has its channel's."""
        by_group = ops.reshape(ops.convert_to_tensor(self.bias), (self.groups, 1, -1))
        return ops.reshape(ops.tile(by_group, (1, math.prod(self.strides), 1)), (-1,))

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        inner = {**self._inner_options(options), "filters": self._inner_filters, "activation": None}
        convolution = self._freeze_folded(input_shape, **inner)
        if self.use_bias:
            weights = convolution[1]
            weights[-1] = self._folded_bias()

        zeros, _, outputs = self._border()
        frozen = [*steps.padding_steps(zeros, self.data_format, options), convolution]
        if max(self.strides) > 1:
            unfold = of_dims(BaseDepthToSpace, self.dims)
            named = steps.step_options(options, "depth_to_space")
            frozen.append((unfold(self.strides, self.data_format, groups=self.groups, **named), []))
        frozen += steps.cropping_steps(outputs, self.data_format, options, "cropping")
        return frozen + steps.activation_steps(self.activation, options)


@register
class COCKConv2DTranspose(BaseCOCKConvTranspose):
    """Stands where a `Conv2DTranspose` would, with its output shapes and a norm of at most 1.

    It is a stride-1 `COCKConv2D` to `filters` times the strides' product, then `DepthToSpace`.
    Without `output_padding`, every singular value is 1 if the padding is circular, or if it is
    `"valid"` and the kernel is no larger than the strides. The arguments are those of
    `COCKConv2D`, and `output_padding`.

    Example:
        >>> import keras
        >>> layer = COCKConv2DTranspose(4, strides=2)
        >>> layer(keras.Input((8, 8, 16))).shape, tuple(layer.proxy.shape)
        ((None, 16, 16, 4), (5, 16, 16))
    """


@register
class COCKConv1DTranspose(BaseCOCKConvTranspose):
    """`COCKConv2DTranspose` for sequences.

    Example:
        >>> import keras
        >>> COCKConv1DTranspose(1, strides=2)(keras.Input((4, 8))).shape
        (None, 8, 1)
    """

    dims = 1


@register
class COCKConv3DTranspose(BaseCOCKConvTranspose):
    """`COCKConv2DTranspose` for volumes.

    Example:
        >>> import keras
        >>> COCKConv3DTranspose(1, strides=2)(keras.Input((4, 4, 4, 8))).shape
        (None, 8, 8, 8, 1)
    """

    dims = 3
