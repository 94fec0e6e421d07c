"""One matrix in place of two, where a shift layer reads another with nothing between them."""

import collections

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.layers.frozen.fixed_shift_conv import FixedShiftConv
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Config, Nested, Tensor


def merge_mixes(frozen: keras.Model) -> keras.Model:
    """Return an inference model in which such a layer's first mix is part of the one before.

    It rounds otherwise than `frozen`, so a certificate of the one is none of the other.
    """
    readers = _readers_to_merge(frozen)
    if not readers:
        return frozen

    def apply(name: str, layer: keras.Layer, args: graph.Arguments, kwargs: Config) -> Nested:
        loses_first_mix = layer in readers.values()
        if loses_first_mix or layer in readers:
            return _merged(args[0], layer, loses_first_mix, readers.get(layer))
        return layer(*args, **kwargs)

    outputs = graph.replay(frozen, frozen.inputs, apply)
    with float32_policy():
        return keras.Model(frozen.input, outputs, name=frozen.name)


def _readers_to_merge(model: keras.Model) -> dict[FixedShiftConv, FixedShiftConv]:
    """Return, by the layer that can take over a first mix, the layer that has it now."""
    calls = graph.calls(model)
    uses = collections.Counter(call.operation for call in calls)
    reads = collections.Counter(map(id, model.outputs))
    for call in calls:
        reads.update(map(id, call.inputs))
    shifts = [call for call in calls if isinstance(call.operation, FixedShiftConv)]
    shifts = [call for call in shifts if uses[call.operation] == 1]
    makers = {id(call.outputs[0]): call.operation for call in shifts}
    readers = {}
    for call in shifts:
        between = id(call.inputs[0])
        if (
            between in makers
            and reads[between] == 1
            and _can_merge(makers[between], call.operation)
        ):
            readers[makers[between]] = call.operation
    return readers


def _can_merge(layer: FixedShiftConv, reader: FixedShiftConv) -> bool:
    if layer.activation is not keras.activations.linear or reader.first_mix is None:
        return False
    if layer.data_format != reader.data_format or layer.dtype != reader.dtype:
        return False
    rows, between = layer.second_mix.shape
    columns = reader.first_mix.shape[1]
    return bool(rows * columns < between * (rows + columns))  # Not so around a bottleneck.


def _merged(
    x: Tensor, layer: FixedShiftConv, loses_first_mix: bool, reader: FixedShiftConv | None
) -> Tensor:
    config = layer.get_config()
    weights: list[np.ndarray] = [to_float64(layer.second_mix)]
    if layer.use_bias:
        weights.append(to_float64(layer.bias))
    if reader is not None:
        weights = [weight @ to_float64(reader.first_mix) for weight in weights]
        config["filters"] = reader.inner_filters
    if loses_first_mix:
        config["inner_filters"] = None
    elif layer.first_mix is not None:
        weights.insert(0, to_float64(layer.first_mix))
    twin = type(layer).from_config(config)
    outputs = twin(x)
    twin.set_weights(weights)
    return outputs
