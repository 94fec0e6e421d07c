"""An unconstrained convolution on a torus, and the plain layer that stands for any kernel."""

from typing import Any

import keras

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_conv import BaseConv, of_dims
from keras_lipconv.ops.convolution import for_strides
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class CircularConv(BaseConv):
    """A convolution with circular padding, in any number of dimensions."""

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "circular",
        *,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ):
        kwargs.update(activation=activation, use_bias=use_bias)
        arguments.choice("padding", padding, ["circular"])
        super().__init__(
            arguments.integer("filters", filters), kernel_size, strides, padding, **kwargs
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


def plain_conv_class(padding: str, dims: int = 2) -> type:
    """Return the unconstrained layer that offers this padding."""
    circular = of_dims(CircularConv, dims)
    return circular if padding == "circular" else getattr(keras.layers, f"Conv{dims}D")


def frozen_conv(layer: BaseConv, kernel: Tensor, **options: Any) -> Any:
    """Return the step that applies a layer's kernel, with its geometry unless `options` differ."""
    options = {**layer._geometry(), **options, "filters": kernel.shape[-1]}
    strides = arguments.per_axis("strides", options["strides"], layer.dims)
    kernel, dilation_rate = for_strides(kernel, strides, layer.dilation_rate)
    options.update(kernel_size=tuple(kernel.shape[:-2]), dilation_rate=dilation_rate)
    return layer._frozen(plain_conv_class(options["padding"], layer.dims), [kernel], **options)
