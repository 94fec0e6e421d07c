"""Where each layer of a model is applied: to what, and for whom."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator

import keras
from keras import tree

from keras_lipconv import graph
from keras_lipconv.utils.aliases import Config, Nested, Shape, Tensor


@dataclasses.dataclass(frozen=True)
class Sites:
    """A model's calls on new symbolic inputs, with nested models opened.

    Attributes:
        calls: By a layer's id, its (first input, first output) in each of its calls.
        readers: By a tensor's id, the layers and ops that take it.
    """

    inputs: list[Tensor]
    calls: dict[int, list[tuple[Tensor, Tensor]]]
    readers: dict[int, list[keras.Operation]]

    def inputs_of(self, layer: keras.Layer) -> keras.Function:
        """Return the function from the model's list of inputs to all that a layer is called on."""
        # Keras 3.13 makes no function whose output is its very input.
        return keras.Function(self.inputs, [keras.ops.copy(x) for x, _ in self.calls[id(layer)]])


@contextlib.contextmanager
def sites_of(model: keras.Model, shapes: list[Shape] | None = None) -> Iterator[Sites]:
    """Give a model's sites, for inputs of these shapes or of its own. It is left as it was."""
    if shapes is None:
        shapes = [tensor.shape for tensor in model.inputs]
    inputs = [
        keras.Input(shape[1:], dtype=tensor.dtype)
        for shape, tensor in zip(shapes, model.inputs, strict=True)
    ]
    sites = Sites(inputs, collections.defaultdict(list), collections.defaultdict(list))

    def record(
        name: str, operation: keras.Operation, args: graph.Arguments, kwargs: Config
    ) -> Nested:
        given = graph.symbolic_in((args, kwargs))
        outputs = operation(*args, **kwargs)
        sites.calls[id(operation)].append((given[0], tree.flatten(outputs)[0]))
        for tensor in given:
            sites.readers[id(tensor)].append(operation)
        return outputs

    with graph.calls_forgotten(model):
        graph.replay(model, inputs, record)
        yield sites
