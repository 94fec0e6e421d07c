"""The steps that keep a vector's length and drop its direction, or its order."""

import math

import numpy as np

from keras_lipconv.certification.local.operators import Gather, Operator, Windows
from keras_lipconv.certification.local.operators.base import Constant
from keras_lipconv.certification.local.steps.base import Bend, Floor, Rows, Step, Worst, dot
from keras_lipconv.certification.local.steps.straight import Affine, Move
from keras_lipconv.utils.aliases import Shape


class Lengths(Bend):
    """Replaces groups of values by their lengths. With groups of one value, that is `abs`.

    A row is made of blocks. Each has `kept` values that pass unchanged, then the first members of
    all its groups, then their second members, and so on.

    Args:
        members: The size of a group.
        groups: How many a block has.
        kept: See above.
        lift: A constant under the root.
    """

    def __init__(self, members: int, groups: int = 1, kept: int = 0, lift: float = 0.0):
        self._members = members
        self._groups = groups
        self._kept = kept
        self._lift = lift

    def _parts(self, x: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return by block the kept values, the members of the groups, and their lengths."""
        blocks = x.reshape(len(x), -1, self._kept + self._members * self._groups)
        members = blocks[..., self._kept :].reshape(len(x), -1, self._members, self._groups)
        squares = np.einsum("rbmg,rbmg->rbg", members, members)
        return blocks[..., : self._kept], members, np.sqrt(squares + self._lift)

    def _slopes(self, floor: Floor) -> tuple[np.ndarray, np.ndarray]:
        """Return by block the slopes of the kept values, and of the lengths."""
        blocks = floor.slope.reshape(len(floor.slope), -1, self._kept + self._groups)
        return blocks[..., : self._kept], blocks[..., self._kept :]

    def value(self, x: Rows) -> Rows:
        kept, _, lengths = self._parts(x)
        return _joined(kept, lengths)

    def back(self, x: Rows, floor: Floor, added: Rows) -> tuple[Rows, Rows, Worst]:
        kept, members, lengths = self._parts(x)
        of_kept, of_lengths = self._slopes(floor)
        size = np.maximum(of_lengths, -(floor.curvature + added)[..., None] * lengths)
        growth = (size - of_lengths) / added[..., None]
        # A group whose squares underflow has no sure length. Like zeros, it gets no slope.
        has_direction = lengths > np.sqrt(np.finfo(x.dtype).tiny)
        ratio = size / np.where(has_direction, lengths, np.inf)
        along = (members * ratio[:, :, None]).reshape(*lengths.shape[:2], -1)
        worst = Worst(dot(growth, 2 * lengths + growth), _joined(np.zeros_like(kept), growth))
        return _joined(of_kept, along), -added * dot(growth, growth) / 2, worst

    def shift(self, x: Rows, floor: Floor, added: Rows) -> Rows:
        kept, _, lengths = self._parts(x)
        _, of_lengths = self._slopes(floor)
        reached = of_lengths / -(floor.curvature + added)[..., None]
        return _joined(np.zeros_like(kept), np.maximum(reached - lengths, 0))


def _joined(first: np.ndarray, second: np.ndarray) -> Rows:
    return np.concatenate([first, second], axis=-1).reshape(len(first), -1)


class Sort(Bend):
    """Sorts each run of this many values, smallest first."""

    def __init__(self, size: int):
        self._size = size

    def _runs(self, x: Rows) -> np.ndarray:
        return x.reshape(len(x), -1, self._size)

    def value(self, x: Rows) -> Rows:
        return np.sort(self._runs(x)).reshape(x.shape)

    def _correction(self, ordered: np.ndarray, floor: Floor, added: Rows) -> np.ndarray:
        """Return what the slope needs for slope + curvature * ordered to rise along each run."""
        wanted = self._runs(floor.slope) + (floor.curvature + added)[..., None] * ordered
        above = np.maximum.accumulate(wanted, axis=-1)
        below = np.minimum.accumulate(wanted[..., ::-1], axis=-1)[..., ::-1]
        return (above + below) / 2 - wanted

    def back(self, x: Rows, floor: Floor, added: Rows) -> tuple[Rows, Rows, Worst]:
        runs = self._runs(x)
        order = np.argsort(runs)
        ordered = np.take_along_axis(runs, order, axis=-1)
        correction = self._correction(ordered, floor, added)
        slope = np.empty_like(runs)
        np.put_along_axis(slope, order, self._runs(floor.slope) + correction, axis=-1)
        moved = correction / added[..., None]
        centred = ordered - ordered.mean(-1, keepdims=True)
        worst = Worst(dot(moved, 2 * centred + moved), moved.reshape(x.shape))
        return slope.reshape(x.shape), -added * dot(moved, moved) / 2, worst

    def shift(self, x: Rows, floor: Floor, added: Rows) -> Rows:
        correction = self._correction(np.sort(self._runs(x)), floor, added)
        return correction.reshape(x.shape) / (floor.curvature + added)


class _Turn(Operator):
    """Turns the pairs (i, i + half) of each block, with a sine and a cosine for each pair."""

    def __init__(self, sines: np.ndarray, cosines: np.ndarray):
        self._sines = Constant(sines)
        self._cosines = Constant(cosines)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        sines = self._sines.like(rows)
        cosines = self._cosines.like(rows)
        first, second = np.split(rows.reshape(len(rows), -1, 2 * len(sines)), 2, axis=-1)
        return _joined(first * cosines + second * sines, first * sines - second * cosines)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return self(rows)  # It is a reflection, and so also its own inverse.


def values_after(axis: int, shape: Shape) -> int:
    """Return how many values of a flat row lie between two neighbours along an axis."""
    return math.prod(shape[axis % len(shape) + 1 :])


def fold(angles: np.ndarray, axis: int, shape: Shape) -> list[Step]:
    """Return the steps that fold each pair of channels (i, i + half) across a line."""
    halves = np.repeat(angles / 2, values_after(axis, shape))
    turn = Affine(_Turn(np.sin(halves), np.cos(halves)), 1.0)
    return [turn, Lengths(1, len(halves), kept=len(halves)), turn]


def sort_along(axis: int, shape: Shape, size: int) -> list[Step]:
    """Return the steps that sort each run of this many neighbours along an axis."""
    lines = Windows.along([axis], shape)
    back = Gather(np.argsort(lines.indices), lines.size)
    return [Move(lines), Sort(size), Move(back)]


def extremes(windows: Windows, is_maximum: bool) -> list[Step]:
    """Return the steps that take the largest value of each window, or the smallest."""
    count, size = windows.table.shape
    place = size - 1 if is_maximum else 0
    picked = Gather(np.arange(count) * size + place, count * size)
    return [Move(windows), Sort(size), Move(picked)]


def norms(windows: Windows) -> list[Step]:
    """Return the steps that take the length of each window."""
    return [Move(windows), Lengths(windows.table.shape[1])]
