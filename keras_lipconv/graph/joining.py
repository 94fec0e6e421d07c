"""Several inputs as one flat input, whose L2 norm is that of all of them together."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from keras_lipconv import graph
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.utils.aliases import Shape, Tensor


def joined(model: keras.Model) -> keras.Model:
    """Return an inference model with one input, in which the model's own lie as in `join`."""
    if isinstance(model.input, keras.KerasTensor):
        return model
    source = graph.Graph.of(model)
    with float32_policy():
        if len(model.inputs) == 1:
            return keras.Model(model.inputs[0], source.outputs, name=model.name)
        shapes = [_known_shape(tensor) for tensor in model.inputs]
        size = sum(math.prod(shape) for shape in shapes)
        flat = keras.Input((size,), dtype=_joint_dtype(model.inputs), name="joined_inputs")
        parts = []
        start = 0
        for tensor, shape in zip(model.inputs, shapes, strict=True):
            parts.append(_part(flat, start, shape, tensor.name))
            start += math.prod(shape)
        outputs = source.run(parts, lambda call, args, kwargs: call.operation(*args, **kwargs))
        return keras.Model(flat, outputs, name=model.name)


def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return a batch of each input as one batch for the `joined` model."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)


def split(flat: np.ndarray, shapes: Sequence[Shape]) -> list[np.ndarray]:
    """Undo `join`, for inputs whose samples have these shapes."""
    if len(shapes) == 1:
        return [flat]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = np.split(flat, ends[:-1], axis=1)
    return [part.reshape(len(flat), *shape) for part, shape in zip(parts, shapes, strict=True)]


def join_symbolic(tensors: Sequence[Tensor]) -> Tensor:
    """Do what `join` does, as layers."""
    if len(tensors) == 1:
        return tensors[0]
    dtype = _joint_dtype(tensors)
    rows = []
    for tensor in tensors:
        floats = TracedOp("cast", dtype=dtype)(tensor)
        rows.append(layers.Reshape((math.prod(tensor.shape[1:]),), dtype=dtype)(floats))
    return layers.Concatenate(dtype=dtype)(rows)


def _known_shape(tensor: Tensor) -> Shape:
    shape = tuple(tensor.shape[1:])
    if None in shape:
        raise ValueError(f"Input {tensor.name!r} leaves a size open: {shape}. Pass samples as `x`.")
    return shape


def _joint_dtype(tensors: Sequence[Tensor]) -> str:
    if any(tensor.dtype == "float64" for tensor in tensors):
        return "float64"
    return "float32"


def _part(flat: Tensor, start: int, shape: Shape, name: str) -> Tensor:
    key = [[None, None, None], [start, start + math.prod(shape), None]]
    values = TracedOp("get_item", {"key": key}, dtype=flat.dtype, name=f"{name}_values")(flat)
    return layers.Reshape(shape, dtype=flat.dtype, name=name)(values)
