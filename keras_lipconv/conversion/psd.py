"""Turning the convolutions of an existing model into PSD layers."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_lipconv import graph
from keras_lipconv.conversion import budget, refitting
from keras_lipconv.conversion.sites import Sites, sites_of
from keras_lipconv.graph.cloning import clone
from keras_lipconv.layers import PSDConv1D, PSDConv2D, PSDConv3D
from keras_lipconv.layers.structure import check_rank, resolve_rank
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments

_KEPT = (
    "filters kernel_size strides padding data_format dilation_rate groups use_bias name "
    "trainable kernel_regularizer bias_regularizer bias_constraint activity_regularizer"
)
_TWINS = {
    keras.layers.Conv1D: PSDConv1D,
    keras.layers.Conv2D: PSDConv2D,
    keras.layers.Conv3D: PSDConv3D,
}
_NORMALIZATIONS = (
    keras.layers.BatchNormalization,
    keras.layers.GroupNormalization,
    keras.layers.LayerNormalization,
)


@dataclasses.dataclass(frozen=True)
class ConvertedLayer:
    """One layer that `convert_to_psd` replaced.

    Attributes:
        kernel_change: |new kernel - old kernel| / |old kernel|, in the Frobenius norm.
        output_change: The same for its outputs before any activation, on held-out samples of `x`.
    """

    name: str
    rank: int
    weights_before: int
    weights_after: int
    kernel_change: float
    output_change: float | None = None


@dataclasses.dataclass(frozen=True)
class ConversionSummary:
    """What `convert_to_psd` changed. Print it for a table.

    Attributes:
        multiplications_before: Per sample, in convolutions and dense layers. `None` if the input's
            size is open.
        left: The names of the convolutions that stay as they were.
    """

    layers: tuple[ConvertedLayer, ...]
    weights_before: int
    weights_after: int
    multiplications_before: int | None = None
    multiplications_after: int | None = None
    left: tuple[str, ...] = ()

    @property
    def weights_saved(self) -> int:
        """How many fewer weights the new model has."""
        return self.weights_before - self.weights_after

    def __str__(self) -> str:
        width = max(len("layer"), *(len(row.name) for row in self.layers))
        fitted = any(row.output_change is not None for row in self.layers)
        header = f"{'layer':{width}}  rank  weights before  weights after  kernel change"
        lines = [header + "  output change" * fitted]
        lines += [
            f"{row.name:{width}}  {row.rank:4}  {row.weights_before:14,}  {row.weights_after:13,}"
            f"  {row.kernel_change:13.0%}"
            + ("" if row.output_change is None else f"  {row.output_change:13.0%}")
            for row in self.layers
        ]
        total = f"{self.weights_before:,} weights became {self.weights_after:,}"
        lines.append(f"{total}: {self.weights_saved:,} saved.")
        if before := self.multiplications_before:
            lines.append(f"{before:,} multiplications became {self.multiplications_after:,}.")
        if self.left:
            more = f" and {len(self.left) - 6} more" * (len(self.left) > 6)
            lines.append(f"Not converted: {', '.join(self.left[:6])}{more}.")
        return "\n".join(lines)


def convert_to_psd(
    model: keras.Model,
    layers: Collection[str] | Callable[[keras.Layer], bool] | None = None,
    *,
    start: str = "nearest",
    rank: int | Mapping[str, int] | None = None,
    rank_ratio: float | None = None,
    max_weights: float | None = None,
    max_multiplications: float | None = None,
    x: Any = None,
    square_only: bool | None = None,
) -> tuple[keras.Model, ConversionSummary]:
    """Return an uncompiled copy of `model` in which convolutions are PSD layers.

    All other weights are copied, and `model` is left as it is. A trained kernel is seldom close to
    PSD: give `x`, and expect to train the copy.

    Args:
        model: A built Sequential or Functional model. Nested models are converted too.
        layers: The names of the layers to convert, or a function that picks among the candidates.
            `None` takes all candidates.
        start: `"nearest"` starts from the old kernel. The others ignore it: `"centered"` is the
            start for a layer that no normalisation follows, `"paper"` is the paper's, and `"fresh"`
            takes the paper's for a square layer before a normalisation, and else the centred one.
        rank: As in `PSDConv2D`, or a dict from layers' names to ranks. From the old kernel, a rank
            is at most the smaller of a layer's two widths, so that no layer grows.
        rank_ratio: As in `PSDConv2D`.
        max_weights: A budget for the whole model, in place of a rank: a count, or below 1 a share
            of what it has. Each layer gets a rank of its own, or stays if it would save too little.
        max_multiplications: The same for a sample's multiplications in convolutions and `Dense`.
        x: Sample inputs as the model takes them; a few hundred are enough. Each layer in turn is
            fitted to its old outputs, unless the nearest kernel does better on a held-out quarter.
        square_only: Whether the candidates are just the ungrouped `Conv2D` layers with as many
            outputs as inputs, and not every `Conv1D`, `Conv2D` and `Conv3D`. By default they are,
            unless the model has none, or there are names or a budget.

    Returns:
        The copy, and a summary with each layer's rank, weights and error.

    Raises:
        ValueError: The model is subclassed, or the layers, ranks and budget do not fit it.

    Example:
        >>> model = keras.Sequential([keras.Input((8, 8, 16)), keras.layers.Conv2D(32, 3)])
        >>> summary = convert_to_psd(model, max_weights=0.3)[1]
        >>> summary.layers[0].rank, summary.weights_saved
        (4, 3456)
    """
    graph.require_graph(model)
    arguments.choice("start", start, ("nearest", "fresh", "centered", "paper"))
    budgets = {"max_weights": max_weights, "max_multiplications": max_multiplications}
    sizes = {"rank": rank, "rank_ratio": rank_ratio, **budgets}
    if len(given := [name for name, value in sizes.items() if value is not None]) > 1:
        raise ValueError(f"Give `{given[0]}` or `{given[1]}`, not both.")
    budget_name = next((name for name in given if name in budgets), None)
    samples = None if x is None else _samples(model, x, start)
    shapes = [part.shape for part in samples] if samples else None
    leaves = _leaves(model)
    if isinstance(rank, Mapping) and layers is None:
        layers = list(rank)
    chosen = _choose(leaves, layers, False if budget_name and square_only is None else square_only)

    with sites_of(model, shapes) as sites:
        before = _multiplications(model, sites)
        if budget_name:
            total = model.count_params() if budget_name == "max_weights" else before
            plans = _within(budget_name, budgets[budget_name], total, chosen, sites)
        else:
            plans = {id(old): _at_rank(old, rank, rank_ratio, start == "nearest") for old in chosen}
        starts = {id(old): _start(old, start, sites) for old in chosen}
        order = {key: index for index, key in enumerate(sites.calls)}

    def replace(old: Any, activation: Any) -> keras.Layer:
        options = {name: getattr(old, name) for name in _KEPT.split()} | plans[id(old)]
        options.update(activation=activation, factors_initializer=starts[id(old)])
        return _TWINS[type(old)](**options, dtype=old.dtype_policy)

    # Not within `sites_of`: the copy shares layers without weights, which would forget its calls.
    converted, replaced = clone(model, plans, replace)
    rows = []
    with sites_of(model, shapes) as sites, sites_of(converted, shapes) as new_sites:
        for old, new in sorted(replaced, key=lambda pair: order.get(id(pair[0]), 0)):
            if old.use_bias:
                new.bias.assign(old.bias)
            if start == "nearest":
                refitting.start_nearest(old, new)
            error = None
            if samples and sites.calls[id(old)]:
                feeds = sites.inputs_of(old), new_sites.inputs_of(new)
                error = refitting.fit_outputs(old, new, feeds, samples)
            rows.append(_row(old, new, error))
        after = _multiplications(converted, new_sites)
    counts = (None, None) if math.isnan(before) else (int(before), int(after))
    left = tuple(old.name for old in leaves if type(old) in _TWINS and id(old) not in plans)
    weights = model.count_params(), converted.count_params()
    return converted, ConversionSummary(tuple(rows), *weights, counts[0], counts[1], left)


def _leaves(model: keras.Model) -> list[Any]:
    """Return each layer of a model and of those nested in it, once."""
    nested = (_leaves(layer) if graph.is_graph(layer) else [layer] for layer in model.layers)
    return list({id(leaf): leaf for leaves in nested for leaf in leaves}.values())


def _multiplications(model: keras.Model, sites: Sites) -> float:
    return sum(budget.multiplications(layer, sites) for layer in _leaves(model))


def _widths(layer: Any) -> tuple[int, int]:
    return layer.kernel.shape[-2], layer.filters // layer.groups


def _is_square(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.Conv2D
        and layer.kernel.shape[-2] == layer.filters
        and layer.groups == 1
    )


def _choose(leaves: list[Any], wanted: Any, square_only: bool | None) -> list[Any]:
    candidates = [layer for layer in leaves if type(layer) in _TWINS]
    is_named = wanted is not None and not callable(wanted)
    if square_only or (square_only is None and not is_named and any(map(_is_square, candidates))):
        candidates = list(filter(_is_square, candidates))
    if is_named:
        names = [wanted] if isinstance(wanted, str) else list(wanted)
        available = [layer.name for layer in candidates]
        for name in names:
            if name not in available:
                raise ValueError(
                    f"{name!r} is not a {'square Conv2D' if square_only else 'stock convolution'} "
                    f"of the model. These are: {', '.join(available) or 'none'}."
                )
        candidates = [layer for layer in candidates if layer.name in names]
    elif wanted is not None:
        candidates = list(filter(wanted, candidates))
    if not candidates:
        raise ValueError(
            "There is nothing to convert: no Conv1D, Conv2D or Conv3D was chosen. For those that "
            "change the width, pass `square_only=False`. Layers inside your own are out of reach."
        )
    return candidates


def _samples(model: keras.Model, x: Any, start: str) -> list[np.ndarray]:
    """Return `x` as one array for each input of the model."""
    if start != "nearest":
        raise arguments.invalid("start", "'nearest' when there is an `x` to fit", start)
    if isinstance(x, dict) and not isinstance(model.input, dict):
        x = [x.get(tensor.name) for tensor in model.inputs]
    parts = tree.flatten(x)
    shapes = [tuple(getattr(part, "shape", ())) for part in parts[: len(model.inputs) + 1]]
    declared = [tuple(tensor.shape) for tensor in model.inputs]
    if len(shapes) != len(declared) or not all(
        len(shape) == len(wanted)
        and shape[0] == shapes[0][0] >= 2
        and all(n in (None, size) for n, size in zip(wanted[1:], shape[1:], strict=True))
        for shape, wanted in zip(shapes, declared, strict=True)
    ):
        rule = f"arrays of 2 or more samples, without labels, for inputs of shapes {declared}"
        raise arguments.invalid("x", rule, shapes if all(shapes) else type(x).__name__)
    arrays = [
        keras.ops.convert_to_numpy(p).astype(t.dtype)
        for p, t in zip(parts, model.inputs, strict=True)
    ]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("`x` holds NaN or infinite values.")
    return arrays


def _at_rank(layer: Any, rank: Any, rank_ratio: float | None, keeps_size: bool) -> dict[str, Any]:
    if isinstance(rank, Mapping):
        rank = rank.get(layer.name)
    square, rows = sorted(_widths(layer))
    if resolve_rank(*check_rank(rank, rank_ratio), rows) > square and keeps_size:
        return {"rank": square}
    return {"rank": rank, "rank_ratio": rank_ratio}


def _within(
    name: str, wanted: Any, total: float, chosen: list[Any], sites: Sites
) -> dict[int, dict[str, Any]]:
    """Return the options of each layer that a budget converts."""
    if math.isnan(total):
        raise ValueError(f"The model's input size is open, so `{name}` needs samples `x`.")
    if name == "max_weights":
        sizes = [math.prod(old.kernel.shape) for old in chosen]
        costs = [(n, n / min(_widths(old))) for n, old in zip(sizes, chosen, strict=True)]
    else:  # Only factors save multiplications, and groups have no factored form.
        chosen = [old for old in chosen if old.groups == 1]
        costs = [
            (budget.multiplications(old, sites), budget.factored_cost(old, sites, *_widths(old)))
            for old in chosen
        ]
    kernels, limit = list(map(refitting.taps_of, chosen)), budget.limit_of(name, wanted, total)
    ranks = budget.choose_ranks(name, kernels, costs, total, limit)
    compute = "auto" if name == "max_weights" else "factored"
    return {
        id(old): {"rank": n, "compute": compute} for old, n in zip(chosen, ranks, strict=True) if n
    }


def _start(layer: Any, start: str, sites: Sites) -> str:
    if start != "fresh":
        return "centered" if start == "nearest" else start
    readers = [r for _, y in sites.calls[id(layer)] for r in sites.readers[id(y)] or [None]]
    is_normalized = all(isinstance(reader, _NORMALIZATIONS) for reader in readers or [None])
    return "paper" if is_normalized and len(set(_widths(layer))) == 1 else "centered"


def _row(old: Any, new: Any, error: float | None) -> ConvertedLayer:
    kernel = to_float64(old.kernel)
    change = np.linalg.norm(to_float64(new.kernel) - kernel) / (np.linalg.norm(kernel) or 1.0)
    counts = old.count_params(), new.count_params()
    return ConvertedLayer(old.name, new.factors.shape[-1], *counts, float(change), error)
