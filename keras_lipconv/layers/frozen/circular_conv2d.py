"""An unconstrained convolution on a torus, and the plain layer that stands for any kernel."""

from typing import Any

import keras

from keras_lipconv.layers.base import (
    ActivationLike,
    ConstraintLike,
    InitializerLike,
    RegularizerLike,
    Step,
    register,
)
from keras_lipconv.layers.convolutional.base_conv import BaseConv, of_dims
from keras_lipconv.ops.convolution import for_strides
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

_STOCK_CONVS = {1: keras.layers.Conv1D, 2: keras.layers.Conv2D, 3: keras.layers.Conv3D}


class CircularConv(BaseConv):
    """A convolution with circular padding, in any number of dimensions."""

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "circular",
        *,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        kernel_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        **kwargs: Any,
    ):
        filters = arguments.integer("filters", filters)
        arguments.choice("padding", padding, ["circular"])
        super().__init__(
            filters,
            kernel_size,
            strides,
            padding,
            activation=activation,
            use_bias=use_bias,
            **kwargs,
        )
        self._declare("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)

    def _build_weights(self, channels: int) -> None:
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        self.kernel = self._add_declared("kernel", shape)


@register
class CircularConv2D(CircularConv):
    """`Conv2D` with circular padding, which Keras lacks. Inference models use it.

    Arguments are `Conv2D`'s, and the output has the shape of `padding="same"`.

    Example:
        >>> CircularConv2D(8, 3)(keras.Input((6, 6, 4))).shape
        (None, 6, 6, 8)
    """


@register
class CircularConv1D(CircularConv):
    """`CircularConv2D` for sequences.

    Example:
        >>> CircularConv1D(8, 3)(keras.Input((6, 4))).shape
        (None, 6, 8)
    """

    dims = 1


@register
class CircularConv3D(CircularConv):
    """`CircularConv2D` for volumes.

    Example:
        >>> CircularConv3D(8, 3)(keras.Input((6, 6, 6, 4))).shape
        (None, 6, 6, 6, 8)
    """

    dims = 3


def plain_conv_class(padding: str, dims: int = 2) -> type[keras.Layer]:
    """Return the unconstrained layer that offers this padding."""
    if padding == "circular":
        return of_dims(CircularConv, dims)
    return _STOCK_CONVS[dims]


def frozen_conv(layer: BaseConv, kernel: Tensor, **options: Any) -> Step:
    """Return the step that applies a layer's kernel, with its geometry unless `options` differ."""
    options = {**layer._geometry(), **options, "filters": kernel.shape[-1]}
    strides = arguments.per_axis("strides", options["strides"], layer.dims)
    kernel, dilation_rate = for_strides(kernel, strides, layer.dilation_rate)
    options.update(kernel_size=tuple(kernel.shape[:-2]), dilation_rate=dilation_rate)
    layer_class = plain_conv_class(options["padding"], layer.dims)
    return layer._frozen(layer_class, [kernel], **options)
