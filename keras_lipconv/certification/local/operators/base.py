"""`Operator`, and what its subclasses share."""

import abc
from collections.abc import Callable

import numpy as np

# The most values that an operator holds between its steps, so that they stay in the cache.
_VALUES_AT_ONCE = 2**19


class Operator(abc.ABC):
    """What a linear layer does apart from adding a constant, in exact arithmetic.

    Both directions take and give one flat row for each sample, in the order of Keras's tensors.
    They compute in the dtype of those rows: float32 for the search, and float64 for the proof.
    They never change the rows, but may return them, so the result must not be changed in place.
    """

    @abc.abstractmethod
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return A x for each row x."""

    @abc.abstractmethod
    def transposed(self, rows: np.ndarray) -> np.ndarray:
        """Return A' y for each row y."""


class Constant:
    """An array or a sparse matrix, in both dtypes that rows can have."""

    def __init__(self, values: np.ndarray):
        self._by_dtype = {np.dtype(name): values.astype(name) for name in ("float32", "float64")}

    def like(self, rows: np.ndarray) -> np.ndarray:
        """Return the values in the dtype of these rows."""
        return self._by_dtype[rows.dtype]


def in_parts(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, values_per_row: int
) -> np.ndarray:
    """Apply a function that holds this many values for each row to a few rows at a time."""
    step = max(_VALUES_AT_ONCE // values_per_row, 1)
    if len(rows) <= step:
        return function(rows)
    starts = range(0, len(rows), step)
    return np.concatenate([function(rows[start : start + step]) for start in starts])
