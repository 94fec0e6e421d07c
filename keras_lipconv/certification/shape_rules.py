"""Bounds for Keras's layers without weights: reshaping, pooling, resizing and merging."""

import math
from typing import Any

import numpy as np
from keras import layers, ops

from keras_lipconv.aliases import Shape
from keras_lipconv.certification.norms import SLACK, spectral_norm
from keras_lipconv.certification.registry import refuse, rule_for
from keras_lipconv.certification.stock_rules import require_sample_axes, spatial_sizes
from keras_lipconv.ops.padding import same_padding
from keras_lipconv.ops.tensors import to_float64

_NEEDS_SIZE = "it needs a known input size. Pass `input_shape`."


def _in_all_ranks(pattern: str) -> list[type]:
    return [getattr(layers, pattern.format(rank)) for rank in (1, 2, 3)]


@rule_for(
    *(layers.Identity, layers.Flatten, layers.Reshape, layers.Permute),
    *_in_all_ranks("ZeroPadding{}D"),
    *_in_all_ranks("Cropping{}D"),
    *_in_all_ranks("GlobalMaxPooling{}D"),
    # These do nothing at inference.
    *(layers.Dropout, layers.AlphaDropout, layers.GaussianDropout, layers.GaussianNoise),
    *_in_all_ranks("SpatialDropout{}D"),
    layers.ActivityRegularization,
)
def _moves_or_drops_values(layer: Any, input_shape: Shape) -> float:
    return 1.0


@rule_for(layers.RepeatVector)
def _repeat(layer: Any, input_shape: Shape) -> float:
    return math.sqrt(layer.n) * SLACK


def window_overlap(pool_size: Shape, strides: Shape) -> float:
    """Return the root of the most windows that one pixel can be in."""
    windows = math.prod(-(-size // stride) for size, stride in zip(pool_size, strides, strict=True))
    return math.sqrt(windows) * SLACK if windows > 1 else 1.0


@rule_for(*_in_all_ranks("MaxPooling{}D"))
def _max_pooling(layer: Any, input_shape: Shape) -> float:
    return window_overlap(layer.pool_size, layer.strides)


@rule_for(*_in_all_ranks("AveragePooling{}D"))
def _average_pooling(layer: Any, input_shape: Shape) -> float:
    axes = zip(spatial_sizes(layer, input_shape), layer.pool_size, layer.strides, strict=True)
    return math.prod(_averaging_norm(*axis, layer.padding) for axis in axes) * SLACK


def _averaging_norm(size: int | None, window: int, stride: int, padding: str) -> float:
    """Schur's test: rows sum to at most 1, so the root of the largest column sum bounds it."""
    overlap = -(-window // stride)
    if padding == "valid":
        return math.sqrt(overlap / window)
    if size is None:
        return math.sqrt(overlap)
    # At the border, Keras divides by the number of real pixels in the window.
    column_sums = np.zeros(size)
    for start in np.arange(0, size, stride) - same_padding(size, window, stride)[0]:
        covered = column_sums[max(start, 0) : start + window]
        covered += 1 / len(covered)
    return math.sqrt(column_sums.max())


@rule_for(*_in_all_ranks("GlobalAveragePooling{}D"))
def _global_average(layer: Any, input_shape: Shape) -> float:
    return SLACK / math.sqrt(math.prod(size or 1 for size in spatial_sizes(layer, input_shape)))


@rule_for(*_in_all_ranks("UpSampling{}D"))
def _upsampling(layer: Any, input_shape: Shape) -> float:
    if getattr(layer, "interpolation", "nearest") == "nearest":
        return math.sqrt(np.prod(layer.size)) * SLACK
    sizes = spatial_sizes(layer, input_shape)
    targets = [n and n * factor for n, factor in zip(sizes, layer.size, strict=True)]
    return _resize_norm(layer, sizes, targets, antialias=False)


@rule_for(layers.Resizing)
def _resizing(layer: Any, input_shape: Shape) -> float:
    if layer.crop_to_aspect_ratio or layer.pad_to_aspect_ratio:
        raise refuse(layer, "no rule covers cropping or padding to the aspect ratio.")
    sizes = spatial_sizes(layer, input_shape)
    return _resize_norm(layer, sizes, (layer.height, layer.width), layer.antialias)


def _resize_norm(layer: Any, sizes: Shape, targets: Any, antialias: bool) -> float:
    """Resizing acts on each axis alone, so read each axis's matrix off the backend."""
    if None in sizes:
        raise refuse(layer, _NEEDS_SIZE)
    bound = 1 + 1e-5  # The matrices were worked out in float32.
    for size, target in zip(sizes, targets, strict=True):
        impulses = np.eye(size, dtype="float32").reshape(size, size, 1, 1)
        responses = ops.image.resize(
            impulses, (target, 1), layer.interpolation, antialias, data_format="channels_last"
        )
        bound *= spectral_norm(to_float64(responses).reshape(size, target))
    return bound


def broadcast_gains(layer: Any, input_shapes: list[Shape]) -> list[float]:
    """Return the factor by which broadcasting to the output's shape stretches each input."""
    if any(None in shape[1:] for shape in input_shapes):
        # An unknown size may turn out to be 1, and be copied any number of times.
        raise refuse(layer, _NEEDS_SIZE)
    size = math.prod(layer.compute_output_shape(input_shapes)[1:])
    copies = [size / math.prod(shape[1:]) for shape in input_shapes]
    return [math.sqrt(count) * SLACK if count > 1 else 1.0 for count in copies]


rule_for(layers.Add, layers.Subtract)(broadcast_gains)


@rule_for(layers.Average)
def _average(layer: Any, input_shapes: list[Shape]) -> list[float]:
    return [gain / len(input_shapes) for gain in broadcast_gains(layer, input_shapes)]


@rule_for(layers.Maximum, layers.Minimum)
def _extreme(layer: Any, input_shapes: list[Shape]) -> float:
    return max(broadcast_gains(layer, input_shapes))


@rule_for(layers.Concatenate)
def _concatenate(layer: Any, input_shapes: list[Shape]) -> float:
    require_sample_axes(layer, layer.axis, len(input_shapes[0]))
    return 1.0
