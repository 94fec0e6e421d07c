"""A model as a graph of steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_lipconv.certification import rounding, walk
from keras_lipconv.certification.local.operators import Gather
from keras_lipconv.certification.local.steps.base import Step
from keras_lipconv.certification.local.steps.straight import Affine, Move, Run
from keras_lipconv.certification.local.translation import Translation, translated
from keras_lipconv.certification.node import Node
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT
from keras_lipconv.certification.rules.base import unit_of
from keras_lipconv.certification.rules.costs import Cost
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Tensor

# The slot of the model's input.
INPUT = 0


class Link(NamedTuple):
    """A step, with the slots that hold its inputs and its output."""

    step: Step
    sources: list[int]
    target: int


class Layer(NamedTuple):
    """Where a node lies in a program, and how far it can be from its steps.

    Attributes:
        reached: The node, and the way by which its output is reached.
        target: The slot of all its outputs in one row.
        cost: The most by which the node as computed differs from its steps as computed.
        is_opaque: Whether only its Lipschitz bound is used.
    """

    reached: walk.Step
    target: int
    cost: Cost
    is_opaque: bool


class Program:
    """The steps of a model with one input and one output. Each tensor has a numbered slot.

    Attributes:
        links: Each after those that feed it.
        needed: Those that the output's steps read. The others lie within runs of linear layers.
        layers: One for each node.
        gains: By slot, the Lipschitz bound from the input.
        output: The slot of the output.
        size: The number of values in all slots, for one sample.
    """

    def __init__(self, graph: walk.Walk, worst_case: bool):
        (source,) = graph.model.inputs
        values = rounding.all_values(graph.model, np.zeros((1, *source.shape[1:]), source.dtype))
        dtypes = {key: dtype_of(value) for key, value in values.items()}
        self.links: list[Link] = []
        self.layers: list[Layer] = []
        self.gains = [1.0]
        self.size = sum(math.prod(value.shape) for value in values.values())
        self._slots = {id(source): INPUT}
        self._translations: dict[Node, Translation] = {}
        for reached in graph.steps:
            node = reached.node
            cost = _with_reference(rounding.own_cost(node, values, worst_case), node, source)
            translation = translated(node, dtypes, cost)
            self._translations[node] = translation
            if translation.is_opaque:  # The layer also rounds at the point that is expanded about.
                cost = Cost(2 * cost.slope + FLOAT32_UNIT * np.max(node.bound), cost.constant)
            self._add(reached, cost, graph.gains(node.call.outputs)[0])
        self.output = self.slots(graph.model.outputs)[0]
        self.needed = self._links_to_output()

    def slots(self, tensors: Sequence[Tensor]) -> list[int]:
        """Return the slots of these symbolic tensors."""
        return [self._slots[id(tensor)] for tensor in tensors]

    def _add(self, reached: walk.Step, cost: Cost, gain: float) -> None:
        node = reached.node
        steps, is_opaque = self._translations[node]
        run = self._run(reached)
        if run is None:
            reached = walk.Step(node, node.call.inputs, node.bound)
        else:
            steps = [run, *steps[1:]]
        sources = self.slots(reached.sources)
        for step in steps:
            sources = [self._link(step, sources)]
        (target,) = sources
        self.layers.append(Layer(reached, target, cost, is_opaque))

        if len(node.call.outputs) == 1:
            self.gains[target] = gain
            self._slots[id(node.call.outputs[0])] = target
            return
        sizes = [math.prod(output.shape[1:]) for output in node.call.outputs]
        parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        for output, part in zip(node.call.outputs, parts, strict=True):
            self._slots[id(output)] = self._link(Move(Gather(part, sum(sizes))), [target])
            self.gains[-1] = gain

    def _run(self, reached: walk.Step) -> Run | None:
        """Return the linear layers that the walk joined, up to the node's activation, if any."""
        nodes = [node for node, _ in reached.absorbed] + [reached.node]
        firsts = [self._translations[node].steps[0] for node in nodes]
        parts = [step for step in firsts if isinstance(step, Affine)]
        if len(nodes) == 1 or len(parts) < len(nodes):
            return None
        return Run(parts, float(np.max(reached.bound)) / reached.node.activation.slope)

    def _link(self, step: Step, sources: list[int]) -> int:
        target = len(self.gains)
        self.links.append(Link(step, sources, target))
        self.gains.append(step.bound * math.hypot(*(self.gains[slot] for slot in sources)))
        return target

    def _links_to_output(self) -> list[Link]:
        wanted = {self.output}
        for link in reversed(self.links):
            if link.target in wanted:
                wanted.update(link.sources)
        return [link for link in self.links if link.target in wanted]


def _with_reference(own: Cost, node: Node, source: Tensor) -> Cost:
    """Add to a layer's own rounding that of its steps, and that of the user's input."""
    units = SLACK - 1
    if any(tensor is source for tensor in node.call.inputs):
        units += unit_of(source.dtype)
    # A step's constant was read off the layer, and rounded there.
    return Cost(own.slope + units * float(np.max(node.bound)), 2 * own.constant)
