"""Storing arrays as what they are: images, or else rows, sequences or volumes."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_lipconv.data.arrays import pixel_arrays, signals
from keras_lipconv.data.images import units
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore


def stored(chunks: Iterator[np.ndarray], what: str, reading: Reading) -> ImageStore:
    """Store a stream of batches. `what` is their name in an error."""
    first = next(chunks)
    chunks = itertools.chain([first], chunks)
    dims = signals.dims_of(first, reading)
    if dims != 2:
        return signals.stored(chunks, what, dims, reading)
    white = reading.pixel_max
    if reading._takes_pixels:
        white = units.array_white(first.dtype, reading.pixel_max, reading._white or 255.0)
    data_format = pixel_arrays.layout(first.shape, reading)
    return pixel_arrays.stored(chunks, what, white, reading._white, data_format)
