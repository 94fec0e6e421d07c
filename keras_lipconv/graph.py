"""The calls that make up a Sequential or Functional model.

Keras has no public view of a model's graph, so this one module reads `_keras_history` and
`_inbound_nodes`, which every Keras 3 release has.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
from keras import tree

from keras_lipconv.aliases import Tensor


@dataclasses.dataclass(frozen=True)
class Call:
    """One application of a layer or an op to symbolic tensors."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Tensor]

    @property
    def inputs(self) -> list[Tensor]:
        """The symbolic tensors among the arguments."""
        leaves = tree.flatten((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, keras.KerasTensor)]


def is_stock(thing: Any) -> bool:
    """Whether Keras itself defines this class or function."""
    return str(getattr(thing, "__module__", "")).startswith("keras.")


def is_graph(model: Any) -> bool:
    """Whether `model` computes what its graph says: a subclass's own `call` may not."""
    kinds = (keras.Sequential, keras.Function)
    return (
        isinstance(model, keras.Model) and isinstance(model, kinds) and is_stock(type(model).call)
    )


def require_graph(model: Any) -> None:
    """Raise unless `model` is a built Sequential or Functional model."""
    if not is_graph(model):
        raise ValueError(
            f"Expected a Sequential or Functional model. Received a {type(model).__name__}, whose "
            "`call` cannot be seen into. Build it with `keras.Model(inputs, outputs)`."
        )
    if not getattr(model, "inputs", None):
        raise ValueError(
            f"Model {model.name!r} has no input shape yet. Start it with `keras.Input(shape)`."
        )


def calls(model: keras.Model) -> list[Call]:
    """Return the model's own calls, each after those that feed it."""
    known = {id(tensor) for tensor in model.inputs}
    ordered, pending = [], list(reversed(model.outputs))
    while pending:
        if id(pending[-1]) in known:
            pending.pop()
            continue
        operation, index, _ = pending[-1]._keras_history
        node = operation._inbound_nodes[index]
        call = Call(operation, node.arguments.args, node.arguments.kwargs, node.outputs)
        if missing := [tensor for tensor in call.inputs if id(tensor) not in known]:
            pending.extend(reversed(missing))
        else:
            ordered.append(call)
            known.update(id(tensor) for tensor in [*call.outputs, pending.pop()])
    return ordered


def replay(
    model: keras.Model,
    inputs: list[Tensor],
    apply: Callable[[str, Any, tuple[Any, ...], dict[str, Any]], Any],
    prefix: str = "",
) -> Any:
    """Run a model's graph on `inputs`, with `apply(name, operation, args, kwargs)` for each call.

    Nested models are opened, and the names of their layers start with their own.
    """
    values = {id(old): new for old, new in zip(model.inputs, inputs, strict=True)}

    def substitute(leaf: Any) -> Any:
        return values[id(leaf)] if isinstance(leaf, keras.KerasTensor) else leaf

    for call in calls(model):
        operation, name = call.operation, prefix + call.operation.name
        args, kwargs = tree.map_structure(substitute, (call.args, call.kwargs))
        if _can_open(call):
            result = replay(operation, tree.flatten(args), apply, f"{name}_")
        else:
            result = apply(name, operation, args, kwargs)
        values.update(zip(map(id, call.outputs), tree.flatten(result), strict=True))
    if isinstance(model, keras.Sequential):
        outputs = [substitute(tensor) for tensor in model.outputs]
        return outputs[0] if len(outputs) == 1 else outputs
    return tree.map_structure(substitute, model.output)


def _paths(structure: Any) -> list[Any]:
    return [path for path, _ in tree.flatten_with_path(structure)]


def _can_open(call: Call) -> bool:
    model = call.operation
    if not is_graph(model) or not getattr(model, "inputs", None) or len(call.args) != 1:
        return False
    if len(model.inputs) > 1 and _paths(call.args[0]) != _paths(model.input):
        return False  # Keras would match these inputs by name, not by position.
    # These would change the function: a cast to integers, training mode, a mask.
    options = tree.flatten(call.kwargs)
    return all("float" in tensor.dtype for tensor in model.inputs) and all(
        option is None or option is False for option in options
    )
