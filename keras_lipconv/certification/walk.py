"""The walk over a model that multiplies its layers' bounds along every path."""

import collections
import dataclasses
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from keras_lipconv import graph
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.linear import Linear, linear_of
from keras_lipconv.certification.op_rules import copy_counts
from keras_lipconv.certification.registry import (
    Bound,
    bound_of,
    is_users,
    refuse,
    require_rule,
    rule_for,
)
from keras_lipconv.graph.inference import freeze
from keras_lipconv.layers import TracedOp
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.utils.aliases import Shape, Shapes, Tensor


@dataclasses.dataclass(frozen=True)
class LayerBound:
    """One row of `layer_bounds`.

    Attributes:
        name: The layer's name, after those of any models that it is nested in.
        kind: The layer's class in the inference model.
        bound: The most by which the layer stretches a change. For a layer that merges
            branches, the running bound after it over the largest before it.
        running_bound: The bound from the model's input to this layer's output. It is below the
            product of the rows where a run of linear layers is bounded as one.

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


class Step(NamedTuple):
    """How far a call's output can move with earlier tensors.

    Attributes:
        sources: The call's inputs, or the start of the linear run that it ends.
        bound: From these to the output.
        absorbed: The earlier calls of that run, each with the gain from its output to this one's.
        counts: For a call that picks values, how often it picks each.
    """

    sources: list[Tensor]
    bound: Bound
    absorbed: tuple[tuple[graph.Call, float], ...] = ()
    counts: np.ndarray | None = None


class Run(NamedTuple):
    """Linear layers in a row, as one operator on `step.sources`, with the call that ends them."""

    operator: Linear
    step: Step
    last: graph.Call


class Walk:
    """The bound of each call of an inference model, and from its input to each tensor.

    Attributes:
        calls: The model's calls, in order.
        bounds: The bound of each, from its own inputs.
        steps: The tightest way found to reach each one's output.
        runs: By the id of an output, the linear layers that lead up to it.
    """

    def __init__(self, model: keras.Model):
        self.model = model
        self.calls = graph.calls(model)
        for call in self.calls:  # Refuse before the costly part.
            _check(call)
        self.bounds: list[Bound] = []
        self.steps: list[Step] = []
        self.runs: dict[int, Run] = {}
        self._gains = dict.fromkeys(map(id, model.inputs), 1.0)
        for call in self.calls:
            shapes = [tuple(tensor.shape) for tensor in call.inputs]
            takes_list = not isinstance(call.args[0], keras.KerasTensor) or len(call.args) > 1
            shape: Any = shapes if takes_list else shapes[0]
            self.bounds.append(bound_of(call.operation, shape))
            step = Step(call.inputs, self.bounds[-1])
            if not is_users(type(call.operation)):
                step = self._joined(
                    call, step._replace(counts=copy_counts(call.operation, shape)), shape
                )
            self.steps.append(step)
            gain = combine(step.bound, self.gains(step.sources))
            if len(step.sources) > 1:
                gain = self._tighter(gain, call.outputs[:1])
            self._gains.update(dict.fromkeys(map(id, call.outputs), gain))
        self.runs = {id(y): self.runs[id(y)] for y in model.outputs if id(y) in self.runs}

    def _joined(self, call: graph.Call, step: Step, shape: Any) -> Step:
        """Return the step from the start of the linear run that this call continues, if any."""
        layer, operator = call.operation, linear_of(call.operation, shape)
        if operator is None:
            return step
        before = self.runs.get(id(call.inputs[0]))
        if before and (joint := before.operator.then(operator)):
            own = combine(step.bound, [1.0])
            bound = own * combine(before.step.bound, [1.0])
            if before.operator.kernel.ndim and operator.kernel.ndim:
                slope = activation_bound(layer, shape) if hasattr(layer, "activation") else 1.0
                # The second term outweighs any cancellation in the kernels' product.
                bound = min(bound, joint.norm() * slope * SLACK + 1e-11 * bound)
            absorbed = [*before.step.absorbed, (before.last, 1.0)]
            step = Step(before.step.sources, bound, tuple((c, g * own) for c, g in absorbed))
            operator = joint
        if getattr(layer, "activation", keras.activations.linear) is keras.activations.linear:
            self.runs[id(call.outputs[0])] = Run(operator, step, call)
        return step

    def sensitivities(self, tensors: Sequence[Tensor]) -> dict[int, float]:
        """Bound how far these tensors move together with each one before them, by its id.

        Going backwards, it keeps weights w such that the squared change of `tensors` is at most the
        sum of w times the squared changes of the values so far reached. Since w is per value after
        a slice, parts that do not overlap do not add up. For the model's inputs, the largest of
        these bounds holds for a change of all of them at once.
        """
        weights: dict[int, Any] = collections.Counter(map(id, tensors))
        pairs: dict[frozenset[int], dict[str, float]] = collections.defaultdict(dict)
        with np.errstate(over="ignore", invalid="ignore"):
            for call, step in zip(
                self.calls[len(self.steps) - 1 :: -1], self.steps[::-1], strict=False
            ):
                weight = sum(np.max(weights.get(id(x), 0.0), initial=0) for x in call.outputs)
                side = _extreme(call.operation)
                pair = frozenset(map(id, step.sources))
                if side and len(pair) == len(step.sources) == 2:
                    # A maximum and a minimum of the very same two tensors only sort them.
                    sides = pairs[pair]
                    paid = max(sides.values(), default=0.0)
                    sides[side] = sides.get(side, 0.0) + weight
                    weight = max(sides.values()) - paid
                if weight != 0:
                    for source, share in zip(step.sources, self._shares(step), strict=True):
                        weights[id(source)] = weights[id(source)] + weight * share
        return {key: math.sqrt(np.max(weight, initial=0)) for key, weight in weights.items()}

    def _shares(self, step: Step) -> list[Any]:
        """Return s such that the output's squared change is at most the sum of s * change^2."""
        if step.counts is not None:
            return [step.counts]
        if not isinstance(step.bound, tuple):
            return [step.bound * step.bound] * len(step.sources)
        # Cauchy-Schwarz holds for any positive weights, and is tight for the gains.
        gains = np.array(self.gains(step.sources))
        gains = gains + (1e-12 * gains.max() or 1.0)
        return list(np.array(step.bound) * np.dot(step.bound, gains) / gains)

    def _tighter(self, gain: float, tensors: Sequence[Tensor]) -> float:
        reach = self.sensitivities(tensors)
        other = float(np.max([reach.get(id(x), 0.0) for x in self.model.inputs])) * SLACK
        return other if other < gain else gain

    @property
    def bound(self) -> float:
        """The bound from all the model's inputs to all its outputs."""
        gain = math.hypot(*self.gains(self.model.outputs))
        return self._tighter(gain, self.model.outputs) if self.model.outputs[1:] else gain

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
            own = combine(bound, relative)
            if len(before) > 1 and 0 < largest < math.inf:
                own = min(own, after / largest)
            rows.append(LayerBound(call.operation.name, type(call.operation).__name__, own, after))
        return rows


@rule_for(keras.layers.TimeDistributed)
def _time_distributed(layer: Any, input_shape: Shape) -> float:
    if not graph.is_graph(layer.layer):
        raise refuse(layer, "it may be given a mask.")
    return Walk(layer.layer).bound


def _extreme(layer: Any) -> str | None:
    """Return whether a layer takes the maximum or the minimum of its inputs, if either."""
    name = layer.function if type(layer) is TracedOp else type(layer).__name__.lower()
    stock = type(layer) in (TracedOp, keras.layers.Maximum, keras.layers.Minimum)
    return name if stock and name in ("maximum", "minimum") else None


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


class MeasuredBound(float):
    """A bound that knows its model, so that a metric can measure it again when weights change."""

    model: "weakref.ref[keras.Model]"
    input_shape: Shapes | None

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


def lipschitz_bound(model: keras.Model, input_shape: Shapes | None = None) -> float:
    """Return an upper bound on the model's L2 Lipschitz constant, from its present weights.

    Args:
        model: Any built Keras model. Subclasses, your own layers and `Lambda` are traced.
        input_shape: Shape of one sample; for several inputs, a list or dict of shapes. Without
            it, the bound holds for every size that the model leaves open; for a subclassed model,
            it is for the shape of its first call.

    Raises:
        NoBoundError: A layer has no known bound. The message names it.

    Example:
        >>> from keras_lipconv.layers import OrthogonalDense
        >>> layers = [keras.Input((8,)), keras.layers.Rescaling(3.0), OrthogonalDense(2)]
        >>> round(lipschitz_bound(keras.Sequential(layers)), 4)
        3.0
    """
    bound = MeasuredBound(Walk(freeze(model, input_shape, strict=True)).bound)
    bound.model = weakref.ref(model)
    bound.input_shape = input_shape
    return bound


def layer_bounds(model: keras.Model, input_shape: Shapes | None = None) -> list[LayerBound]:
    """Return each layer's bound and the running product, to see which one spends the budget.

    Raises:
        NoBoundError: A layer or an op has no known bound. The message names it.

    Example:
        >>> layers = [keras.Input((8,)), keras.layers.Rescaling(3.0), keras.layers.Rescaling(2.0)]
        >>> [(row.bound, row.running_bound) for row in layer_bounds(keras.Sequential(layers))]
        [(3.0, 3.0), (2.0, 6.0)]
    """
    return Walk(freeze(model, input_shape, strict=True)).rows()
