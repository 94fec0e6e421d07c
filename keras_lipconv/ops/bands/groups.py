"""The bands of a layer, and the group into which each Fourier coefficient falls.

A group holds the coefficients that are multiplied alike. A real band is one group. A complex band
is two: its cosines and its sines.
"""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from keras_lipconv.ops.bands import frequencies
from keras_lipconv.utils.aliases import Shape, Tensor


class Band(NamedTuple):
    """The frequencies that share a matrix, named by its indices in the proxy."""

    real: int
    imag: int | None


def _band_of_class(class_index: int, kernel_size: Shape, k: int) -> Band:
    real = frequencies.matrix_of_class(kernel_size, k)[class_index]
    return Band(real, frequencies.second_matrix(class_index, kernel_size, k))


@functools.cache
def all_bands(kernel_size: Shape, k: int) -> tuple[Band, ...]:
    """Return the bands that an image of any size can have, real ones first."""
    classes = range(len(frequencies.classes(kernel_size)))
    bands = {_band_of_class(index, kernel_size, k) for index in classes}
    # A frequency that is its own mirror takes a complex band's real part.
    bands |= {Band(band.real, None) for band in bands}
    return tuple(sorted(bands, key=lambda band: (band.imag is not None, band.real)))


def groups_of(
    frequency: Sequence[Tensor],
    size: Sequence[Tensor],
    kernel_size: Shape,
    k: int,
    dilation: Shape,
    library: ModuleType,
) -> tuple[Tensor, Tensor]:
    """Return the group of each frequency's cosine, and of its sine.

    Band b of `all_bands` has the group 2b, and if it is complex also 2b + 1. The arguments are
    those of `frequencies.nearest_samples`.
    """
    dilated = [u * rate % side for u, rate, side in zip(frequency, dilation, size, strict=True)]
    nearest, is_own_mirror = frequencies.nearest_samples(dilated, size, kernel_size, library)
    table = [_groups_near(sample, kernel_size, k) for sample in frequencies.samples(kernel_size)]
    columns = np.array(table, "int32").T
    if_own_mirror, cosines, sines = (library.take(column, nearest) for column in columns)
    return (
        library.where(is_own_mirror, if_own_mirror, cosines),
        library.where(is_own_mirror, if_own_mirror, sines),
    )


def _groups_near(sample: Shape, kernel_size: Shape, k: int) -> tuple[int, int, int]:
    """Return the group of a frequency that is its own mirror, then of any other's two parts."""
    bands = all_bands(kernel_size, k)
    class_index, is_mirrored = frequencies.class_of(sample, kernel_size)
    band = _band_of_class(class_index, kernel_size, k)
    real_group = 2 * bands.index(Band(band.real, None))
    if band.imag is None:
        return real_group, real_group, real_group
    first = 2 * bands.index(band)
    if is_mirrored:  # Applying conj(W) is applying W with the cosine and the sine exchanged.
        return real_group, first + 1, first
    return real_group, first, first + 1
