"""The convolutional residual block of SLL."""

from typing import Any

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_conv import BaseConv, in_data_format
from keras_lipconv.layers.rescaled import SLL
from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.norms import conv_norm
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class SLLConv2D(SLL, BaseConv):
    """The 1-Lipschitz residual block x - 2 V' relu(V x + b), which keeps the input's shape.

    From "A Unified Algebraic Perspective on Lipschitz Neural Networks". V is the convolution
    `proxy` with each filter rescaled, by a rule that the weight `log_q` tunes.

    Args:
        filters: The hidden channels, or `None` for as many as the input has.
        kernel_size: Odd integer or pair.
        padding: `"same"` or `"circular"`.
        **kwargs: `proxy_*`, `bias_*`, `use_bias`, `data_format` and `dilation_rate`. With
            `normalize=False`, as in an inference model, V is `proxy` as it stands.

    Example:
        >>> import keras
        >>> SLLConv2D(32)(keras.Input((8, 8, 4))).shape
        (None, 8, 8, 4)
    """

    _for_groups = "COCKConv2D"
    _shape_arguments = BaseConv._saved

    def __init__(
        self,
        filters: int | None = None,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "same",
        **kwargs: Any,
    ):
        arguments.choice("padding", padding, ("same", "circular"))
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        if max(self.strides) > 1:
            raise arguments.invalid("strides", "1 in a residual block (add SpaceToDepth)", strides)
        if any(side % 2 == 0 for side in self.kernel_size):
            raise arguments.invalid("kernel_size", "odd (AOLConv2D takes any)", kernel_size)

    def _build_weights(self, channels: int) -> None:
        self._build_proxy((*self.kernel_size, channels, self.filters or channels))

    def _apply(self, x: Tensor, kernel: Tensor) -> Tensor:
        return conv(x, kernel, self.strides, self.padding, self.dilation_rate)

    def kernel_norm(self, input_shape: Shape) -> float:
        sizes = self._sizes(input_shape)
        kernel = to_float64(self.kernel)
        return conv_norm(kernel, sizes, self.padding, self.strides, self.dilation_rate)

    def call(self, inputs: Tensor) -> Tensor:
        return in_data_format(self._block, inputs, self.data_format)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._sizes(input_shape)  # Checks the number of axes.
        return tuple(input_shape)
