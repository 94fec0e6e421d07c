"""The band convolution of orthogonal mode: transform, one product per band, transform back."""

from collections.abc import Sequence

from keras import ops

from keras_lipconv.ops.bands.groups import Band
from keras_lipconv.ops.bands.mixing import mixer, most_slices
from keras_lipconv.ops.bands.plan import BandPlan
from keras_lipconv.ops.bands.transform import Transform
from keras_lipconv.ops.batch_slices import batch_slices, map_slices
from keras_lipconv.ops.orthogonal.newton import orthogonalize, orthogonalize_complex
from keras_lipconv.ops.orthogonal.product import orthogonal_product, product_pays
from keras_lipconv.ops.tensors import dtype_of, mix_channels
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Tensor


def matrices_of(
    proxy: Tensor, bands: Sequence[Band], t: int | None, training: bool = False
) -> list[Tensor]:
    """Return one matrix per group: W for a real band, Re W and Im W for a complex one."""
    real = [band.real for band in bands if band.imag is None]
    paired = [band for band in bands if band.imag is not None]
    matrices = list(ops.unstack(orthogonalize(_select(proxy, real), t, training=training)))
    if paired:
        first, second = zip(*paired, strict=True)
        real_parts, imag_parts = orthogonalize_complex(
            _select(proxy, first), _select(proxy, second), t, training=training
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
    values = sum(plan.sizes) * max(x.shape[-1], matrices[0].shape[-1])
    parts = batch_slices(x, values, most_slices(matrices, plan, x.shape[0]))
    transform = Transform(plan, x)
    mix = mixer(matrices, plan, batch=parts[0].shape[0])
    return map_slices(lambda part: transform.synthesise(mix(transform.analyse(part))), parts)


def training_band_conv(x: Tensor, proxy: Tensor, plan: BandPlan, t: int | None) -> Tensor:
    """Return `band_conv` with the proxy's matrices, without forming them where that is faster."""
    count = len(plan.bands)
    size = plan.sizes[0]
    # Equal groups, already sorted. One group per band also rules out complex ones.
    is_one_stack = plan.sizes == (size,) * count and plan.order is None
    has_channel_groups = len(proxy.shape) > 3
    if has_channel_groups or not is_one_stack or not product_pays(x.shape[0], size, proxy.shape, t):
        return band_conv(x, matrices_of(proxy, plan.bands, t, training=True), plan)
    proxy = _select(proxy, [band.real for band in plan.bands])
    transform = Transform(plan, x)
    coefficients = transform.analyse(x)
    mixed = orthogonal_product(ops.reshape(coefficients, (count, -1, x.shape[-1])), proxy, t)
    return transform.synthesise(ops.reshape(mixed, (coefficients.shape[0], -1, mixed.shape[-1])))
