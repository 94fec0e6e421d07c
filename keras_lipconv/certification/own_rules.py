"""The rule for this library's layers, which declare their own bounds."""

from typing import Any

import numpy as np

from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.registry import rule_for
from keras_lipconv.certification.shape_rules import broadcast_gains
from keras_lipconv.layers import CropConcatenate
from keras_lipconv.layers.base import VersionedLayer


@rule_for(VersionedLayer)
def _declared(layer: Any, input_shape: Any) -> Any:
    bound = layer.bound(input_shape)
    if isinstance(input_shape, list):
        bound = np.multiply(bound, broadcast_gains(layer, input_shape))
    return bound * (activation_bound(layer, input_shape) if hasattr(layer, "activation") else 1)


@rule_for(CropConcatenate)
def _without_broadcasting(layer: Any, input_shape: Any) -> Any:
    return layer.bound(input_shape)
