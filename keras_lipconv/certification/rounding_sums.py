"""Bounds on the rounding of sums and matrix products, for any weights and any input.

Errors are counted in units: one unit is the most by which a single rounding changes a value of
size 1. The proofs are in docs/evidence/proofs.md.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_lipconv.ops.norms import spectral_norm

FLOAT32_UNIT = 2.0**-24
# Units allowed for a library's exp, tanh and the like, of the argument's size plus 1.
FUNCTION_UNITS = 16
# How many orders of summation a runtime may use among the outputs that read the same inputs. A
# kernel has one for its full tiles of outputs, and may have others for those that are left over.
ORDERS = 4


class Product(NamedTuple):
    """What rounding does to a linear map.

    Attributes:
        norm: A bound on the map's norm.
        units: The most that it errs by, for an input of norm 1.
        bias_units: The same for a bias of norm 1, from which a fused kernel may start its sums.
    """

    norm: float
    units: float
    bias_units: float


def steps(count: float) -> float:
    """Return the units by which this many roundings in a row can err: a little more than that."""
    return math.expm1(min(count * FLOAT32_UNIT, 50)) / FLOAT32_UNIT


def matrix_product(kernel: np.ndarray, worst_case: bool, norm: float | None = None) -> Product:
    """Bound the rounding of a product with a (terms, outputs) matrix, or with each of a stack.

    Args:
        kernel: The matrices of a stack read separate inputs.
        worst_case: Whether each output may have an order of summation of its own.
        norm: A bound on the matrices' norms, if one is at hand.
    """
    if norm is None:
        norm = spectral_norm(kernel)
    sizes = np.abs(kernel).reshape(-1, *kernel.shape[-2:])
    sizes_norm = _nonnegative_norm(sizes)
    # Adding a zero is exact. With a bias, n terms take n additions.
    additions = int(np.count_nonzero(sizes, axis=1).max())
    # A partial sum lies between the sum of the negative terms and that of the positive ones.
    partial_sums = additions * (sizes_norm + min(norm, sizes_norm)) / 2
    if not worst_case:
        # Outputs that share an order hold, at each step, the product with a part of the input.
        rows = int(np.count_nonzero(sizes.any(axis=2), axis=1).max())
        partial_sums = min(partial_sums, math.sqrt(ORDERS) * rows * norm)
    # Each error passes through the later roundings. The rest covers this function's own.
    growth = (1 + FLOAT32_UNIT * steps(additions)) * (1 + 1e-5)
    return Product(norm, growth * (sizes_norm + partial_sums), growth * max(additions, 1))


def _nonnegative_norm(matrices: np.ndarray) -> float:
    """Bound the norm of each nonnegative matrix A of a stack, without an eigensolver.

    For any positive v, the largest ratio of A'A v to v is at least the square of that norm.
    """
    largest = matrices.max()
    if not 0 < largest < math.inf:
        return float(largest)
    matrices = matrices / largest
    vector = np.ones((len(matrices), matrices.shape[2], 1))
    for _ in range(3):
        image = matrices.swapaxes(1, 2) @ (matrices @ vector)
        ratio = np.max(image / vector)
        vector = image / image.max() + 1e-30
    return float(largest * math.sqrt(ratio))


def convolution(
    kernel: np.ndarray, norm: float, worst_case: bool, groups: int = 1, overlap: int | None = None
) -> Product:
    """Bound the rounding of a convolution, which is a matrix product for each window.

    Args:
        kernel: Of shape (*taps, inputs / groups, outputs).
        norm: A bound on the norm of the whole convolution.
        worst_case: As in `matrix_product`.
        groups: As in `Conv2D`.
        overlap: The most windows that hold one input value. By default, one for each tap.
    """
    if overlap is None:
        overlap = math.prod(kernel.shape[:-2])
    matrices = kernel.reshape(-1, groups, kernel.shape[-1] // groups).swapaxes(0, 1)
    window = matrix_product(matrices, worst_case)
    return Product(norm, math.sqrt(overlap) * window.units, window.bias_units)


def in_a_row(products: Sequence[Product]) -> Product:
    """Bound the rounding of several linear maps, one after another. The last adds the bias."""
    norm = 1.0
    units = 0.0
    for product in products:
        units = units * (product.norm + FLOAT32_UNIT * product.units) + product.units * norm
        norm *= product.norm
    return Product(norm, units, products[-1].bias_units)
