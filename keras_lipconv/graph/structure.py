"""The calls that make up a Sequential or Functional model.

Keras has no public view of a model's graph, so this one module reads `_keras_history`,
`_inbound_nodes` and `_flatten_layers`, which every Keras 3 release has.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import tree

from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor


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
        return symbolic_in((self.args, self.kwargs))


def symbolic_in(structure: Any) -> list[Tensor]:
    """Return the symbolic tensors in a nested structure."""
    return [leaf for leaf in tree.flatten(structure) if isinstance(leaf, keras.KerasTensor)]


def is_stock(thing: Any) -> bool:
    """Whether Keras itself defines this class or function."""
    return str(getattr(thing, "__module__", "")).startswith("keras.")


def is_graph(model: Any) -> bool:
    """Whether `model` computes what its graph says: a subclass's own `call` may not."""
    kinds = (keras.Sequential, keras.Function)
    return (
        isinstance(model, keras.Model) and isinstance(model, kinds) and is_stock(type(model).call)
    )


def has_graph(model: Any) -> bool:
    """Whether `model` is a built Sequential or Functional model, which declares its inputs."""
    if not isinstance(model, keras.Model):
        raise arguments.invalid("model", "a keras.Model", model)
    return is_graph(model) and bool(getattr(model, "inputs", None))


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


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return a layer and every layer in it, however deep."""
    return list(layer._flatten_layers())


@contextlib.contextmanager
def calls_forgotten(layer: keras.Layer) -> Iterator[None]:
    """Let the layers in `layer` forget the symbolic calls that are made meanwhile."""
    counts = [(inner._inbound_nodes, len(inner._inbound_nodes)) for inner in all_layers(layer)]
    try:
        yield
    finally:
        for nodes, count in counts:
            del nodes[count:]


def calls(model: keras.Model) -> list[Call]:
    """Return the model's own calls, each after those that feed it."""
    return calls_between(model.inputs, model.outputs)


def calls_between(inputs: list[Tensor], outputs: list[Tensor]) -> list[Call]:
    """Return the calls that lead from `inputs` to `outputs`, each after those that feed it."""
    known = {id(tensor) for tensor in inputs}
    ordered, pending = [], list(reversed(outputs))
    while pending:
        if id(pending[-1]) in known:
            pending.pop()
            continue
        operation, index, _ = pending[-1]._keras_history
        node = operation._inbound_nodes[index]
        call = Call(operation, node.arguments.args, node.arguments.kwargs, node.outputs)
        if missing := [tensor for tensor in call.inputs if id(tensor) not in known]:
            if any(tensor is pending[-1] for tensor in missing):
                raise ValueError(f"{operation.name!r} hides the call that made its input.")
            pending.extend(reversed(missing))
        else:
            ordered.append(call)
            known.update(id(tensor) for tensor in [*call.outputs, pending.pop()])
    return ordered


Apply = Callable[[Call, tuple[Any, ...], dict[str, Any]], Any]


@dataclasses.dataclass(frozen=True)
class Graph:
    """Symbolic inputs, the calls made on them, and a nested structure of outputs."""

    inputs: list[Tensor]
    calls: list[Call]
    outputs: Any

    @classmethod
    def of(cls, model: keras.Model) -> "Graph":
        """Return the graph of a built Sequential or Functional model."""
        outputs = model.outputs if isinstance(model, keras.Sequential) else model.output
        single = isinstance(outputs, list | tuple) and len(outputs) == 1
        return cls(model.inputs, calls(model), outputs[0] if single else outputs)

    def run(self, inputs: list[Tensor], apply: Apply) -> Any:
        """Run the graph on `inputs`, with `apply(call, args, kwargs)` for each call."""
        values = {id(old): new for old, new in zip(self.inputs, inputs, strict=True)}

        def substitute(leaf: Any) -> Any:
            return values[id(leaf)] if isinstance(leaf, keras.KerasTensor) else leaf

        for call in self.calls:
            result = apply(call, *tree.map_structure(substitute, (call.args, call.kwargs)))
            values.update(zip(map(id, call.outputs), tree.flatten(result), strict=True))
        return tree.map_structure(substitute, self.outputs)


def replay(
    model: keras.Model,
    inputs: list[Tensor],
    apply: Callable[[str, Any, tuple[Any, ...], dict[str, Any]], Any],
    prefix: str = "",
) -> Any:
    """Run a model's graph on `inputs`, with `apply(name, operation, args, kwargs)` for each call.

    Nested models are opened, and the names of their layers start with their own.
    """

    def step(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = prefix + call.operation.name
        if can_open(call.operation, args, kwargs):
            return replay(call.operation, tree.flatten(args), apply, f"{name}_")
        return apply(name, call.operation, args, kwargs)

    return Graph.of(model).run(inputs, step)


def paths(structure: Any) -> list[Any]:
    """Return the keys and indices that lead to each value of a nested structure."""
    return [path for path, _ in tree.flatten_with_path(structure)]


def can_open(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether calling `model` so does no more than run its graph on the arguments."""
    if not is_graph(model) or not getattr(model, "inputs", None) or len(args) != 1:
        return False
    if len(model.inputs) > 1 and paths(args[0]) != paths(model.input):
        return False  # Keras would match these inputs by name, not by position.
    # These would change the function: a cast to integers, a squeeze, training mode, a mask.
    return all(
        isinstance(given, keras.KerasTensor)
        and len(given.shape) == len(declared.shape)
        and "float" in declared.dtype
        and "float" in given.dtype
        for given, declared in zip(tree.flatten(args), model.inputs, strict=False)
    ) and all(option is None or option is False for option in tree.flatten(kwargs))
