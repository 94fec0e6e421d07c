"""Orthogonalisation by Newton iteration (ONI).

ONI_t(Z) divides Z by its Frobenius norm, then maps every singular value x to
1.5x - 0.5x^3, t times. The values rise to 1 from below, so every t gives a norm of at most 1.
"""

import math

from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import ValueAndGradient, with_gradient
from keras_lipconv.ops.devices import gpu_count
from keras_lipconv.ops.orthogonal.eigen import gram_eigh
from keras_lipconv.ops.orthogonal.spectrum import eigh_limit, spectrum_of
from keras_lipconv.ops.tensors import at_least_float32, dtype_of, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

METHODS = ("auto", "newton", "eigh")
MAX_STEPS = 100


def default_steps(side: int) -> int:
    """Return the steps that converge from a near-orthogonal matrix with this smaller side."""
    return math.ceil(math.log(math.sqrt(side), 1.5)) + 6


def check_steps(t: int | None) -> int | None:
    """Validate the `t` argument of a layer or a constraint."""
    return arguments.optional_integer("t", t, 1, MAX_STEPS)


def automatic_method(steps: int) -> str:
    """Return the faster method for this many steps on the present device."""
    return "newton" if steps < 3 or gpu_count() else "eigh"


def orthogonalize(
    matrices: Tensor, t: int | None = None, method: str = "auto", *, training: bool = False
) -> Tensor:
    """Apply ONI_t to the last two axes, in float32 or better.

    Args:
        matrices: Tensor of shape `(..., m, n)`.
        t: Newton steps. `None` means `default_steps(min(m, n))`.
        method: `"newton"` uses matrix products, `"eigh"` one eigendecomposition whatever t
            is, and `"auto"` the first on a GPU or for t below 3. They compute one function.
        training: Whether it is for a training step, which may call into Python to save time.

    Example:
        >>> import numpy as np
        >>> w = ops.convert_to_numpy(orthogonalize(np.diag([3.0, 4.0]).astype("float32")))
        >>> np.allclose(w, np.eye(2))
        True
    """
    unit = _unit_frobenius(at_least_float32(matrices))
    steps = check_steps(t) or default_steps(min(unit.shape[-2:]))
    return _iterate(unit, steps, method, training, is_complex=False)


def orthogonalize_complex(
    real: Tensor,
    imag: Tensor,
    t: int | None = None,
    method: str = "auto",
    *,
    training: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of ONI_t(real + i imag), in real arithmetic."""
    steps = check_steps(t) or default_steps(min(real.shape[-2:]))
    top = _unit_frobenius(at_least_float32(ops.concatenate([real, imag], -1)))
    real, imag = ops.split(top, 2, -1)
    # [[A, B], [-B, A]] has each singular value of A + iB twice.
    embedded = ops.concatenate([top, ops.concatenate([-imag, real], -1)], -2)
    top, bottom = ops.split(_iterate(embedded, steps, method, training, is_complex=True), 2, -2)
    a, b = ops.split(top, 2, -1)
    minus_b, a_again = ops.split(bottom, 2, -1)
    # Rounding can part the two copies. Their mean is a convex mix, so it keeps the bound.
    return 0.5 * (a + a_again), 0.5 * (b - minus_b)


def plain_orthogonalize(z: Tensor, steps: int) -> Tensor:
    """Return ONI_t with no hand-written gradient: slower, but differentiable to any order."""
    if z.shape[-2] > z.shape[-1]:
        return transposed(plain_orthogonalize(transposed(z), steps))
    unit, _ = _normalized(z)
    return _newton_steps(unit, steps)


def _normalized(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return z over its Frobenius norm, and the factor that takes it there."""
    # Scaling by the largest entry first keeps the squares from overflow and underflow.
    peak = ops.stop_gradient(ops.max(ops.abs(z), axis=(-2, -1), keepdims=True))
    vanishes = ops.cast(peak < 1e-30, dtype_of(z))
    peak = peak + vanishes
    z = z / peak
    scale = ops.rsqrt(ops.sum(z * z, axis=(-2, -1), keepdims=True) + vanishes)
    return z * scale, scale / peak


@fused_on_jax()
def _unit_frobenius(z: Tensor) -> Tensor:
    def forward(z: Tensor) -> ValueAndGradient:
        unit, factor = _normalized(z)

        def gradient(upstream: Tensor) -> Tensor:
            along = ops.sum(upstream * unit, axis=(-2, -1), keepdims=True)
            return (upstream - along * unit) * factor

        return unit, gradient

    return with_gradient(forward, z, plain=lambda z: _normalized(z)[0])


def _iterate(v: Tensor, steps: int, method: str, training: bool, is_complex: bool) -> Tensor:
    if arguments.choice("method", method, METHODS) == "auto":
        method = automatic_method(steps)
    return _take_steps(v, steps, method, training, is_complex)


@fused_on_jax(1, 2, 3, 4)
def _take_steps(v: Tensor, steps: int, method: str, training: bool, is_complex: bool) -> Tensor:
    is_tall = v.shape[-2] > v.shape[-1]
    if is_tall:  # The wide form has the smaller Gram matrix.
        v = transposed(v)
    if method == "eigh":
        at_once, dtype = eigh_limit(steps, dtype_of(v))
        v = _steps_through_eigh(v, at_once, dtype, training, is_complex)
        steps -= at_once
    v = _newton_steps(v, steps)
    return transposed(v) if is_tall else v


def _newton_steps(v: Tensor, steps: int) -> Tensor:
    for _ in range(steps):
        v = 1.5 * v - (0.5 * (v @ transposed(v))) @ v
    return v


def _steps_through_eigh(
    v: Tensor, steps: int, dtype: str, training: bool, is_complex: bool
) -> Tensor:
    """Return b(VV')V, where b is the scalar form of `steps` Newton steps."""

    def forward(v: Tensor) -> ValueAndGradient:
        values, vectors = gram_eigh(ops.cast(v, dtype), training, is_complex)
        spectrum = spectrum_of(values, vectors, steps, dtype_of(v))
        vectors = spectrum.vectors
        rotated = transposed(vectors) @ v

        def gradient(upstream: Tensor) -> Tensor:
            upstream = transposed(vectors) @ upstream
            inner = upstream @ transposed(rotated)
            inner = spectrum.divided_differences() * (inner + transposed(inner))
            return vectors @ (spectrum.gain * upstream + inner @ rotated)

        # The last step is a plain one: it caps the norm at 1 whatever `eigh` rounded.
        before_last = (vectors * transposed(spectrum.last_but_one)) @ rotated
        return _newton_steps(before_last, 1), gradient

    return with_gradient(forward, v, plain=lambda v: _newton_steps(v, steps))
