"""Turning the square convolutions of an existing model into PSD layers."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

import keras
import numpy as np

from keras_lipconv.layers import PSDConv2D
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.transforms import graph
from keras_lipconv.transforms.cloning import clone
from keras_lipconv.utils import arguments

_KEPT = (
    "filters kernel_size strides padding data_format dilation_rate activation use_bias name "
    "trainable kernel_regularizer bias_regularizer bias_constraint activity_regularizer"
)


@dataclasses.dataclass(frozen=True)
class ConvertedLayer:
    """One layer that `convert_to_psd` replaced.

    Attributes:
        kernel_change: |new kernel - old kernel| / |old kernel|, in the Frobenius norm.
    """

    name: str
    rank: int
    weights_before: int
    weights_after: int
    kernel_change: float


@dataclasses.dataclass(frozen=True)
class ConversionSummary:
    """What `convert_to_psd` changed. Print it for a table."""

    layers: tuple[ConvertedLayer, ...]
    weights_before: int
    weights_after: int

    @property
    def weights_saved(self) -> int:
        """How many fewer weights the new model has."""
        return self.weights_before - self.weights_after

    def __str__(self) -> str:
        width = max(len("layer"), *(len(row.name) for row in self.layers))
        lines = [f"{'layer':{width}}  rank  weights before  weights after  kernel change"]
        lines += [
            f"{row.name:{width}}  {row.rank:4}  {row.weights_before:14,}  {row.weights_after:13,}"
            f"  {row.kernel_change:13.0%}"
            for row in self.layers
        ]
        total = f"{self.weights_before:,} weights became {self.weights_after:,}"
        return "\n".join([*lines, f"{total}: {self.weights_saved:,} saved."])


def convert_to_psd(
    model: keras.Model,
    layers: Collection[str] | Callable[[keras.Layer], bool] | None = None,
    *,
    start: str = "nearest",
    rank: int | None = None,
    rank_ratio: float | None = None,
) -> tuple[keras.Model, ConversionSummary]:
    """Return an uncompiled copy of `model` in which square convolutions are `PSDConv2D`.

    All other weights, biases included, are copied, and `model` is left as it is. A trained
    kernel is seldom close to PSD, so expect to train the copy.

    Args:
        model: A built Sequential or Functional model. Nested models are converted too.
        layers: The names of the layers to convert, or a function that picks among the square
            `Conv2D` layers. `None` converts all of those.
        start: `"nearest"` starts each tap from the nearest PSD matrix of that rank; `"fresh"`
            from `OrthonormalFactors`.
        rank: As in `PSDConv2D`.
        rank_ratio: As in `PSDConv2D`.

    Example:
        >>> model = keras.Sequential([keras.Input((8, 8, 16)), keras.layers.Conv2D(16, 3)])
        >>> convert_to_psd(model, rank=4)[1].weights_saved
        1728
    """
    graph.require_graph(model)
    arguments.choice("start", start, ("nearest", "fresh"))
    chosen = _choose(list(_leaves(model)), layers)

    def replace(layer: Any, activation: Any) -> PSDConv2D:
        options = {name: getattr(layer, name) for name in _KEPT.split()} | {
            "activation": activation
        }
        return PSDConv2D(**options, rank=rank, rank_ratio=rank_ratio, dtype=layer.dtype_policy)

    converted, replaced = clone(model, chosen, replace)
    rows = [_start(old, new, nearest=start == "nearest") for old, new in replaced]
    return converted, ConversionSummary(tuple(rows), model.count_params(), converted.count_params())


def _leaves(model: keras.Model) -> Iterator[Any]:
    for layer in model.layers:
        yield from _leaves(layer) if graph.is_graph(layer) else [layer]


def _is_square(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.groups == 1
        and layer.kernel.shape[-2] == layer.filters
    )


def _choose(leaves: list[Any], wanted: Any) -> set[int]:
    square = [layer for layer in leaves if _is_square(layer)]
    if wanted is not None and not callable(wanted):
        names = [wanted] if isinstance(wanted, str) else list(wanted)
        available = [layer.name for layer in square]
        for name in names:
            if name not in available:
                raise ValueError(
                    f"{name!r} is not a Conv2D with one group and as many outputs as inputs. "
                    f"These are: {', '.join(available) or 'none'}."
                )
        square = [layer for layer in square if layer.name in names]
    elif wanted is not None:
        square = list(filter(wanted, square))
    if not square:
        raise ValueError(
            "There is nothing to convert: no chosen Conv2D has as many outputs as inputs."
        )
    return set(map(id, square))


def _start(old: Any, new: Any, nearest: bool) -> ConvertedLayer:
    kernel, rank = to_float64(old.kernel), new.factors.shape[-1]
    if nearest:
        values, vectors = np.linalg.eigh((kernel + kernel.swapaxes(-1, -2)) / 2)
        # A column of zeros would never get a gradient, so each keeps a trace.
        floor = 1e-6 * (np.abs(values).max() or 1.0)
        new.factors.assign(
            (vectors * np.sqrt(np.maximum(values, floor))[..., None, :])[..., -rank:]
        )
    if old.use_bias:
        new.bias.assign(old.bias)
    change = np.linalg.norm(to_float64(new.kernel) - kernel) / (np.linalg.norm(kernel) or 1.0)
    return ConvertedLayer(old.name, rank, old.count_params(), new.count_params(), float(change))
