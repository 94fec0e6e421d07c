"""Setting a new PSD layer's weights from the convolution that it replaces."""

from collections.abc import Iterator
from typing import Any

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


def taps_of(layer: Any) -> np.ndarray:
    """Return a convolution's kernel as (taps, groups, a group's inputs, a group's outputs)."""
    kernel = to_float64(layer.kernel)
    inputs, outputs = kernel.shape[-2:]
    return kernel.reshape(-1, inputs, layer.groups, outputs // layer.groups).swapaxes(1, 2)


def start_nearest(old: Any, new: Any) -> None:
    """Give each tap the factors that come nearest to the old one."""
    factors = nearest_factors(taps_of(old), new.factors.shape[-1])
    new.factors.assign(factors.reshape(new.factors.shape))


def fit_outputs(
    old: Any, new: Any, feeds: tuple[keras.Function, keras.Function], x: list[np.ndarray]
) -> float:
    """Fit `new` to the outputs of `old`, and return the relative error on held-out samples.

    `feeds` give each layer's inputs in its own model, so `new` also makes up for the layers before
    it. It keeps its present weights if they do better on the held-out quarter of `x`.
    """
    held = np.arange(len(x[0])) % 4 == 1
    seen, unseen = (_moments(old, feeds, [part[rows] for part in x]) for rows in (~held, held))
    target, factors = taps_of(old), to_float64(new.factors)
    factors = factors.reshape(*target.shape[:2], *factors.shape[-2:])
    biases = (to_float64(new.bias) if new.use_bias else np.zeros(new.filters)).reshape(
        old.groups, -1
    )
    error = 0.0
    for group, bias in enumerate(biases):
        present = factors[:, group], bias
        candidates = (
            present,
            fitted_factors(present[0], target[:, group], seen[group], new.use_bias),
        )
        errors = [
            unseen[group].squared_error(corner_taps(u, *new.widths), b) for u, b in candidates
        ]
        best = int(np.nanargmin(errors))
        (factors[:, group], bias[:]), error = candidates[best], error + errors[best]
    new.factors.assign(factors.reshape(new.factors.shape))
    if new.use_bias:
        new.bias.assign(biases.ravel())
    return float(np.sqrt(error / (sum(moments.energy for moments in unseen) or 1.0)))


def _moments(
    layer: Any, feeds: tuple[keras.Function, keras.Function], x: list[np.ndarray]
) -> list[Moments]:
    """Return, for each group, the new model's patches against the old layer's outputs."""
    moments, dims = [Moments() for _ in range(layer.groups)], len(layer.kernel_size)
    spans = kernel_spans(layer.kernel_size, layer.dilation_rate)
    steps = (1, *layer.strides, 1, *layer.dilation_rate)
    for before, now in _inputs(layer, feeds, x):
        kernel = constant_like(to_float64(layer.kernel), before)
        wanted = ops.convert_to_numpy(
            conv(before, kernel, layer.strides, layer.padding, layer.dilation_rate)
        )
        wanted = wanted + (to_float64(layer.bias).astype(wanted.dtype) if layer.use_bias else 0)
        padded = ops.convert_to_numpy(pad_for_conv(now, spans, layer.strides, layer.padding))
        windows = sliding_window_view(padded, spans, range(1, dims + 1))  # type: ignore[call-overload]
        patches = np.moveaxis(windows[tuple(slice(None, None, n) for n in steps)], dims + 1, -1)
        groups = (np.split(values, layer.groups, -1) for values in (patches, wanted))
        for sums, rows, outputs in zip(moments, *groups, strict=True):
            outputs = outputs.reshape(-1, outputs.shape[-1])
            sums.add(rows.reshape(len(outputs), -1), outputs)
    return moments


def _inputs(
    layer: Any, feeds: tuple[keras.Function, keras.Function], x: list[np.ndarray]
) -> Iterator[list[Tensor]]:
    """Yield what the old layer and the new one get, channels last, for each batch and call."""
    size, axis = max(_BATCH_VALUES // x[0][0].size, 1), 1 if "first" in layer.data_format else -1
    for start in range(0, len(x[0]), size):
        batch = [ops.convert_to_tensor(part[start : start + size]) for part in x]
        for pair in zip(*(feed(batch) for feed in feeds), strict=True):
            yield [ops.moveaxis(at_least_float32(images), axis, -1) for images in pair]
