"""Padding and cropping, in any number of dimensions."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from keras import ops

from keras_lipconv.ops.tensors import split_by_sizes
from keras_lipconv.utils.aliases import Pair, Shape, Tensor

# How much to add or drop (before, after) along each spatial axis.
Amounts: TypeAlias = tuple[Pair, ...]

PADDINGS = ("circular", "same", "valid")


def pad_sides(x: Tensor, amounts: Amounts) -> Tensor:
    """Pad each spatial axis with (before, after) zeros."""
    if all(isinstance(amount, int) and amount == 0 for pair in amounts for amount in pair):
        return x
    return ops.pad(x, [[0, 0], *map(list, amounts), [0, 0]])


def crop_sides(x: Tensor, amounts: Amounts) -> Tensor:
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
