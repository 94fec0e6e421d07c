"""Operators that multiply by a constant: value by value, as a matrix, or in an einsum."""

import numpy as np

from keras_lipconv.certification.local.operators.base import Constant, Operator
from keras_lipconv.utils.aliases import Shape


class Scale(Operator):
    """A factor for each value."""

    def __init__(self, factors: np.ndarray):
        self._factors = Constant(np.ravel(factors))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows * self._factors.like(rows)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return self(rows)


class Matrix(Operator):
    """A matrix along the last axis.

    Attributes:
        kernel: Of shape (inputs, outputs).
    """

    def __init__(self, kernel: np.ndarray):
        self.kernel = kernel
        self._kernel = Constant(kernel)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return _along_last_axis(rows, self._kernel.like(rows))

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return _along_last_axis(rows, self._kernel.like(rows).T)


class GroupedMatrix(Operator):
    """A matrix for each group of the last axis, given as (groups, inputs, outputs)."""

    def __init__(self, kernels: np.ndarray):
        self._kernels = Constant(np.ascontiguousarray(kernels))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return _by_group(rows, self._kernels.like(rows))

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return _by_group(rows, self._kernels.like(rows).swapaxes(1, 2))


class Sparse(Operator):
    """A SciPy matrix of shape (outputs, inputs), on whole rows."""

    def __init__(self, matrix: np.ndarray):
        self._matrix = Constant(matrix)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self._matrix.like(rows) @ rows.T).T)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self._matrix.like(rows).T @ rows.T).T)


class Einsum(Operator):
    """An einsum of the input and a kernel, in which no operand repeats a letter.

    Args:
        letters: Those of the input, the kernel and the result, without dots.
        kernel: The constant operand.
        shape: That of the input, with the batch axis.
    """

    def __init__(self, letters: tuple[str, str, str], kernel: np.ndarray, shape: Shape):
        self._source, self._weight, self._result = letters
        self._kernel = Constant(kernel)
        self._sizes = dict(zip(self._source + self._weight, (*shape, *kernel.shape), strict=True))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._product(rows, self._source, self._result).reshape(len(rows), -1)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        others = self._weight + self._result
        kept = "".join(letter for letter in self._source if letter in others)
        summed = [axis for axis, letter in enumerate(self._source) if letter not in others]
        product = np.expand_dims(self._product(rows, self._result, kept), summed)
        return np.broadcast_to(product, self._shape(rows, self._source)).reshape(len(rows), -1)

    def _shape(self, rows: np.ndarray, letters: str) -> Shape:
        return (len(rows), *(self._sizes[letter] for letter in letters[1:]))

    def _product(self, rows: np.ndarray, given: str, wanted: str) -> np.ndarray:
        tensor = rows.reshape(self._shape(rows, given))
        equation = f"{given},{self._weight}->{wanted}"
        return np.einsum(equation, tensor, self._kernel.like(rows), optimize=True)


def _along_last_axis(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(len(rows), -1)


def _by_group(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    groups, inputs, _ = matrices.shape
    product = rows.reshape(-1, groups, inputs).swapaxes(0, 1) @ matrices
    return product.swapaxes(0, 1).reshape(len(rows), -1)
