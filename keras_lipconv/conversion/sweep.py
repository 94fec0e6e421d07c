"""Samples on their way through a model, and through its changed copy, one call at a time.

Each new layer is fitted from what the copy really feeds it to what the old layer gave. So it makes
up for the errors of those before it.
"""

import collections
import math
from collections.abc import Collection, Sequence
from typing import TypeAlias

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.conversion.linear import Linear
from keras_lipconv.conversion.regression import Rows
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.ops.tensors import at_least_float32, to_float64
from keras_lipconv.utils.aliases import Nested, Tensor

# The most values in one batch of any tensor.
_BATCH_VALUES = 2**21
_ROWS_PER_FEATURE = 32
_FEWEST_ROWS = 2**14
_MOST_PATCH_VALUES = 2**26

# By a symbolic tensor's id, its batches.
_Values: TypeAlias = dict[int, list[Tensor]]


class Sweep:
    """Call `advance` for each of `calls` in turn, and before that `rows` for a layer to fit.

    Args:
        sites: Those of the old model.
        samples: An array for each input. Every fourth sample, from the second, is held out.
        fitted: The ids of the layers that will be fitted.
    """

    def __init__(self, sites: Sites, samples: Sequence[np.ndarray], fitted: Collection[int]):
        self.calls = _fitted_last(sites.graph.calls, fitted)
        self._sites = sites
        self._count = len(samples[0])
        positions = np.arange(self._count)
        size = max(_BATCH_VALUES // max(sites.sizes()), 1)
        seen = _in_batches(positions[positions % 4 != 1], size)
        unseen = _in_batches(positions[1::4], size)
        self._seen_batches = len(seen)
        self._old: _Values = {}
        for tensor, array in zip(sites.graph.inputs, samples, strict=True):
            batches = [array[batch].astype(tensor.dtype) for batch in seen + unseen]
            self._old[id(tensor)] = [ops.convert_to_tensor(batch) for batch in batches]
        self._new = dict(self._old)
        self._unread = {key: len(readers) for key, readers in sites.readers.items()}
        self._rows: dict[int, list[tuple[Rows, Rows]]] = collections.defaultdict(list)
        self._random = np.random.default_rng(0)

    def advance(self, call: graph.Call, stand_ins: Sequence[keras.Layer] = ()) -> None:
        """Make a call in both models. In the copy, any `stand_ins` take its layer's place."""
        old = _results(call, self._old)
        new = old
        if stand_ins:
            batches = self._new[id(call.inputs[0])]
            for layer in stand_ins:
                batches = [layer(batch) for batch in batches]
            new = [batches]
        elif any(self._new[id(x)] is not self._old[id(x)] for x in call.inputs):
            new = _results(call, self._new)
        self._old.update(zip(map(id, call.outputs), old, strict=True))
        self._new.update(zip(map(id, call.outputs), new, strict=True))
        for key in map(id, call.inputs):
            self._unread[key] -= 1
            if not self._unread[key]:
                del self._old[key], self._new[key]

    def rows(self, call: graph.Call) -> tuple[Rows, Rows]:
        """Return the seen and the held-out rows of a layer, from this call and its earlier ones."""
        linear = Linear(call.operation)
        key = id(call.operation)
        batches = self._old[id(call.inputs[0])]
        drawn = [self._drawn(call, linear, index) for index in range(len(batches))]
        cut = self._seen_batches
        self._rows[key].append((_joined(drawn[:cut]), _joined(drawn[cut:])))
        seen, unseen = zip(*self._rows[key], strict=True)
        if len(seen) == len(self._sites.calls[key]):
            del self._rows[key]
        return _joined(seen), _joined(unseen)

    def _drawn(self, call: graph.Call, linear: Linear, index: int) -> Rows:
        """Return the rows at some places of one batch."""
        key = id(call.inputs[0])
        outputs = _array(linear.before_activation(at_least_float32(self._old[key][index])))
        outputs = outputs + self._owed_to_shortcut(call, index)
        places = outputs.shape[:-1]
        wanted = max(_ROWS_PER_FEATURE * linear.features, _FEWEST_ROWS)
        wanted = min(wanted, _MOST_PATCH_VALUES // (linear.features * linear.groups))
        count = min(math.ceil(wanted * places[0] / self._count), math.prod(places))
        chosen = self._random.choice(math.prod(places), count, replace=False)
        where = np.unravel_index(np.sort(chosen), places)
        patches = linear.patches(self._new[key][index])[where]
        return Rows(patches.reshape(count, -1).astype("float32"), outputs[where].astype("float32"))

    def _owed_to_shortcut(self, call: graph.Call, index: int) -> np.ndarray | float:
        """Return what a layer that ends a residual branch must add, for the sum to be right."""
        layer = call.operation
        is_linear = layer.activation is keras.activations.linear
        if not is_linear or Linear(layer).channel_axis != -1:
            return 0.0
        branch = call.outputs[0]
        reader = self._sites.only_reader(branch)
        scale = np.ones(1)
        if reader and normalizes_channels(reader):
            scale = _scale_of(reader.operation)
            branch = reader.outputs[0]
            reader = self._sites.only_reader(branch)
        if not reader or type(reader.operation) is not keras.layers.Add:
            return 0.0
        lacking: np.ndarray | float = 0.0
        for other in reader.inputs:
            if id(other) in self._old and other.shape == branch.shape:
                lacking += _array(self._old[id(other)][index] - self._new[id(other)][index])
        # A channel that the normalisation all but silences cannot help.
        damping = 1e-2 * np.mean(scale**2) or 1.0
        return lacking * (scale / (scale**2 + damping)).astype("float32")


def _fitted_last(calls: list[graph.Call], fitted: Collection[int]) -> list[graph.Call]:
    """Order the calls so that a shortcut is known by the time that its branch is fitted."""
    turns: dict[int, int] = {}  # By a tensor's id, the last fitted call that it depends on.
    for index, call in enumerate(calls):
        turn = max(turns.get(id(tensor), -1) for tensor in call.inputs)
        if id(call.operation) in fitted:
            turn = index
        turns.update(dict.fromkeys(map(id, call.outputs), turn))
    return sorted(calls, key=lambda call: turns[id(call.outputs[0])])


def _in_batches(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(positions, math.ceil(len(positions) / size))


def _results(call: graph.Call, values: _Values) -> list[list[Tensor]]:
    """Return the batches of each of a call's outputs."""

    def of_batch(index: int) -> list[Tensor]:
        def value(leaf: Nested) -> Nested:
            return values[id(leaf)][index] if isinstance(leaf, keras.KerasTensor) else leaf

        args, kwargs = tree.map_structure(value, (call.args, call.kwargs))
        return list(tree.flatten(call.operation(*args, **kwargs)))

    by_batch = map(of_batch, range(len(values[id(call.inputs[0])])))
    return [list(batches) for batches in zip(*by_batch, strict=True)]


def _array(tensor: Tensor) -> np.ndarray:
    return ops.convert_to_numpy(at_least_float32(tensor))


def _joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    patches, outputs = zip(*parts, strict=True)
    return Rows(np.concatenate(patches), np.concatenate(outputs))


def normalizes_channels(call: graph.Call) -> bool:
    """Whether this is a batch normalisation of the last axis."""
    if type(call.operation) is not keras.layers.BatchNormalization:
        return False
    return call.operation.axis in (-1, len(call.outputs[0].shape) - 1)


def _scale_of(norm: keras.layers.BatchNormalization) -> np.ndarray:
    gamma = to_float64(norm.gamma) if norm.scale else 1.0
    return gamma / np.sqrt(to_float64(norm.moving_variance) + norm.epsilon)
