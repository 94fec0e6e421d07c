"""The constants of a band convolution: a real Fourier transform, sorted by band."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_lipconv.ops.bands import frequencies
from keras_lipconv.ops.bands.tiles import tiled
from keras_lipconv.utils.aliases import Pair, Shape

# Up to this many pixels one product over all of them beats separable ones and a gather.
_MAX_DENSE_PIXELS = 64
# From this size on, two short passes beat one long one. The first axis's pass is half as costly.
_MIN_FACTORED, _MIN_FACTORED_FIRST = 96, 128
# Up to here a pass takes little longer than to copy its input.
_CHEAP_PASS = 32
# The longest pass. Its matrix takes 130 MB on the first axis, and four times that on another.
MAX_PASS = 4096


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
            image, one over all pixels for a small image, and else one for each axis. A long axis
            takes two, as in a fast Fourier transform.
        spacings: For each stage, the distance in pixels between the values that it mixes.
        order: With several stages, the permutation that sorts their output into the groups.
        tiles: With several stages, the group of each run of equally many coefficients. Rows of
            zeros in the last stage fill the runs, so that no sorting is needed.
        partners: For each tile of a complex band, the one with its other parts.
    """

    bands: tuple[Band, ...]
    sizes: tuple[int, ...]
    stages: tuple[np.ndarray, ...]
    spacings: tuple[int, ...] = (1,)
    order: np.ndarray | None = None
    tiles: np.ndarray | None = None
    partners: np.ndarray | None = None


@functools.cache
def all_bands(kernel_size: Shape, k: int) -> tuple[Band, ...]:
    """Return the bands that an image of any size can have, real ones first."""
    reals = frequencies.matrix_of_class(kernel_size, k)
    bands = {
        Band(real, frequencies.second_matrix(i, kernel_size, k)) for i, real in enumerate(reals)
    }
    # A frequency that is its own mirror takes a complex band's real part.
    bands |= {Band(band.real, None) for band in bands}
    return tuple(sorted(bands, key=lambda band: (band.imag is not None, band.real)))


def groups_of(
    frequency: Sequence[Any], size: Shape, kernel_size: Shape, k: int, dilation: Shape, xp: Any
) -> tuple[Any, Any]:
    """Return the group of each frequency's cosine, and of its sine.

    Band b of `all_bands` has the group 2b, and if it is complex also 2b + 1. The arguments are
    those of `frequencies.nearest_samples`.
    """
    dilated = [u * rate % n for u, rate, n in zip(frequency, dilation, size, strict=True)]
    index, is_own_mirror = frequencies.nearest_samples(dilated, size, kernel_size, xp)
    bands, table = all_bands(kernel_size, k), []
    for sample in frequencies.samples(kernel_size):
        number, mirrored = frequencies.class_of(sample, kernel_size)
        real = frequencies.matrix_of_class(kernel_size, k)[number]
        imag = frequencies.second_matrix(number, kernel_size, k)
        own, alone = (2 * bands.index(Band(real, part)) for part in (imag, None))
        # Applying conj(W) is applying W with the cosine and the sine exchanged.
        table.append(
            [alone, *([own] * 2 if imag is None else [own + mirrored, own + 1 - mirrored])]
        )
    alone, *parts = (xp.take(column, index) for column in np.array(table, "int32").T)
    cosines, sines = (xp.where(is_own_mirror, alone, part) for part in parts)
    return cosines, sines


@functools.lru_cache(maxsize=256)
def band_plan(image_size: Shape, kernel_size: Shape, k: int, dilation: Shape = ()) -> BandPlan:
    """Return the plan for one size, in any number of dimensions."""
    dense = math.prod(image_size) <= _MAX_DENSE_PIXELS
    axes = [
        (n,) if dense else _passes(n, is_first=axis == 0 < len(image_size) - 1)
        for axis, n in enumerate(image_size)
    ]
    # Each pass finds one digit of the frequency, and the first only up to Nyquist.
    passes = tuple(itertools.chain(*axes))
    counts = (passes[0] // 2 + 1, *passes[1:])
    digits = iter(np.indices(counts).reshape(len(counts), -1))
    frequency = [next(digits) + (own[0] * next(digits) if own[1:] else 0) for own in axes]
    frequency[0] = np.minimum(frequency[0], image_size[0] - frequency[0])  # See `_stages`.
    dilation = dilation or (1,) * len(image_size)
    groups = np.stack(groups_of(frequency, image_size, kernel_size, k, dilation, np), 1).ravel()
    if dense:
        rows, kept = _dense_rows(np.array(frequency), image_size)
        rows, groups = rows[kept], groups[kept]
    used, groups = np.unique(groups, return_inverse=True)
    bands = tuple(all_bands(kernel_size, k)[group // 2] for group in used if group % 2 == 0)
    if len(used) == 1:
        return BandPlan(bands, (len(groups),), (), ())
    if dense:
        sizes = tuple(np.bincount(groups).tolist())
        return BandPlan(bands, sizes, (rows[np.argsort(groups, kind="stable")],))
    *stages, final = _stages(axes)
    # Complex bands have lone frequencies, and each would fill a long tile with zeros.
    final, tiles, partners = tiled(final, groups, 0.5 if bands[-1].imag is None else 0.1)
    spacings = tuple(math.prod(passes[index + 1 :]) for index in range(len(passes)))
    length = math.prod(counts[:-1]) * final.shape[-2] // len(tiles)
    # Partners must come in the same order within their groups.
    order = np.lexsort((np.minimum(partners, np.arange(len(tiles))), tiles))
    order = (length * order[:, None] + np.arange(length)).ravel().astype("int32")
    sizes = tuple((length * np.bincount(tiles)).tolist())
    return BandPlan(bands, sizes, (*stages, final), spacings, order, tiles, partners)


def _dense_rows(frequency: np.ndarray, size: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return each frequency's cosine and sine over all pixels, and which of them form a basis."""
    sides = np.array(size)[:, None]
    own, other = (np.ravel_multi_index(tuple(f % sides), size) for f in (frequency, -frequency))
    turns = (frequency / sides).T @ np.indices(size).reshape(len(size), -1)
    scale = np.sqrt(np.where(own == other, 1, 2) / math.prod(size))[:, None, None]
    rows = scale * np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], 1)
    return rows.reshape(-1, math.prod(size)), np.flatnonzero(
        np.stack([own <= other, own < other], 1)
    )


def _stages(axes: Sequence[Shape]) -> list[np.ndarray]:
    """Return each pass's matrix. Its rows go by digit, and within that by cosine and sine."""
    if (longest := max(map(max, axes))) > MAX_PASS:
        raise ValueError(
            f"Orthogonal mode cannot transform a side of {longest:,}: the limit is "
            f"{MAX_PASS:,}, or a product of two such numbers. Pad it to a multiple of 128, or use "
            "mode='compact'."
        )
    stages: list[np.ndarray] = []
    for radix, *rest in axes:
        count = radix if stages else radix // 2 + 1
        stages.append(_interleaved(_column_stage(radix)) if stages else _row_stage(radix))
        for n in rest:
            # One Cooley-Tukey split: a matrix for each first digit, with the twiddle factors in it.
            found = np.arange(count)[:, None] + radix * np.arange(n)
            turns = np.multiply.outer(found, np.arange(n)) % (radix * n)
            stage = _as_real(2 * np.pi * turns / (radix * n))
            if len(stages) == 1:  # Past Nyquist it gives the mirror, so that fewer tiles differ.
                stage[:, n:][2 * found > radix * n] *= -1
            stages.append(_interleaved(stage))
    return stages


def _interleaved(stage: np.ndarray) -> np.ndarray:
    *stack, _, columns = stage.shape
    return stage.reshape(*stack, 2, -1, columns).swapaxes(-2, -3).reshape(stage.shape)


def smallest_equivalent_k(image_size: Shape, kernel_size: Shape) -> int:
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


def _passes(size: int, is_first: bool) -> Shape:
    """Return a long size as two factors, if it has any worth using.

    The larger goes where it is cheap: in the first pass, which is real, or in the last, where it
    makes the tiles long.
    """
    factors = [factor for factor in range(3, math.isqrt(size) + 1) if size % factor == 0]
    if not factors or size < (_MIN_FACTORED_FIRST if is_first else _MIN_FACTORED):
        return (size,)
    small = next((factor for factor in factors if size // factor <= _CHEAP_PASS), factors[-1])
    return (size // small, small) if is_first else (small, size // small)
