"""Newton steps as a scalar function b of the eigenvalues of VV': ONI_t(V) = b(VV')V."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_lipconv.ops.tensors import constant_like, dtype_of, transposed
from keras_lipconv.ops.tracing import traced_once
from keras_lipconv.utils.aliases import Tensor

# t steps amplify an eigenvalue's rounding error by up to 1.5^(2t). Up to these counts the
# singular values stay far below 2, from where one plain step returns them to at most 1.
_MAX_STEPS = {"float32": 16, "float64": 32}


def eigh_limit(steps: int, dtype: str) -> tuple[int, str]:
    """Return how many of the steps one eigendecomposition can take, and in which dtype."""
    # Only the small eigenproblem needs the wider type, and only TensorFlow is sure to have it.
    if steps > _MAX_STEPS["float32"] and keras.backend.backend() == "tensorflow":
        dtype = "float64"
    return min(steps, _MAX_STEPS[dtype]), dtype


class Spectrum(NamedTuple):
    """The eigenvectors of a Gram matrix, with columns of one number per eigenvalue.

    Attributes:
        vectors: The eigenvectors, as columns.
        values: The eigenvalues.
        last_but_one: b after `steps - 1` steps.
        gain: b after all steps.
        slope: The derivative of `gain`.
        steps: t.
    """

    vectors: Tensor
    values: Tensor
    last_but_one: Tensor
    gain: Tensor
    slope: Tensor
    steps: int

    def divided_differences(self) -> Tensor:
        """Return (b_i - b_j) / (l_i - l_j), or the mean derivative where l_i and l_j meet."""
        values = self.values
        others = transposed(values)
        gap = values - others
        # b varies on the scale of l + 1.5^(-2t); the cube root balances rounding and truncation.
        width = 0.5 * float(np.finfo(dtype_of(values)).eps) ** (1 / 3)
        meet = ops.abs(gap) <= width * (values + 1.5 ** (-2 * self.steps)) + width * others
        half_slope = 0.5 * self.slope
        mean_slope = half_slope + transposed(half_slope)
        quotient = (self.gain - transposed(self.gain)) / gap
        return ops.where(meet, mean_slope, quotient)


def spectrum_of(values: Tensor, vectors: Tensor, steps: int, dtype: str) -> Spectrum:
    """Return in `dtype` what the steps make of a Gram matrix whose eigenvalues are at most 1."""
    values = ops.expand_dims(ops.cast(ops.abs(values), dtype), -1)
    last_but_one, gain, slope = _scalar_steps(values, steps)
    return Spectrum(ops.cast(vectors, dtype), values, last_but_one, gain, slope, steps)


@traced_once
def _scalar_steps(values: Tensor, steps: int) -> tuple[Tensor, ...]:
    """Return b after `steps - 1` steps, b after `steps`, and the derivative of the latter."""
    # Only the recurrence itself is unrolled, which keeps the traced graph small.
    halves = [0.5 * values]
    three_halves = constant_like(1.5, values)
    for _ in range(steps - 1):
        factor = three_halves - halves[-1]
        halves.append(halves[-1] * factor * factor)
    half = ops.stack(halves)  # Half of each squared singular value, before each step.
    factors = three_halves - half
    gain = ops.prod(factors, 0)
    # The derivative of each squared singular value with respect to the one a step before.
    growth = ops.concatenate([ops.ones_like(half[:1]), (factors * (factors - 2.0 * half))[:-1]])
    last_but_one = gain / factors[-1]
    slope = -0.5 * gain * ops.sum(ops.cumprod(growth, 0) / factors, 0)
    return last_but_one, gain, slope
