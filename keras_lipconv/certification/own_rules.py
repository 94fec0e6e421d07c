"""Bounds for this library's layers, in the form that an inference model holds them."""

from typing import Any

import numpy as np

from keras_lipconv import layers
from keras_lipconv.aliases import Shape
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.norms import spectral_norm
from keras_lipconv.certification.registry import rule_for
from keras_lipconv.ops.tensors import to_float64


@rule_for(layers.MaxMin, layers.SpaceToDepth)
def _keeps_distances(layer: Any, input_shape: Shape) -> float:
    return 1.0


@rule_for(layers.BandConv2D)
def _band_conv(layer: Any, input_shape: Shape) -> float:
    stored = map(to_float64, layer.matrices)
    bound = max(
        spectral_norm(next(stored) if band.imag is None else next(stored) + 1j * next(stored))
        for band in layer.plan.bands
    )
    for stage in layer.plan.stages:
        # Each stage runs forward and back, rounded to the layer's dtype.
        bound *= spectral_norm(stage.astype(layer.compute_dtype).astype(np.float64)) ** 2
    return bound * activation_bound(layer, input_shape)
