"""A real Fourier transform as a few matrices, called stages, each with orthonormal columns."""

import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.utils.aliases import Pair, Shape

# From this size on, two short passes beat one long one.
_MIN_FACTORED = 96
# Up to here a pass takes little longer than to copy its input.
_CHEAP_PASS = 32
# The last pass is many narrow products, which are slow without oneDNN if it is longer than this.
_SHORT_PASS = 8
# The longest pass. Its matrix takes 130 MB on the first axis, and four times that on another.
MAX_PASS = 4096


def pass_lengths(size: int, is_first: bool) -> Shape:
    """Return a long size as two factors, the larger first, if it has any worth using."""
    factors = [factor for factor in range(3, math.isqrt(size) + 1) if size % factor == 0]
    if not factors or size < _MIN_FACTORED:
        return (size,)
    cheap = [factor for factor in factors if size // factor <= _CHEAP_PASS] or factors[-1:]
    small = cheap[0]
    # The very first pass is real, so it may as well be long. Any other costs twice as much.
    if not is_first:
        small = max((factor for factor in cheap if factor <= _SHORT_PASS), default=small)
    return (size // small, small)


def output_frequencies(axes: Sequence[Shape]) -> np.ndarray:
    """Return the frequencies in the order that `stages` gives them, with a row for each axis.

    `axes` holds the `pass_lengths` of each axis.
    """
    # Each pass finds one digit of the frequency, and the very first only up to Nyquist.
    counts = [length for lengths in axes for length in lengths]
    counts[0] = counts[0] // 2 + 1
    digits = iter(np.indices(counts).reshape(len(counts), -1))
    frequency = []
    for lengths in axes:
        along_axis = next(digits)
        if len(lengths) == 2:
            along_axis = along_axis + lengths[0] * next(digits)
        frequency.append(along_axis)
    # Past Nyquist, the first axis gives the mirror. See `_second_pass`.
    frequency[0] = np.minimum(frequency[0], math.prod(axes[0]) - frequency[0])
    return np.array(frequency)


def stages(axes: Sequence[Shape]) -> list[np.ndarray]:
    """Return each pass's matrix. Its rows go by digit, and within that by cosine and sine."""
    longest = max(max(lengths) for lengths in axes)
    if longest > MAX_PASS:
        raise ValueError(
            f"Orthogonal mode cannot transform a side of {longest:,}: the limit is "
            f"{MAX_PASS:,}, or a product of two such numbers. Pad it to a multiple of 128, or use "
            "mode='compact'."
        )
    matrices = []
    for axis, lengths in enumerate(axes):
        if axis == 0:
            matrices.append(_real_stage(lengths[0]))
        else:
            matrices.append(_interleaved(_complex_stage(lengths[0])))
        if len(lengths) == 2:
            matrices.append(_second_pass(lengths[0], lengths[1], is_first_axis=axis == 0))
    return matrices


def dense_rows(frequency: np.ndarray, size: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return each frequency's cosine and sine over all pixels, and which of them form a basis."""
    pixels = math.prod(size)
    sides = np.array(size)[:, None]
    own = np.ravel_multi_index(tuple(frequency % sides), size)
    mirror = np.ravel_multi_index(tuple(-frequency % sides), size)
    turns = (frequency / sides).T @ np.indices(size).reshape(len(size), -1)
    scale = np.sqrt(np.where(own == mirror, 1, 2) / pixels)[:, None, None]
    rows = scale * np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], 1)
    # One of two mirrors is enough, and a frequency that is its own mirror has no sine.
    in_basis = np.stack([own <= mirror, own < mirror], 1)
    return rows.reshape(-1, pixels), np.flatnonzero(in_basis)


def half_spectrum_stages(image_size: Pair) -> tuple[np.ndarray, np.ndarray]:
    """Return the two matrices whose product gives the cosine and sine of each (u <= Nyquist, v)."""
    return _real_stage(image_size[0]), _complex_stage(image_size[1])


def _second_pass(radix: int, length: int, is_first_axis: bool) -> np.ndarray:
    """Return one Cooley-Tukey split: a matrix for each first digit, with its twiddle factors."""
    size = radix * length
    first_digits = radix // 2 + 1 if is_first_axis else radix
    frequency = np.arange(first_digits)[:, None] + radix * np.arange(length)
    turns = np.multiply.outer(frequency, np.arange(length)) % size
    stage = _as_real(2 * np.pi * turns / size)
    if is_first_axis:  # Past Nyquist it gives the mirror, as `output_frequencies` says.
        sines = stage[:, length:]
        sines[2 * frequency > size] *= -1
    return _interleaved(stage)


def _interleaved(stage: np.ndarray) -> np.ndarray:
    """Reorder rows from all cosines, then all sines, to each cosine followed by its sine."""
    *stack, _, columns = stage.shape
    return stage.reshape(*stack, 2, -1, columns).swapaxes(-2, -3).reshape(stage.shape)


def _angles(count: int, size: int) -> np.ndarray:
    return 2 * np.pi * (np.outer(np.arange(count), np.arange(size)) % size) / size


def _real_stage(size: int) -> np.ndarray:
    """Return a cosine and a sine row for each frequency from 0 to Nyquist."""
    angles = _angles(size // 2 + 1, size)
    is_own_mirror = 2 * np.arange(size // 2 + 1) % size == 0
    scale = np.sqrt(np.where(is_own_mirror, 1, 2) / size)[:, None, None]
    return (scale * np.stack([np.cos(angles), np.sin(angles)], 1)).reshape(-1, size)


def _complex_stage(size: int) -> np.ndarray:
    """Return the complex DFT as a real matrix on (cosine row, sine row)."""
    return _as_real(_angles(size, size))


def _as_real(angles: np.ndarray) -> np.ndarray:
    cos = np.cos(angles)
    sin = np.sin(angles)
    return np.block([[cos, -sin], [sin, cos]]) / np.sqrt(angles.shape[-1])
