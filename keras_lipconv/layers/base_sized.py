"""What the fixed layers that work on a whole image of one size share."""

from typing import Any

import keras

from keras_lipconv import arguments
from keras_lipconv.aliases import Pair, Shape
from keras_lipconv.layers.base_conv import BaseConv2D, from_channels_last, to_channels_last
from keras_lipconv.ops.padding import torus_size


class BaseSizedConv2D(BaseConv2D):
    """A circular convolution at `transform_size`: the image's size, with any zero border."""

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "circular",
        *,
        activation: Any = None,
        use_bias: bool = True,
        **kwargs: Any,
    ):
        super().__init__(
            filters,
            kernel_size,
            strides,
            padding,
            activation=activation,
            use_bias=use_bias,
            **kwargs,
        )
        for name in ("strides", "dilation_rate"):
            if getattr(self, name) != (1, 1):
                raise arguments.invalid(name, f"1 in {type(self).__name__}", getattr(self, name))

    def build(self, input_shape: Shape) -> None:
        _, *sample = to_channels_last(input_shape, self.data_format)
        if None in sample:
            raise arguments.invalid(
                "input_shape", f"fully known in {type(self).__name__}", input_shape
            )
        self.transform_size = torus_size((sample[0], sample[1]), self.kernel_size, self.padding)
        super().build(input_shape)
        self.input_spec = keras.InputSpec(
            shape=from_channels_last((None, *sample), self.data_format)
        )
