"""Bounds for Keras's linear layers, scalings and activations."""

import math
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_lipconv.aliases import Shape
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.norms import conv_norm, spectral_norm
from keras_lipconv.certification.registry import refuse, rule_for
from keras_lipconv.layers import CircularConv2D
from keras_lipconv.ops.tensors import to_float64

# Covers a factor that Keras works out, or stores, in float32.
ROUNDED = 1 + 5e-7


def spatial_sizes(layer: Any, shape: Shape) -> Shape:
    """Return the sizes between the batch axis and the channels."""
    return tuple(shape[1:-1] if layer.data_format == "channels_last" else shape[2:])


def require_sample_axes(layer: Any, axes: Any, rank: int) -> None:
    """Refuse a layer that works along the batch axis."""
    if axes is None or any(axis % rank == 0 for axis in np.ravel(axes)):
        raise refuse(layer, "it mixes the samples of a batch.")


@rule_for(layers.Dense)
def _dense(layer: Any, input_shape: Shape) -> float:
    return spectral_norm(to_float64(layer.kernel)) * activation_bound(layer, input_shape)


def conv_bound(layer: Any, input_shape: Shape, kernel: np.ndarray, groups: int) -> float:
    """Bound a convolution layer that applies this kernel."""
    sizes = spatial_sizes(layer, input_shape)
    norm = conv_norm(kernel, sizes, layer.padding, layer.strides, layer.dilation_rate, groups)
    return norm * activation_bound(layer, input_shape)


@rule_for(layers.Conv1D, layers.Conv2D, layers.Conv3D, CircularConv2D)
def _conv(layer: Any, input_shape: Shape) -> float:
    return conv_bound(layer, input_shape, to_float64(layer.kernel), getattr(layer, "groups", 1))


@rule_for(layers.DepthwiseConv1D, layers.DepthwiseConv2D)
def _depthwise(layer: Any, input_shape: Shape) -> float:
    kernel = to_float64(layer.kernel)
    return conv_bound(
        layer, input_shape, kernel.reshape(*kernel.shape[:-2], 1, -1), kernel.shape[-2]
    )


@rule_for(layers.SeparableConv1D, layers.SeparableConv2D)
def _separable(layer: Any, input_shape: Shape) -> float:
    depthwise = to_float64(layer.depthwise_kernel)
    pointwise = to_float64(layer.pointwise_kernel).reshape(*depthwise.shape[-2:], -1)
    return conv_bound(layer, input_shape, np.einsum("...cm,cmo->...co", depthwise, pointwise), 1)


@rule_for(layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
def _transposed(layer: Any, input_shape: Shape) -> float:
    # It is a crop of the adjoint of the zero-padded convolution whose output has this size.
    sizes = [
        n and n * s for n, s in zip(spatial_sizes(layer, input_shape), layer.strides, strict=True)
    ]
    norm = conv_norm(to_float64(layer.kernel), sizes, "same", layer.strides, layer.dilation_rate)
    return norm * activation_bound(layer, input_shape)


@rule_for(layers.Rescaling)
def _rescaling(layer: Any, input_shape: Shape) -> float:
    scale, offset = (np.asarray(value, "float64") for value in (layer.scale, layer.offset))
    sample = tuple(size or 1 for size in input_shape[1:])
    if max(scale.ndim, offset.ndim) > len(sample):
        raise refuse(layer, "its scale and offset must have no more axes than one sample.")
    shapes = [scale.shape, offset.shape]
    if keras.config.image_data_format() == "channels_first":
        shapes = [(*shape, 1, 1) if len(shape) == 1 else shape for shape in shapes]
    # Broadcasting, as from one channel to three, copies each value.
    copies = math.prod(np.broadcast_shapes(sample, *shapes)) / math.prod(sample)
    largest = float(np.abs(scale).max())
    return max(largest, float(np.float32(largest))) * math.sqrt(copies)


@rule_for(layers.Normalization)
def _normalization(layer: Any, input_shape: Shape) -> float:
    deviation = np.maximum(np.sqrt(to_float64(layer.variance)), keras.config.epsilon())
    return (deviation.max() if layer.invert else 1 / deviation.min()) * ROUNDED


@rule_for(layers.BatchNormalization)
def _batch_normalization(layer: Any, input_shape: Shape) -> float:
    gamma = to_float64(layer.gamma) if layer.scale else 1.0
    return (
        np.abs(gamma / np.sqrt(to_float64(layer.moving_variance) + layer.epsilon)).max() * ROUNDED
    )


rule_for(layers.Activation)(activation_bound)


@rule_for(layers.ReLU, layers.LeakyReLU)
def _relu(layer: Any, input_shape: Shape) -> float:
    if getattr(layer, "threshold", 0) != 0:
        raise refuse(layer, "with a threshold it jumps, so it is not Lipschitz.")
    return max(1.0, abs(layer.negative_slope) * ROUNDED)


@rule_for(layers.ELU, layers.PReLU)
def _scaled_negative_side(layer: Any, input_shape: Shape) -> float:
    return max(1.0, np.abs(to_float64(layer.alpha)).max())


@rule_for(layers.Softmax)
def _softmax(layer: Any, input_shape: Shape) -> float:
    require_sample_axes(layer, layer.axis, len(input_shape))
    return 0.5
