"""A logarithm whose slope is at most 1."""

from typing import Any

from keras import ops

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.ops.tensors import at_least_float32
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class LogCompression(VersionedLayer):
    """sign(x) * knee * log(1 + |x| / knee). Unlike a plain logarithm, it is 1-Lipschitz.

    Args:
        knee: Values well below it pass almost unchanged, and those above it grow as a logarithm.

    Example:
        >>> import numpy as np
        >>> y = LogCompression()(np.array([0.01, -100.0]))
        >>> [round(value, 2) for value in ops.convert_to_numpy(y).tolist()]
        [0.01, -4.62]
    """

    rounding = "local"
    _saved = ("knee",)

    def __init__(self, knee: float = 1.0, **kwargs: Any):
        super().__init__(**kwargs)
        self.supports_masking = True
        self.knee = arguments.number("knee", knee, positive=True)

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        x = at_least_float32(inputs)
        sizes = self.knee * ops.log(1 + ops.abs(x) / self.knee)  # ONNX has no log1p.
        return ops.cast(ops.sign(x) * sizes, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)
