"""Scaling and centre-cropping an image, as two matrices whose norms are known."""

import dataclasses
import functools
import math

import numpy as np
from scipy import linalg, sparse

from keras_lipconv.utils.aliases import Pair

# So many columns of a photograph are turned into floats at a time.
_COLUMNS = 512


@dataclasses.dataclass(frozen=True)
class Axis:
    """What happens along one axis.

    Attributes:
        used: The positions in the image that have any effect.
        weights: A matrix from those to the positions in the result.
        norm: Its largest singular value, rounded up.
    """

    used: slice
    weights: sparse.csr_array
    norm: float


def fit(values: np.ndarray, size: Pair) -> np.ndarray:
    """Scale a (height, width, channels) image to cover `size`, and keep the middle, in float64."""
    if values.shape[:2] == tuple(size):
        return values.astype("float64")
    down, across = _axes(values.shape[:2], size)
    lowered = _along_first_axis(down.weights, values[down.used, across.used])
    return _along_first_axis(across.weights, lowered.swapaxes(0, 1)).swapaxes(0, 1)


def norm_and_pixels(original: Pair, size: Pair) -> tuple[float, int]:
    """Return the operator norm of `fit`, and how many of the image's pixels it reads."""
    if tuple(original) == tuple(size):
        return 1.0, math.prod(size)
    down, across = _axes(original, size)
    return down.norm * across.norm, down.weights.shape[1] * across.weights.shape[1]


def _axes(original: Pair, size: Pair) -> tuple[Axis, Axis]:
    step = min(original[0] / size[0], original[1] / size[1])
    return _axis(original[0], size[0], step), _axis(original[1], size[1], step)


@functools.lru_cache(maxsize=256)
def _axis(length: int, count: int, step: float) -> Axis:
    """Return the bicubic filter that takes `count` samples, `step` apart, around the middle."""
    centres = length / 2 + step * (np.arange(count) + 0.5 - count / 2)
    width = max(step, 1.0)  # Shrinking widens the filter, against aliasing.
    starts = np.floor(centres - 2 * width).astype("int64")
    positions = starts[:, None] + np.arange(math.ceil(4 * width) + 2)
    weights = _cubic(np.abs(positions + 0.5 - centres[:, None]) / width)
    weights[(positions < 0) | (positions >= length)] = 0
    weights /= weights.sum(1, keepdims=True)

    rows, taps = np.nonzero(weights)
    columns = positions[rows, taps]
    first = int(columns.min())
    matrix = sparse.csr_array((weights[rows, taps], (rows, columns - first)))
    return Axis(slice(first, first + matrix.shape[1]), matrix, _norm(matrix))


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Return Keys's kernel with a = -1/2, which is what Pillow calls bicubic."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.select([distance < 1, distance < 2], [near, far])


def _norm(matrix: sparse.csr_array) -> float:
    if matrix.shape[0] > matrix.shape[1]:
        matrix = matrix.T
    gram = (matrix @ matrix.T).tocoo()
    lower = gram.row >= gram.col
    diagonals = (gram.row - gram.col)[lower]
    bands = np.zeros((diagonals.max() + 1, gram.shape[0]))
    bands[diagonals, gram.col[lower]] = gram.data[lower]
    return math.sqrt(linalg.eigvals_banded(bands, lower=True).max()) * (1 + 1e-9)


def _along_first_axis(weights: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    starts = range(0, flat.shape[1], _COLUMNS)
    parts = [weights @ flat[:, start : start + _COLUMNS] for start in starts]
    return np.concatenate(parts, axis=1).reshape(-1, *values.shape[1:])
