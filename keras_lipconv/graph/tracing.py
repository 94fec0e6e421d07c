"""A layer's own `call`, opened into a graph by running it on symbolic tensors."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import keras
from keras import ops, tree

from keras_lipconv import graph

# A known batch size lets code compute with `ops.shape(x)[0]`. It is odd, so that code whose result
# depends on it fails the check against the source, which uses smaller batches.
BATCH = 61


class UntraceableError(Exception):
    """Code cannot become a graph of layers with rules. The message says why."""


def trace(layer: keras.Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> graph.Graph:
    """Return what `layer(*args, **kwargs)` does at inference, and leave the layer as it was."""
    shapes = [tuple(tensor.shape) for tensor in graph.symbolic_in((args, kwargs))]
    if any(None in shape[1:] for shape in shapes):
        # Its Python code may do something else at each size.
        raise UntraceableError("it is traced for one input size. Pass `input_shape`")
    if any(shape[:1] != (None,) for shape in shapes):
        raise UntraceableError("one of its inputs is not a batch of samples")

    def fresh(leaf: Any) -> Any:
        if not isinstance(leaf, keras.KerasTensor):
            return leaf
        return keras.Input(leaf.shape[1:], BATCH, leaf.dtype)

    args, kwargs = tree.map_structure(fresh, (args, kwargs))
    inputs = graph.symbolic_in((args, kwargs))
    signature = inspect.signature(layer.call)
    given = signature.bind_partial(*args, **kwargs).arguments
    if "training" in signature.parameters and ("training" in kwargs or "training" not in given):
        kwargs = {**kwargs, "training": False}
    try:
        with graph.calls_forgotten(layer), _symbolic_operands(), keras.StatelessScope() as scope:
            outputs = layer.call(*args, **kwargs)
            masked = graph.symbolic_in(layer.compute_mask(args[0], None))
            calls = graph.calls_between(inputs, graph.symbolic_in(outputs))
    except Exception as error:  # It is the user's code, which may raise anything.
        raise UntraceableError(
            f"its `call` does not run on symbolic tensors ({type(error).__name__}). Use `keras.ops`"
            " in place of the backend's own functions, and no `if` on a tensor's values"
        ) from error
    if scope.state_mapping:
        raise UntraceableError("it draws random numbers or changes a variable as it runs")
    if masked:
        raise UntraceableError("it makes a mask, which jumps with the input")
    if len(graph.symbolic_in(outputs)) != len(tree.flatten(outputs)):
        raise UntraceableError("it returns something that does not come from its inputs")
    return graph.Graph(inputs, calls, outputs)


@contextlib.contextmanager
def _symbolic_operands() -> Iterator[None]:
    """Make `weight * x`, `mish(x)` and the like work for a symbolic x, where Keras raises."""

    def deferring(operator: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        # NotImplemented makes Python ask the right operand.
        return lambda a, b: NotImplemented if isinstance(b, keras.KerasTensor) else operator(a, b)

    def as_layer(function: Callable[[Any], Any], x: Any) -> Any:
        symbolic = isinstance(x, keras.KerasTensor)
        return keras.layers.Activation(function)(x) if symbolic else function(x)

    with contextlib.ExitStack() as stack:

        def patch(owner: Any, name: str, value: Any) -> None:
            stack.enter_context(mock.patch.object(owner, name, value, create=True))

        patch(keras.Layer, "add_loss", lambda layer, loss: None)  # It plays no part in inference.
        patch(keras.KerasTensor, "__array_ufunc__", None)
        for kind in (keras.Variable, type(ops.convert_to_tensor(0.0))):
            for name in ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"):
                patch(kind, name, deferring(getattr(kind, name)))
        for name in ("hard_silu", "hard_swish", "mish"):
            function = getattr(keras.activations, name)
            patch(keras.activations, name, functools.partial(as_layer, function))
        yield
