"""Whether two traces of a layer, made at different batch sizes, do the same to a sample."""

from collections.abc import Iterator, Mapping
from types import FunctionType

import keras
import numpy as np
from keras import ops

from keras_lipconv import graph
from keras_lipconv.graph.op import named_arguments
from keras_lipconv.utils.aliases import Config, Nested

# The arguments of `reshape`, `slice` and indexing whose first entry is about the batch axis.
_PER_AXIS = ("newshape", "shape", "key")
_PLAIN = (bool, int, float, str, type(None), type(...), np.generic)


def same_steps(first: graph.Graph, second: graph.Graph) -> bool:
    """Whether two graphs apply the same layers and ops, with the same constants."""
    shared = {id(call.operation) for call in first.calls}
    shared &= {id(call.operation) for call in second.calls}
    ours = list(_description(first, shared))
    theirs = list(_description(second, shared))
    return len(ours) == len(theirs) and all(map(_equal, ours, theirs))


def _description(traced: graph.Graph, shared: set[int]) -> Iterator[object]:
    """Yield all that decides a graph's outputs. A `shared` layer is given by its id."""
    batch = traced.inputs[0].shape[0]
    tensors = list(traced.inputs)
    for call in traced.calls:
        tensors += call.outputs
    numbers = {id(tensor): number for number, tensor in enumerate(tensors)}
    for call in traced.calls:
        operation = call.operation
        yield type(operation)
        if id(operation) in shared:
            settings = [id(operation), call.args, call.kwargs]
        elif isinstance(operation, keras.Layer):  # It is made anew in each call.
            settings = [_layer_settings(operation), call.args, call.kwargs]
        else:
            settings = [_op_settings(call, batch)]
        yield from _leaves(settings, numbers)
    yield from _leaves(traced.outputs, numbers)


def _layer_settings(layer: keras.Layer) -> Config:
    public = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
    public.pop("name", None)
    return public


def _op_settings(call: graph.Call, batch: int | None) -> Config:
    settings = named_arguments(call.operation, call.args, call.kwargs)
    whole_batch = (batch, -1, None, slice(batch), slice(0, batch))
    for name in _PER_AXIS:
        entries = settings.get(name)
        if isinstance(entries, slice):
            entries = [entries]
        if not isinstance(entries, list | tuple) or not entries:
            continue
        if isinstance(entries[0], int | np.integer | slice | None) and entries[0] in whole_batch:
            settings[name] = ["batch", *entries[1:]]
    return settings


def _leaves(value: Nested, numbers: Mapping[int, int]) -> Iterator[object]:
    """Yield plain values and arrays. A symbolic tensor is given by its number in the graph."""
    if isinstance(value, keras.KerasTensor):
        yield f"tensor {numbers.get(id(value))}"
    elif isinstance(value, Mapping):
        yield from _leaves(list(value.items()), numbers)
    elif isinstance(value, list | tuple):
        yield len(value)
        for item in value:
            yield from _leaves(item, numbers)
    elif isinstance(value, slice):
        yield from _leaves((value.start, value.stop, value.step), numbers)
    elif isinstance(value, keras.Variable):
        yield id(value)
    elif isinstance(value, np.ndarray) or ops.is_tensor(value):
        yield _without_equal_rows(np.asarray(ops.convert_to_numpy(value)))
    elif isinstance(value, FunctionType):
        yield value.__code__
        contents = [cell.cell_contents for cell in value.__closure__ or ()]
        yield from (content for content in contents if isinstance(content, _PLAIN))
    elif isinstance(value, _PLAIN):
        yield value
    else:
        yield type(value)


def _without_equal_rows(array: np.ndarray) -> np.ndarray:
    """Return one row of a constant that has the same row for every sample."""
    if array.ndim > 0 and (array == array[:1]).all():
        return array[:1]
    return array


def _equal(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return _equal_arrays(first, second)
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return False
    return first is second or first == second


def _equal_arrays(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    # A GPU may sum in another order when it computes a kernel from the weights again.
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=1e-6 * largest, equal_nan=True)
