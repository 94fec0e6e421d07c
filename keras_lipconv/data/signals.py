"""Rows, sequences and volumes, which keep their own units and their sign."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_lipconv.data.limits import MAX_SIGNAL_VALUES
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Part
from keras_lipconv.data.store import ImageStore

_AXES = {0: "features", 1: "length", 3: "depth, height, width"}


def dims_of(batch: np.ndarray, reading: Reading) -> int:
    """Return the number of spatial axes of a batch's samples: 2 unless something says otherwise."""
    if reading.expects_rows or (reading._rows and batch.ndim == 2):
        return 0
    if reading.dims or (reading._shape and len(reading._shape) != 3):
        return reading.dims or len(reading._shape or ()) - 1
    if batch.ndim == 5 or (reading._signals and batch.ndim == 4 and batch.shape[-1] > 4):
        return 3
    is_long = batch.ndim == 2 or (batch.ndim == 3 and batch.shape[1] >= 4 * batch.shape[2])
    is_signed = batch.dtype.kind in "if" and bool((batch < 0).any())  # No image is.
    return 1 if (is_long and is_signed) or (reading._signals and batch.ndim in (2, 3)) else 2


def of_frame(frame: Any, reading: Reading, what: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return a DataFrame's numbers and titles. A model's own columns are found by name."""
    frame = frame.rename(columns=str)
    names = list(reading._columns or reading.listed_features or frame.columns)
    for name in names:
        if list(frame.columns).count(name) != 1:
            raise ValueError(f"There is no one column {name!r} in {what}.")
        if frame[name].dtype.kind not in "biuf":
            raise ValueError(
                f"The column {name!r} of {what} holds {frame[name].dtype}, not numbers."
            )
    return frame[names].to_numpy("float32", na_value=np.nan), tuple(names)


def part(
    chunks: Iterator[np.ndarray], labels: list[str], what: str, dims: int, reading: Reading
) -> Part:
    """Store a stream of samples as they are, with their channels last."""
    if reading.pixel_max is not None:
        raise ValueError(f"Signals keep their own units, so leave out --pixel-max for {what}.")
    store = None
    for chunk in chunks:
        if chunk.ndim - dims not in (1, 2) or 0 in chunk.shape or chunk.dtype.kind not in "biuf":
            raise ValueError(
                f"The samples of {what} must be numbers of shape (count, {_AXES[dims]})"
                + ", with or without channels" * bool(dims)
                + f". Received: {chunk.dtype} of shape {chunk.shape}"
            )
        if math.prod(chunk.shape[1:]) > MAX_SIGNAL_VALUES:
            raise ValueError(
                f"A sample of shape {chunk.shape[1:]} is past the limit of {MAX_SIGNAL_VALUES:,} "
                "values. Cut it into pieces."
            )
        if chunk.ndim == dims + 1:
            chunk = chunk[..., None]
        elif reading.data_format == "channels_first":
            chunk = np.moveaxis(chunk, 1, -1)
        store = store or ImageStore(chunk.shape[1:], "float32")
        if chunk.shape[1:] != store.shape:
            raise ValueError(f"The samples of {what} differ in shape. Pad or cut them to one.")
        finite = np.isfinite(chunk).reshape(len(chunk), -1).all(1)
        if not finite.all():
            number = store.count + finite.argmin()
            raise ValueError(f"Sample {number} of {what} holds NaN or infinite values.")
        store.append(chunk)
    assert store
    store.scale = 1.0
    return Part(labels, store)
