"""The band convolution of orthogonal mode: transform, one product per band, transform back.

In between, the batch lies next to the channels. Each stage is then a few large products, and a
group of frequencies is one block of memory.
"""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import ValueAndGradient, with_gradient
from keras_lipconv.ops.bands.groups import Band
from keras_lipconv.ops.bands.plan import BandPlan
from keras_lipconv.ops.devices import gpu_count
from keras_lipconv.ops.orthogonal.newton import orthogonalize, orthogonalize_complex
from keras_lipconv.ops.orthogonal.product import USUAL_BATCH, orthogonal_product, product_pays
from keras_lipconv.ops.tensors import constant_like, dtype_of, gather, mix_channels, split_by_sizes
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

# With fewer rows in a tile, copying its matrix costs more than sorting them.
_MIN_ROWS_PER_CHANNEL = 2
_MAX_STORED_COPIES = 2**18
# Linux's malloc maps a block of over 32 MiB afresh each time, which triples the cost of a pass.
_MAX_REUSED_VALUES = 2**23 - 2**10
_MAX_SLICES = 8


def matrices_of(proxy: Tensor, bands: Sequence[Band], t: int | None) -> list[Tensor]:
    """Return one matrix per group: W for a real band, Re W and Im W for a complex one."""
    real = [band.real for band in bands if band.imag is None]
    paired = [band for band in bands if band.imag is not None]
    matrices = list(ops.unstack(orthogonalize(_select(proxy, real), t)))
    if paired:
        first, second = zip(*paired, strict=True)
        real_parts, imag_parts = orthogonalize_complex(
            _select(proxy, first), _select(proxy, second), t
        )
        for parts in zip(ops.unstack(real_parts), ops.unstack(imag_parts), strict=True):
            matrices.extend(parts)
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
    channels = max(x.shape[-1], matrices[0].shape[-1])
    outputs = []
    for part in _slices(x, values_per_sample=sum(plan.sizes) * channels):
        mix = _mix_tiles if _tiles_pay(part, matrices[0], plan) else _mix_sorted
        mixed = mix(_analyse(part, plan), matrices, plan)
        outputs.append(_synthesise(mixed, plan, tuple(x.shape[1:-1])))
    if len(outputs) == 1:
        return outputs[0]
    return ops.concatenate(outputs)


def _slices(x: Tensor, values_per_sample: int) -> list[Tensor]:
    """Cut a batch of known size into parts whose tensors the allocator can reuse."""
    batch = x.shape[0]
    most = _MAX_REUSED_VALUES // values_per_sample
    if not isinstance(batch, int) or not 0 < most < batch <= _MAX_SLICES * most:
        return [x]
    if keras.backend.backend() != "tensorflow" or gpu_count():
        return [x]
    parts = np.array_split(range(batch), math.ceil(batch / most))
    return split_by_sizes(x, [len(part) for part in parts], 0)


def _tiles_pay(x: Tensor, matrix: Tensor, plan: BandPlan) -> bool:
    """Whether a copy of a matrix for every tile is less work than to sort the coefficients."""
    if plan.tiles is None or len(matrix.shape) > 2:
        return False
    # An export's batch is open, and its file would hold every copy.
    if x.shape[0] is None and len(plan.tiles) * math.prod(matrix.shape) > _MAX_STORED_COPIES:
        return False
    rows = (x.shape[0] or USUAL_BATCH) * sum(plan.sizes) // len(plan.tiles)
    return rows >= _MIN_ROWS_PER_CHANNEL * min(matrix.shape)


def _mix_tiles(y: Tensor, matrices: Sequence[Tensor], plan: BandPlan) -> Tensor:
    """Multiply the coefficients where they lie, with a copy of a matrix for every tile."""
    assert plan.tiles is not None
    rows, columns = matrices[0].shape
    y = ops.reshape(y, (len(plan.tiles), -1, rows))
    stack = ops.stack(matrices)
    for_own, for_partner = _matrix_weights(plan)

    def product(tiles: Tensor, weights: np.ndarray) -> Tensor:
        copies = constant_like(weights[plan.tiles], tiles) @ ops.reshape(stack, (len(matrices), -1))
        return tiles @ ops.reshape(copies, (-1, rows, columns))

    mixed = product(y, for_own)
    if not for_partner.any():
        return mixed
    return mixed + product(permute(y, plan.partners, plan.partners, 0), for_partner)


def _matrix_weights(plan: BandPlan) -> tuple[np.ndarray, np.ndarray]:
    """Return what each group takes of each matrix, for its own values and for its partner's.

    This is `mix_bands` as two tables.
    """
    count = len(plan.sizes)
    for_own = np.eye(count)
    for_partner = np.zeros((count, count))
    real_bands = sum(band.imag is None for band in plan.bands)
    # A complex band's groups, cosines and sines, have the numbers of its matrices, Re W and Im W.
    for real in range(real_bands, count, 2):
        imag = real + 1
        for_own[imag] = for_own[real]
        for_partner[real, imag] = 1
        for_partner[imag, imag] = -1
    return for_own, for_partner


def _mix_sorted(y: Tensor, matrices: Sequence[Tensor], plan: BandPlan) -> Tensor:
    """Sort the coefficients into their groups, multiply those, and put them back."""
    if plan.order is None:
        return mix_bands(split_by_sizes(y, plan.sizes, 0), matrices, plan.bands, 0)
    inverse = np.argsort(plan.order).astype("int32")
    groups = split_by_sizes(permute(y, plan.order, inverse, 0), plan.sizes, 0)
    return permute(mix_bands(groups, matrices, plan.bands, 0), inverse, plan.order, 0)


def mix_bands(
    groups: Sequence[Tensor], matrices: Sequence[Tensor], bands: Sequence[Band], axis: int = 1
) -> Tensor:
    """Multiply each group of coefficients by its matrix, and join them along `axis`."""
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
    return ops.concatenate(outputs, axis)


def training_band_conv(x: Tensor, proxy: Tensor, plan: BandPlan, t: int | None) -> Tensor:
    """Return `band_conv` with the proxy's matrices, without forming them where that is faster."""
    count = len(plan.bands)
    size = plan.sizes[0]
    # Equal groups, already sorted. One group per band also rules out complex ones.
    is_one_stack = plan.sizes == (size,) * count and plan.order is None
    has_channel_groups = len(proxy.shape) > 3
    if has_channel_groups or not is_one_stack or not product_pays(x.shape[0], size, proxy.shape, t):
        return band_conv(x, matrices_of(proxy, plan.bands, t), plan)
    proxy = _select(proxy, [band.real for band in plan.bands])
    rows = ops.reshape(_analyse(x, plan), (count, -1, x.shape[-1]))
    return _synthesise(orthogonal_product(rows, proxy, t), plan, tuple(x.shape[1:-1]))


def _analyse(x: Tensor, plan: BandPlan) -> Tensor:
    """Transform images, and return (coefficients, batch, channels)."""
    count = math.prod(x.shape[1:-1])
    channels = x.shape[-1]
    x = ops.transpose(ops.reshape(x, (-1, count, channels)), (1, 0, 2))
    for stage, spacing in zip(plan.stages, plan.spacings, strict=True):
        x, count = _apply_stage(stage, x, count, spacing)
    return ops.reshape(x, (count, -1, channels))


def _synthesise(y: Tensor, plan: BandPlan, size: Shape) -> Tensor:
    """Undo `_analyse`, and return images of this size."""
    count = sum(plan.sizes) if plan.stages else math.prod(size)
    channels = y.shape[-1]
    for stage, spacing in zip(plan.stages[::-1], plan.spacings[::-1], strict=True):
        y, count = _apply_stage(stage.swapaxes(-1, -2).copy(), y, count, spacing)
    y = ops.transpose(ops.reshape(y, (count, -1, channels)), (1, 0, 2))
    return ops.reshape(y, (-1, *size, channels))


def _apply_stage(stage: np.ndarray, x: Tensor, count: int, spacing: int) -> tuple[Tensor, int]:
    """Mix those of `count` places that lie `spacing` apart. Also return the new count."""
    *stack, rows, columns = stage.shape
    times = count // (math.prod(stack) * columns * spacing)
    x = ops.reshape(x, (times, *stack, columns, -1))  # LiteRT needs the first axis even if 1.
    return constant_like(stage, x) @ x, count // columns * rows


def permute(x: Tensor, order: Tensor, inverse: Tensor, axis: int = 1) -> Tensor:
    """Reorder an axis. The gradient is the inverse gather, not autodiff's slow scatter."""

    def gradient(upstream: Tensor) -> Tensor:
        return gather(upstream, inverse, axis)

    def forward(x: Tensor) -> ValueAndGradient:
        return gather(x, order, axis), gradient

    return with_gradient(forward, x)
