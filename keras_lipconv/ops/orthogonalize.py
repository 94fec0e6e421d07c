"""Orthogonalisation by Newton iteration (ONI).

ONI_t(Z) divides Z by its Frobenius norm, then maps every singular value x to
1.5x - 0.5x^3, t times. The values rise to 1 from below, so every t gives a norm of at most 1.
"""

import math

import keras
import numpy as np
from keras import ops

from keras_lipconv import arguments
from keras_lipconv.aliases import Tensor
from keras_lipconv.ops.custom_gradient import with_gradient
from keras_lipconv.ops.devices import gpu_count
from keras_lipconv.ops.tensors import at_least_float32, constant_like, dtype_of, transposed
from keras_lipconv.ops.tracing import fused_on_jax, traced_once

METHODS = ("auto", "newton", "eigh")
MAX_STEPS = 100

# t steps amplify an eigenvalue's rounding error by up to 1.5^(2t). Up to these counts the
# singular values stay far below 2, from where one plain step returns them to at most 1.
_MAX_EIGH_STEPS = {"float32": 16, "float64": 32}


def default_steps(side: int) -> int:
    """Return the steps that converge from a near-orthogonal matrix with this smaller side."""
    return math.ceil(math.log(math.sqrt(side), 1.5)) + 6


def check_steps(t: int | None) -> int | None:
    """Validate the `t` argument of a layer or a constraint."""
    return arguments.optional_integer("t", t, 1, MAX_STEPS)


def orthogonalize(matrices: Tensor, t: int | None = None, method: str = "auto") -> Tensor:
    """Apply ONI_t to the last two axes, in float32 or better.

    Args:
        matrices: Tensor of shape `(..., m, n)`.
        t: Newton steps. `None` means `default_steps(min(m, n))`.
        method: `"newton"` uses matrix products, `"eigh"` one eigendecomposition whatever t
            is, and `"auto"` the first on a GPU or for t below 3. They compute one function.

    Example:
        >>> w = ops.convert_to_numpy(orthogonalize(np.diag([3.0, 4.0]).astype("float32")))
        >>> np.allclose(w, np.eye(2))
        True
    """
    unit = _unit_frobenius(at_least_float32(matrices))
    return _iterate(unit, check_steps(t) or default_steps(min(unit.shape[-2:])), method)


def orthogonalize_complex(
    real: Tensor, imag: Tensor, t: int | None = None, method: str = "auto"
) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of ONI_t(real + i imag), in real arithmetic."""
    steps = check_steps(t) or default_steps(min(real.shape[-2:]))
    top = _unit_frobenius(at_least_float32(ops.concatenate([real, imag], -1)))
    real, imag = ops.split(top, 2, -1)
    # [[A, B], [-B, A]] has each singular value of A + iB twice.
    embedded = ops.concatenate([top, ops.concatenate([-imag, real], -1)], -2)
    top, bottom = ops.split(_iterate(embedded, steps, method), 2, -2)
    (a, b), (minus_b, a_again) = ops.split(top, 2, -1), ops.split(bottom, 2, -1)
    # Rounding can part the two copies. Their mean is a convex mix, so it keeps the bound.
    return 0.5 * (a + a_again), 0.5 * (b - minus_b)


@fused_on_jax()
def _unit_frobenius(z: Tensor) -> Tensor:
    def forward(z: Tensor) -> Tensor:
        # Scaling by the largest entry first keeps the squares from overflow and underflow.
        peak = ops.max(ops.abs(z), axis=(-2, -1), keepdims=True)
        vanishes = ops.cast(peak < 1e-30, dtype_of(z))
        peak = peak + vanishes
        z = z / peak
        scale = ops.rsqrt(ops.sum(z * z, axis=(-2, -1), keepdims=True) + vanishes)
        unit = z * scale

        def gradient(upstream: Tensor) -> Tensor:
            along = ops.sum(upstream * unit, axis=(-2, -1), keepdims=True)
            return (upstream - along * unit) * (scale / peak)

        return unit, gradient

    return with_gradient(forward, z)


def _iterate(v: Tensor, steps: int, method: str) -> Tensor:
    if arguments.choice("method", method, METHODS) == "auto":
        method = "newton" if steps < 3 or gpu_count() else "eigh"
    return _take_steps(v, steps, method)


@fused_on_jax(1, 2)
def _take_steps(v: Tensor, steps: int, method: str) -> Tensor:
    tall = v.shape[-2] > v.shape[-1]
    v = transposed(v) if tall else v
    if method == "eigh":
        # Only the small eigenproblem needs the wider type, and only TensorFlow is sure to have it.
        widen = steps > _MAX_EIGH_STEPS["float32"] and keras.backend.backend() == "tensorflow"
        dtype = "float64" if widen else dtype_of(v)
        at_once = min(steps, _MAX_EIGH_STEPS[dtype])
        v, steps = _steps_through_eigh(v, at_once, dtype), steps - at_once
    for _ in range(steps):
        v = _newton_step(v)
    return transposed(v) if tall else v


def _newton_step(v: Tensor) -> Tensor:
    return 1.5 * v - (0.5 * (v @ transposed(v))) @ v


def _steps_through_eigh(v: Tensor, steps: int, dtype: str) -> Tensor:
    """Return b(VV')V, where b is the scalar form of `steps` Newton steps."""

    def forward(v: Tensor) -> Tensor:
        wide = ops.cast(v, dtype)
        gram = wide @ transposed(wide)
        # `eigh` raises on NaN. This way a diverged proxy gives NaN, like any other layer.
        values, vectors = ops.eigh(ops.where(ops.isnan(gram), constant_like(0, gram), gram))
        values, vectors = ops.cast(ops.abs(values), dtype_of(v)), ops.cast(vectors, dtype_of(v))
        values = ops.expand_dims(values, -1)
        last_but_one, gain, slope = _scalar_steps(values, steps)
        rotated = transposed(vectors) @ v

        def gradient(upstream: Tensor) -> Tensor:
            upstream = transposed(vectors) @ upstream
            inner = upstream @ transposed(rotated)
            inner = _divided_differences(values, gain, slope, steps) * (inner + transposed(inner))
            return vectors @ (gain * upstream + inner @ rotated)

        # The last step is a plain one: it caps the norm at 1 whatever `eigh` rounded.
        return _newton_step((vectors * transposed(last_but_one)) @ rotated), gradient

    return with_gradient(forward, v)


@traced_once
def _scalar_steps(values: Tensor, steps: int) -> tuple[Tensor, ...]:
    """Return b after `steps - 1` steps, b after `steps`, and the derivative of the latter."""
    # Only the recurrence itself is unrolled, which keeps the traced graph small.
    halves, three_halves = [0.5 * values], constant_like(1.5, values)
    for _ in range(steps - 1):
        factor = three_halves - halves[-1]
        halves.append(halves[-1] * factor * factor)
    half = ops.stack(halves)  # Half of each squared singular value, before each step.
    factors = three_halves - half
    gain = ops.prod(factors, 0)
    growth = ops.concatenate([ops.ones_like(half[:1]), (factors * (factors - 2.0 * half))[:-1]])
    return gain / factors[-1], gain, -0.5 * gain * ops.sum(ops.cumprod(growth, 0) / factors, 0)


def _divided_differences(values: Tensor, gain: Tensor, slope: Tensor, steps: int) -> Tensor:
    """Return (b_i - b_j) / (l_i - l_j), or the mean derivative where l_i and l_j meet."""
    others = transposed(values)
    gap = values - others
    # b varies on the scale of l + 1.5^(-2t); the cube root balances rounding and truncation.
    width = 0.5 * float(np.finfo(dtype_of(values)).eps) ** (1 / 3)
    meet = ops.abs(gap) <= width * (values + 1.5 ** (-2 * steps)) + width * others
    half_slope = 0.5 * slope
    return ops.where(meet, half_slope + transposed(half_slope), (gain - transposed(gain)) / gap)
