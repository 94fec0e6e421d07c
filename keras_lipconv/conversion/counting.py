"""The multiplications that a model takes for one sample."""

import math

import keras

from keras_lipconv.conversion.sites import Sites
from keras_lipconv.layers.convolutional.base_factored import BaseFactoredConv
from keras_lipconv.utils.aliases import Tensor

_KERNELS = ("kernel", "depthwise_kernel", "pointwise_kernel")


def of_model(sites: Sites) -> float:
    """Return those in convolutions and dense layers, or NaN where the sample's size is open."""
    layers = dict.fromkeys(call.operation for call in sites.graph.calls)
    return sum(of_layer(layer, sites) for layer in layers if isinstance(layer, keras.Layer))


def of_layer(layer: keras.Layer, sites: Sites) -> float:
    """Return those of all of a layer's calls."""
    if isinstance(layer, BaseFactoredConv) and layer.is_factored:
        return layer.factors.shape[-1] * per_rank(layer, sites, *layer.widths)
    if not hasattr(layer, "kernel_size") and not hasattr(layer, "units"):
        return 0
    kernels = [getattr(layer, name) for name in _KERNELS if hasattr(layer, name)]
    weights = sum(math.prod(kernel.shape) for kernel in kernels)
    if "Transpose" in type(layer).__name__:
        return weights * input_places(layer, sites)
    return weights * output_places(layer, sites)


def per_rank(layer: keras.Layer, sites: Sites, inputs: int, outputs: int) -> float:
    """Return those, for each unit of rank, of applying a layer's taps as factors."""
    rows = inputs * input_places(layer, sites) + outputs * output_places(layer, sites)
    return math.prod(layer.kernel_size) * rows


def input_places(layer: keras.Layer, sites: Sites) -> float:
    """Return the pixels that all of a layer's calls read."""
    return sum(_pixels(layer, call.inputs[0]) for call in sites.calls[id(layer)])


def output_places(layer: keras.Layer, sites: Sites) -> float:
    """Return the pixels that all of a layer's calls write."""
    return sum(_pixels(layer, call.outputs[0]) for call in sites.calls[id(layer)])


def _pixels(layer: keras.Layer, tensor: Tensor) -> float:
    if getattr(layer, "data_format", None) == "channels_first":
        sizes = tensor.shape[2:]
    else:
        sizes = tensor.shape[1:-1]
    return math.prod(size or math.nan for size in sizes)
