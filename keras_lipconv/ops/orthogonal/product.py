"""x ONI_t(Z) without forming ONI_t(Z), which pays when x has fewer rows than Z is wide.

This is for training steps. It lacks the plain last step of `orthogonalize`, so rounding can lift
the norm a little above 1 for a proxy that is close to singular. No bound is taken from it.
"""

from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import ValueAndGradient, with_gradient
from keras_lipconv.ops.orthogonal.eigen import gram_eigh
from keras_lipconv.ops.orthogonal.newton import automatic_method, default_steps, plain_orthogonalize
from keras_lipconv.ops.orthogonal.spectrum import eigh_limit, spectrum_of
from keras_lipconv.ops.tensors import at_least_float32, dtype_of, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

# What a batch of unknown size is taken to hold. A wrong guess costs only time.
USUAL_BATCH = 128


def product_pays(batch: int | None, rows_per_sample: int, shape: Shape, t: int | None) -> bool:
    """Return whether `orthogonal_product` beats forming matrices of this shape."""
    short, long = sorted(shape[-2:])
    steps = t or default_steps(short)
    at_once, _ = eigh_limit(steps, "float32")
    if automatic_method(steps) != "eigh" or at_once < steps:
        return False
    # In units of short^2 multiplications, forming takes 8 long + rows * 3 long / short, and this
    # takes 2 long + 2 short + rows * (5 + 3 long / short).
    return 5 * (batch or USUAL_BATCH) * rows_per_sample < 6 * long - 2 * short


@fused_on_jax(2)
def orthogonal_product(x: Tensor, proxy: Tensor, t: int | None) -> Tensor:
    """Return `x @ orthogonalize(proxy, t)` for shapes (..., rows, m) and (..., m, n).

    Example:
        >>> import numpy as np
        >>> y = orthogonal_product(np.ones((1, 2), "float32"), np.diag([3.0, -4.0]), None)
        >>> ops.convert_to_numpy(y).round(4).tolist()
        [[1.0, -1.0]]
    """
    steps = t or default_steps(min(proxy.shape[-2:]))

    def forward(x: Tensor, z: Tensor) -> ValueAndGradient:
        factors = _Factors(z, steps)
        if factors.is_tall:
            return _tall_product(x, factors)
        return _wide_product(x, factors)

    def plain(x: Tensor, z: Tensor) -> Tensor:
        return x @ plain_orthogonalize(z, steps)

    x = ops.convert_to_tensor(x)
    proxy = at_least_float32(proxy)
    product = with_gradient(forward, ops.cast(x, dtype_of(proxy)), proxy, plain=plain)
    return ops.cast(product, dtype_of(x))


class _Factors:
    """ONI_t(Z) as b(S) V, where V is Z over its norm, in wide form, and S = V V' = Q diag(l) Q'.

    Attributes:
        z: Z times `shrink`, which takes its largest entry to 1.
        scale: What takes `z` to norm 1. V is never formed: this goes onto the rows instead.
        gain: b(l), as a row.
    """

    def __init__(self, z: Tensor, steps: int):
        self.is_tall = z.shape[-2] > z.shape[-1]
        # Scaling by the largest entry first keeps the squares from overflow and underflow.
        peak = ops.maximum(ops.max(z, (-2, -1), True), -ops.min(z, (-2, -1), True))
        vanishes = ops.cast(peak < 1e-30, dtype_of(z))
        self.shrink = 1.0 / (peak + vanishes)
        self.z = z * self.shrink
        _, gram_dtype = eigh_limit(steps, dtype_of(z))
        values, vectors = gram_eigh(ops.cast(self.z, gram_dtype), training=True)
        trace = ops.sum(values, -1, keepdims=True) + ops.cast(vanishes[..., 0], gram_dtype)
        self.spectrum = spectrum_of(values / trace, vectors, steps, dtype_of(z))
        self.scale = ops.cast(trace[..., None] ** -0.5, dtype_of(z))
        self.gain = transposed(self.spectrum.gain)

    def from_short_side(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return rows Q, scale * rows b(S), and rows b(S) V."""
        q = self.spectrum.vectors
        rotated = rows @ q
        mixed = (rotated * (self.gain * self.scale)) @ transposed(q)
        wide = transposed(self.z) if self.is_tall else self.z
        return rotated, mixed, mixed @ wide

    def from_long_side(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return rows V'Q, and rows V' b(S)."""
        q = self.spectrum.vectors
        tall = self.z if self.is_tall else transposed(self.z)
        rotated = (self.scale * (rows @ tall)) @ q
        return rotated, (rotated * self.gain) @ transposed(q)

    def gradient_through_gain(self, short: Tensor, long: Tensor) -> Tensor:
        """Return the square matrix that, times `z`, is Z's gradient through b(S) and the norm.

        `short` and `long` are the first results of `from_short_side` and `from_long_side`.
        """
        spectrum = self.spectrum
        inner = transposed(short) @ long
        inner = spectrum.divided_differences() * (inner + transposed(inner))
        # Dividing by the Frobenius norm removes the part of the gradient along V.
        overlaps = ops.sum(short * long, -2, keepdims=True)
        growth = self.gain + 2.0 * transposed(spectrum.slope * spectrum.values)
        along = ops.sum(overlaps * growth, -1, keepdims=True)
        q = spectrum.vectors
        return (q @ inner - along * q) @ transposed(q * (self.shrink * self.scale * self.scale))


def _tall_product(x: Tensor, factors: _Factors) -> ValueAndGradient:
    long, y = factors.from_long_side(x)

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        short, mixed, x_gradient = factors.from_short_side(upstream)
        inner = factors.gradient_through_gain(short, long)
        mixed = factors.shrink * mixed
        return x_gradient, transposed(x) @ mixed + factors.z @ inner

    return y, gradient


def _wide_product(x: Tensor, factors: _Factors) -> ValueAndGradient:
    short, mixed, y = factors.from_short_side(x)

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        long, x_gradient = factors.from_long_side(upstream)
        inner = factors.gradient_through_gain(short, long)
        return x_gradient, transposed(factors.shrink * mixed) @ upstream + inner @ factors.z

    return y, gradient
