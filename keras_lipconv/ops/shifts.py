"""A mix of the channels, a shift of some of them, and a second mix, in any number of dimensions."""

import math
from typing import NamedTuple

import keras
from keras import ops

from keras_lipconv.ops.batch_slices import batch_slices
from keras_lipconv.ops.padding import Amounts, crop_sides
from keras_lipconv.ops.tensors import dtype_of, mix_channels, split_by_sizes, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

# Below this many channels, a pixel's share of a group is too short to be copied quickly.
_WIDE = 64


class Move(NamedTuple):
    """Each place takes the value that lies `offset` further along a spatial axis."""

    axis: int
    offset: int


class Shift(NamedTuple):
    """Which channels move where. The order of the groups is part of the saved format.

    Attributes:
        sizes: The number of channels that stay, and then that of each group that moves.
        moves: One for each of the latter.
        wraps: Whether what leaves at one end enters at the other. If not, zeros enter.
        cropped: The places that are dropped afterwards.
    """

    sizes: Shape
    moves: tuple[Move, ...]
    wraps: bool
    cropped: Amounts


def shift_of(channels: int, kernel_size: Shape, dilation_rate: Shape, padding: str) -> Shift:
    """Share half the channels equally among the kernel's taps that lie on its axes.

    If that leaves a tap no channel, the nearest taps get one each, and at least one channel stays.

    Example:
        >>> shift_of(32, (3, 3), (1, 1), "circular").sizes
        (16, 4, 4, 4, 4)
    """
    moves = []
    cropped = []
    for axis, (side, rate) in enumerate(zip(kernel_size, dilation_rate, strict=True)):
        before = side - 1 if padding == "causal" else (side - 1) // 2
        after = side - 1 - before
        moves += [Move(axis, tap * rate) for tap in range(-before, after + 1) if tap]
        cropped.append((before * rate, after * rate) if padding == "valid" else (0, 0))
    moves.sort(key=lambda move: (abs(move.offset) // dilation_rate[move.axis], move.offset > 0))
    moves = moves[: channels - 1]
    groups = [max(channels // (2 * len(moves)), 1) for _ in moves]
    sizes = (channels - sum(groups), *groups)
    return Shift(sizes, tuple(moves), padding == "circular", tuple(cropped))


def shift_channels(x: Tensor, shift: Shift) -> Tensor:
    """Apply a shift to a batch whose channels lie last."""
    groups = _moved_groups(x, shift, channel_axis=-1, first_spatial_axis=1)
    return crop_sides(ops.concatenate(groups, -1), shift.cropped)


@fused_on_jax(4)
def shift_conv(
    x: Tensor, first: Tensor | None, second: Tensor, bias: Tensor | None, shift: Shift
) -> Tensor:
    """Return `shift_channels(x @ first, shift) @ second + bias`. `None` leaves a step out.

    Example:
        >>> import numpy as np
        >>> x = ops.convert_to_tensor(np.array([[[1, 10], [2, 20], [3, 30]]], "float32"))
        >>> y = shift_conv(x, None, ops.eye(2), None, shift_of(2, (3,), (1,), "same"))
        >>> ops.convert_to_numpy(y).tolist()
        [[[1.0, 0.0], [2.0, 10.0], [3.0, 20.0]]]
    """
    places = math.prod(size or 1 for size in x.shape[1:-1])
    parts = batch_slices(x, places * (sum(shift.sizes) + 1))
    outputs = [_at_once(part, first, second, bias, shift) for part in parts]
    if len(outputs) == 1:
        return outputs[0]
    return ops.concatenate(outputs, 0)


def _at_once(
    x: Tensor, first: Tensor | None, second: Tensor, bias: Tensor | None, shift: Shift
) -> Tensor:
    if first is not None and sum(shift.sizes) < _WIDE:
        return crop_sides(_through_planes(x, first, second, bias, shift), shift.cropped)
    if first is not None:
        x = mix_channels(x, first)
    y = mix_channels(shift_channels(x, shift), second)
    if bias is None:
        return y
    return y + bias


def _through_planes(
    x: Tensor, first: Tensor, second: Tensor, bias: Tensor | None, shift: Shift
) -> Tensor:
    """Hold each channel as one plane between the mixes, so that a shift copies long runs."""
    places = list(ops.shape(x)[:-1])
    if not isinstance(places[0], int) and None not in x.shape[1:]:
        places[0] = -1
    planes = _transposed_product(first, ops.reshape(x, (-1, first.shape[0])), both=True)
    planes = ops.reshape(planes, (first.shape[1], *places))
    groups = _moved_groups(planes, shift, channel_axis=0, first_spatial_axis=2)
    if bias is not None:  # As the weights of a plane of ones, it takes no pass over the outputs.
        groups.append(ops.ones((1, *ops.shape(x)[:-1]), dtype_of(x)))
        second = ops.concatenate([second, bias[None]], 0)
    planes = ops.reshape(ops.concatenate(groups, 0), (second.shape[0], -1))
    y = _transposed_product(planes, second, both=False)
    return ops.reshape(y, (*places, second.shape[1]))


def _transposed_product(left: Tensor, right: Tensor, both: bool) -> Tensor:
    """Return left' right, or left' right' if `both` are to be transposed."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # TensorFlow would carry out a transpose of its own, in the gradient if not before.
        return tf.matmul(left, right, transpose_a=True, transpose_b=both)
    if both:
        right = transposed(right)
    return transposed(left) @ right


def _moved_groups(
    x: Tensor, shift: Shift, channel_axis: int, first_spatial_axis: int
) -> list[Tensor]:
    still, *groups = split_by_sizes(x, shift.sizes, channel_axis)
    moved = [
        _moved(group, first_spatial_axis + move.axis, move.offset, shift.wraps)
        for group, move in zip(groups, shift.moves, strict=True)
    ]
    return [still, *moved]


def _moved(x: Tensor, axis: int, offset: int, wraps: bool) -> Tensor:
    size = ops.shape(x)[axis]  # A tensor, where it is not known yet.
    if wraps:
        cut = offset % size
    else:
        least = min if isinstance(size, int) else ops.minimum
        reach = least(abs(offset), size)
        cut = reach if offset > 0 else size - reach
    start, end = split_by_sizes(x, (cut, size - cut), axis)
    if wraps:
        return ops.concatenate([end, start], axis)
    if offset > 0:
        return ops.concatenate([end, ops.zeros_like(start)], axis)
    return ops.concatenate([ops.zeros_like(end), start], axis)
