"""The step for ReLU, and for any other function of each value that is made of straight pieces."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from keras_lipconv.certification.local.operators.base import Constant
from keras_lipconv.certification.local.steps.base import Bend, Floor, Rows, Worst, total

# One number for all values, or a flat array with one for each.
Numbers: TypeAlias = float | np.ndarray


class _Piece(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    slope: np.ndarray


class _Kink(NamedTuple):
    """A knot, as it is seen from each value.

    Attributes:
        distance: From the value to the knot.
        is_next: Whether no other knot lies between.
        is_ahead: Whether the value is on its left.
        left: The slope on that side.
        right: The slope on the other.
        root_left: The root of the curvature that is to spare on the left.
        root_right: The same on the right.
    """

    distance: Rows
    is_next: Rows
    is_ahead: Rows
    left: np.ndarray
    right: np.ndarray
    root_left: Rows
    root_right: Rows

    @property
    def rise(self) -> Rows:
        """The output's change on the way to the knot."""
        return np.where(self.is_ahead, self.left, self.right) * self.distance


class Piecewise(Bend):
    """A continuous function of each value.

    Args:
        knots: Where its slope changes, in rising order.
        slopes: One more than there are knots.
        at_zero: Its value at 0.
    """

    def __init__(self, knots: Sequence[Numbers], slopes: Sequence[Numbers], at_zero: Numbers = 0.0):
        self._edges = [Constant(np.array(edge)) for edge in (-np.inf, *knots, np.inf)]
        self._slopes = [Constant(np.array(slope)) for slope in slopes]
        self._at_zero = Constant(np.array(at_zero))
        self.bound = max(float(np.max(np.abs(slope))) for slope in slopes)

    def _pieces(self, x: Rows) -> list[_Piece]:
        edges = [edge.like(x) for edge in self._edges]
        slopes = [slope.like(x) for slope in self._slopes]
        return list(map(_Piece, edges, edges[1:], slopes))

    def _spare(self, slope: np.ndarray, floor: Floor, added: Rows) -> Rows:
        """Return the input's curvature, less what the output's takes on a piece of this slope."""
        return added + floor.curvature * np.maximum(self.bound * self.bound - slope * slope, 0)

    def value(self, x: Rows) -> Rows:
        return self._at_zero.like(x) + _rise(self._pieces(x), x)

    def back(self, x: Rows, floor: Floor, added: Rows) -> tuple[Rows, Rows, Worst]:
        slope, worst = self._best_slope(x, floor, added)
        return slope, self.offset(x, floor, added, slope), worst

    def offset(self, x: Rows, floor: Floor, added: Rows, slope: Rows) -> Rows:
        """Return the offset for any slope of the input: the least of a parabola on each piece."""
        curvature = floor.curvature * (self.bound * self.bound) + added
        pieces = [_Piece(low - x, high - x, own) for low, high, own in self._pieces(x)]
        least = np.zeros_like(x)
        for piece in pieces:
            nearest = np.clip(0, piece.low, piece.high)
            rise = _rise(pieces, nearest)
            there = rise * (floor.slope - floor.curvature / 2 * rise)
            there += nearest * (curvature / 2 * nearest - slope)
            tilt = (floor.slope - floor.curvature * rise) * piece.slope
            tilt += curvature * nearest - slope
            spare = self._spare(piece.slope, floor, added)
            further = np.clip(-tilt / spare, piece.low - nearest, piece.high - nearest)
            least = np.minimum(least, there + further * (tilt + spare / 2 * further))
        return total(least)

    def _kinks(self, x: Rows, floor: Floor, added: Rows) -> Iterator[_Kink]:
        for left, right in itertools.pairwise(self._pieces(x)):
            distance = left.high - x
            yield _Kink(
                distance=distance,
                is_next=(x > left.low) & (x <= right.high),
                is_ahead=distance >= 0,
                left=left.slope,
                right=right.slope,
                root_left=np.sqrt(self._spare(left.slope, floor, added)),
                root_right=np.sqrt(self._spare(right.slope, floor, added)),
            )

    def _best_slope(self, x: Rows, floor: Floor, added: Rows) -> tuple[Rows, Worst]:
        """Return the gradient, or the slope of a line that touches both sides of a knot nearby."""
        curvature = floor.curvature * (self.bound * self.bound) + added
        first, *later = self._pieces(x)
        own = first.slope
        for piece in later:
            own = np.where(x > piece.low, piece.slope, own)
        slope = floor.slope * own
        spent = np.zeros_like(added)
        passed = np.zeros_like(added)
        moved = np.zeros_like(x)
        for kink in self._kinks(x, floor, added):
            rise = kink.rise
            pull = floor.slope - floor.curvature * rise
            gap = np.maximum(pull * (kink.left - kink.right), 0)
            gap /= kink.root_left + kink.root_right
            # The line touches at these changes of the value.
            below = kink.distance - gap / kink.root_left
            above = kink.distance + gap / kink.root_right
            is_bridged = kink.is_next & (below < 0) & (above > 0)
            bridge = pull * kink.left + curvature * kink.distance - gap * kink.root_left
            slope = np.where(is_bridged, bridge, slope)

            width = np.where(is_bridged, above - below, np.inf)
            share = -below / width
            at_below = rise + kink.left * (below - kink.distance)
            span = rise + kink.right * (above - kink.distance) - at_below
            moved += is_bridged * at_below + share * span
            spent += total(is_bridged * -below * above)
            passed += total(share * (1 - share) * span * span)
        return slope, Worst(spent, moved, passed)

    def shift(self, x: Rows, floor: Floor, added: Rows) -> Rows:
        shift = np.zeros_like(x)
        for kink in self._kinks(x, floor, added):
            roots = kink.root_left + kink.root_right
            chord = (kink.left * kink.root_right + kink.right * kink.root_left) / roots
            give = np.square((kink.right - kink.left) / roots)
            rise = kink.rise
            moved = rise - chord * kink.distance - give * (floor.slope - floor.curvature * rise)
            moved /= 1 + floor.curvature * give
            # A kink can only move the mean to the side that it opens to.
            shift += moved * (kink.is_next & (moved * (kink.right - kink.left) > 0))
        return shift


def _rise(pieces: Sequence[_Piece], end: Rows) -> Rows:
    """Return a function's change from 0 to `end`. It is exact however far off the knots are."""
    rise = np.zeros_like(end)
    for low, high, slope in pieces:
        if slope.any():
            rise += slope * (np.clip(end, low, high) - np.clip(0, low, high))
    return rise


def clamp(low: Numbers, high: Numbers, below: Numbers = 0.0) -> Piecewise:
    """Return the function with a slope of `below` up to `low`, 1 up to `high`, and then 0."""
    knots: list[Numbers] = []
    slopes: list[Numbers] = [1.0]
    if np.isfinite(low).any():
        knots.append(low)
        slopes.insert(0, below)
    if np.isfinite(high).any():
        knots.append(high)
        slopes.append(0.0)
    return Piecewise(knots, slopes, np.clip(0.0, low, high))
