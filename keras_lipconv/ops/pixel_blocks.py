"""Moving blocks of pixels into the channels and back, in any number of dimensions."""

import math

from keras import ops

from keras_lipconv.ops.padding import pad_sides
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor


@fused_on_jax(1, 2)
def _space_to_depth(x: Tensor, block: Shape, groups: int) -> Tensor:
    _, *sizes, channels = ops.shape(x)
    x = pad_sides(x, tuple((0, -size % side) for size, side in zip(sizes, block, strict=True)))
    sizes = [-(-size // side) for size, side in zip(sizes, block, strict=True)]
    # One axis at a time, from the last but one, which keeps the tensors' rank at 4.
    run = block[-1] * channels  # The values of a block that lie side by side so far.
    for axis in reversed(range(len(block) - 1)):
        if block[axis] > 1:
            x = ops.reshape(x, (-1, block[axis], math.prod(sizes[axis + 1 :]), run))
            x = ops.transpose(x, (0, 2, 1, 3))
            run = run * block[axis]
    if groups > 1:
        x = ops.reshape(x, (-1, math.prod(block), groups, channels // groups))
        x = ops.transpose(x, (0, 2, 1, 3))
    return ops.reshape(x, (-1, *sizes, run))


def space_to_depth(x: Tensor, block: Shape, groups: int = 1) -> Tensor:
    """Move each block of pixels into the channels, after padding the far sides with zeros.

    The channels come out ordered by (group, place in the block, channel in the group).
    """
    if max(block) == 1:
        return x
    return _space_to_depth(x, block, groups)


@fused_on_jax(1, 2)
def depth_to_space(x: Tensor, block: Shape, groups: int) -> Tensor:
    """Undo `space_to_depth`."""
    _, *sizes, run = ops.shape(x)
    channels = run // math.prod(block)
    if groups > 1:
        x = ops.reshape(x, (-1, groups, math.prod(block), channels // groups))
        x = ops.transpose(x, (0, 2, 1, 3))
    for axis in range(len(block) - 1):
        if block[axis] > 1:
            run //= block[axis]
            x = ops.reshape(x, (-1, math.prod(sizes[axis + 1 :]), block[axis], run))
            x = ops.transpose(x, (0, 2, 1, 3))
    sizes = [size * side for size, side in zip(sizes, block, strict=True)]
    return ops.reshape(x, (-1, *sizes, channels))
