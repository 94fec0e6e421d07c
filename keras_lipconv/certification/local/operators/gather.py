"""The operator of all that moves, drops, pads or copies values."""

import functools
import math
from collections.abc import Callable

import numpy as np
from keras import ops, tree
from scipy import sparse

from keras_lipconv.certification.local.operators.base import Constant, Operator
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Nested, Shape

# Places are numbered in digits of this base, which every floating-point dtype holds exactly.
_BASE = 256


class Gather(Operator):
    """Each output is one of the inputs, or a constant.

    Attributes:
        indices: For each output, the input that it is, or -1 for a constant.
        size: The number of inputs.
        width: If above 1, the inputs and outputs are runs of this many values, such as pixels.
    """

    def __init__(self, indices: np.ndarray, size: int, width: int = 1):
        self.indices = np.ravel(indices).astype(np.intp)
        self.size = size
        self.width = width
        self._constants = np.flatnonzero(self.indices < 0)
        self._picking = np.flatnonzero(self.indices >= 0)

    @staticmethod
    def of(function: Callable[[Nested], Nested], input_shapes: Shape | list[Shape]) -> "Gather":
        """Read a function of tensors by running it on the numbers of the places.

        A row is all inputs, or all outputs, flattened and joined in order.

        Args:
            function: It takes a batch, or a list of batches.
            input_shapes: The shape of that batch, or a list of shapes.

        Raises:
            ValueError: The function does more than move values.
        """
        shapes = input_shapes if isinstance(input_shapes, list) else [input_shapes]
        sizes = [math.prod(shape[1:]) for shape in shapes]
        size = sum(sizes)

        def respond(rows: np.ndarray) -> np.ndarray:
            parts = np.split(rows.astype("float32"), np.cumsum(sizes)[:-1], axis=1)
            inputs = [
                ops.convert_to_tensor(part.reshape(len(rows), *shape[1:]))
                for part, shape in zip(parts, shapes, strict=True)
            ]
            outputs = function(inputs if isinstance(input_shapes, list) else inputs[0])
            return np.hstack([to_float64(y).reshape(len(rows), -1) for y in tree.flatten(outputs)])

        powers = _BASE ** np.arange(len(f"{size:b}") // 8 + 1)
        digits = np.arange(size) // powers[:, None] % _BASE
        noise = np.random.default_rng(0).integers(-_BASE, _BASE, size)
        responses = respond(np.vstack([np.zeros(size), np.ones(size), noise, digits]))
        of_zeros, of_ones, of_noise = responses[:3]
        is_picked = (of_zeros == 0) & (of_ones == 1)
        indices = powers @ np.where(is_picked, responses[3:], 0).astype(np.intp)
        expected = np.where(is_picked, noise.take(indices, mode="clip"), of_zeros)
        if not np.array_equal(of_noise, expected, equal_nan=True):
            raise ValueError(f"{function!r} does more than move, drop, pad or copy values.")
        return Gather(np.where(is_picked, indices, -1), size)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How often each input is picked."""
        return np.bincount(self.indices[self._picking], minlength=self.size)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        runs = rows.reshape(len(rows), self.size, self.width)
        picked = runs.take(self.indices, axis=1, mode="clip")
        picked[:, self._constants] = 0
        return picked.reshape(len(rows), -1)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        if not len(self._picking):
            return np.zeros((len(rows), self.size * self.width), rows.dtype)
        if self._inverse is not None:
            return self._inverse(rows)
        by_output = rows.reshape(len(rows), -1, self.width).swapaxes(0, 1)
        sums = self._sums.like(rows) @ by_output.reshape(len(self.indices), -1)
        by_row = sums.reshape(self.size, len(rows), self.width).swapaxes(0, 1)
        return np.ascontiguousarray(by_row).reshape(len(rows), -1)

    @functools.cached_property
    def _inverse(self) -> "Gather | None":
        """The transpose, which is a gather too if nothing is copied."""
        if self.counts.max(initial=0) > 1:
            return None
        outputs = np.full(self.size, -1)
        outputs[self.indices[self._picking]] = self._picking
        return Gather(outputs, len(self.indices), self.width)

    @functools.cached_property
    def _sums(self) -> Constant:
        """The transpose as a sparse matrix."""
        places = (self.indices[self._picking], self._picking)
        ones = np.ones(len(self._picking))
        return Constant(sparse.csr_array((ones, places), shape=(self.size, len(self.indices))))
