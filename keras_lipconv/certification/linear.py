"""Linear layers as operators, so that a run of them can be bounded as one."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.ops.norms import conv_norm, spectral_norm
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape

_CIRCULAR = (own.CircularConv1D, own.CircularConv2D, own.CircularConv3D)
CONVS = (layers.Conv1D, layers.Conv2D, layers.Conv3D, *_CIRCULAR)
DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
SEPARABLE = (layers.SeparableConv1D, layers.SeparableConv2D)
TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
FACTORED = (own.PSDConv1D, own.PSDConv2D, own.PSDConv3D, own.LowRankConv2D)
BANDED = (own.BandConv1D, own.BandConv2D, own.BandConv3D, own.FrequencyConv2D)
# Rounding a stage of side n lifts its norm by at most sqrt(n) units. This covers n to 16,384.
_OPEN_STAGE = 1 + 2.0**-24 * 2**7
# These do nothing at inference.
IDENTITIES = (
    *(layers.Identity, own.DataInfo, layers.ActivityRegularization, layers.GaussianNoise),
    *(layers.Dropout, layers.AlphaDropout, layers.GaussianDropout),
    *(layers.SpatialDropout1D, layers.SpatialDropout2D, layers.SpatialDropout3D),
)


def spatial_sizes(layer: Any, shape: Shape) -> Shape:
    """Return the sizes between the batch axis and the channels."""
    return tuple(shape[1:-1] if layer.data_format == "channels_last" else shape[2:])


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    """A linear map of the channels, which lie along `axis`.

    Attributes:
        kernel: A number; one factor per channel; a matrix of shape (inputs, outputs); or taps or
            bands of such matrices, with inputs / groups rows.
        axis: Counted from the batch axis.
        groups: As in `Conv2D`.
        norm_of: For taps or bands, bounds the operator that applies any such kernel.
    """

    kernel: np.ndarray
    axis: int = 0
    groups: int = 1
    norm_of: Callable[[np.ndarray], float] = spectral_norm

    def norm(self) -> float:
        """Return an upper bound on the operator's norm."""
        return float(
            np.abs(self.kernel).max() if self.kernel.ndim < 2 else self.norm_of(self.kernel)
        )

    def then(self, second: "Linear") -> "Linear | None":
        """Return this operator followed by `second`, if that is as cheap to bound as they are."""
        a, b = self.kernel, second.kernel
        if a.ndim and b.ndim and (self.axis != second.axis or min(a.ndim, b.ndim) > 2):
            return None
        if b.ndim < 2:
            kernel = a * b
        elif a.ndim < 2:
            by_group = a.reshape(second.groups, -1).T if a.ndim else a.reshape(1, 1)
            kernel = b * np.repeat(by_group, b.shape[-1] // by_group.shape[1], 1)
        elif self.groups == second.groups == 1 and a.shape[-2] * b.shape[-1] <= max(
            a.size + b.size, 2**18
        ):
            kernel = a @ b
        else:
            return None
        return dataclasses.replace(self if a.ndim >= b.ndim else second, kernel=kernel)


def kernel_of(layer: Any) -> tuple[np.ndarray, int]:
    """Return a convolution's kernel, of shape (*taps, inputs / groups, outputs), and its groups."""
    if type(layer) in SEPARABLE:
        depthwise = to_float64(layer.depthwise_kernel)
        pointwise = to_float64(layer.pointwise_kernel).reshape(*depthwise.shape[-2:], -1)
        return np.einsum("...cm,cmo->...co", depthwise, pointwise), 1
    if type(layer) in FACTORED:
        left, right = factors_of(layer)
        return left @ right.swapaxes(-1, -2), 1
    kernel = to_float64(layer.kernel)
    if type(layer) in DEPTHWISE:
        return kernel.reshape(*kernel.shape[:-2], 1, -1), kernel.shape[-2]
    if type(layer) in TRANSPOSED:
        return kernel.swapaxes(-1, -2), 1
    return kernel, getattr(layer, "groups", 1)


def factors_of(layer: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return L and R of a layer whose taps are L R'."""
    factors = to_float64(layer.factors)
    if type(layer) is own.LowRankConv2D:
        return factors[0], factors[1]
    return factors[..., : layer.widths[0], :], factors[..., : layer.widths[1], :]


def kernel_norm(layer: Any, shape: Shape, kernel: np.ndarray, groups: int) -> float:
    """Bound a convolution with this layer's geometry and this kernel."""
    sizes, padding = list(spatial_sizes(layer, shape)), layer.padding
    if type(layer) in TRANSPOSED:
        # It is a crop of the adjoint of the zero-padded convolution whose output has this size.
        sizes = [n and n * s for n, s in zip(sizes, layer.strides, strict=True)]
        kernel, padding = kernel.swapaxes(-1, -2), "same"
    return conv_norm(kernel, sizes, padding, layer.strides, layer.dilation_rate, groups)


def _bands_norm(layer: Any, matrices: np.ndarray) -> float:
    bound = max(spectral_norm(m if m.imag.any() else m.real) for m in matrices)
    if getattr(layer, "plan", True) is None:  # It takes any size, with a stage or two per axis.
        return bound * _OPEN_STAGE ** (4 * layer.dims)
    for stage in layer.stages():
        # Each stage runs forward and back, rounded to the layer's dtype.
        bound *= spectral_norm(stage.astype(layer.compute_dtype).astype(np.float64)) ** 2
    return bound


def _grouped_bands(layer: Any, matrices: np.ndarray, axis: int) -> Linear:
    """Return bands that are listed group by group, with each band's groups side by side."""
    groups, (rows, columns) = layer.groups, matrices.shape[-2:]

    def norm_of(kernel: np.ndarray) -> float:
        apart = kernel.reshape(-1, rows, groups, columns).swapaxes(1, 2)
        return _bands_norm(layer, apart.reshape(-1, rows, columns))

    joined = matrices.reshape(-1, groups, rows, columns).swapaxes(1, 2)
    return Linear(joined.reshape(-1, rows, groups * columns), axis, groups, norm_of)


def linear_of(layer: Any, shape: Any) -> Linear | None:
    """Return what a layer does before its bias and its activation, if that fits `Linear`."""
    kind = type(layer)
    if isinstance(shape, list):
        return None
    if kind in (*IDENTITIES, layers.Activation, own.BatchCentering):
        return Linear(np.ones(()))
    if kind is layers.Dense:
        return Linear(to_float64(layer.kernel), len(shape) - 1)
    axis = 1 if getattr(layer, "data_format", None) == "channels_first" else len(shape) - 1
    if kind in BANDED:
        matrices = np.array(layer.applied_matrices())
        if layer.groups > 1:
            return _grouped_bands(layer, matrices, axis)
        return Linear(matrices, axis, norm_of=functools.partial(_bands_norm, layer))
    if kind in (*CONVS, *DEPTHWISE, *SEPARABLE, *TRANSPOSED, *FACTORED):
        kernel, groups = kernel_of(layer)
        if math.prod(kernel.shape[:-2]) * math.prod(layer.strides) * groups == 1:
            return Linear(kernel.reshape(kernel.shape[-2:]), axis)
        return Linear(kernel, axis, groups, lambda k: kernel_norm(layer, shape, k, groups))
    if (affine := scale_and_shift(layer, shape)) is None or copies(shape, *affine) != 1:
        return None
    scale = affine[0].reshape((1,) * (len(shape) - affine[0].ndim) + affine[0].shape)
    axes = [axis for axis, size in enumerate(scale.shape) if size > 1]
    return Linear(scale.squeeze(), sum(axes)) if len(axes) < 2 else None


def copies(shape: Shape, *constants: np.ndarray) -> float:
    """Return how often broadcasting against constants can copy each value of a sample."""
    sample = (1, *(size or 1 for size in shape[1:]))
    return math.prod(np.broadcast_shapes(sample, *map(np.shape, constants))) / math.prod(sample)


def scale_and_shift(layer: Any, shape: Shape) -> tuple[np.ndarray, np.ndarray] | None:
    """Return (a, b) of a layer that computes a * x + b, with b the size of what it adds."""
    kind = type(layer)
    if kind is layers.Rescaling:
        scale, offset = (
            to_float64(np.asarray(keras.ops.convert_to_numpy(value), layer.compute_dtype))
            for value in (layer.scale, layer.offset)
        )
        if scale.ndim and keras.config.image_data_format() == "channels_first":
            scale = scale.reshape(scale.shape + (1,) * (3 - scale.ndim))
        return scale, offset
    if kind is layers.Normalization:
        # It applies these two tensors, which can lag behind its weights.
        mean, variance = to_float64(layer.mean)[0], to_float64(layer.variance)[0]
        deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
        return (deviation, mean) if layer.invert else (1 / deviation, mean / deviation)
    if kind is layers.BatchNormalization:
        scale = 1 / np.sqrt(to_float64(layer.moving_variance) + layer.epsilon)
        scale = scale * (to_float64(layer.gamma) if layer.scale else 1.0)
        shift = np.abs(scale * to_float64(layer.moving_mean))
        shift = shift + (np.abs(to_float64(layer.beta)) if layer.center else 0.0)
        along = (-1, *[1] * (len(shape) - 1 - layer.axis % len(shape)))
        return scale.reshape(along), shift.reshape(along)
    if kind is not own.TracedOp:
        return None
    if layer.function in ("negative", "cast"):
        return np.array(1.0 if layer.function == "cast" else -1.0), np.zeros(())
    if layer.constant is None:
        return None
    constant = to_float64(layer.constant)
    if layer.function in ("add", "subtract"):
        negated = layer.function == "subtract" and layer.constant_first
        return np.array(-1.0 if negated else 1.0), constant
    with np.errstate(divide="ignore"):
        factor = {"multiply": constant, "divide": 1 / constant}.get(layer.function)
    return None if factor is None else (np.asarray(factor), np.zeros(()))
