"""Turning the convolutions of an existing model into PSD layers."""

import math
from collections.abc import Callable, Collection, Mapping

import keras
import numpy as np
from keras import tree

from keras_lipconv import graph
from keras_lipconv.conversion import choosing, counting, psd_fitting, psd_ranks
from keras_lipconv.conversion.choosing import TWINS
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.conversion.summary import ConversionSummary, ConvertedLayer
from keras_lipconv.graph.cloning import Activation, Replacement, clone
from keras_lipconv.graph.inputs import fits
from keras_lipconv.layers.structure import check_rank, resolve_rank
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Nested, Shape

# The arguments that a PSD layer takes over from the convolution.
_KEPT = (
    "filters",
    "kernel_size",
    "strides",
    "padding",
    "data_format",
    "dilation_rate",
    "groups",
    "use_bias",
    "name",
    "trainable",
    "kernel_regularizer",
    "bias_regularizer",
    "bias_constraint",
    "activity_regularizer",
)
_NORMALIZATIONS = (
    keras.layers.BatchNormalization,
    keras.layers.GroupNormalization,
    keras.layers.LayerNormalization,
)


def convert_to_psd(
    model: keras.Model,
    layers: Collection[str] | Callable[[keras.Layer], bool] | None = None,
    *,
    start: str = "nearest",
    rank: int | Mapping[str, int] | None = None,
    rank_ratio: float | None = None,
    max_weights: float | None = None,
    max_multiplications: float | None = None,
    x: Nested = None,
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
    _require_one_at_most(
        rank=rank,
        rank_ratio=rank_ratio,
        max_weights=max_weights,
        max_multiplications=max_multiplications,
    )
    samples = None
    shapes = None
    if x is not None:
        samples = _samples(model, x, start)
        shapes = [part.shape[1:] for part in samples]
    if layers is None and isinstance(rank, Mapping):
        layers = list(rank)
    if square_only is None and (max_weights is not None or max_multiplications is not None):
        square_only = False
    chosen = choosing.choose(model, layers, square_only)

    sites = Sites.of(model, shapes)
    before = counting.of_model(sites)
    if max_weights is not None:
        plans = psd_ranks.within_weights(max_weights, model.count_params(), chosen)
    elif max_multiplications is not None:
        plans = psd_ranks.within_multiplications(max_multiplications, before, chosen, sites)
    else:
        plans = {id(old): _at_rank(old, rank, rank_ratio, start) for old in chosen}

    def replace(old: keras.Layer, activation: Activation) -> keras.Layer:
        return TWINS[type(old)](
            **{name: getattr(old, name) for name in _KEPT},
            **plans[id(old)],
            activation=activation,
            factors_initializer=_initializer(old, start, sites),
            dtype=old.dtype_policy,
        )

    converted, replaced = clone(model, plans, replace)
    rows = _set_weights(replaced, sites, start, samples)
    after = counting.of_model(Sites.of(converted, shapes))
    left = [old.name for old in choosing.convolutions(model) if id(old) not in plans]
    summary = ConversionSummary(
        layers=tuple(rows),
        weights_before=model.count_params(),
        weights_after=converted.count_params(),
        multiplications_before=_count(before),
        multiplications_after=_count(after),
        left=tuple(left),
    )
    return converted, summary


def _require_one_at_most(**options: object) -> None:
    given = [name for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Give `{given[0]}` or `{given[1]}`, not both.")


def _count(multiplications: float) -> int | None:
    return None if math.isnan(multiplications) else int(multiplications)


def _samples(model: keras.Model, x: Nested, start: str) -> list[np.ndarray]:
    """Return `x` as one array for each input of the model."""
    if start != "nearest":
        raise arguments.invalid("start", "'nearest' when there is an `x` to fit", start)
    if isinstance(x, dict) and not isinstance(model.input, dict):
        x = [x.get(tensor.name) for tensor in model.inputs]
    parts = tree.flatten(x)
    declared = [tuple(tensor.shape) for tensor in model.inputs]
    shapes = [tuple(getattr(part, "shape", ())) for part in parts[: len(declared) + 1]]
    if not _are_batches(shapes, declared):
        rule = f"arrays of 2 or more samples, without labels, for inputs of shapes {declared}"
        raise arguments.invalid("x", rule, shapes if all(shapes) else type(x).__name__)
    arrays = [
        keras.ops.convert_to_numpy(part).astype(tensor.dtype)
        for part, tensor in zip(parts, model.inputs, strict=True)
    ]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("`x` holds NaN or infinite values.")
    return arrays


def _are_batches(shapes: list[Shape], declared: list[Shape]) -> bool:
    """Whether these are the shapes of the same 2 or more samples, for each declared input."""
    if len(shapes) != len(declared):
        return False
    for shape, wanted in zip(shapes, declared, strict=True):
        if not shape or not fits(shape[1:], wanted[1:]):
            return False
        if shape[0] < 2 or shape[0] != shapes[0][0]:
            return False
    return True


def _at_rank(
    layer: keras.Layer, rank: int | Mapping[str, int] | None, rank_ratio: float | None, start: str
) -> Config:
    """Return the arguments that set a new layer's rank."""
    own_rank = rank.get(layer.name) if isinstance(rank, Mapping) else rank
    narrower, wider = sorted(choosing.widths(layer))
    resolved = resolve_rank(*check_rank(own_rank, rank_ratio), wider)
    if start == "nearest" and resolved > narrower:  # No layer grows.
        return {"rank": narrower}
    return {"rank": own_rank, "rank_ratio": rank_ratio}


def _initializer(layer: keras.Layer, start: str, sites: Sites) -> str:
    if start in ("centered", "paper"):
        return start
    inputs, outputs = choosing.widths(layer)
    if start == "fresh" and inputs == outputs and _is_normalized(layer, sites):
        return "paper"
    return "centered"


def _is_normalized(layer: keras.Layer, sites: Sites) -> bool:
    """Whether normalisations, and nothing else, read the layer's outputs."""
    calls = sites.calls[id(layer)]
    for call in calls:
        readers = [reader.operation for reader in sites.readers[id(call.outputs[0])]]
        if not readers or not all(isinstance(reader, _NORMALIZATIONS) for reader in readers):
            return False
    return bool(calls)


def _set_weights(
    replaced: list[Replacement], sites: Sites, start: str, samples: list[np.ndarray] | None
) -> list[ConvertedLayer]:
    """Set the new layers' weights, and describe them in the model's order."""
    for old, new in replaced:
        if old.use_bias:
            new.bias.assign(old.bias)
        if start == "nearest":
            psd_fitting.start_nearest(old, new)
    changes = psd_fitting.fit_outputs(replaced, sites, samples) if samples else {}
    order = {key: index for index, key in enumerate(sites.calls)}
    in_order = sorted(replaced, key=lambda pair: order.get(id(pair[0]), 0))
    return [_row(old, new, changes.get(id(old))) for old, new in in_order]


def _row(old: keras.Layer, new: keras.Layer, output_change: float | None) -> ConvertedLayer:
    kernel = to_float64(old.kernel)
    distance = np.linalg.norm(to_float64(new.kernel) - kernel)
    return ConvertedLayer(
        name=old.name,
        rank=new.factors.shape[-1],
        weights_before=old.count_params(),
        weights_after=new.count_params(),
        kernel_change=float(distance / (np.linalg.norm(kernel) or 1.0)),
        output_change=output_change,
    )
