"""A smaller ONNX file, which holds factors in place of the weights that follow from them.

A runtime works those weights out once, when it loads the file. They come out bit for bit as the
converter wrote them, so the speed, the outputs and every certificate stay as they were.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
from onnx import helper, numpy_helper

from keras_lipconv import graph
from keras_lipconv.layers.factored import FactoredLayer
from keras_lipconv.ops.devices import full_precision

_WITH_WEIGHTS = ("Conv", "MatMul", "Gemm")
# Enough rows to tell one layer's weights from another's.
_GLANCE = 4


class _Steps:
    """Nodes and their constants, which make the weights of this name."""

    def __init__(self, name: str):
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names: Iterator[str] = (f"{name}/{index}" for index in itertools.count())

    def add(self, op: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add a node that reads tensors by name, or arrays, and return its output's name."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = next(self._names)
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def _constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, next(self._names)))
        return self.constants[-1].name

    def byte_size(self) -> int:
        return onnx.GraphProto(node=self.nodes, initializer=self.constants).ByteSize()


@dataclasses.dataclass(frozen=True)
class _Source:
    """A way to work out weights, with a row for each output.

    Attributes:
        write: Adds the steps, and returns the name of their result.
        low: The least that a runtime can get for each weight.
        high: The most.
    """

    write: Callable[[_Steps], str]
    low: np.ndarray
    high: np.ndarray


def store_factors(path: Path, model: keras.Model) -> None:
    """Rewrite the export of `model`, wherever that makes it smaller."""
    layers = [layer for layer in graph.all_layers(model) if isinstance(layer, FactoredLayer)]
    if not layers:
        return
    with full_precision():
        sources = [_product(layer) for layer in layers if layer.built]
    exported = onnx.load(path)
    read = {node.input[1] for node in exported.graph.node if node.op_type in _WITH_WEIGHTS}
    constants: list[onnx.TensorProto] = []
    nodes: list[onnx.NodeProto] = []
    for tensor in exported.graph.initializer:
        steps = None
        if tensor.name in read and tensor.data_type == onnx.TensorProto.FLOAT:
            steps = _shorter(tensor, sources)
            if steps is None:
                sources.append(_transposed(tensor))
        constants += steps.constants if steps else [tensor]
        nodes += steps.nodes if steps else []
    _replace(exported.graph, [*nodes, *exported.graph.node], constants)
    onnx.save(exported, path)


def _replace(
    whole: onnx.GraphProto, nodes: list[onnx.NodeProto], constants: list[onnx.TensorProto]
) -> None:
    whole.ClearField("node")
    whole.node.extend(nodes)
    whole.ClearField("initializer")
    whole.initializer.extend(constants)


def _product(layer: FactoredLayer) -> _Source:
    """Return a layer's taps L R', summed in float64 and rounded once."""
    groups = getattr(layer, "groups", 1)
    left, right = (
        each.reshape(-1, groups, *each.shape[-2:]) for each in layer._exact_left_and_right()
    )
    inputs = left.shape[-2]
    outputs = right.shape[-2]
    shared = min(inputs, outputs)
    if np.array_equal(left[..., :shared, :], right[..., :shared, :]):
        stored = left if inputs > outputs else right
        first_output = 0
    else:
        stored = np.concatenate([left, right], -2)
        first_output = inputs

    def write(steps: _Steps) -> str:
        rows = steps.add("Cast", stored.astype("float32"), to=onnx.TensorProto.DOUBLE)
        of_inputs = steps.add("Slice", rows, _integers(0), _integers(inputs), _integers(2))
        ends = _integers(first_output), _integers(first_output + outputs)
        of_outputs = steps.add("Slice", rows, *ends, _integers(2))
        taps = steps.add("MatMul", of_inputs, steps.add("Transpose", of_outputs, perm=(0, 1, 3, 2)))
        rounded = steps.add("Cast", taps, to=onnx.TensorProto.FLOAT)
        return steps.add("Transpose", rounded, perm=(1, 3, 2, 0))

    def by_output(taps: np.ndarray) -> np.ndarray:
        return taps.astype("float32").transpose(1, 3, 2, 0).reshape(groups * outputs, -1)

    taps = left @ right.swapaxes(-1, -2)
    # Products of float32 values are exact. This covers our sum, and a runtime's in any order.
    slack = (left.shape[-1] + 2) * 2.0**-52 * (np.abs(left) @ np.abs(right).swapaxes(-1, -2))
    return _Source(write, by_output(taps - slack), by_output(taps + slack))


def _transposed(tensor: onnx.TensorProto) -> _Source:
    """Return a matrix of the file, transposed: a PSD layer that applies U also applies U'."""
    matrix = numpy_helper.to_array(tensor).reshape(tensor.dims[0], -1)

    def write(steps: _Steps) -> str:
        return steps.add("Transpose", steps.add("Flatten", tensor.name))

    return _Source(write, matrix.T, matrix.T)


def _shorter(tensor: onnx.TensorProto, sources: list[_Source]) -> _Steps | None:
    """Return steps that make these weights from fewer bytes, if there are any."""
    weights = numpy_helper.to_array(tensor).reshape(tensor.dims[0], -1)
    for source in sources:
        if source.low.shape != weights.shape:
            continue
        _, missed = _compared(weights, source, slice(_GLANCE))
        if missed.mean() > 0.5:
            continue
        steps = _steps_for(tensor, weights, source)
        if steps.byte_size() < tensor.ByteSize():
            return steps
    return None


def _compared(weights: np.ndarray, source: _Source, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return a scale for each of these rows, and where the scaled source may miss the weights.

    The converter folds a normalisation that follows a convolution into its weights.
    """
    weights = weights[rows]
    low = source.low[rows]
    overlaps = np.sum(weights * low.astype("float64"), 1, keepdims=True)
    squares = np.sum(low.astype("float64") ** 2, 1, keepdims=True)
    scales = np.divide(overlaps, squares, np.ones_like(squares), where=squares > 0).astype(
        "float32"
    )
    return scales, (low * scales != weights) | (source.high[rows] * scales != weights)


def _steps_for(tensor: onnx.TensorProto, weights: np.ndarray, source: _Source) -> _Steps:
    """Return steps that make just these weights. Those that may round otherwise are written out."""
    scales, missed = _compared(weights, source, slice(None))
    steps = _Steps(tensor.name)
    made = steps.add("Reshape", source.write(steps), _integers(*weights.shape))
    if (scales != 1).any():
        made = steps.add("Mul", made, scales)
    if missed.any():
        made = steps.add("ScatterND", made, np.argwhere(missed).astype("int64"), weights[missed])
    steps.add("Reshape", made, _integers(*tensor.dims))
    steps.nodes[-1].output[0] = tensor.name
    return steps


def _integers(*values: int) -> np.ndarray:
    return np.array(values, "int64")
