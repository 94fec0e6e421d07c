"""Linear maps in NumPy, each with its transpose."""

import abc

import numpy as np


class Operator(abc.ABC):
    """What a linear layer does apart from adding a constant, in exact arithmetic.

    Both directions take and give one flat row for each sample, in the order of Keras's tensors.
    They compute in the dtype of those rows: float32 for the search, and float64 for the proof.
    """

    @abc.abstractmethod
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return A x for each row x."""

    @abc.abstractmethod
    def transposed(self, rows: np.ndarray) -> np.ndarray:
        """Return A' y for each row y."""
