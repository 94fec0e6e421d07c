"""The fixed form of a shift convolution."""

from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_conv import BaseConv
from keras_lipconv.ops.shifts import Shift, shift_conv, shift_of
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor


def shift_between(layer: BaseConv, second: Tensor) -> Shift:
    """Return the shift that a layer applies before this second mix."""
    return shift_of(second.shape[0], layer.kernel_size, layer.dilation_rate, layer._inner_padding)


def convolve_shifted(
    layer: BaseConv, x: Tensor, first: Tensor | None, second: Tensor, training: bool = False
) -> Tensor:
    """Apply the mixes, the shift and the bias of a shift layer or its fixed form."""

    def cast(weights: Tensor | None) -> Tensor | None:
        if weights is None:
            return None
        return ops.cast(ops.convert_to_tensor(weights), layer.compute_dtype)

    shift = shift_between(layer, second)
    return shift_conv(x, cast(first), cast(second), cast(layer.bias), shift, training)


class FixedShiftConv(BaseConv):
    """A shift between stored matrices, in any number of dimensions."""

    filters: int
    _saved = ("inner_filters",)
    _must_be_one = ("strides",)
    _for_groups = "BandConv2D"

    def __init__(self, filters: int, *args: Any, inner_filters: int | None = None, **kwargs: Any):
        super().__init__(arguments.integer("filters", filters), *args, **kwargs)
        self.inner_filters = arguments.optional_integer("inner_filters", inner_filters)

    def _build_weights(self, channels: int) -> None:
        self.first_mix = None
        if self.inner_filters:
            self.first_mix = self._add_mix("first_mix", channels, self.inner_filters)
        self.second_mix = self._add_mix("second_mix", self.inner_filters or channels, self.filters)

    def _add_mix(self, name: str, inputs: int, outputs: int) -> keras.Variable:
        return self.add_weight(shape=(inputs, outputs), initializer="glorot_uniform", name=name)

    def _convolve(self, images: Tensor) -> Tensor:
        return convolve_shifted(self, images, self.first_mix, self.second_mix)

    def _add_bias(self, outputs: Tensor) -> Tensor:
        return outputs  # The second mix has added it.


@register
class FixedShiftConv2D(FixedShiftConv):
    """Multiplies the channels by `first_mix`, shifts half of them, and multiplies by `second_mix`.

    `to_inference_model` makes this layer from a `ShiftConv2D`, whose arguments it shares. It holds
    no orthogonalisation, and its bound is computed from the two matrices as they are.

    Args:
        filters: Number of output channels.
        inner_filters: The channels between the mixes. With `None` there is no first mix.

    Example:
        >>> layer = FixedShiftConv2D(4, inner_filters=8)
        >>> layer(keras.Input((6, 6, 2))).shape, tuple(layer.second_mix.shape)
        ((None, 6, 6, 4), (8, 4))
    """


@register
class FixedShiftConv1D(FixedShiftConv):
    """`FixedShiftConv2D` for sequences.

    Example:
        >>> FixedShiftConv1D(8)(keras.Input((6, 4))).shape
        (None, 6, 8)
    """

    dims = 1


@register
class FixedShiftConv3D(FixedShiftConv):
    """`FixedShiftConv2D` for volumes.

    Example:
        >>> FixedShiftConv3D(8)(keras.Input((6, 6, 6, 4))).shape
        (None, 6, 6, 6, 8)
    """

    dims = 3
