"""An activation that takes the length of pairs of channels."""

from typing import Any

from keras import ops

from keras_lipconv.layers.activations.base_channelwise import ChannelwiseLayer
from keras_lipconv.layers.base import register
from keras_lipconv.ops.tensors import at_least_float32, split_by_sizes
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

# Under the root, it keeps the gradient finite at 0 and can only lower the slope.
FLOOR = 1e-12


@register
class PairNorm(ChannelwiseLayer):
    """Passes on the first `keep` channels, and replaces each pair of the others by its length.

    Of the other 2n channels, i pairs with i + n. A pair can learn to hold an edge's two phases, and
    its length then changes little as the edge moves. The layer is 1-Lipschitz and keeps the norm
    of gradients, while the next layer has n channels fewer to read.

    Args:
        keep: How many channels pass unchanged. The number of the others must be even.
        axis: The channel axis. Use 1 for channels-first images.

    Example:
        >>> import numpy as np
        >>> ops.convert_to_numpy(PairNorm(keep=1)(np.array([[-1.0, 3.0, 4.0]]))).tolist()
        [[-1.0, 5.0]]
    """

    rounding = "local"
    _saved = ("keep",)

    def __init__(self, keep: int = 0, axis: int = -1, **kwargs: Any):
        super().__init__(axis, **kwargs)
        self.keep = arguments.integer("keep", keep, 0)

    def _pairs(self, input_shape: Shape) -> int:
        channels = self._channels(input_shape)
        if channels <= self.keep or (channels - self.keep) % 2:
            rule = f"below the {channels} channels, and leave an even number of them"
            raise arguments.invalid("keep", rule, self.keep)
        return (channels - self.keep) // 2

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._pairs(input_shape)

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        pairs = self._pairs(tuple(inputs.shape))
        if not self.keep:
            return self._lengths(*split_by_sizes(inputs, [pairs, pairs], self.axis))
        kept, first, second = split_by_sizes(inputs, [self.keep, pairs, pairs], self.axis)
        return ops.concatenate([kept, self._lengths(first, second)], self.axis)

    def _lengths(self, first: Tensor, second: Tensor) -> Tensor:
        first = at_least_float32(first)
        second = at_least_float32(second)
        return ops.cast(ops.sqrt(first * first + second * second + FLOOR), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = list(input_shape)
        shape[self.axis] = self.keep + self._pairs(input_shape)
        return tuple(shape)
