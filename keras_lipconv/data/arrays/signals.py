"""Rows, sequences and volumes, which keep their own units and their sign."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from keras_lipconv.data.arrays.pixel_arrays import require_finite
from keras_lipconv.data.folders import naming
from keras_lipconv.data.limits import MAX_SIGNAL_VALUES
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore

_AXES = {0: "features", 1: "length", 3: "depth, height, width"}
# Up to here, float32 holds every whole number.
_EXACT = 2**24


def dims_of(batch: np.ndarray, reading: Reading) -> int:
    """Return the number of spatial axes of a batch's samples: 2 unless something says otherwise."""
    if reading.expects_rows or (reading._rows and batch.ndim == 2):
        return 0
    if reading.dims:
        return reading.dims
    if reading._shape and len(reading._shape) != 3:
        return len(reading._shape) - 1
    if batch.ndim == 5 or (reading._signals and batch.ndim == 4 and batch.shape[-1] > 4):
        return 3
    if reading._signals and batch.ndim in (2, 3):
        return 1
    is_long = batch.ndim == 2 or (batch.ndim == 3 and batch.shape[1] >= 4 * batch.shape[2])
    if is_long and batch.dtype.kind in "if" and (batch < 0).any():  # No image is negative.
        return 1
    return 2


def of_frame(
    frame: pd.DataFrame, reading: Reading, what: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return a DataFrame's numbers and titles. A model's own columns are found by name."""
    frame = frame.rename(columns=str)
    chosen = reading._columns or reading.listed_features
    names = list(chosen or frame.columns)
    types = dict(zip(frame.columns, frame.dtypes, strict=True))
    repeated = set(frame.columns[frame.columns.duplicated()])
    for name in names:
        if name not in types or name in repeated:
            raise ValueError(f"There is no one column {name!r} in {what}.")
        if types[name].kind not in "biuf":
            raise ValueError(f"The column {name!r} of {what} holds {types[name]}, not numbers.")
        if not chosen and reading.split_column != "none" and naming.split_flagged_by(name):
            raise ValueError(
                f"The column {name!r} of {what} marks a split, so it cannot be a feature. "
                "Part the rows by it, and drop it."
            )
    return frame[names].to_numpy("float64", na_value=np.nan), tuple(names)


def require_precision(rows: np.ndarray, names: Sequence[str], what: str) -> None:
    """Refuse a column of which float32 merges over a tenth of the values, as with Unix times.

    Values near 0 that float32 still tells a thousand of apart only lose digits that do not matter.
    """
    exact = np.sort(rows.astype("float64"), axis=0)
    # Smaller steps are the noise of float64, as between 0.1 + 0.2 and 0.3.
    noise = np.minimum(1e-12 * np.abs(exact[1:]), 0.5)
    steps = (np.diff(exact, axis=0) > noise).sum(axis=0)
    kept = (np.diff(exact.astype("float32"), axis=0) > 0).sum(axis=0)
    is_large = np.abs(exact).max(axis=0) > _EXACT
    is_merged = (kept < 0.9 * steps) & (is_large | (kept < 1000))
    if is_merged.any():
        column = is_merged.argmax()
        raise ValueError(
            f"The values of the column {names[column]} of {what} differ too little for their "
            f"size: a model's float32 keeps only 7 digits. Subtract {exact[0, column]:.15g} from "
            "each, or leave the column out."
        )


def stored(chunks: Iterable[np.ndarray], what: str, dims: int, reading: Reading) -> ImageStore:
    """Store a stream of samples as they are, with their channels last."""
    if reading.pixel_max is not None:
        raise ValueError(f"Signals keep their own units, so leave out `pixel_max` for {what}.")
    store = None
    for chunk in chunks:
        _require_samples(chunk, what, dims)
        if chunk.ndim == dims + 1:
            chunk = chunk[..., None]
        elif reading.data_format == "channels_first":
            chunk = np.moveaxis(chunk, 1, -1)
        store = store or ImageStore(chunk.shape[1:], "float32")
        if chunk.shape[1:] != store.shape:
            raise ValueError(f"The samples of {what} differ in shape. Pad or cut them to one.")
        with np.errstate(over="ignore"):
            values = chunk.astype("float32")
        require_finite(values, "Sample", store.count, what)
        if dims == 0 and not reading._classes:  # A trained model takes float32 in any case.
            require_precision(chunk, _column_names(chunk.shape[1], reading), what)
        store.append(values)
    assert store is not None
    store.scale = 1.0
    return store


def _require_samples(chunk: np.ndarray, what: str, dims: int) -> None:
    if chunk.ndim - dims not in (1, 2) or 0 in chunk.shape or chunk.dtype.kind not in "biuf":
        shape = f"(count, {_AXES[dims]})"
        if dims:
            shape += ", with or without channels"
        raise ValueError(
            f"The samples of {what} must be numbers of shape {shape}. "
            f"Received: {chunk.dtype} of shape {chunk.shape}"
        )
    if math.prod(chunk.shape[1:]) > MAX_SIGNAL_VALUES:
        raise ValueError(
            f"A sample of shape {chunk.shape[1:]} is past the limit of {MAX_SIGNAL_VALUES:,} "
            "values. Cut it into pieces."
        )


def _column_names(count: int, reading: Reading) -> list[str]:
    if len(reading._columns) == count:
        return list(map(repr, reading._columns))
    return [f"number {column + 1}" for column in range(count)]
