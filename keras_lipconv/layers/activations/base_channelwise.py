"""What the layers that act along one channel axis share."""

from typing import Any

from keras import ops

from keras_lipconv.layers.base import VersionedLayer
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class ChannelwiseLayer(VersionedLayer):
    """A layer that works along `axis` and keeps the shape."""

    _saved = ("axis",)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Given the class as its `activation`, a stock layer calls it on a tensor.
        if args and len(getattr(args[0], "shape", ())):
            arguments.activation(cls)
        return super().__new__(cls, *args, **kwargs)

    def __init__(self, axis: int = -1, **kwargs: Any):
        super().__init__(**kwargs)
        self.axis = axis

    def _groups(self, input_shape: Shape, group_size: int) -> int:
        """Return the number of groups of channels, or raise if `axis` has no whole number."""
        size = input_shape[self.axis] if 0 < abs(self.axis) < len(input_shape) else None
        if size is None or size % group_size:
            raise ValueError(
                f"{type(self).__name__} needs a channel axis whose size is a known multiple of "
                f"{group_size}. Received: input_shape={tuple(input_shape)}, axis={self.axis}"
            )
        return int(size // group_size)

    def _along_channels(self, vector: Tensor, inputs: Tensor) -> Tensor:
        """Shape one value per channel to broadcast against `inputs`, in the compute dtype."""
        after = len(inputs.shape) - 1 - self.axis % len(inputs.shape)
        return ops.cast(ops.reshape(vector, (-1, *[1] * after)), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)
