"""The constants of a band convolution: a real Fourier transform, sorted by band."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_lipconv.ops import frequencies
from keras_lipconv.utils.aliases import Pair, Shape

# Up to this many pixels one product over all of them beats separable ones and a gather.
_MAX_DENSE_PIXELS = 64
# From this width on, two short passes along a row beat one long one.
_MIN_FACTORED_WIDTH = 96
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
    radix = None if dense else _radix(image_size[-1])
    # Each pass finds one digit of the frequency, and the first only up to Nyquist.
    passes = (*image_size[:-1], radix, image_size[-1] // radix) if radix else image_size
    counts = (passes[0] // 2 + 1, *passes[1:])
    digits = list(np.indices(counts).reshape(len(counts), -1))
    frequency = [*digits[:-2], digits[-2] + radix * digits[-1]] if radix else digits
    dilation = dilation or (1,) * len(image_size)
    groups = np.stack(groups_of(frequency, image_size, kernel_size, k, dilation, np), 1).ravel()
    kept = np.arange(len(groups))
    if dense:
        rows, kept = _dense_rows(np.array(frequency), image_size)
    kept = kept[np.argsort(groups[kept], kind="stable")]
    used, sizes = np.unique(groups[kept], return_counts=True)
    bands = tuple(all_bands(kernel_size, k)[group // 2] for group in used if group % 2 == 0)
    plan = functools.partial(BandPlan, bands, tuple(sizes.tolist()))
    if len(used) == 1:
        return plan((), ())
    if dense:
        return plan((rows[kept],))
    spacings = tuple(math.prod(passes[index + 1 :]) for index in range(len(passes)))
    return plan(_stages(passes, radix), spacings, _places(counts)[kept])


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


def _places(counts: Shape) -> np.ndarray:
    """Return where the stages leave each (digits, cosine or sine): that axis is last but one."""
    places = np.arange(2 * math.prod(counts), dtype="int32")
    return places.reshape(-1, 2, counts[-1] if counts[1:] else 1).swapaxes(1, 2).ravel()


def _stages(passes: Shape, radix: int | None) -> tuple[np.ndarray, ...]:
    if max(passes) > MAX_PASS:
        raise ValueError(
            f"Orthogonal mode cannot transform a side of {max(passes):,}: the limit is "
            f"{MAX_PASS:,}, or for the last axis a product of two such numbers. Pad it to a "
            "multiple of 128, or use mode='compact'."
        )
    stages = [_row_stage(passes[0]), *map(_column_stage, passes[1:])]
    for index in range(1, len(passes) - 1):  # Cosine and sine go next to the coming axis.
        stages[index] = stages[index].reshape(2, passes[index], -1).swapaxes(0, 1)
        stages[index] = stages[index].reshape(2 * passes[index], -1)
    if radix:
        # One Cooley-Tukey split: a matrix for each v mod radix, with the twiddle factors in it.
        rest, size = passes[-1], radix * passes[-1]
        first = np.arange(radix // 2 + 1 if len(passes) == 2 else radix)
        turns = np.multiply.outer(first[:, None] + radix * np.arange(rest), np.arange(rest)) % size
        stages[-1] = _as_real(2 * np.pi * turns / size)
    return tuple(stages)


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


def _radix(width: int) -> int | None:
    """Return the factor nearest to the root of a long width, if it has one worth using."""
    factors = [factor for factor in range(3, math.isqrt(width) + 1) if width % factor == 0]
    return factors[-1] if factors and width >= _MIN_FACTORED_WIDTH else None
