"""Padding and cropping, in any number of dimensions."""

import itertools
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
    # An amount is a tensor where the size is not known yet.
    if all(isinstance(amount, int) and amount == 0 for amount in itertools.chain(*amounts)):
        return x
    return ops.pad(x, [[0, 0], *map(list, amounts), [0, 0]])


def crop_sides(x: Tensor, amounts: Amounts) -> Tensor:
    """Take (before, after) places off each spatial axis."""
    if not np.any(amounts):
        return x
    kept = [slice(before, -after or None) for before, after in amounts]
    return x[(slice(None), *kept)]


def halves(total: Tensor) -> Pair:
    """Return an amount as (before, after), with the odd one after."""
    return total // 2, total - total // 2


def same_padding(size: Tensor, span: int, stride: int) -> Pair:
    """Return the (before, after) amounts of `Conv2D`'s "same", for a kernel `span` wide."""
    if stride == 1:
        return halves(span - 1)
    total = span - 1 - (size - 1) % stride
    if isinstance(total, int):
        return halves(max(total, 0))
    return halves(ops.maximum(total, 0))


def pad_for_conv(x: Tensor, spans: Shape, strides: Shape, padding: str) -> Tensor:
    """Pad `x` so that a "valid" convolution of it is the one with `padding`."""
    if padding == "valid":
        return x
    if padding == "causal":
        return pad_sides(x, tuple((span - 1, 0) for span in spans))
    amounts = tuple(map(same_padding, ops.shape(x)[1:-1], spans, strides))
    if padding == "same":
        return pad_sides(x, amounts)
    for axis, (before, after) in enumerate(amounts, 1):
        x = _wrap(x, axis, before, after)
    return x


def kernel_spans(kernel_size: Shape, dilation_rate: Shape) -> Shape:
    """Return the sides that a dilated kernel covers."""
    return tuple(
        (side - 1) * rate + 1 for side, rate in zip(kernel_size, dilation_rate, strict=True)
    )


def torus_size(image_size: Shape, kernel_size: Shape, padding: str) -> Shape:
    """Return the size at which `on_torus` applies its function."""
    if padding == "circular":
        return image_size
    return tuple(size + span - 1 for size, span in zip(image_size, kernel_size, strict=True))


def on_torus(
    circular: Callable[[Tensor], Tensor], x: Tensor, kernel_size: Shape, padding: str
) -> Tensor:
    """Give a circular convolution another padding: add a border of zeros, apply it, and crop."""
    if padding == "circular":
        return circular(x)
    border = tuple(halves(span - 1) for span in kernel_size)
    outputs = circular(pad_sides(x, border))
    if padding == "valid":  # Also drop the places at which the kernel would reach the border.
        return crop_sides(outputs, tuple((2 * before, 2 * after) for before, after in border))
    return crop_sides(outputs, border)


def _wrap(x: Tensor, axis: int, before: Tensor, after: Tensor) -> Tensor:
    """Pad an axis with the values from its other end."""
    size = ops.shape(x)[axis]
    if not isinstance(size, int) or max(before, after) > size:
        return ops.take(x, ops.arange(-before, size + after, dtype="int32") % size, axis=axis)
    if not before and not after:
        return x
    if before and after and before + after < size:  # A slice's gradient would be as large as x.
        start, middle, end = split_by_sizes(x, (after, size - before - after, before), axis)
        return ops.concatenate([end, start, middle, end, start], axis)
    earlier_axes = (slice(None),) * axis
    pieces = [x]
    if before:
        pieces.insert(0, x[(*earlier_axes, slice(size - before, size))])
    if after:
        pieces.append(x[(*earlier_axes, slice(0, after))])
    return ops.concatenate(pieces, axis)
