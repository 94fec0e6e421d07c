"""The start of a skip connection that stays 1-Lipschitz."""

import itertools
from collections.abc import Sequence
from typing import Any

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.ops.tensors import split_by_sizes
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class ChannelSplit(VersionedLayer):
    """Splits the channels into parts, which Keras's `Concatenate` joins again.

    The parts share no value, so the whole has the largest of its branches' bounds. Sending one
    tensor down two branches would cost a factor of the root of 2.

    Args:
        parts: Their number, for equal parts, or the channels of each.
        axis: The channel axis.

    Example:
        >>> import keras
        >>> from keras_lipconv import COCKConv2D, lipschitz_bound
        >>> x = keras.Input((None, None, 8))
        >>> skip, rest = ChannelSplit()(x)
        >>> y = keras.layers.Concatenate()([skip, COCKConv2D(4)(rest)])
        >>> round(lipschitz_bound(keras.Model(x, y)), 3)
        1.0
    """

    _saved = ("parts", "axis")

    def __init__(self, parts: int | Sequence[int] = 2, axis: int = -1, **kwargs: Any):
        super().__init__(**kwargs)
        self.parts: Any = tuple(parts) if isinstance(parts, Sequence) else parts
        if isinstance(parts, Sequence):
            arguments.per_axis("parts", parts, max(len(parts), 2))
        else:
            arguments.integer("parts", parts, 2)
        self.axis = arguments.integer("axis", axis, -5, 5)

    def _sizes(self, shape: Shape) -> list[int]:
        if not -len(shape) < self.axis < len(shape) or not self.axis:
            raise arguments.invalid("axis", f"an axis of one sample of {tuple(shape)}", self.axis)
        channels, equal = shape[self.axis] or 0, isinstance(self.parts, int)
        sizes = [channels // self.parts] * self.parts if equal else list(self.parts)
        if not channels or sum(sizes) != channels:
            raise arguments.invalid("parts", f"a split of the {channels} channels", self.parts)
        return sizes

    def call(self, inputs: Tensor) -> list[Tensor]:
        return split_by_sizes(inputs, self._sizes(inputs.shape), self.axis)

    def compute_output_shape(self, input_shape: Shape) -> list[Shape]:
        sizes, axis = self._sizes(input_shape), self.axis % len(input_shape)
        return [(*input_shape[:axis], size, *input_shape[axis + 1 :]) for size in sizes]

    def freeze(self, input_shape: Shape, **options: Any) -> list[Any]:
        ends = [0, *itertools.accumulate(self._sizes(input_shape))]
        before, name = [[None] * 3] * (self.axis % len(input_shape)), options.pop("name")
        keys = ({"key": [*before, [*pair, None]]} for pair in itertools.pairwise(ends))
        return [
            (TracedOp("get_item", key, name=f"{name}_part_{number}", **options), [], (0,))
            for number, key in enumerate(keys)
        ]

    def frozen_outputs(self, outputs: list[Tensor]) -> Any:
        return outputs
