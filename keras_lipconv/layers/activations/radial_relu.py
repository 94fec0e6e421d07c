"""The COCK paper's r-ReLU."""

from typing import Any

from keras import ops

from keras_lipconv.layers.activations.base_channelwise import ChannelwiseLayer
from keras_lipconv.layers.base import register
from keras_lipconv.ops.tensors import at_least_float32, safe_sqrt
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class RadialReLU(ChannelwiseLayer):
    """r-ReLU(x) = max(|x| - r, 0): the distance to a ball, as one channel. It is 1-Lipschitz.

    Args:
        radius: r.
        axis: The axis over which the L2 norm is taken.

    Example:
        >>> import numpy as np
        >>> ops.convert_to_numpy(RadialReLU(1.0)(np.array([[3.0, 4.0]]))).tolist()
        [[4.0]]
    """

    _saved = ("radius",)

    def __init__(self, radius: float = 1.0, axis: int = -1, **kwargs: Any):
        super().__init__(axis, **kwargs)
        self.radius = arguments.number("radius", radius)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._channels(input_shape)

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        squares = ops.square(at_least_float32(inputs))
        norms = safe_sqrt(ops.sum(squares, self.axis, keepdims=True))
        return ops.cast(ops.relu(norms - self.radius), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = list(input_shape)
        shape[self.axis] = 1
        return tuple(shape)
