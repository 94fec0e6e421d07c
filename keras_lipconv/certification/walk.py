"""The walk over a model that multiplies its layers' bounds along every path."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras
from keras import tree

from keras_lipconv import graph
from keras_lipconv.aliases import Shape
from keras_lipconv.certification.registry import Bound, bound_of, refuse, require_rule
from keras_lipconv.inference import to_inference_model


@dataclasses.dataclass(frozen=True)
class LayerBound:
    """One row of `layer_bounds`.

    Attributes:
        name: The layer's name, after those of any models that it is nested in.
        kind: The layer's class in the inference model.
        bound: The most by which the layer stretches a change. For a layer that merges
            branches, the running bound after it over the largest before it.
        running_bound: The bound from the model's input to this layer's output.

    Example:
        >>> layer_bounds(keras.Sequential([keras.Input((8,)), keras.layers.ReLU(name="a")]))
        [LayerBound(name='a', kind='ReLU', bound=1.0, running_bound=1.0)]
    """

    name: str
    kind: str
    bound: float
    running_bound: float


def combine(bound: Bound, changes: Sequence[float]) -> float:
    """Bound the change of a layer's output from the changes of its inputs."""
    if isinstance(bound, tuple):
        return sum(factor * change for factor, change in zip(bound, changes, strict=True))
    return bound * math.hypot(*changes)


class Walk:
    """The bound of each call of an inference model, and from its input to each tensor."""

    def __init__(self, model: keras.Model):
        self.model = model
        self.calls = graph.calls(model)
        for call in self.calls:  # Refuse before the costly part.
            _check(call)
        self.bounds: list[Bound] = []
        self._gains = dict.fromkeys(map(id, model.inputs), 1.0)
        for call in self.calls:
            shapes = [tuple(tensor.shape) for tensor in call.inputs]
            takes_list = not isinstance(call.args[0], keras.KerasTensor) or len(call.args) > 1
            self.bounds.append(bound_of(call.operation, shapes if takes_list else shapes[0]))
            gain = combine(self.bounds[-1], self.gains(call.inputs))
            self._gains.update(dict.fromkeys(map(id, call.outputs), gain))

    def gains(self, tensors: Iterable[Any]) -> list[float]:
        """Return the Lipschitz bound from the model's input to each of these tensors."""
        return [self._gains[id(tensor)] for tensor in tensors]

    def rows(self) -> list[LayerBound]:
        """Return the table of `layer_bounds`."""
        rows = []
        for call, bound in zip(self.calls, self.bounds, strict=True):
            before, after = self.gains(call.inputs), self.gains(call.outputs)[0]
            largest = max(before)
            relative = [gain / largest if 0 < largest < math.inf else 1.0 for gain in before]
            layer = call.operation
            rows.append(
                LayerBound(layer.name, type(layer).__name__, combine(bound, relative), after)
            )
        return rows


def _check(call: graph.Call) -> None:
    layer = call.operation
    require_rule(layer)
    if not call.args or not all(isinstance(x, keras.KerasTensor) for x in tree.flatten(call.args)):
        raise refuse(layer, "its inputs must be tensors of the model, passed by position.")
    for name, value in call.kwargs.items():
        if any(leaf is not None and leaf is not False for leaf in tree.flatten(value)):
            raise refuse(
                layer, f"it is called with {name}={value!r}, which its rule does not cover."
            )


def lipschitz_bound(model: keras.Model, input_shape: Shape | None = None) -> float:
    """Return an upper bound on the model's L2 Lipschitz constant, from its present weights.

    Args:
        model: A built Sequential or Functional model.
        input_shape: Shape of one sample. Without it, the bound holds for every size that the
            model leaves open.

    Raises:
        NoBoundError: A layer has no known bound. The message names it.

    Example:
        >>> from keras_lipconv.layers import OrthogonalDense
        >>> layers = [keras.Input((8,)), keras.layers.Rescaling(3.0), OrthogonalDense(2)]
        >>> round(lipschitz_bound(keras.Sequential(layers)), 4)
        3.0
    """
    walk = Walk(to_inference_model(model, input_shape))
    return math.hypot(*walk.gains(walk.model.outputs))


def layer_bounds(model: keras.Model, input_shape: Shape | None = None) -> list[LayerBound]:
    """Return each layer's bound and the running product, to see which one spends the budget.

    Example:
        >>> layers = [keras.Input((8,)), keras.layers.Rescaling(3.0), keras.layers.Rescaling(2.0)]
        >>> [(row.bound, row.running_bound) for row in layer_bounds(keras.Sequential(layers))]
        [(3.0, 3.0), (2.0, 6.0)]
    """
    return Walk(to_inference_model(model, input_shape)).rows()
