"""What the fixed layers that work on a whole image of one size share."""

import keras

from keras_lipconv.layers.convolutional.base_conv import (
    BaseConv,
    from_channels_last,
    to_channels_last,
)
from keras_lipconv.ops.padding import torus_size
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape


class BaseSizedConv2D(BaseConv):
    """A circular convolution at `transform_size`: the image's size, with any zero border."""

    _must_be_one = ("strides", "dilation_rate")
    _for_groups = "BandConv2D"

    def build(self, input_shape: Shape) -> None:
        sample = to_channels_last(input_shape, self.data_format)[1:]
        if None in sample:
            rule = f"fully known in {type(self).__name__}"
            raise arguments.invalid("input_shape", rule, input_shape)
        self.transform_size = torus_size(sample[:2], self.kernel_size, self.padding)
        super().build(input_shape)
        shape = from_channels_last((None, *sample), self.data_format)
        self.input_spec = keras.InputSpec(shape=shape)
