"""Bounds for this library's layers, in the form that an inference model holds them."""

from typing import Any

import numpy as np

from keras_lipconv import layers
from keras_lipconv.aliases import Shape
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.norms import conv_norm, spectral_norm
from keras_lipconv.certification.registry import rule_for
from keras_lipconv.certification.shape_rules import broadcast_gains
from keras_lipconv.certification.stock_rules import ROUNDED, conv_bound, spatial_sizes
from keras_lipconv.ops.skew import truncation_error
from keras_lipconv.ops.tensors import to_float64


@rule_for(
    *(layers.MaxMin, layers.GroupSort, layers.RadialReLU, layers.L2NormPooling2D),
    *(layers.SpaceToDepth, layers.BatchCentering, layers.DataInfo),
)
def _never_stretches(layer: Any, input_shape: Shape) -> float:
    return 1.0


@rule_for(layers.BandConv2D, layers.FrequencyConv2D)
def _frequency_conv(layer: Any, input_shape: Shape) -> float:
    bound = max(map(spectral_norm, layer.applied_matrices()))
    for stage in layer.stages():
        # Each stage runs forward and back, rounded to the layer's dtype.
        bound *= spectral_norm(stage.astype(layer.compute_dtype).astype(np.float64)) ** 2
    return bound * activation_bound(layer, input_shape)


@rule_for(layers.PSDConv2D, layers.LowRankConv2D)
def _factored_conv(layer: Any, input_shape: Shape) -> float:
    factors = to_float64(layer.factors)
    left, right = factors if type(layer) is layers.LowRankConv2D else (factors, factors)
    return conv_bound(layer, input_shape, left @ right.swapaxes(-1, -2), 1)


@rule_for(layers.SOCConv2D)
def _skew_exponential(layer: Any, input_shape: Shape) -> float:
    sizes, padding = (
        spatial_sizes(layer, input_shape),
        "circular" if layer.padding == "circular" else "same",
    )
    norm = conv_norm(to_float64(layer.skew_kernel), sizes, padding, (1, 1), layer.dilation_rate)
    # ROUNDED is for the series' coefficients, which are float32.
    return (
        (1 + truncation_error(norm, layer.terms)) * ROUNDED * activation_bound(layer, input_shape)
    )


@rule_for(layers.Householder)
def _householder(layer: Any, input_shape: Shape) -> float:
    return ROUNDED**2  # The mirror's normal has length 1 only up to the rounding of sin and cos.


@rule_for(layers.ConvexResidual)
def _convex_residual(layer: Any, input_shapes: list[Shape]) -> list[float]:
    skip = (1 + np.tanh(to_float64(layer.logit) / 2)) / 2
    gains = broadcast_gains(layer, input_shapes)
    return [
        gain * (weight + ROUNDED - 1) for gain, weight in zip(gains, (skip, 1 - skip), strict=True)
    ]
