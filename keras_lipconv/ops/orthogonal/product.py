"""x ONI_t(Z) without forming ONI_t(Z), which pays when x has fewer rows than Z is wide.

This is for training steps. It lacks the plain last step of `orthogonalize`, so rounding can lift
the norm a little above 1 for a proxy that is close to singular. No bound is taken from it.
"""

from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import with_gradient
from keras_lipconv.ops.orthogonal.newton import automatic_method, default_steps, plain_orthogonalize
from keras_lipconv.ops.orthogonal.spectrum import reach, spectrum_of
from keras_lipconv.ops.tensors import at_least_float32, dtype_of, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

# What a batch of unknown size is taken to hold. A wrong guess costs only time.
USUAL_BATCH = 128


def product_pays(batch: int | None, rows_per_sample: int, shape: Shape, t: int | None) -> bool:
    """Return whether `orthogonal_product` beats forming matrices of this shape."""
    short, long = sorted(shape[-2:])
    steps = t or default_steps(short)
    if automatic_method(steps) != "eigh" or reach(steps, "float32")[0] < steps:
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
    tall = proxy.shape[-2] > proxy.shape[-1]
    steps = t or default_steps(min(proxy.shape[-2:]))

    def forward(x: Tensor, z: Tensor) -> Tensor:
        # Scaling by the largest entry first keeps the squares from overflow and underflow.
        peak = ops.maximum(ops.max(z, (-2, -1), True), -ops.min(z, (-2, -1), True))
        vanishes = ops.cast(peak < 1e-30, dtype_of(z))
        shrink = 1.0 / (peak + vanishes)
        z = z * shrink
        wide = ops.cast(z, reach(steps, dtype_of(z))[1])
        gram = transposed(wide) @ wide if tall else wide @ transposed(wide)
        trace = ops.trace(gram, axis1=-2, axis2=-1)[..., None, None]
        trace = trace + ops.cast(vanishes, dtype_of(gram))
        spectrum = spectrum_of(gram / trace, steps, dtype_of(z))
        # V = scale * z is never formed either: `scale` goes onto the rows.
        scale = ops.cast(trace**-0.5, dtype_of(z))
        q, gain = spectrum.vectors, transposed(spectrum.gain)

        def from_short_side(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Return rows Q, scale * rows b(S), and rows b(S) V."""
            rotated = rows @ q
            mixed = (rotated * (gain * scale)) @ transposed(q)
            return rotated, mixed, mixed @ (transposed(z) if tall else z)

        def from_long_side(rows: Tensor) -> tuple[Tensor, Tensor]:
            """Return rows V'Q, and rows V' b(S)."""
            rotated = (scale * (rows @ (z if tall else transposed(z)))) @ q
            return rotated, (rotated * gain) @ transposed(q)

        *kept, y = from_long_side(x) if tall else from_short_side(x)

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            if tall:
                (long,), (short, mixed, x_gradient) = kept, from_short_side(upstream)
            else:
                (short, mixed), (long, x_gradient) = kept, from_long_side(upstream)
            inner = transposed(short) @ long
            inner = spectrum.divided_differences() * (inner + transposed(inner))
            # Dividing by the Frobenius norm removes the part of the gradient along V.
            along = ops.sum(short * long, -2, keepdims=True) * (
                gain + 2.0 * transposed(spectrum.slope * spectrum.values)
            )
            along = ops.sum(along, -1, keepdims=True)
            inner = (q @ inner - along * q) @ transposed(q * (shrink * scale * scale))
            mixed = shrink * mixed
            if tall:
                return x_gradient, transposed(x) @ mixed + z @ inner
            return x_gradient, transposed(mixed) @ upstream + inner @ z

        return y, gradient

    def plain(x: Tensor, z: Tensor) -> Tensor:
        return x @ plain_orthogonalize(z, steps)

    x, proxy = ops.convert_to_tensor(x), at_least_float32(proxy)
    product = with_gradient(forward, ops.cast(x, dtype_of(proxy)), proxy, plain=plain)
    return ops.cast(product, dtype_of(x))
