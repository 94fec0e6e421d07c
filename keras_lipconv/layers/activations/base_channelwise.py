"""What the layers that act along one channel axis share."""

from typing import Any, Self

from keras import ops

from keras_lipconv.layers.base import VersionedLayer
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class ChannelwiseLayer(VersionedLayer):
    """A layer that works along `axis`, at each place on its own. It passes a Keras mask on."""

    _saved = ("axis",)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Given the class as its `activation`, a stock layer calls it on a tensor.
        if args and len(getattr(args[0], "shape", ())):
            arguments.activation(cls)
        return super().__new__(cls, *args, **kwargs)

    def __init__(self, axis: int = -1, **kwargs: Any):
        super().__init__(**kwargs)
        self.axis = axis
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        # A mask has an entry for each place on all axes but the last, so work along one of those
        # mixes masked values with the others. Keras then warns that the mask is lost.
        self.supports_masking = self.axis in (-1, len(input_shape) - 1)

    def _channels(self, input_shape: Shape, group_size: int = 1) -> int:
        """Return the size of `axis`, or raise unless it holds whole groups of this size."""
        size = None
        if 0 < abs(self.axis) < len(input_shape):
            size = input_shape[self.axis]
        if size is None or size % group_size:
            raise ValueError(
                f"{type(self).__name__} needs a channel axis whose size is a known multiple of "
                f"{group_size}. Received: input_shape={tuple(input_shape)}, axis={self.axis}"
            )
        return int(size)

    def _along_channels(self, vector: Tensor, inputs: Tensor) -> Tensor:
        """Shape one value per channel to broadcast against `inputs`, in the compute dtype."""
        shape = [1] * len(inputs.shape)
        shape[self.axis] = -1
        from_channels_on = shape[self.axis :]
        return ops.cast(ops.reshape(vector, from_channels_on), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)
