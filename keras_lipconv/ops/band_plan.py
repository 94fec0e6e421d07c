"""The constants of a band convolution: a real Fourier transform, sorted by band."""

import collections
import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from keras_lipconv.ops import frequencies
from keras_lipconv.utils.aliases import Pair

# Up to this many pixels one product over all of them beats two separable ones and a gather.
_MAX_DENSE_PIXELS = 64
# From this width on, two short passes along a row beat one long one.
_MIN_FACTORED_WIDTH = 96


class Band(NamedTuple):
    """The frequencies that share a matrix, named by its indices in the proxy."""

    real: int
    imag: int | None


@dataclasses.dataclass(frozen=True, eq=False)
class BandPlan:
    """How to split an image into bands.

    Attributes:
        bands: The bands in use, real ones first.
        sizes: Coefficients per group. A real band is one group; a complex band is two, its
            cosines and its sines.
        stages: Matrices with orthonormal columns. There is none if one real band covers the
            image, one over all pixels for a small image, and else one for each axis. A long row
            takes two, as in a fast Fourier transform.
        spacings: For each stage, the distance in pixels between the values that it mixes.
        order: With several stages, the permutation that sorts their output into the groups.
    """

    bands: tuple[Band, ...]
    sizes: tuple[int, ...]
    stages: tuple[np.ndarray, ...]
    spacings: tuple[int, ...] = (1,)
    order: np.ndarray | None = None


@functools.lru_cache(maxsize=256)
def band_plan(image_size: Pair, kernel_size: Pair, k: int) -> BandPlan:
    """Return the plan for one image size."""
    height, width = image_size
    dense = height * width <= _MAX_DENSE_PIXELS
    # A coefficient is (u, part, v): the cosine (0) or sine (1) of the frequency (u, v).
    groups: dict[Band, tuple[list, list]] = collections.defaultdict(lambda: ([], []))
    for u, v in np.ndindex(height // 2 + 1, width):
        mirror = (-u % height, -v % width)
        if dense and mirror < (u, v):
            continue
        sample = frequencies.nearest_sample((u, v), image_size, kernel_size)
        index, mirrored = frequencies.class_of(sample, kernel_size)
        imag = None if mirror == (u, v) else frequencies.second_matrix(index, kernel_size, k)
        first, second = groups[Band(frequencies.matrix_of_class(kernel_size, k)[index], imag)]
        if imag is None:
            first.extend((u, part, v) for part in range(1 if dense and mirror == (u, v) else 2))
        else:
            # Applying conj(W) is applying W with the cosine and the sine exchanged.
            first.append((u, int(mirrored), v))
            second.append((u, int(not mirrored), v))

    bands = tuple(sorted(groups, key=lambda band: (band.imag is not None, band.real)))
    parts = [part for band in bands for part in groups[band] if part]
    sizes = tuple(len(part) for part in parts)
    if len(parts) == 1:
        return BandPlan(bands, sizes, (), ())
    us, sides, vs = np.array([coefficient for part in parts for coefficient in part]).T
    if radix := _radix(width):
        order = ((us * radix + vs % radix) * 2 + sides) * (width // radix) + vs // radix
        stages = (_row_stage(height), *_factored_column_stages(width, radix))
        return BandPlan(bands, sizes, stages, (width, width // radix, 1), order.astype("int32"))
    order = (2 * us + sides) * width + vs
    rows, columns = half_spectrum_stages(image_size)
    if not dense:
        return BandPlan(bands, sizes, (rows, columns), (width, 1), order.astype("int32"))
    both = columns @ np.kron(rows, np.eye(width)).reshape(-1, 2 * width, height * width)
    both = both.reshape(-1, height * width)[order]
    return BandPlan(bands, sizes, (both / np.linalg.norm(both, axis=1, keepdims=True),))


def smallest_equivalent_k(image_size: Pair, kernel_size: Pair) -> int:
    """Return the least k that gives every class present in this image a matrix of its own."""
    count = len(frequencies.classes(kernel_size))
    present = [band.real for band in band_plan(image_size, kernel_size, count).bands]
    for k in range(1, count):
        if len({frequencies.matrix_of_class(kernel_size, k)[i] for i in present}) == len(present):
            return k
    return count


def half_spectrum_stages(image_size: Pair) -> tuple[np.ndarray, np.ndarray]:
    """Return the two matrices whose product gives the cosine and sine of each (u <= Nyquist, v)."""
    return _row_stage(image_size[0]), _column_stage(image_size[1])


def _angles(count: int, size: int) -> np.ndarray:
    return 2 * np.pi * (np.outer(np.arange(count), np.arange(size)) % size) / size


def _row_stage(size: int) -> np.ndarray:
    """Return a cosine and a sine row for each frequency from 0 to Nyquist."""
    angles = _angles(size // 2 + 1, size)
    own_mirror = 2 * np.arange(size // 2 + 1) % size == 0
    scale = np.sqrt(np.where(own_mirror, 1, 2) / size)[:, None, None]
    return (scale * np.stack([np.cos(angles), np.sin(angles)], 1)).reshape(-1, size)


def _column_stage(size: int) -> np.ndarray:
    """Return the complex DFT as a real matrix on (cosine row, sine row)."""
    return _as_real(_angles(size, size))


def _as_real(angles: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(angles), np.sin(angles)
    return np.block([[cos, -sin], [sin, cos]]) / np.sqrt(angles.shape[-1])


def _radix(width: int) -> int | None:
    """Return the factor nearest to the root of a long width, if it has one worth using."""
    factors = [factor for factor in range(3, math.isqrt(width) + 1) if width % factor == 0]
    return factors[-1] if factors and width >= _MIN_FACTORED_WIDTH else None


def _factored_column_stages(size: int, radix: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one Cooley-Tukey split of the column stage.

    The first matrix finds v mod radix. The second is a stack, one matrix for each such
    remainder, with the twiddle factors in it.
    """
    first = _column_stage(radix).reshape(2, radix, -1).swapaxes(0, 1).reshape(2 * radix, -1)
    rest = size // radix
    return first, _as_real(_angles(size, size)[:, :rest].reshape(rest, radix, rest).swapaxes(0, 1))
