"""The walk that prepares a model's graph, and multiplies its layers' bounds along every path."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.certification.chains import Chain
from keras_lipconv.certification.linear import Linear
from keras_lipconv.certification.node import Node, combine, require_plain_call
from keras_lipconv.certification.rules import Bound, Rule, rule_of
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.utils.aliases import Tensor

# One number for a whole tensor, or one for each value of a sample.
_Weight: TypeAlias = float | np.ndarray


@dataclasses.dataclass(frozen=True)
class LayerBound:
    """One row of `layer_bounds`.

    Attributes:
        name: The layer's name, after those of any models that it is nested in.
        kind: The layer's class in the inference model.
        bound: The most by which the layer stretches a change. For a layer that merges
            branches, the running bound after it over the largest before it.
        running_bound: The bound from the model's input to this layer's output. It is below the
            product of the rows where linear layers, or dense ones with their activations, are
            bounded as one.

    Example:
        >>> from keras_lipconv import layer_bounds
        >>> layer_bounds(keras.Sequential([keras.Input((8,)), keras.layers.ReLU(name="a")]))
        [LayerBound(name='a', kind='ReLU', bound=1.0, running_bound=1.0)]
    """

    name: str
    kind: str
    bound: float
    running_bound: float


class Step(NamedTuple):
    """How far a node's output can move with earlier tensors.

    Attributes:
        node: The node.
        sources: Its inputs, or the start of the linear run that it ends.
        bound: From these to the output.
        absorbed: The earlier nodes of that run, each with the gain from its output to this one's.
    """

    node: Node
    sources: list[Tensor]
    bound: Bound
    absorbed: tuple[tuple[Node, float], ...] = ()


class Run(NamedTuple):
    """Linear layers in a row, as one operator on `step.sources`."""

    operator: Linear
    step: Step


class Chained(NamedTuple):
    """The chain that leads to a tensor, and the bound from the model's input to its start."""

    chain: Chain
    gain: float


class _Known:
    """The costly results of a walk, which the walks over its parts share."""

    def __init__(self) -> None:
        # By a layer's id and its input shape. The node holds the layer, so the id stays its own.
        self._nodes: dict[tuple[int, str], Node] = {}
        self._run_norms: dict[tuple[Rule, ...], float] = {}
        self.empty_chain = Chain()

    def node(self, call: graph.Call, rule: Rule) -> Node:
        key = (id(rule.layer), repr(rule.input_shape))
        if key not in self._nodes:
            self._nodes[key] = Node.of(call, rule)
        return self._nodes[key].at(call)

    def run_norm(self, nodes: list[Node], operator: Linear) -> float:
        key = tuple(node.rule for node in nodes)
        if key not in self._run_norms:
            self._run_norms[key] = operator.norm()
        return self._run_norms[key]


class Walk:
    """An inference model as a graph of nodes, with the bound from its input to each tensor.

    Attributes:
        model: The model.
        calls: Its calls, each after those that feed it.
        nodes: The node of each.
        steps: The tightest way found to reach each one's output. They leave chains out, so they
            also carry an error that arises within one.
        chains: By the id of a tensor, the chain of dense layers that leads up to it.
        runs: By the id of an output of the model, the linear layers that lead up to it.
    """

    def __init__(self, model: keras.Model, known: _Known | None = None):
        self.model = model
        self.calls = graph.calls(model)
        self.nodes: list[Node] = []
        self.steps: list[Step] = []
        self.runs: dict[int, Run] = {}
        self.chains: dict[int, Chained] = {}
        self._known = known or _Known()
        self._gains = dict.fromkeys(map(id, model.inputs), 1.0)
        # The bounds from `steps` alone, for which going backwards over them is tightest.
        self._step_gains = dict(self._gains)

        rules = [rule_of(call) for call in self.calls]
        for call, rule in zip(self.calls, rules, strict=True):  # Refuse before the costly part.
            rule.check()
            require_plain_call(call, rule)
        for call, rule in zip(self.calls, rules, strict=True):
            self._add(self._known.node(call, rule))
        # The other runs were only needed on the way, and their kernels are large.
        outputs = set(map(id, model.outputs))
        self.runs = {key: run for key, run in self.runs.items() if key in outputs}

    def part(self, model: keras.Model) -> "Walk":
        """Return the walk over a model that shares layers with this one, and reuse their nodes."""
        return Walk(model, self._known)

    @property
    def bound(self) -> float:
        """The bound from all the model's inputs to all its outputs."""
        outputs = self.model.outputs
        gain = math.hypot(*self.gains(outputs))
        if len(outputs) > 1:
            return self._tighter(gain, outputs)
        return gain

    def gains(self, tensors: Iterable[Tensor]) -> list[float]:
        """Return the Lipschitz bound from the model's input to each of these tensors."""
        return [self._gains[id(tensor)] for tensor in tensors]

    def rows(self) -> list[LayerBound]:
        """Return the table of `layer_bounds`."""
        return [self._row(node) for node in self.nodes]

    def _row(self, node: Node) -> LayerBound:
        before = self.gains(node.call.inputs)
        after = self.gains(node.call.outputs)[0]
        largest = max(before)
        if len(before) > 1 and 0 < largest < math.inf:
            relative = [gain / largest for gain in before]
            own = min(combine(node.bound, relative), after / largest)
        else:
            own = combine(node.bound, [1.0] * len(before))
        layer = node.call.operation
        return LayerBound(layer.name, type(layer).__name__, own, after)

    def _add(self, node: Node) -> None:
        """Find the bound up to a node's outputs, from those of the nodes before it."""
        step = Step(node, node.call.inputs, node.bound)
        if node.linear is not None:
            run = self._run_to(step, node.linear)
            step = run.step
            if node.activation.function is keras.activations.linear:
                self.runs[id(node.call.outputs[0])] = run
        self.nodes.append(node)
        self.steps.append(step)
        step_gain = combine(step.bound, [self._step_gains[id(x)] for x in step.sources])
        if len(step.sources) > 1:
            step_gain = self._tighter(step_gain, node.call.outputs[:1])
        gain = min(
            step_gain,
            combine(step.bound, self.gains(step.sources)),
            combine(node.bound, self.gains(node.call.inputs)),
            self._gain_by_chain(node),
        )
        for output in node.call.outputs:
            self._step_gains[id(output)] = step_gain
            self._gains[id(output)] = gain

    def _gain_by_chain(self, node: Node) -> float:
        """Continue the chain that leads to a node, or start one. Return the bound that it gives."""
        source = node.call.inputs[0]
        fresh = Chained(self._known.empty_chain, self._gains[id(source)])
        for before in (self.chains.get(id(source), fresh), fresh):
            chain = before.chain.then(node)
            if chain is not None:
                self.chains[id(node.call.outputs[0])] = Chained(chain, before.gain)
                return before.gain * chain.bound if chain.is_tighter else math.inf
        return math.inf

    def _run_to(self, step: Step, operator: Linear) -> Run:
        """Return the run that a linear layer continues, or else one that starts with it."""
        node = step.node
        before = self.runs.get(id(node.call.inputs[0]))
        if before is None:
            return Run(operator, step)
        joint = before.operator.then(operator)
        if joint is None:
            return Run(operator, step)
        own = combine(node.bound, [1.0])
        earlier = (*before.step.absorbed, (before.step.node, 1.0))
        absorbed = tuple((each, gain * own) for each, gain in earlier)
        bound = own * combine(before.step.bound, [1.0])
        if not before.operator.is_number and not operator.is_number:
            nodes = [each for each, _ in earlier]
            norm = self._known.run_norm([*nodes, node], joint)
            # The second term outweighs any cancellation in the kernels' product.
            bound = min(bound, norm * node.activation.slope * SLACK + 1e-11 * bound)
        return Run(joint, Step(node, before.step.sources, bound, absorbed))

    def _tighter(self, gain: float, tensors: Sequence[Tensor]) -> float:
        """Return the smaller of `gain` and the bound that going backwards finds."""
        reach = self.sensitivities(tensors)
        backwards = float(np.max([reach.get(id(x), 0.0) for x in self.model.inputs])) * SLACK
        if backwards < gain:  # Not so for NaN, which an overflow can give.
            return backwards
        return gain

    def sensitivities(self, tensors: Sequence[Tensor]) -> dict[int, float]:
        """Bound how far these tensors move together with each one before them, by its id.

        Going backwards, it keeps weights w such that the squared change of `tensors` is at most the
        sum of w times the squared changes of the values so far reached. Since w is per value after
        a slice, parts that do not overlap do not add up. For the model's inputs, the largest of
        these bounds holds for a change of all of them at once.
        """
        weights: dict[int, _Weight] = collections.defaultdict(float)
        for tensor in tensors:
            weights[id(tensor)] += 1.0
        pairs = _SortedPairs()
        with np.errstate(over="ignore", invalid="ignore"):
            for step in reversed(self.steps):
                weight = sum(_largest(weights.get(id(y), 0.0)) for y in step.node.call.outputs)
                weight = pairs.unpaid(step, weight)
                if weight == 0:
                    continue
                for source, share in zip(step.sources, self._shares(step), strict=True):
                    weights[id(source)] = weights[id(source)] + weight * share
        return {key: math.sqrt(_largest(weight)) for key, weight in weights.items()}

    def _shares(self, step: Step) -> Sequence[_Weight]:
        """Return s such that the output's squared change is at most the sum of s * change^2."""
        if step.node.copy_counts is not None:
            return [step.node.copy_counts]
        if not isinstance(step.bound, tuple):
            return [step.bound * step.bound] * len(step.sources)
        # Cauchy-Schwarz holds for any positive weights, and is tight for the gains.
        gains = np.array([self._step_gains[id(x)] for x in step.sources])
        gains = gains + (1e-12 * gains.max() or 1.0)
        return list(np.array(step.bound) * np.dot(step.bound, gains) / gains)


class _SortedPairs:
    """A maximum and a minimum of the very same two tensors only sort them.

    So together they pass on the larger of their two weights, and not the sum.
    """

    def __init__(self) -> None:
        self._weights: dict[frozenset[int], dict[str, float]] = collections.defaultdict(dict)

    def unpaid(self, step: Step, weight: float) -> float:
        """Return the part of a step's weight that is not yet passed on to its sources."""
        side = step.node.rule.extreme
        pair = frozenset(map(id, step.sources))
        if side is None or len(pair) != 2 or len(step.sources) != 2:
            return weight
        sides = self._weights[pair]
        paid = max(sides.values(), default=0.0)
        sides[side] = sides.get(side, 0.0) + weight
        return max(sides.values()) - paid


def _largest(weight: _Weight) -> float:
    return float(np.max(weight, initial=0))
