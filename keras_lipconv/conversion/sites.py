"""Where each layer of a model is applied: to what, and for whom."""

import collections
import dataclasses
import math
from collections.abc import Sequence

import keras
from keras import tree

from keras_lipconv import graph
from keras_lipconv.graph import Call, Graph
from keras_lipconv.graph.refusals import training_default
from keras_lipconv.utils.aliases import Config, Nested, Shape, Tensor


@dataclasses.dataclass(frozen=True)
class Sites:
    """A model's calls on new symbolic inputs, with nested models opened.

    Attributes:
        graph: All those calls, as at inference.
        calls: By a layer's id, its calls.
        readers: By a tensor's id, the calls that take it.
    """

    graph: Graph
    calls: dict[int, list[Call]]
    readers: dict[int, list[Call]]

    @classmethod
    def of(cls, model: keras.Model, shapes: Sequence[Shape] | None = None) -> "Sites":
        """Return them for samples of these shapes, or of its own. The model is left as it was."""
        if shapes is None:
            shapes = [tensor.shape[1:] for tensor in model.inputs]
        inputs = [
            keras.Input(shape, dtype=tensor.dtype)
            for shape, tensor in zip(shapes, model.inputs, strict=True)
        ]
        made = []

        def record(
            name: str, operation: keras.Operation, args: graph.Arguments, kwargs: Config
        ) -> Nested:
            if isinstance(operation, keras.Layer) and training_default(operation) is True:
                kwargs = {**kwargs, "training": False}
            outputs = operation(*args, **kwargs)
            made.append(Call(operation, args, kwargs, tree.flatten(outputs)))
            return outputs

        with graph.calls_forgotten(model):
            outputs = graph.replay(model, inputs, record)
        calls = collections.defaultdict(list)
        readers = collections.defaultdict(list)
        for call in made:
            calls[id(call.operation)].append(call)
            for tensor in call.inputs:
                readers[id(tensor)].append(call)
        return cls(Graph(inputs, made, outputs), calls, readers)

    def only_reader(self, tensor: Tensor) -> Call | None:
        """Return the call that takes a tensor, if nothing else does and it is no output."""
        readers = self.readers[id(tensor)]
        is_output = any(tensor is output for output in tree.flatten(self.graph.outputs))
        return readers[0] if len(readers) == 1 and not is_output else None

    def sizes(self) -> list[int]:
        """Return how many values each input and each call's output has for one sample."""
        outputs = [tensor for call in self.graph.calls for tensor in call.outputs]
        shapes = [tensor.shape[1:] for tensor in [*self.graph.inputs, *outputs]]
        return [math.prod(size or 1 for size in shape) for shape in shapes]
