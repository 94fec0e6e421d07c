"""Applying a plan's stages, from images to their Fourier coefficients and back.

The coefficients have the batch next to the channels. Each stage is then a few large products, and
a run of frequencies is one block of memory.
"""

import math

from keras import ops

from keras_lipconv.ops.bands.plan import BandPlan
from keras_lipconv.ops.tensors import constant_like
from keras_lipconv.utils.aliases import Tensor


class Transform:
    """The transform of images like `images`, with any batch size and any number of channels."""

    def __init__(self, plan: BandPlan, images: Tensor):
        self._size = tuple(images.shape[1:-1])
        self._spacings = plan.spacings
        self._there = [constant_like(stage, images) for stage in plan.stages]
        self._back = [constant_like(stage.swapaxes(-1, -2).copy(), images) for stage in plan.stages]

    def analyse(self, x: Tensor) -> Tensor:
        """Transform images, and return (coefficients, batch, channels)."""
        count = math.prod(self._size)
        channels = x.shape[-1]
        x = _swap_first_axes(ops.reshape(x, (-1, count, channels)))
        for stage, spacing in zip(self._there, self._spacings, strict=True):
            x, count = _apply_stage(stage, x, count, spacing)
        return ops.reshape(x, (count, -1, channels))

    def synthesise(self, y: Tensor) -> Tensor:
        """Undo `analyse`."""
        count, _, channels = y.shape
        for stage, spacing in zip(self._back[::-1], self._spacings[::-1], strict=True):
            y, count = _apply_stage(stage, y, count, spacing)
        y = _swap_first_axes(ops.reshape(y, (count, -1, channels)))
        return ops.reshape(y, (-1, *self._size, channels))


def _swap_first_axes(x: Tensor) -> Tensor:
    if 1 in tuple(x.shape[:2]):  # Nothing moves, and the caller reshapes it anyway.
        return x
    return ops.transpose(x, (1, 0, 2))


def _apply_stage(stage: Tensor, x: Tensor, count: int, spacing: int) -> tuple[Tensor, int]:
    """Mix those of `count` places that lie `spacing` apart. Also return the new count."""
    *stack, rows, columns = stage.shape
    times = count // (math.prod(stack) * columns * spacing)
    x = ops.reshape(x, (times, *stack, columns, -1))  # LiteRT needs the first axis even if 1.
    return stage @ x, count // columns * rows
