"""Which of a model's convolutions are converted."""

from collections.abc import Callable, Collection

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.layers import PSDConv1D, PSDConv2D, PSDConv3D
from keras_lipconv.ops.tensors import to_float64

TWINS = {
    keras.layers.Conv1D: PSDConv1D,
    keras.layers.Conv2D: PSDConv2D,
    keras.layers.Conv3D: PSDConv3D,
}


def leaves(model: keras.Model) -> list[keras.Layer]:
    """Return each layer of a model and of those nested in it, once."""
    found = []
    for layer in model.layers:
        if graph.is_graph(layer):
            found += leaves(layer)
        else:
            found.append(layer)
    return list(dict.fromkeys(found))


def convolutions(model: keras.Model) -> list[keras.Layer]:
    """Return the layers that have a PSD twin."""
    return [layer for layer in leaves(model) if type(layer) in TWINS]


def widths(layer: keras.Layer) -> tuple[int, int]:
    """Return the inputs and the outputs of one group of a convolution."""
    return layer.kernel.shape[-2], layer.filters // layer.groups


def taps_of(layer: keras.Layer) -> np.ndarray:
    """Return a convolution's kernel as (taps, groups, a group's inputs, a group's outputs)."""
    inputs, outputs = widths(layer)
    return to_float64(layer.kernel).reshape(-1, inputs, layer.groups, outputs).swapaxes(1, 2)


def choose(
    model: keras.Model,
    wanted: Collection[str] | Callable[[keras.Layer], bool] | None,
    square_only: bool | None,
) -> list[keras.Layer]:
    """Return the layers that the arguments `layers` and `square_only` of `convert_to_psd` pick."""
    candidates = convolutions(model)
    squares = [layer for layer in candidates if _is_square(layer)]
    if wanted is None or callable(wanted):
        if square_only or (square_only is None and squares):
            candidates = squares
        chosen = [layer for layer in candidates if wanted is None or wanted(layer)]
    elif square_only:
        chosen = _named(squares, wanted, "square Conv2D")
    else:
        chosen = _named(candidates, wanted, "stock convolution")
    if not chosen:
        raise ValueError(
            "There is nothing to convert: no Conv1D, Conv2D or Conv3D was chosen. For those that "
            "change the width, pass `square_only=False`. Layers inside your own are out of reach."
        )
    return chosen


def _named(candidates: list[keras.Layer], wanted: Collection[str], kind: str) -> list[keras.Layer]:
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    available = [layer.name for layer in candidates]
    unknown = [name for name in names if name not in available]
    if unknown:
        listed = ", ".join(available) or "none"
        raise ValueError(f"{unknown[0]!r} is not a {kind} of the model. These are: {listed}.")
    return [layer for layer in candidates if layer.name in names]


def _is_square(layer: keras.Layer) -> bool:
    if type(layer) is not keras.layers.Conv2D or layer.groups != 1:
        return False
    return layer.kernel.shape[-2] == layer.filters
