"""One node of a model as steps, which are checked against the layer itself."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.certification.local.operators import Gather, Operator
from keras_lipconv.certification.local.steps.base import Rows, Step, length
from keras_lipconv.certification.local.steps.opaque import Opaque
from keras_lipconv.certification.local.steps.straight import Affine, Join, Move, Sum
from keras_lipconv.certification.node import Node
from keras_lipconv.certification.rules.costs import Cost
from keras_lipconv.graph.copying import Copy
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Nested

# The sizes of the values on which steps are checked: around the usual knots, and far past them.
_SCALES = (0.3, 3.0, 30.0)


class Translation(NamedTuple):
    """The steps from a node's inputs to one row with all its outputs.

    Attributes:
        steps: The first takes all the inputs, and each other one the output before it.
        is_opaque: Whether they call the layer itself, for want of a rule.
    """

    steps: list[Step]
    is_opaque: bool


def translated(node: Node, dtypes: Mapping[int, str], cost: Cost) -> Translation:
    """Return a node's own steps if it has any that agree with it, and else its Lipschitz bound.

    Args:
        node: The node.
        dtypes: By the id of each tensor, the dtype that it really has.
        cost: What the layer's rounding may add.
    """
    layer = _OnRows(node.call.operation, node.call, dtypes)
    steps = _own_steps(node, dtypes)
    if steps is not None and _agree(_with_join(steps, node), layer, cost):
        return Translation(_with_join(steps, node), is_opaque=False)
    opaque = Opaque(layer, float(np.linalg.norm(node.bound)))
    return Translation(_with_join([opaque], node), is_opaque=True)


def _own_steps(node: Node, dtypes: Mapping[int, str]) -> list[Step] | None:
    activation = node.activation.local_steps()
    if activation is None:
        return None
    operator = node.rule.operator()
    if operator is not None:
        return [_affine(node, operator, dtypes), *activation]
    steps = node.rule.local_steps()
    if steps is None:
        return None
    return [*steps, *activation]


def _affine(node: Node, operator: Operator, dtypes: Mapping[int, str]) -> Affine:
    """Return a linear layer without its activation. Its constant is what it gives for zeros."""
    layer = node.call.operation
    if node.activation.function is not keras.activations.linear:
        copy = Copy(layer.dtype, {id(layer.activation): keras.activations.linear})
        layer = copy.layer(layer, layer.name)
    on_rows = _OnRows(layer, node.call, dtypes)
    constant = on_rows(np.zeros((1, sum(on_rows.sizes))))
    if isinstance(operator, Gather):
        return Move(operator, constant)
    return Affine(operator, float(np.linalg.norm(node.rule_bound)), constant)


def _with_join(steps: Sequence[Step], node: Node) -> list[Step]:
    if len(node.call.inputs) == 1 or isinstance(steps[0], Sum):
        return list(steps)
    return [Join(), *steps]


class _OnRows:
    """A layer as the backend computes it, from all its inputs in one row to all its outputs."""

    def __init__(self, layer: keras.Layer, call: graph.Call, dtypes: Mapping[int, str]):
        self._layer = layer
        self._call = call
        self.sizes = [math.prod(tensor.shape[1:]) for tensor in call.inputs]
        self._dtypes = [dtypes[id(tensor)] for tensor in call.inputs]

    def split(self, rows: Rows) -> list[Rows]:
        return np.split(rows, np.cumsum(self.sizes)[:-1], axis=1)

    def __call__(self, rows: Rows) -> Rows:
        tensors: list[Nested] = []
        parts = zip(self.split(rows), self._call.inputs, self._dtypes, strict=True)
        for part, symbolic, dtype in parts:
            if "float" not in dtype:  # A point near a sample need not be whole numbers.
                dtype = "float32"
            batch = part.reshape(len(rows), *symbolic.shape[1:]).astype(dtype)
            tensors.append(ops.convert_to_tensor(batch, dtype))
        outputs = self._layer(*tree.pack_sequence_as(self._call.args, tensors), **self._call.kwargs)
        return np.hstack([to_float64(y).reshape(len(rows), -1) for y in tree.flatten(outputs)])


def _agree(steps: Sequence[Step], layer: _OnRows, cost: Cost) -> bool:
    """Whether the steps give what the layer gives, up to its rounding."""
    noise = np.random.default_rng(0).standard_normal((len(_SCALES), sum(layer.sizes)))
    rows = (noise * np.array(_SCALES)[:, None]).astype("float32").astype("float64")
    values = layer.split(rows)
    allowed = cost.slope * sum(map(length, values)) + cost.constant
    for step in steps:
        values = [step(values)]
    expected = layer(rows)
    return values[0].shape == expected.shape and bool(
        np.all(length(values[0] - expected) <= allowed)
    )
