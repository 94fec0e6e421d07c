"""The inputs of an inference model: those of the user's model, with open sizes filled in."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import tree

from keras_lipconv import graph
from keras_lipconv.graph import refusals
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Nested, Shape, Shapes, Tensor
from keras_lipconv.utils.errors import refuse


def new_inputs(model: keras.Model, shapes: Shapes | None) -> Nested:
    """Return new symbolic inputs, in the structure that the model takes.

    Args:
        model: The user's model.
        shapes: The shape of one sample, or a list or dict with one for each input.
    """
    if not graph.has_graph(model):
        return _undeclared_inputs(model, shapes)
    if shapes is None or _is_shape(shapes):
        each = [shapes] * len(model.inputs)
    else:
        boxed = tree.map_shape_structure(_Box, shapes)
        each = [box.shape for box in in_order(model, boxed, "input_shape")]
    for tensor in model.inputs:
        if refusals.is_too_coarse(tensor.dtype):
            raise refuse(model, f"its input {tensor.name!r} is {tensor.dtype}, which rounds.")
    inputs = [_like(tensor, shape) for tensor, shape in zip(model.inputs, each, strict=True)]
    structure = _structure_of(model)
    if len(inputs) == 1 and not isinstance(structure, Mapping):
        return inputs[0]
    return tree.pack_sequence_as(structure, inputs)


def in_order(model: keras.Model, values: Nested, name: str) -> list[Tensor]:
    """Return one value for each of `model.inputs`, matched as Keras matches them.

    Args:
        model: A built Sequential or Functional model.
        values: In the structure of the model's inputs, or in a dict by their names.
        name: The argument that `values` came from, for the error.
    """
    structure = _structure_of(model)
    names = [tensor.name for tensor in model.inputs]
    if isinstance(values, Mapping) and not isinstance(structure, Mapping):
        if set(values) != set(names):
            raise arguments.invalid(name, f"given for the inputs {names}", list(values))
        return [values[key] for key in names]
    flat = tree.flatten(values)
    if isinstance(values, Mapping) and set(values) != set(structure):
        raise arguments.invalid(name, f"given for the inputs {list(structure)}", list(values))
    if len(flat) != len(names):
        raise arguments.invalid(name, f"given for {len(names)} inputs", len(flat))
    if len(flat) > 1 and graph.paths(values) != graph.paths(structure):
        expected = tree.map_structure(lambda tensor: tensor.name, structure)
        raise arguments.invalid(name, f"arranged as {expected}", type(values).__name__)
    return flat


def shapes_of(x: Nested) -> Shapes | None:
    """Return the shape of one sample of each array in `x`, or `None` if it holds anything else."""
    if not all(hasattr(array, "shape") for array in tree.flatten(x)):
        return None
    return tree.map_structure(lambda array: tuple(array.shape[1:]), x)


class _Box:
    """A shape that `keras.tree` takes for one value, and not for a tuple of them."""

    def __init__(self, shape: Shape):
        self.shape = tuple(shape)


def _is_shape(value: Shapes) -> bool:
    if isinstance(value, Mapping):
        return False
    return all(size is None or isinstance(size, int | np.integer) for size in value)


def _structure_of(model: keras.Model) -> Nested:
    if isinstance(model, keras.Sequential):
        return model.inputs
    return model.input


def _undeclared_inputs(model: keras.Model, shapes: Shapes | None) -> Nested:
    """Return the inputs of a subclassed model, by default as in its first call."""
    dtype = "float64" if model.variable_dtype == "float64" else "float32"

    def new_input(shape: Shape) -> Tensor:
        return keras.Input(tuple(shape), dtype=dtype)

    if shapes is None:
        shapes = _shapes_of_first_call(model)
    if _is_shape(shapes):
        return new_input(tuple(shapes))
    inputs = tree.map_shape_structure(new_input, shapes)
    if isinstance(inputs, dict):
        for key, value in inputs.items():
            # Keras warns unless such inputs are named by their keys.
            if isinstance(value, keras.KerasTensor) and isinstance(key, str) and "/" not in key:
                inputs[key] = keras.Input(value.shape[1:], dtype=dtype, name=key)
    return inputs


def _shapes_of_first_call(model: keras.Model) -> Shapes:
    batch_shapes = (model.get_build_config() or {}).get("input_shape")
    if batch_shapes is None:
        raise ValueError(
            f"Model {model.name!r} has no input shape yet. Start it with `keras.Input(shape)`, "
            "call it once, or pass `input_shape`."
        )
    return tree.map_shape_structure(lambda shape: tuple(shape[1:]), batch_shapes)


def _like(tensor: Tensor, shape: Shapes | None) -> Tensor:
    """Return an input like this one, of 32 bits at least, with its open sizes from `shape`."""
    declared = tuple(tensor.shape[1:])
    sizes = declared if shape is None else tuple(shape)
    if not fits(sizes, declared):
        raise arguments.invalid("input_shape", f"the model's {declared}", sizes)
    dtype = "float32" if tensor.dtype in ("float16", "bfloat16") else tensor.dtype
    return keras.Input(sizes, dtype=dtype, name=tensor.name)


def fits(shape: Shape, declared: Shape) -> bool:
    """Whether a shape is the declared one, apart from the sizes that this leaves open."""
    if len(shape) != len(declared):
        return False
    return all(size in (None, given) for size, given in zip(declared, shape, strict=True))
