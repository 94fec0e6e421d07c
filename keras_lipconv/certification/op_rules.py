"""Bounds for the functions of `keras.ops` that an inference model holds."""

import math
from typing import Any

import numpy as np
from keras import layers, ops

from keras_lipconv.certification.activations import SLOPES
from keras_lipconv.certification.einsum import einsum_matrices
from keras_lipconv.certification.linear import copies, scale_and_shift
from keras_lipconv.certification.registry import refuse, rule_for
from keras_lipconv.certification.shape_rules import NEEDS_SIZE, broadcast_gains
from keras_lipconv.certification.stock_rules import scaling_bound
from keras_lipconv.layers import TracedOp
from keras_lipconv.layers.frozen.traced_op import ALONG_AXES, ARITHMETIC
from keras_lipconv.ops.norms import SLACK, spectral_norm
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape

_COPYING = ("take", "tile", "repeat", "pad")
_CROPS = (layers.Cropping1D, layers.Cropping2D, layers.Cropping3D)


def copy_counts(layer: Any, shape: Any) -> np.ndarray | None:
    """For a layer that picks values, return how often each value of a sample is in its output."""
    picks = type(layer) is TracedOp and layer.function in (*_COPYING, "get_item")
    picks = picks and layer.options.get("mode") != "constant"
    if picks and layer.function == "get_item" and _leaves_open_axes_whole(layer, shape):
        shape = (None, *(size or 1 for size in shape[1:]))  # The counts are alike along those.
    if not (picks or type(layer) in _CROPS) or None in shape[1:]:
        return None
    size = math.prod(shape[1:])
    places = ops.convert_to_tensor(np.arange(size, dtype="int32").reshape(1, *shape[1:]))
    picked = ops.convert_to_numpy(layer.call(places))
    return np.bincount(picked.ravel(), minlength=size).reshape(shape[1:])


def _leaves_open_axes_whole(layer: Any, shape: Shape) -> bool:
    key = layer.options["key"]
    return all(isinstance(entry, list) for entry in key) and all(
        size is not None or entry == [None] * 3 for entry, size in zip(key, shape, strict=False)
    )


def terms(layer: Any, shape: Shape) -> int | None:
    """Return how many values a function along axes takes at once, if that is known."""
    sizes = [shape[axis] for axis in np.ravel(layer.options["axis"])]
    return None if None in sizes else math.prod(sizes)


@rule_for(TracedOp)
def _traced_op(layer: Any, shape: Any) -> Any:
    function = layer.function
    if function in ARITHMETIC and layer.constant is None:
        if function in ("multiply", "divide") or len(set(map(len, shape))) > 1:
            raise refuse(layer, f"no rule covers `{function}` of these two tensors.")
        gains = broadcast_gains(layer, shape)
        return gains if function in ("add", "subtract") else max(gains)
    if scale_and_shift(layer, shape) is not None:
        return scaling_bound(layer, shape)
    if function in ARITHMETIC:
        return math.sqrt(copies(shape, to_float64(layer.constant)))
    if function == "einsum":
        matrices, summed = einsum_matrices(layer, shape)
        return spectral_norm(matrices) * math.sqrt(summed)
    if function in _COPYING:
        return _copying(layer, shape)
    if function in ALONG_AXES:
        return _along_axes(layer, shape)
    return {"zeros_like": 0.0, "gelu": SLOPES["gelu"]}.get(function, 1.0)


def _copying(layer: Any, shape: Shape) -> float:
    if layer.options.get("mode") == "constant":
        return 1.0
    if (counts := copy_counts(layer, shape)) is None:
        raise refuse(layer, NEEDS_SIZE)
    return math.sqrt(counts.max(initial=0))


def _along_axes(layer: Any, shape: Shape) -> float:
    count = terms(layer, shape)
    if layer.function == "mean":
        return SLACK / math.sqrt(count or 1)
    if layer.function not in ("sum", "log_softmax"):
        return 1.0
    if count is None:
        raise refuse(layer, NEEDS_SIZE)
    return SLACK * math.sqrt(count)
