"""A model's map of outputs at the size of the user's image, and what that does to distances."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_lipconv.utils.aliases import Shape

_VALUES_AT_ONCE = 2**20
# It outweighs what interpolating in float64 can add to a value, as a share of the largest one.
ERROR = 1e-14


class _Axis(NamedTuple):
    """For each new position, the old ones on both sides of it, and the weight of the second."""

    before: np.ndarray
    after: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, old: int, new: int) -> "_Axis":
        places = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        before = places.astype("int64")
        return cls(before, np.minimum(before + 1, old - 1), places - before)

    def applied(self, values: np.ndarray, axis: int, part: slice) -> np.ndarray:
        share = self.share[part].reshape(-1, *[1] * (values.ndim - 1 - axis))
        first = values.take(self.before[part], axis)
        second = values.take(self.after[part], axis)
        return (1 - share) * first + share * second

    def weights(self, old: int, part: slice) -> np.ndarray:
        """Return how much each old position counts in these new ones together."""
        of_first = np.bincount(self.before[part], 1 - self.share[part], old)
        return of_first + np.bincount(self.after[part], self.share[part], old)


class Enlargement:
    """Bilinear interpolation from one size to another, in float64. `None` keeps the size.

    Each new value is a weighted mean of old ones, so alone it moves no further than they can.

    Attributes:
        size: The new size.
        norm: A bound on how much further all new values can move together, in the L2 norm.
    """

    def __init__(self, old: Shape, size: Shape | None):
        self._old = tuple(old)
        self.size = tuple(size or old)
        self._axes = [_Axis.of(*pair) for pair in zip(self._old, self.size, strict=True)]
        self.norm = 1.0
        if self.changes_size:
            # Schur's test: each row adds up to 1, and each column to at most this.
            sums = [weights.max() for weights in self._weights([slice(None)] * len(old))]
            self.norm = math.sqrt(math.prod(sums)) * (1 + 1e-12)

    @property
    def changes_size(self) -> bool:
        """Whether it does anything."""
        return self.size != self._old

    def strips(self, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the new map a few rows at a time. The last axis of `values` holds its channels."""
        step = max(_VALUES_AT_ONCE // (math.prod(self.size[1:]) * values.shape[-1]), 1)
        for start in range(0, self.size[0], step):
            rows = slice(start, start + step)
            if not self.changes_size:
                yield rows, values[rows].astype("float64")
                continue
            strip = values
            for index, axis in enumerate(self._axes):
                strip = axis.applied(strip, index, slice(None) if index else rows)
            yield rows, strip

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the whole new map."""
        return np.concatenate([strip for _, strip in self.strips(values)])

    def moves(self, values: np.ndarray, reach: float) -> tuple[float, float]:
        """If the old values move by `reach` together, return how far one new one can, and all."""
        if not self.changes_size:
            return reach, reach
        error = ERROR * (float(np.abs(values).max()) + reach)
        count = math.prod(self.size) * values.shape[-1]
        return reach + error, self.norm * reach + math.sqrt(count) * error

    def weights_of(self, pixel: Shape) -> np.ndarray:
        """Return how much each old pixel counts in a new one."""
        first, *others = self._weights([slice(place, place + 1) for place in pixel])
        for weights in others:
            first = np.multiply.outer(first, weights)
        return first

    def _weights(self, parts: list[slice]) -> list[np.ndarray]:
        each = zip(self._axes, self._old, parts, strict=True)
        return [axis.weights(old, part) for axis, old, part in each]
