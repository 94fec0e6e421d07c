"""Padding, space-to-depth, and convolution with circular padding, in any number of dimensions."""

import functools
import math
from collections.abc import Callable

import numpy as np
from keras import ops

from keras_lipconv.ops.tensors import constant_like, split_by_sizes
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

PADDINGS = ("circular", "same", "valid")


def zero_pad(x: Tensor, rows: Shape, columns: Shape) -> Tensor:
    """Pad each image axis with (before, after) zeros."""
    return pad_sides(x, (rows, columns))


def pad_sides(x: Tensor, amounts: Shape) -> Tensor:
    """Pad each spatial axis with (before, after) zeros."""
    if all(isinstance(amount, int) and amount == 0 for pair in amounts for amount in pair):
        return x
    return ops.pad(x, [[0, 0], *map(list, amounts), [0, 0]])


def crop_sides(x: Tensor, amounts: Shape) -> Tensor:
    """Take (before, after) places off each spatial axis."""
    if not np.any(amounts):
        return x
    return x[(slice(None), *(slice(before, -after or None) for before, after in amounts))]


def halves(total: Tensor) -> Shape:
    """Return an amount as (before, after), with the odd one after."""
    return total // 2, total - total // 2


def same_padding(size: Tensor, span: int, stride: int) -> Shape:
    """Return the (before, after) amounts of `Conv2D`'s "same", for a kernel `span` wide."""
    total = span - 1 if stride == 1 else span - 1 - (size - 1) % stride
    return halves(max(total, 0) if isinstance(total, int) else ops.maximum(total, 0))


def pad_for_conv(x: Tensor, spans: Shape, strides: Shape, padding: str) -> Tensor:
    """Pad `x` so that a "valid" convolution of it is the one with `padding`."""
    if padding == "valid":
        return x
    if padding == "causal":
        return pad_sides(x, tuple((span - 1, 0) for span in spans))
    amounts = tuple(map(same_padding, ops.shape(x)[1:-1], spans, strides))
    if padding == "same":
        return pad_sides(x, amounts)
    for axis, amount in enumerate(amounts, 1):
        x = _wrap(x, axis, *amount)
    return x


def kernel_spans(kernel_size: Shape, dilation_rate: Shape) -> Shape:
    """Return the sides that a dilated kernel covers."""
    return tuple((s - 1) * d + 1 for s, d in zip(kernel_size, dilation_rate, strict=True))


def _move_taps(kernel: Tensor, matrices: list[np.ndarray]) -> Tensor:
    """Apply one matrix along each spatial axis of a kernel."""
    matrix = functools.reduce(np.kron, matrices)
    moved = constant_like(matrix, kernel) @ ops.reshape(kernel, (matrix.shape[1], -1))
    return ops.reshape(moved, (*map(len, matrices), *kernel.shape[-2:]))


def fold_onto_torus(kernel: Tensor, image_size: Shape) -> Tensor:
    """Sum the taps of a circular, undilated kernel that meet the same pixel of a small image."""
    taps = tuple(kernel.shape[:-2])
    sides = [
        min(count, size) if isinstance(size, int) else count
        for count, size in zip(taps, image_size, strict=True)
    ]
    if tuple(sides) == taps:
        return kernel
    matrices = [
        np.eye(side)[:, (np.arange(count) - (count - 1) // 2 + (side - 1) // 2) % side]
        for side, count in zip(sides, taps, strict=True)
    ]
    return _move_taps(kernel, matrices)


def for_strides(kernel: Tensor, strides: Shape, dilation_rate: Shape) -> tuple[Tensor, Shape]:
    """Return a kernel and its dilation, written out as zeros if there is a stride as well."""
    if max(strides) == 1 or max(dilation_rate) == 1:  # Keras takes only one of the two.
        return kernel, dilation_rate
    spans = kernel_spans(kernel.shape[:-2], dilation_rate)
    matrices = [np.eye(span)[:, ::rate] for span, rate in zip(spans, dilation_rate, strict=True)]
    return _move_taps(kernel, matrices), (1,) * len(spans)


@fused_on_jax(2, 3, 4)
def conv(x: Tensor, kernel: Tensor, strides: Shape, padding: str, dilation_rate: Shape) -> Tensor:
    """Convolve as Keras's layers do, with "circular" as one more padding."""
    kernel, dilation_rate = for_strides(kernel, strides, dilation_rate)
    if padding == "circular" and max(*strides, *dilation_rate) == 1:
        kernel = fold_onto_torus(kernel, tuple(x.shape[1:-1]))
    if padding in ("circular", "causal"):
        x = pad_for_conv(x, kernel_spans(kernel.shape[:-2], dilation_rate), strides, padding)
        padding = "valid"
    return ops.conv(x, kernel, strides, padding, "channels_last", dilation_rate)


conv2d = conv


def torus_size(image_size: Shape, kernel_size: Shape, padding: str) -> Shape:
    """Return the size at which `on_torus` applies its function."""
    if padding == "circular":
        return image_size
    return tuple(n + span - 1 for n, span in zip(image_size, kernel_size, strict=True))


def on_torus(
    circular: Callable[[Tensor], Tensor], x: Tensor, kernel_size: Shape, padding: str
) -> Tensor:
    """Give a circular convolution another padding: add a border of zeros, apply it, and crop."""
    if padding == "circular":
        return circular(x)
    border = tuple(halves(span - 1) for span in kernel_size)
    times = 2 if padding == "valid" else 1
    return crop_sides(
        circular(pad_sides(x, border)), tuple((times * a, times * b) for a, b in border)
    )


@fused_on_jax(1, 2)
def _space_to_depth(x: Tensor, block: Shape, groups: int) -> Tensor:
    _, *sizes, channels = ops.shape(x)
    x = pad_sides(x, tuple((0, -n % b) for n, b in zip(sizes, block, strict=True)))
    sizes = [-(-n // b) for n, b in zip(sizes, block, strict=True)]
    # One axis at a time, from the last but one, which keeps the tensors' rank at 4.
    run = block[-1] * channels
    for axis in range(len(block) - 2, -1, -1):
        if block[axis] > 1:
            x = ops.reshape(x, (-1, block[axis], math.prod(sizes[axis + 1 :]), run))
            x, run = ops.transpose(x, (0, 2, 1, 3)), run * block[axis]
    if groups > 1:
        x = ops.reshape(x, (-1, math.prod(block), groups, channels // groups))
        x = ops.transpose(x, (0, 2, 1, 3))
    return ops.reshape(x, (-1, *sizes, run))


def space_to_depth(x: Tensor, block: Shape, groups: int = 1) -> Tensor:
    """Move each block of pixels into the channels, after padding the far sides with zeros.

    The channels come out ordered by (group, place in the block, channel in the group).
    """
    return x if max(block) == 1 else _space_to_depth(x, block, groups)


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
    return ops.reshape(x, (-1, *(n * b for n, b in zip(sizes, block, strict=True)), channels))


def _wrap(x: Tensor, axis: int, before: Tensor, after: Tensor) -> Tensor:
    size = ops.shape(x)[axis]
    if not isinstance(size, int) or max(before, after) > size:
        return ops.take(x, ops.arange(-before, size + after, dtype="int32") % size, axis=axis)
    if before and after and before + after < size:  # A slice's gradient would be as large as x.
        start, middle, end = split_by_sizes(x, (after, size - before - after, before), axis)
        return ops.concatenate([end, start, middle, end, start], axis)
    skipped = (slice(None),) * axis
    head = [x[(*skipped, slice(size - before, size))]] if before else []
    tail = [x[(*skipped, slice(0, after))]] if after else []
    return ops.concatenate([*head, x, *tail], axis) if head or tail else x
