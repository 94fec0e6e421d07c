"""Shifts and flips of whole pixels, and changes of colour, that run on any device."""

import functools
from collections.abc import Callable

import keras
from keras import ops

from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Pair, Shape, Tensor

# The most by which saturation, contrast and brightness change, in percent.
COLOR_REACH = (30, 30, 15)


def reach(kind: str, size: Shape) -> Pair:
    """Return the most rows and columns by which this kind of augmentation moves an image."""
    if "crop" in kind:
        return size[0] // 8, size[1] // 8
    if "shift" in kind:
        return size[0] // 16, size[1] // 16
    return 0, 0


def augment(images: Tensor, moves: Tensor, kind: str) -> Tensor:
    """Change channels-last images, each by its row of (rows, columns, 1 to flip) in int32.

    For a kind with colour, the row goes on with the three percentages of `COLOR_REACH`.
    """
    if "color" in kind:
        images = _recolored(images, moves[:, 3:])
    _, height, width, channels = images.shape
    rows = ops.arange(height, dtype="int32") + moves[:, :1]
    columns = ops.arange(width, dtype="int32")
    columns = columns + moves[:, 2:3] * (
        width - 1 - 2 * columns
    )  # A flip takes j to width - 1 - j.
    columns = columns + moves[:, 1:2]

    source_rows = _reflected(rows, height)
    source_columns = _reflected(columns, width)
    first_rows = ops.arange(ops.shape(images)[0], dtype="int32")[:, None] * height
    places = (first_rows + source_rows)[:, :, None] * width + source_columns[:, None, :]
    moved = ops.take(ops.reshape(images, (-1, channels)), places, axis=0)
    if "crop" not in kind:
        return moved
    # A crop has zeros where a shift has the reflection.
    row_inside = ops.equal(source_rows, rows)[:, :, None]
    column_inside = ops.equal(source_columns, columns)[:, None]
    inside = ops.logical_and(row_inside, column_inside)
    return moved * ops.cast(inside[..., None], moved.dtype)


def augment_at_once(images: Tensor, moves: Tensor, kind: str) -> Tensor:
    """Do what `augment` does, with all moves in one pass that XLA compiles."""
    images = ops.convert_to_tensor(images)
    moves = ops.convert_to_tensor(moves)
    if "color" in kind:  # Under XLA this part takes twice as long on a CPU.
        images = _recolored(images, moves[:, 3:])
    compiled = _compiled(kind.removesuffix("_color"), tuple(images.shape[1:]), dtype_of(images))
    return compiled(images, moves)


@functools.cache  # XLA never frees a program, so all runs of a process share one.
def _compiled(kind: str, shape: Shape, dtype: str) -> Callable[[Tensor, Tensor], Tensor]:
    def moved(images: Tensor, moves: Tensor) -> Tensor:
        return augment(images, moves, kind)

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        specs = [tf.TensorSpec((None, *shape), dtype), tf.TensorSpec((None, None), "int32")]
        return tf.function(moved, input_signature=specs, autograph=False, jit_compile=True)
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(moved)
    return moved


def _recolored(images: Tensor, percentages: Tensor) -> Tensor:
    """Change the saturation, the contrast and the brightness of pixels in [0, 1]."""
    channels = images.shape[-1]
    shares = ops.cast(percentages, images.dtype)[:, None] / 100
    saturation, contrast, brightness = ops.split(shares, 3, -1)
    # The three make one affine map of a pixel, and a product is faster than sums over channels.
    identity = ops.eye(channels, dtype=images.dtype)
    matrices = (1 + contrast) * (identity + saturation * (identity - 1 / channels))
    pixels = ops.reshape(images, (-1, images.shape[1] * images.shape[2], channels))
    offsets = brightness - contrast * ops.mean(pixels, (1, 2), keepdims=True)
    return ops.reshape(ops.clip(pixels @ matrices + offsets, 0, 1), ops.shape(images))


def _reflected(index: Tensor, size: int) -> Tensor:
    """Reflect indices that lie outside an axis at its ends."""
    return size - 1 - ops.abs(size - 1 - ops.abs(index))
