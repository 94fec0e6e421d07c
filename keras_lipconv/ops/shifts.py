"""A mix of the channels, a shift of some of them, and a second mix, in any number of dimensions."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_lipconv.ops.batch_slices import batch_slices, map_slices
from keras_lipconv.ops.devices import is_tensorflow_cpu
from keras_lipconv.ops.padding import Amounts, crop_sides
from keras_lipconv.ops.permutation import permute
from keras_lipconv.ops.tensors import mix_channels, split_by_sizes
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

# A gather of shorter runs of channels is no faster than to cut the groups apart and join them.
_MIN_GATHERED_CHANNELS = 4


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
    still, *groups = split_by_sizes(x, shift.sizes, -1)
    moved = [
        _moved(group, 1 + move.axis, move.offset, shift.wraps)
        for group, move in zip(groups, shift.moves, strict=True)
    ]
    return crop_sides(ops.concatenate([still, *moved], -1), shift.cropped)


@fused_on_jax(4, 5)
def shift_conv(
    x: Tensor,
    first: Tensor | None,
    second: Tensor,
    bias: Tensor | None,
    shift: Shift,
    training: bool,
) -> Tensor:
    """Return `shift_channels(x @ first, shift) @ second + bias`. `None` leaves a step out.

    Example:
        >>> import numpy as np
        >>> x = ops.convert_to_tensor(np.array([[[1, 10], [2, 20], [3, 30]]], "float32"))
        >>> shift = shift_of(2, (3,), (1,), "same")
        >>> y = shift_conv(x, None, ops.eye(2), None, shift, False)
        >>> ops.convert_to_numpy(y).tolist()
        [[[1.0, 0.0], [2.0, 10.0], [3.0, 20.0]]]
    """
    size = tuple(x.shape[1:-1])
    move: Callable[[Tensor], Tensor] = functools.partial(shift_channels, shift=shift)
    # Only in training, since an exported file would hold the indices.
    if training and _gather_pays(size, shift):
        move = _as_one_gather(size, shift)

    def convolve(part: Tensor) -> Tensor:
        if first is not None:
            part = mix_channels(part, first)
        part = mix_channels(move(part), second)
        if bias is None:
            return part
        return part + bias

    places = math.prod(side or 1 for side in size)
    return map_slices(convolve, batch_slices(x, places * sum(shift.sizes)))


def _gather_pays(size: Shape, shift: Shift) -> bool:
    is_known_permutation = shift.wraps and bool(shift.moves) and None not in size
    has_long_runs = math.gcd(*shift.sizes) >= _MIN_GATHERED_CHANNELS
    return is_known_permutation and has_long_runs and is_tensorflow_cpu()


def _as_one_gather(size: Shape, shift: Shift) -> Callable[[Tensor], Tensor]:
    """Return a shift that wraps as a permutation of runs of channels, which takes a single pass."""
    channels = sum(shift.sizes)
    run = math.gcd(*shift.sizes)
    runs = np.arange(math.prod(size) * channels // run, dtype="int32").reshape(*size, -1)
    still, *groups = np.split(runs, np.cumsum(shift.sizes[:-1]) // run, -1)
    moved = [
        np.roll(group, -move.offset, move.axis)
        for group, move in zip(groups, shift.moves, strict=True)
    ]
    sources = np.concatenate([still, *moved], -1).ravel()
    order = ops.convert_to_tensor(sources)
    inverse = ops.convert_to_tensor(np.argsort(sources), "int32")

    def gathered(x: Tensor) -> Tensor:
        in_runs = ops.reshape(x, (-1, len(sources), run))
        return ops.reshape(permute(in_runs, order, inverse), (-1, *size, channels))

    return gathered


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
