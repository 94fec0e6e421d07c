"""LipConvNet with its convolutions swapped for the yardsticks."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

import keras_lipconv as klc
from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.tensors import transposed
from keras_lipconv.utils.aliases import Tensor


class PrintedConv2D(keras.layers.Layer):
    """Algorithm 1 of the COCK paper as printed, with its loop over frequencies batched."""

    def __init__(self, filters: int, side: int, t: int = 9):
        super().__init__()
        self.filters, self.side, self.t = filters, side, t

    def build(self, shape: tuple[int, ...]) -> None:
        start = klc.initializers.SharedOrthogonal()
        self.proxy = self.add_weight((self.side**2, self.filters, shape[-1]), start)
        self.bias = self.add_weight((self.filters,), "zeros")

    def call(self, x: Tensor) -> Tensor:
        v = self.proxy / ops.sqrt(ops.sum(self.proxy**2, (1, 2), keepdims=True))
        s, b = v @ transposed(v), ops.eye(self.filters)
        for _ in range(self.t):
            b = 1.5 * b - 0.5 * (b @ b @ b @ s)
        waves = np.fft.ifft(np.eye(self.side))
        inverse = ops.convert_to_tensor(np.kron(waves, waves).real, "float32")
        taps = inverse @ ops.reshape(transposed(b @ v), (self.side**2, -1))
        kernel = ops.reshape(taps, (self.side, self.side, -1, self.filters))
        return conv(x, kernel, (1, 1), "circular", (1, 1)) + self.bias


def _swapped(
    make: Callable[[int, int], keras.Layer], head: Callable[[int], keras.Layer], **options: object
) -> keras.Model:
    model = klc.models.LipConvNet(k=1, **options)
    x = inputs = keras.Input(model.input_shape[1:])
    for layer in model.layers[1:]:
        if isinstance(layer, klc.COCKConv2D):
            x = klc.layers.SpaceToDepth(layer.strides)(x) if layer.strides != (1, 1) else x
            x = make(layer.filters, layer.kernel_size[0])(x)
        else:
            x = head(layer.units)(x) if layer.name == "logits" else layer(x)
    return keras.Model(inputs, x)


def stock_network(**options: object) -> keras.Model:
    """Return LipConvNet with unconstrained, zero-padded `Conv2D` and `Dense` layers."""
    return _swapped(
        lambda filters, side: keras.layers.Conv2D(filters, side, padding="same"),
        keras.layers.Dense,
        **options,
    )


def printed_network(**options: object) -> keras.Model:
    """Return LipConvNet on Algorithm 1 as printed: t = 9, all nine frequencies."""
    return _swapped(PrintedConv2D, klc.OrthogonalDense, **options)
