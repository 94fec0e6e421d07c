"""Bounds for Keras's layers without weights: reshaping, pooling, resizing and merging."""

import math
from typing import Any

import numpy as np
from keras import layers, ops

from keras_lipconv.certification.linear import IDENTITIES
from keras_lipconv.certification.registry import refuse, rule_for
from keras_lipconv.certification.stock_rules import require_sample_axes, spatial_sizes
from keras_lipconv.ops.norms import SLACK, spectral_norm
from keras_lipconv.ops.padding import same_padding
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape

NEEDS_SIZE = "it needs a known input size. Pass `input_shape`."


def _in_all_ranks(pattern: str) -> list[type]:
    return [getattr(layers, pattern.format(rank)) for rank in (1, 2, 3)]


_RESHAPING = (
    *(layers.Flatten, layers.Reshape, layers.Permute),
    *_in_all_ranks("ZeroPadding{}D"),
    *_in_all_ranks("Cropping{}D"),
    *_in_all_ranks("GlobalMaxPooling{}D"),
)
# Each output of these is one of their inputs or zero, so they round nothing.
ONLY_SELECT = (
    *(*_RESHAPING, layers.RepeatVector, layers.UpSampling1D, layers.UpSampling3D),
    *(layers.Concatenate, layers.Maximum, layers.Minimum),
    *_in_all_ranks("MaxPooling{}D"),
    *_in_all_ranks("AdaptiveMaxPooling{}D"),
)
RESAMPLING = (layers.Resizing, layers.UpSampling2D, layers.CenterCrop)


@rule_for(*_RESHAPING, *IDENTITIES)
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


def _require_images(layer: Any, input_shape: Shape) -> None:
    if len(input_shape) != 4:
        raise refuse(layer, "it takes its batch for one image, and so mixes the samples.")


@rule_for(layers.Resizing)
def _resizing(layer: Any, input_shape: Shape) -> float:
    _require_images(layer, input_shape)
    if layer.crop_to_aspect_ratio or layer.pad_to_aspect_ratio:
        return _separable_map(layer, input_shape)
    sizes = spatial_sizes(layer, input_shape)
    return _resize_norm(layer, sizes, (layer.height, layer.width), layer.antialias)


def _resize_norm(layer: Any, sizes: Shape, targets: Any, antialias: bool) -> float:
    """Resizing acts on each axis alone, so read each axis's matrix off the backend."""
    if None in sizes:
        raise refuse(layer, NEEDS_SIZE)
    bound = 1 + 1e-5  # The matrices were worked out in float32.
    for size, target in zip(sizes, targets, strict=True):
        impulses = np.eye(size, dtype="float32").reshape(size, size, 1, 1)
        responses = ops.image.resize(
            impulses, (target, 1), layer.interpolation, antialias, data_format="channels_last"
        )
        bound *= spectral_norm(to_float64(responses).reshape(size, target))
    return bound


@rule_for(layers.CenterCrop)
def _center_crop(layer: Any, input_shape: Shape) -> float:
    _require_images(layer, input_shape)
    height, width = spatial_sizes(layer, input_shape)
    crops = (height or 0) >= layer.height and (width or 0) >= layer.width
    return 1.0 if crops else _separable_map(layer, input_shape)  # It enlarges a smaller image.


@rule_for(*_in_all_ranks("AdaptiveAveragePooling{}D"))
def _separable_map(layer: Any, input_shape: Shape) -> float:
    matrices = _axis_matrices(layer, input_shape)
    return math.prod(map(spectral_norm, matrices)) * (1 + 1e-5)  # They were read in float32.


@rule_for(*_in_all_ranks("AdaptiveMaxPooling{}D"))
def _adaptive_max_pooling(layer: Any, input_shape: Shape) -> float:
    # A row counts the windows that one position is in.
    return math.sqrt(math.prod(m.sum(1).max() for m in _axis_matrices(layer, input_shape))) * SLACK


def _axis_matrices(layer: Any, input_shape: Shape) -> list[np.ndarray]:
    """Read the matrix of each axis off a layer that acts on each alone, and keeps constants."""
    sizes = spatial_sizes(layer, input_shape)
    if None in sizes:
        raise refuse(layer, NEEDS_SIZE)
    channels = 1 if layer.data_format == "channels_first" else -1

    def respond(images: np.ndarray) -> np.ndarray:
        images = np.broadcast_to(images, (len(images), *sizes)).astype(layer.compute_dtype)
        return to_float64(layer(np.expand_dims(images, channels))).squeeze(channels)

    blank, full = respond(np.arange(2).reshape(2, *[1] * len(sizes)))
    inside = np.unravel_index(np.argmax(np.abs(full - blank)), blank.shape)  # Not in any padding.
    noise = np.random.default_rng(0).random((1, *sizes))
    if (full == blank).all() and (respond(noise) == blank).all():  # It reads only its padding.
        return [np.zeros((1, 1))]
    matrices = []
    for axis, size in enumerate(sizes):
        lines = np.eye(size).reshape(size, *(size if a == axis else 1 for a in range(len(sizes))))
        along = (slice(None), *inside[:axis], slice(None), *inside[axis + 1 :])
        parts = np.array_split(lines, min(size, math.ceil(size * math.prod(sizes) / 2**24)))
        matrices.append(np.concatenate([(respond(part) - blank)[along] for part in parts]))
    # Each matrix holds the other axes' gains at `inside`, which are 1 but for rounding.
    matrices[0] /= (full - blank)[inside] ** (len(sizes) - 1)
    return matrices


def broadcast_gains(layer: Any, input_shapes: list[Shape]) -> list[float]:
    """Return the factor by which broadcasting to the output's shape stretches each input."""
    if any(None in shape[1:] for shape in input_shapes):
        # An unknown size may turn out to be 1, and be copied any number of times.
        raise refuse(layer, NEEDS_SIZE)
    rank = max(map(len, input_shapes))
    samples = [(1,) * (rank - len(shape)) + tuple(shape[1:]) for shape in input_shapes]
    size = math.prod(np.broadcast_shapes(*samples))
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
