"""The exponential of a skew-symmetric convolution (SOC)."""

import math

import numpy as np
from keras import ops

from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.tensors import constant_like, inverse_norm, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

_POWER_STEPS = 4


def skew_part(kernel: Tensor) -> Tensor:
    """Return the kernel of (A - A') / 2, for the convolution A with this square kernel."""
    return 0.5 * (kernel - transposed(ops.flip(ops.flip(kernel, 0), 1)))


@fused_on_jax()
def scaled_to_converge(kernel: Tensor) -> Tensor:
    """Scale a skew kernel so that its norm is about 2.1 at most for 3x3, and 1 for 1x1.

    The scale rests on an estimate. That sets only how fast the series converges: the layer's
    bound is computed from the scaled kernel.
    """
    rows, columns, channels, _ = kernel.shape
    # A skew kernel's four reshapes have the same norms in pairs, so two are enough.
    reshapes = [ops.reshape(kernel, (-1, channels))]
    if rows > 1 and columns > 1:
        reshapes.append(ops.reshape(ops.transpose(kernel, (0, 2, 1, 3)), (rows * channels, -1)))
    factor = ops.max(ops.stack([_estimated_inverse_norm(matrix) for matrix in reshapes]))
    target = 0.7 if rows * columns > 1 else 1.0
    return kernel * (target * factor)


def _estimated_inverse_norm(matrix: Tensor) -> Tensor:
    # A few steps do not converge, so the gradient has to pass through them.
    start = np.random.default_rng(0).normal(size=(matrix.shape[1], 1))
    vector = constant_like(start, matrix)
    for _ in range(_POWER_STEPS):
        image = matrix @ vector
        vector = transposed(transposed(image * inverse_norm(image)) @ matrix)
        vector = vector * inverse_norm(vector)
    return inverse_norm(matrix @ vector)


def exponential_conv(
    x: Tensor, kernel: Tensor, terms: int, padding: str, dilation_rate: Shape
) -> Tensor:
    """Return x + Ax + ... + A^terms x / terms!."""
    total = x
    for power in range(1, terms + 1):
        x = conv(x, kernel, (1, 1), padding, dilation_rate) * (1 / power)
        total = total + x
    return total


def truncation_error(norm: float, terms: int) -> float:
    """Bound how far the series of a skew operator with this norm is from an orthogonal map."""
    # Its eigenvalues are imaginary, where the exponential's remainder is at most the next term.
    return norm ** (terms + 1) / math.factorial(terms + 1)
