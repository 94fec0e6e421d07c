"""A model within a budget, by giving its layers fewer channels.

Every width that one layer writes and one layer reads shrinks by the same share. The channels that
matter most stay, and each layer is fitted again. Widths that a shortcut or a branch shares stay.
"""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.conversion.linear import Linear, with_weights
from keras_lipconv.conversion.original import Fitted, FittedLayer, Original, linears_of
from keras_lipconv.conversion.regression import Problem, Rows
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.conversion.sweep import normalizes_channels
from keras_lipconv.graph.kinds import stock_name

# Parts of the names of the stock layers that treat every channel alike, and have no weights.
_ALIKE = ("Activation", "ELU", "Pooling", "Padding", "Cropping", "UpSampling", "Dropout", "Flatten")
_MIXING = (keras.activations.softmax, keras.activations.log_softmax, keras.activations.glu)
_SHARES = np.linspace(1, 0, 257)


@dataclasses.dataclass(frozen=True)
class _Width:
    """The channels from one layer to the next, and the calls with weights on their way."""

    writer: Linear
    carriers: list[graph.Call]
    reader: Linear

    def kept(self, share: float) -> int:
        return max(round(share * self.writer.outputs), 1)


class Narrowing:
    """It has the methods of `Factoring`."""

    def fewest_weights(self, frozen: keras.Model) -> int:
        """Return the smallest budget that it can meet."""
        return _weights(frozen, _widths(frozen, Sites.of(frozen)), share=0)

    def fit(self, original: Original, limit: int, advance: Callable[[float], object]) -> Fitted:
        """Return the fitted model. `advance` is told each share of the work that is done."""
        widths = _widths(original.model, original.sites)
        share = next(each for each in _SHARES if _weights(original.model, widths, each) <= limit)
        worths = {}

        def weigh(linear: Linear, problem: Problem) -> None:
            worths[linear.name] = problem.output_variances * np.diag(problem.sensitivity)
            advance(0.5 / len(original.linears))

        original.survey(weigh)
        outputs = {name: np.arange(linear.outputs) for name, linear in original.linears.items()}
        inputs = {name: np.arange(linear.inputs) for name, linear in original.linears.items()}
        stand_ins = {}
        for width in widths:
            kept = np.sort(np.argsort(-worths[width.writer.name])[: width.kept(share)])
            outputs[width.writer.name] = kept
            # After a `Flatten`, each channel comes once for every place.
            by_place = inputs[width.reader.name].reshape(-1, width.writer.outputs)
            inputs[width.reader.name] = by_place[:, kept].ravel()
            for call in width.carriers:
                stand_ins[call.operation.name] = [_carrier(call, kept)]

        rows = {}
        sweep = original.sweep()
        for call in sweep.calls:
            name = call.operation.name
            if name in original.linears:
                both = sweep.rows(call)
                layer, rows[name] = _refitted(original, call, both, inputs[name], outputs[name])
                stand_ins[name] = [layer]
                advance(0.5 / len(original.linears))
            sweep.advance(call, stand_ins.get(name, ()))
        return Fitted(original.copy_with(stand_ins), list(rows.values()))


def _widths(frozen: keras.Model, sites: Sites) -> list[_Width]:
    linears = {id(linear.layer): linear for linear in linears_of(frozen)}

    def is_plain(call: graph.Call) -> bool:
        layer = call.operation
        is_last = getattr(layer, "data_format", "channels_last") == "channels_last"
        return is_last and len(sites.calls[id(layer)]) == 1

    widths = []
    for key, writer in linears.items():
        call = sites.calls[key][0]
        carriers: list[graph.Call] = []
        while is_plain(call) and getattr(call.operation, "activation", None) not in _MIXING:
            reader = sites.only_reader(call.outputs[0])
            if reader and id(reader.operation) in linears and is_plain(reader):
                widths.append(_Width(writer, carriers, linears[id(reader.operation)]))
            if not reader or not _keeps_channels_apart(reader):
                break
            call = reader
            if call.operation.weights:
                carriers.append(call)
    return [width for width in widths if _carry_channels(width)]


def _keeps_channels_apart(call: graph.Call) -> bool:
    kind = stock_name(call.operation)
    if kind.startswith("DepthwiseConv"):
        return call.operation.depth_multiplier == 1
    is_alike = kind in ("ReLU", "LeakyReLU") or any(part in kind for part in _ALIKE)
    return is_alike or normalizes_channels(call)


def _carry_channels(width: _Width) -> bool:
    """After a `Flatten`, a normalisation has weights for every place."""
    return all(call.inputs[0].shape[-1] == width.writer.outputs for call in width.carriers)


def _weights(frozen: keras.Model, widths: list[_Width], share: float) -> int:
    """Return the model's weights, if this share of each width is kept."""
    total = frozen.count_params()
    outputs = {}
    inputs = {}
    for width in widths:
        kept = width.kept(share) / width.writer.outputs
        outputs[width.writer.name] = inputs[width.reader.name] = kept
        total -= (1 - kept) * sum(call.operation.count_params() for call in width.carriers)
    for linear in linears_of(frozen):
        kept_inputs = inputs.get(linear.name, 1)
        column = linear.features * kept_inputs + _has_bias(linear, kept_inputs < 1)
        total += column * linear.outputs * outputs.get(linear.name, 1) - linear.layer.count_params()
    return round(total)


def _has_bias(linear: Linear, loses_inputs: bool) -> bool:
    """A bias stands in for the means of the channels that are gone."""
    return linear.layer.use_bias or loses_inputs


def _carrier(call: graph.Call, kept: np.ndarray) -> keras.Layer:
    """Return a normalisation or a depthwise convolution for these channels alone."""
    old = call.operation
    weights = [np.take(array, kept, max(array.ndim - 2, 0)) for array in old.get_weights()]
    new = type(old).from_config({**old.get_config(), "trainable": True})
    return with_weights(new, (*call.inputs[0].shape[:-1], len(kept)), *weights)


def _refitted(
    original: Original,
    call: graph.Call,
    both: tuple[Rows, Rows],
    inputs: np.ndarray,
    outputs: np.ndarray,
) -> tuple[keras.Layer, FittedLayer]:
    """Return a layer for these of the old one's inputs and outputs."""
    linear = original.linears[call.operation.name]
    use_bias = _has_bias(linear, len(inputs) < linear.inputs)
    seen, unseen = (Rows(rows.patches, rows.outputs[:, outputs]) for rows in both)
    sensitivity = original.sensitivities[linear.name][np.ix_(outputs, outputs)]
    old = linear.kernel()[..., inputs, :][..., outputs]
    problem = Problem(old, seen, unseen, use_bias, sensitivity)
    kernel = problem.best_whole()
    input_shape = list(call.inputs[0].shape)
    input_shape[linear.channel_axis] = len(inputs)
    layer = linear.like(tuple(input_shape), kernel, problem.bias(kernel) if use_bias else None)
    is_whole = kernel.size == linear.features * linear.outputs
    row = FittedLayer(
        name=linear.name,
        form="whole" if is_whole else "narrower",
        rank=None if is_whole else len(outputs),
        weights_before=linear.layer.count_params(),
        weights_after=layer.count_params(),
        error=problem.relative(problem.error(kernel)),
    )
    return layer, row
