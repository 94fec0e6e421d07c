"""Scaling an image and cropping or stretching it, as two matrices whose norms are known."""

import dataclasses
import functools
import math

import numpy as np
from scipy import linalg, sparse

from keras_lipconv.utils.aliases import Pair

# So many rows of a matrix are multiplied as one dense block.
_BLOCK_ROWS = 8
# So many values of a photograph are turned into floats at a time, which stay in the cache.
_VALUES_AT_ONCE = 2**16


@dataclasses.dataclass(frozen=True)
class Axis:
    """The banded matrix that is applied along one axis.

    Attributes:
        positions: For each position in the result, the consecutive ones in the image that make it.
        weights: The weight of each of those. It is 0 outside the image.
    """

    positions: np.ndarray
    weights: np.ndarray

    @functools.cached_property
    def used(self) -> slice:
        """The positions in the image that have any effect."""
        positions = self.positions[self.weights != 0]
        return slice(int(positions.min()), int(positions.max()) + 1)

    @functools.cached_property
    def norm(self) -> float:
        """The matrix's largest singular value, rounded up."""
        rows, taps = np.nonzero(self.weights)
        columns = self.positions[rows, taps] - self.used.start
        return _norm(sparse.csr_array((self.weights[rows, taps], (rows, columns))))

    def applied(self, values: np.ndarray) -> np.ndarray:
        """Multiply the first axis of `values`, which holds only the `used` positions.

        That axis comes last in the result, so that the next one is first without a copy.
        """
        flat = values.reshape(len(values), -1)
        result = np.empty((flat.shape[1], len(self.weights)))
        for rows, sources, block in self._blocks:
            width = max(_VALUES_AT_ONCE // block.shape[1], 64)
            for start in range(0, flat.shape[1], width):
                columns = slice(start, start + width)
                floats = flat[sources, columns].astype("float64", copy=False)
                np.matmul(floats.T, block.T, out=result[columns, rows])
        return result.reshape(*values.shape[1:], -1)

    @functools.cached_property
    def _blocks(self) -> list[tuple[slice, slice, np.ndarray]]:
        """Each block's rows, its columns among the `used` ones, and its weights."""
        count = len(self.weights)
        positions = self.positions - self.used.start
        origins = positions[::_BLOCK_ROWS, 0]
        offsets = positions - origins.repeat(_BLOCK_ROWS)[:count, None]
        dense = np.zeros((count, offsets.max() + 1))
        np.put_along_axis(dense, offsets, self.weights, axis=1)
        blocks = []
        for index, origin in enumerate(origins.tolist()):
            rows = slice(index * _BLOCK_ROWS, (index + 1) * _BLOCK_ROWS)
            first = max(origin, 0)
            last = min(origin + dense.shape[1], _count(self.used))
            blocks.append((rows, slice(first, last), dense[rows, first - origin : last - origin]))
        return blocks


def fit(values: np.ndarray, size: Pair, whole: bool = False) -> np.ndarray:
    """Scale a (height, width, channels) image to cover `size`, and keep the middle, in float64.

    To keep it `whole`, each axis is scaled by a factor of its own.
    """
    if values.shape[:2] == tuple(size):
        return values.astype("float64")
    down, across = _axes(values.shape[:2], size, whole)
    lowered = down.applied(values[down.used, across.used])
    return across.applied(lowered).transpose(1, 2, 0)


def norm_and_pixels(original: Pair, size: Pair, whole: bool = False) -> tuple[float, int]:
    """Return the operator norm of `fit`, and how many of the image's pixels it reads."""
    if tuple(original) == tuple(size):
        return 1.0, math.prod(size)
    down, across = _axes(original, size, whole)
    return down.norm * across.norm, _count(down.used) * _count(across.used)


def _count(positions: slice) -> int:
    return positions.stop - positions.start


def _axes(original: Pair, size: Pair, whole: bool) -> tuple[Axis, Axis]:
    down = original[0] / size[0]
    across = original[1] / size[1]
    if not whole:
        down = across = min(down, across)
    return _axis(original[0], size[0], down), _axis(original[1], size[1], across)


@functools.lru_cache(maxsize=64)
def _axis(length: int, count: int, step: float) -> Axis:
    """Return the bicubic filter that takes `count` samples, `step` apart, around the middle."""
    centres = length / 2 + step * (np.arange(count) + 0.5 - count / 2)
    width = max(step, 1.0)  # Shrinking widens the filter, against aliasing.
    starts = np.floor(centres - 2 * width).astype("int64")
    positions = starts[:, None] + np.arange(math.ceil(4 * width) + 2)
    weights = _cubic(np.abs(positions + 0.5 - centres[:, None]) / width)
    weights[(positions < 0) | (positions >= length)] = 0
    weights /= weights.sum(1, keepdims=True)
    return Axis(positions, weights)


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Return Keys's kernel with a = -1/2, which is what Pillow calls bicubic."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    far[distance >= 2] = 0
    return np.where(distance < 1, near, far)


def _norm(matrix: sparse.csr_array) -> float:
    if matrix.shape[0] > matrix.shape[1]:
        matrix = matrix.T
    gram = (matrix @ matrix.T).tocoo()
    lower = gram.row >= gram.col
    diagonals = (gram.row - gram.col)[lower]
    bands = np.zeros((diagonals.max() + 1, gram.shape[0]))
    bands[diagonals, gram.col[lower]] = gram.data[lower]
    return math.sqrt(linalg.eigvals_banded(bands, lower=True).max()) * (1 + 1e-9)
