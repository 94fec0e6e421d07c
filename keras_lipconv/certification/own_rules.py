"""Bounds for this library's layers, in the form that an inference model holds them."""

from typing import Any

import numpy as np

from keras_lipconv import layers
from keras_lipconv.aliases import Shape
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.norms import conv_norm
from keras_lipconv.certification.registry import rule_for
from keras_lipconv.certification.shape_rules import broadcast_gains
from keras_lipconv.certification.stock_rules import ROUNDED, spatial_sizes
from keras_lipconv.ops.skew import truncation_error
from keras_lipconv.ops.tensors import to_float64


@rule_for(
    *(layers.MaxMin, layers.GroupSort, layers.RadialReLU, layers.L2NormPooling2D),
    *(layers.SpaceToDepth, layers.BatchCentering),
)
def _never_stretches(layer: Any, input_shape: Shape) -> float:
    return 1.0


def skew_norm(layer: Any, input_shape: Shape) -> float:
    """Bound the convolution whose exponential a `SOCConv2D` applies."""
    sizes = spatial_sizes(layer, input_shape)
    padding = "circular" if layer.padding == "circular" else "same"
    return conv_norm(to_float64(layer.skew_kernel), sizes, padding, (1, 1), layer.dilation_rate)


@rule_for(layers.SOCConv2D)
def _skew_exponential(layer: Any, input_shape: Shape) -> float:
    error = truncation_error(skew_norm(layer, input_shape), layer.terms)
    # ROUNDED is for the series' coefficients, which are float32.
    return (1 + error) * ROUNDED * activation_bound(layer, input_shape)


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
