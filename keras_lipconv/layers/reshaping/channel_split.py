"""The start of a skip connection that stays 1-Lipschitz."""

import itertools
from collections.abc import Sequence
from typing import Any

from keras_lipconv.layers.base import Step, VersionedLayer, register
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
        self.parts: int | tuple[int, ...]
        if isinstance(parts, Sequence):
            self.parts = arguments.per_axis("parts", parts, max(len(parts), 2))
        else:
            self.parts = arguments.integer("parts", parts, 2)
        self.axis = arguments.integer("axis", axis, -5, 5)
        self._was_given_a_mask = False

    def _sizes(self, shape: Shape) -> list[int]:
        if not 0 < abs(self.axis) < len(shape):
            raise arguments.invalid("axis", f"an axis of one sample of {tuple(shape)}", self.axis)
        channels = shape[self.axis] or 0
        if isinstance(self.parts, int):
            sizes = [channels // self.parts] * self.parts
        else:
            sizes = list(self.parts)
        if not channels or sum(sizes) != channels:
            raise arguments.invalid("parts", f"a split of the {channels} channels", self.parts)
        return sizes

    def _keys(self, shape: Shape) -> list[tuple[slice, ...]]:
        """Return the index that picks each part."""
        earlier_axes = [slice(None)] * (self.axis % len(shape))
        ends = [0, *itertools.accumulate(self._sizes(shape))]
        return [(*earlier_axes, slice(start, stop)) for start, stop in itertools.pairwise(ends)]

    def call(self, inputs: Tensor) -> list[Tensor]:
        return split_by_sizes(inputs, self._sizes(inputs.shape), self.axis)

    def compute_output_shape(self, input_shape: Shape) -> list[Shape]:
        axis = self.axis % len(input_shape)
        sizes = self._sizes(input_shape)
        return [(*input_shape[:axis], size, *input_shape[axis + 1 :]) for size in sizes]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> list[Tensor] | None:
        if previous_mask is None:
            return None
        self._was_given_a_mask = True
        keys = self._keys(inputs.shape)
        mask_has_the_axis = self.axis % len(inputs.shape) < len(previous_mask.shape)
        if mask_has_the_axis:
            return [previous_mask[key] for key in keys]
        return [previous_mask] * len(keys)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step] | None:
        if self._was_given_a_mask:  # Slices would lose it.
            return None
        name = options.pop("name")
        steps: list[Step] = []
        for number, key in enumerate(self._keys(input_shape)):
            slices = [[part.start, part.stop, part.step] for part in key]
            layer = TracedOp("get_item", {"key": slices}, name=f"{name}_part_{number}", **options)
            steps.append((layer, [], (0,)))
        return steps

    def frozen_outputs(self, outputs: list[Tensor]) -> Tensor | list[Tensor]:
        return outputs
