"""Setting a new PSD layer's weights from the convolution that it replaces."""

from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.padding import kernel_spans, pad_for_conv
from keras_lipconv.ops.psd.fitting import Moments, corner_taps, fitted_factors, nearest_factors
from keras_lipconv.ops.tensors import at_least_float32, constant_like, to_float64
from keras_lipconv.utils.aliases import Tensor

# Input values per batch. A patch matrix is some hundred times as large.
_BATCH_VALUES = 2**17


class Feeds(NamedTuple):
    """Functions from a model's inputs to all that one layer is called on, in each model."""

    old: keras.Function
    new: keras.Function


def taps_of(layer: keras.Layer) -> np.ndarray:
    """Return a convolution's kernel as (taps, groups, a group's inputs, a group's outputs)."""
    kernel = to_float64(layer.kernel)
    inputs, outputs = kernel.shape[-2:]
    return kernel.reshape(-1, inputs, layer.groups, outputs // layer.groups).swapaxes(1, 2)


def start_nearest(old: keras.Layer, new: keras.Layer) -> None:
    """Give each tap the factors that come nearest to the old one."""
    factors = nearest_factors(taps_of(old), new.factors.shape[-1])
    new.factors.assign(factors.reshape(new.factors.shape))


def fit_outputs(old: keras.Layer, new: keras.Layer, feeds: Feeds, x: list[np.ndarray]) -> float:
    """Fit `new` to the outputs of `old`, and return the relative error on held-out samples.

    `feeds` give each layer's inputs in its own model, so `new` also makes up for the layers before
    it. It keeps its present weights if they do better on the held-out quarter of `x`.
    """
    held_out = np.arange(len(x[0])) % 4 == 1
    seen = _moments(old, feeds, [part[~held_out] for part in x])
    unseen = _moments(old, feeds, [part[held_out] for part in x])
    taps = taps_of(old)
    factors = to_float64(new.factors).reshape(*taps.shape[:2], *new.factors.shape[-2:])
    biases = to_float64(new.bias) if new.use_bias else np.zeros(new.filters)
    biases = biases.reshape(old.groups, -1)
    squared_error = 0.0
    for group in range(old.groups):
        present = (factors[:, group], biases[group])
        fitted = fitted_factors(factors[:, group], taps[:, group], seen[group], new.use_bias)
        candidates = (present, fitted)
        errors = [
            unseen[group].squared_error(corner_taps(group_factors, *new.widths), bias)
            for group_factors, bias in candidates
        ]
        best = int(np.nanargmin(errors))
        factors[:, group], biases[group] = candidates[best]
        squared_error += errors[best]
    new.factors.assign(factors.reshape(new.factors.shape))
    if new.use_bias:
        new.bias.assign(biases.ravel())
    energy = sum(moments.energy for moments in unseen)
    return float(np.sqrt(squared_error / (energy or 1.0)))


def _moments(layer: keras.Layer, feeds: Feeds, x: list[np.ndarray]) -> list[Moments]:
    """Return, for each group, the new model's patches against the old layer's outputs."""
    moments = [Moments() for _ in range(layer.groups)]
    for old_images, new_images in _inputs(layer, feeds, x):
        patches = np.split(_patches(layer, new_images), layer.groups, -1)
        outputs = np.split(_linear_outputs(layer, old_images), layer.groups, -1)
        for group, sums in enumerate(moments):
            targets = outputs[group].reshape(-1, outputs[group].shape[-1])
            sums.add(patches[group].reshape(len(targets), -1), targets)
    return moments


def _linear_outputs(layer: keras.Layer, images: Tensor) -> np.ndarray:
    """Return a convolution's outputs before its activation."""
    kernel = constant_like(to_float64(layer.kernel), images)
    outputs = conv(images, kernel, layer.strides, layer.padding, layer.dilation_rate)
    outputs = ops.convert_to_numpy(outputs)
    if layer.use_bias:
        return outputs + to_float64(layer.bias).astype(outputs.dtype)
    return outputs


def _patches(layer: keras.Layer, images: Tensor) -> np.ndarray:
    """Return what a convolution reads, as (samples, places..., taps..., channels)."""
    spans = kernel_spans(layer.kernel_size, layer.dilation_rate)
    padded = ops.convert_to_numpy(pad_for_conv(images, spans, layer.strides, layer.padding))
    channel_axis = len(spans) + 1
    windows = sliding_window_view(padded, spans, range(1, channel_axis))  # type: ignore[call-overload]
    steps = (1, *layer.strides, 1, *layer.dilation_rate)
    windows = windows[tuple(slice(None, None, step) for step in steps)]
    return np.moveaxis(windows, channel_axis, -1)


def _inputs(layer: keras.Layer, feeds: Feeds, x: list[np.ndarray]) -> Iterator[list[Tensor]]:
    """Yield what the old layer and the new one get, channels last, for each batch and call."""
    size = max(_BATCH_VALUES // x[0][0].size, 1)
    channel_axis = 1 if layer.data_format == "channels_first" else -1
    for start in range(0, len(x[0]), size):
        batch = [ops.convert_to_tensor(part[start : start + size]) for part in x]
        for pair in zip(feeds.old(batch), feeds.new(batch), strict=True):
            yield [ops.moveaxis(at_least_float32(images), channel_axis, -1) for images in pair]
