"""The band convolution of orthogonal mode: transform, one product per band, transform back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_lipconv.ops.band_plan import Band, BandPlan
from keras_lipconv.ops.custom_gradient import with_gradient
from keras_lipconv.ops.orthogonal_product import orthogonal_product, product_pays
from keras_lipconv.ops.orthogonalize import orthogonalize, orthogonalize_complex
from keras_lipconv.ops.tensors import constant_like, dtype_of, gather, mix_channels, split_by_sizes
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor


def band_matrices(proxy: Tensor, plan: BandPlan, t: int | None) -> list[Tensor]:
    """Orthogonalise the proxy matrices that `plan` uses. See `matrices_of`."""
    return matrices_of(proxy, plan.bands, t)


def matrices_of(proxy: Tensor, bands: Sequence[Band], t: int | None) -> list[Tensor]:
    """Return one matrix per group: W for a real band, Re W and Im W for a complex one."""
    real = [band.real for band in bands if band.imag is None]
    paired = [band for band in bands if band.imag is not None]
    matrices = list(ops.unstack(orthogonalize(_select(proxy, real), t)))
    if paired:
        first, second = (_select(proxy, indices) for indices in zip(*paired, strict=True))
        parts = map(ops.unstack, orthogonalize_complex(first, second, t))
        matrices += [matrix for both in zip(*parts, strict=True) for matrix in both]
    return matrices


def _select(proxy: Tensor, indices: Sequence[int]) -> Tensor:
    if list(indices) == list(range(proxy.shape[0])):
        return proxy
    # Not a gather: TensorFlow would hand the optimiser a sparse gradient.
    matrices = ops.unstack(proxy)
    return ops.stack([matrices[index] for index in indices])


@fused_on_jax(2)
def band_conv(x: Tensor, matrices: Sequence[Tensor], plan: BandPlan) -> Tensor:
    """Multiply each frequency of `x` by its band's matrix."""
    matrices = [ops.cast(matrix, dtype_of(x)) for matrix in matrices]
    if not plan.stages:
        return mix_channels(x, matrices[0])
    groups = split_by_sizes(_analyse(x, plan), plan.sizes, 1)
    return _synthesise(mix_bands(groups, matrices, plan.bands), plan, tuple(x.shape[1:-1]))


def mix_bands(
    groups: Sequence[Tensor], matrices: Sequence[Tensor], bands: Sequence[Band]
) -> Tensor:
    """Multiply each group of coefficients by its matrix, and join them along axis 1."""
    pending = iter(zip(groups, matrices, strict=True))
    outputs = []
    for band in bands:
        cosines, real = next(pending)
        if band.imag is None:
            outputs.append(mix_channels(cosines, real))
        else:
            sines, imag = next(pending)
            outputs.append(mix_channels(cosines, real) + mix_channels(sines, imag))
            outputs.append(mix_channels(sines, real) - mix_channels(cosines, imag))
    return ops.concatenate(outputs, 1)


def training_band_conv(x: Tensor, proxy: Tensor, plan: BandPlan, t: int | None) -> Tensor:
    """Return `band_conv` with the proxy's matrices, without forming them where that is faster."""
    count, size = len(plan.bands), plan.sizes[0]
    alike = plan.sizes == (size,) * count  # Which also rules out complex bands.
    if not (alike and len(proxy.shape) == 3 and product_pays(x.shape[0], size, proxy.shape, t)):
        return band_conv(x, band_matrices(proxy, plan, t), plan)
    channels = x.shape[-1]
    proxy = _select(proxy, [band.real for band in plan.bands])
    rows = ops.reshape(_analyse(x, plan), (-1, count, size * channels))
    rows = ops.reshape(ops.transpose(rows, (1, 0, 2)), (count, -1, channels))
    rows = ops.reshape(orthogonal_product(rows, proxy, t), (count, -1, size * proxy.shape[-1]))
    y = ops.reshape(ops.transpose(rows, (1, 0, 2)), (-1, count * size, proxy.shape[-1]))
    return _synthesise(y, plan, tuple(x.shape[1:-1]))


def _analyse(x: Tensor, plan: BandPlan) -> Tensor:
    channels = x.shape[-1]
    for stage, spacing in zip(plan.stages, plan.spacings, strict=True):
        x = _apply_stage(stage, x, spacing * channels)
    if plan.order is None:
        return x
    return _permute(ops.reshape(x, (-1, len(plan.order), channels)), plan.order)


def _synthesise(y: Tensor, plan: BandPlan, size: Shape) -> Tensor:
    channels = y.shape[-1]
    if plan.order is not None:
        y = _permute(y, np.argsort(plan.order).astype("int32"))
    for stage, spacing in zip(plan.stages[::-1], plan.spacings[::-1], strict=True):
        y = _apply_stage(stage.swapaxes(-1, -2).copy(), y, spacing * channels)
    return ops.reshape(y, (-1, *size, channels))


def _apply_stage(stage: np.ndarray, x: Tensor, spacing: int) -> Tensor:
    """Mix values that lie `spacing` apart in memory, which needs no transpose."""
    shape = (-1, *stage.shape[:-2], stage.shape[-1], spacing)
    return constant_like(stage, x) @ (
        x if tuple(x.shape[1:]) == shape[1:] else ops.reshape(x, shape)
    )


def _permute(x: Tensor, order: np.ndarray) -> Tensor:
    return permute(x, order, np.argsort(order).astype("int32"))


def permute(x: Tensor, order: Any, inverse: Any) -> Tensor:
    """Reorder axis 1. The gradient is the inverse gather, not autodiff's slow scatter."""

    def forward(x: Tensor) -> Tensor:
        return gather(x, order, axis=1), lambda upstream: gather(upstream, inverse, axis=1)

    return with_gradient(forward, x)
