"""Padding, space-to-depth, and convolution with circular padding."""

from collections.abc import Callable

import numpy as np
from keras import ops

from keras_lipconv.ops.tensors import constant_like
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Pair, Shape, Tensor

PADDINGS = ("circular", "same", "valid")


def zero_pad(x: Tensor, rows: Shape, columns: Shape) -> Tensor:
    """Pad each image axis with (before, after) zeros."""
    if all(isinstance(amount, int) and amount == 0 for amount in (*rows, *columns)):
        return x
    return ops.pad(x, [[0, 0], list(rows), list(columns), [0, 0]])


def same_padding(size: Tensor, span: int, stride: int) -> Shape:
    """Return the (before, after) amounts of `Conv2D`'s "same", for a kernel `span` wide."""
    total = span - 1 if stride == 1 else span - 1 - (size - 1) % stride
    total = max(total, 0) if isinstance(total, int) else ops.maximum(total, 0)
    return total // 2, total - total // 2


def pad_for_conv(x: Tensor, spans: Pair, strides: Pair, padding: str) -> Tensor:
    """Pad `x` so that a "valid" convolution of it is the one with `padding`."""
    if padding == "valid":
        return x
    rows, columns = map(same_padding, ops.shape(x)[1:3], spans, strides)
    if padding == "same":
        return zero_pad(x, rows, columns)
    return _wrap(_wrap(x, 1, *rows), 2, *columns)


def kernel_spans(kernel_size: Shape, dilation_rate: Pair) -> Pair:
    """Return the height and width that a dilated kernel covers."""
    rows, columns = ((s - 1) * d + 1 for s, d in zip(kernel_size, dilation_rate, strict=True))
    return rows, columns


def fold_onto_torus(kernel: Tensor, image_size: Shape) -> Tensor:
    """Sum the taps of a circular, undilated kernel that meet the same pixel of a small image."""
    taps = tuple(kernel.shape[:2])
    sides = [
        min(count, size) if isinstance(size, int) else count
        for count, size in zip(taps, image_size, strict=True)
    ]
    if tuple(sides) == taps:
        return kernel
    rows, columns = (
        np.eye(side)[:, (np.arange(count) - (count - 1) // 2 + (side - 1) // 2) % side]
        for side, count in zip(sides, taps, strict=True)
    )
    folded = constant_like(np.kron(rows, columns), kernel) @ ops.reshape(
        kernel, (taps[0] * taps[1], -1)
    )
    return ops.reshape(folded, (*sides, *kernel.shape[2:]))


@fused_on_jax(2, 3, 4)
def conv2d(x: Tensor, kernel: Tensor, strides: Pair, padding: str, dilation_rate: Pair) -> Tensor:
    """Convolve as `Conv2D` does, with "circular" as a third padding."""
    if padding == "circular":
        if strides == dilation_rate == (1, 1):
            kernel = fold_onto_torus(kernel, tuple(x.shape[1:3]))
        x = pad_for_conv(x, kernel_spans(kernel.shape[:2], dilation_rate), strides, padding)
        padding = "valid"
    return ops.conv(x, kernel, strides, padding, "channels_last", dilation_rate)


def torus_size(image_size: Pair, kernel_size: Pair, padding: str) -> Pair:
    """Return the size at which `on_torus` applies its function."""
    if padding == "circular":
        return image_size
    return image_size[0] + kernel_size[0] - 1, image_size[1] + kernel_size[1] - 1


def on_torus(
    circular: Callable[[Tensor], Tensor], x: Tensor, kernel_size: Pair, padding: str
) -> Tensor:
    """Give a circular convolution another padding: add a border of zeros, apply it, and crop."""
    if padding == "circular":
        return circular(x)
    rows, columns = (size // 2 for size in kernel_size)
    y = circular(zero_pad(x, (rows, rows), (columns, columns)))
    if padding == "valid":
        rows, columns = 2 * rows, 2 * columns
    return y[:, rows : y.shape[1] - rows, columns : y.shape[2] - columns]


@fused_on_jax(1)
def space_to_depth(x: Tensor, block: Pair) -> Tensor:
    """Move each block of pixels into the channels, after padding the far sides with zeros."""
    if block == (1, 1):
        return x
    _, height, width, channels = ops.shape(x)
    x = zero_pad(x, (0, -height % block[0]), (0, -width % block[1]))
    height, width = -(-height // block[0]), -(-width // block[1])
    x = ops.reshape(x, (-1, block[0], width, block[1] * channels))
    x = ops.transpose(x, (0, 2, 1, 3))
    return ops.reshape(x, (-1, height, width, block[0] * block[1] * channels))


def _wrap(x: Tensor, axis: int, before: Tensor, after: Tensor) -> Tensor:
    size = ops.shape(x)[axis]
    if not isinstance(size, int) or max(before, after) > size:
        return ops.take(x, ops.arange(-before, size + after, dtype="int32") % size, axis=axis)
    skipped = (slice(None),) * axis
    head = [x[(*skipped, slice(size - before, size))]] if before else []
    tail = [x[(*skipped, slice(0, after))]] if after else []
    return ops.concatenate([*head, x, *tail], axis) if head or tail else x
