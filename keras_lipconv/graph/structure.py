"""The calls that make up a Sequential or Functional model.

Keras has no public view of a model's graph, so this one module reads `_keras_history`,
`_inbound_nodes` and `_flatten_layers`, which every Keras 3 release has.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import TypeAlias

import keras
from keras import tree

from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Nested, Tensor

# The positional arguments of a layer or an op.
Arguments: TypeAlias = tuple[Nested, ...]


@dataclasses.dataclass(frozen=True)
class Call:
    """One application of a layer or an op to symbolic tensors."""

    operation: keras.Operation
    args: Arguments
    kwargs: Config
    outputs: list[Tensor]

    @property
    def inputs(self) -> list[Tensor]:
        """The symbolic tensors among the arguments."""
        return symbolic_in((self.args, self.kwargs))


@dataclasses.dataclass(frozen=True)
class Graph:
    """Symbolic inputs, the calls made on them, and a nested structure of outputs."""

    inputs: list[Tensor]
    calls: list[Call]
    outputs: Nested

    @classmethod
    def of(cls, model: keras.Model) -> "Graph":
        """Return the graph of a built Sequential or Functional model."""
        outputs = model.outputs if isinstance(model, keras.Sequential) else model.output
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            outputs = outputs[0]
        return cls(model.inputs, calls(model), outputs)

    def run(
        self, inputs: list[Tensor], apply: Callable[[Call, Arguments, Config], Nested]
    ) -> Nested:
        """Run the graph on `inputs`, with `apply(call, args, kwargs)` for each call."""
        values = {id(old): new for old, new in zip(self.inputs, inputs, strict=True)}

        def substitute(leaf: Nested) -> Nested:
            if isinstance(leaf, keras.KerasTensor):
                return values[id(leaf)]
            return leaf

        for call in self.calls:
            args = tree.map_structure(substitute, call.args)
            kwargs = tree.map_structure(substitute, call.kwargs)
            results = tree.flatten(apply(call, args, kwargs))
            for old, new in zip(call.outputs, results, strict=True):
                values[id(old)] = new
        return tree.map_structure(substitute, self.outputs)

    def is_connected(self) -> bool:
        """Whether every output, and every input of a call, comes from the graph's inputs."""
        known = {id(tensor) for tensor in self.inputs}
        for call in self.calls:
            if not call.inputs or not known.issuperset(map(id, call.inputs)):
                return False
            known.update(map(id, call.outputs))
        return known.issuperset(map(id, tree.flatten(self.outputs)))


def symbolic_in(structure: Nested) -> list[Tensor]:
    """Return the symbolic tensors in a nested structure."""
    return [leaf for leaf in tree.flatten(structure) if isinstance(leaf, keras.KerasTensor)]


def paths(structure: Nested) -> list[tuple[int | str, ...]]:
    """Return the keys and indices that lead to each value of a nested structure."""
    return [path for path, _ in tree.flatten_with_path(structure)]


def is_stock(thing: object) -> bool:
    """Whether Keras itself defines this class or function."""
    return str(getattr(thing, "__module__", "")).startswith("keras.")


def is_graph(model: object) -> bool:
    """Whether `model` computes what its graph says: a subclass's own `call` may not."""
    if not isinstance(model, keras.Model):
        return False
    return isinstance(model, keras.Sequential | keras.Function) and is_stock(type(model).call)


def has_graph(model: keras.Model) -> bool:
    """Whether `model` is a built Sequential or Functional model, which declares its inputs."""
    if not isinstance(model, keras.Model):
        raise arguments.invalid("model", "a keras.Model", model)
    return is_graph(model) and bool(getattr(model, "inputs", None))


def require_graph(model: keras.Model) -> None:
    """Raise unless `model` is a built Sequential or Functional model."""
    if not is_graph(model):
        raise ValueError(
            f"Expected a Sequential or Functional model. Received a {type(model).__name__}, whose "
            "`call` cannot be seen into. Build it with `keras.Model(inputs, outputs)`."
        )
    if not has_graph(model):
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
    ordered = []
    pending = list(reversed(outputs))
    while pending:
        tensor = pending[-1]
        if id(tensor) in known:
            pending.pop()
            continue
        call = _maker_of(tensor)
        missing = [source for source in call.inputs if id(source) not in known]
        if any(source is tensor for source in missing):
            raise ValueError(f"{call.operation.name!r} hides the call that made its input.")
        if missing:
            pending.extend(reversed(missing))
        else:
            ordered.append(call)
            known.add(id(tensor))
            known.update(map(id, call.outputs))
    return ordered


def _maker_of(tensor: Tensor) -> Call:
    operation, index, _ = tensor._keras_history
    node = operation._inbound_nodes[index]
    return Call(operation, node.arguments.args, node.arguments.kwargs, node.outputs)


def replay(
    model: keras.Model,
    inputs: list[Tensor],
    apply: Callable[[str, keras.Operation, Arguments, Config], Nested],
    prefix: str = "",
) -> Nested:
    """Run a model's graph on `inputs`, with `apply(name, operation, args, kwargs)` for each call.

    Nested models are opened, and the names of their layers start with their own.
    """

    def step(call: Call, args: Arguments, kwargs: Config) -> Nested:
        name = prefix + call.operation.name
        if can_open(call.operation, args, kwargs):
            return replay(call.operation, tree.flatten(args), apply, f"{name}_")
        return apply(name, call.operation, args, kwargs)

    return Graph.of(model).run(inputs, step)


def gets_inputs_in_order(model: keras.Operation, args: Arguments) -> bool:
    """Whether this is a built graph, called with one symbolic tensor for each input in turn."""
    if not is_graph(model) or not has_graph(model) or len(args) != 1:
        return False
    given = tree.flatten(args)
    if len(given) != len(model.inputs) or len(symbolic_in(given)) != len(given):
        return False
    # Otherwise Keras would match the inputs by name.
    return len(given) == 1 or paths(args[0]) == paths(model.input)


def can_open(model: keras.Operation, args: Arguments, kwargs: Config) -> bool:
    """Whether calling `model` so does no more than run its graph on the arguments."""
    if not gets_inputs_in_order(model, args):
        return False
    for given, declared in zip(tree.flatten(args), model.inputs, strict=True):
        if len(given.shape) != len(declared.shape):
            return False  # Keras adds or drops an axis.
        if "float" not in declared.dtype or "float" not in given.dtype:
            return False  # Keras may cast to integers.
    # Any other value is a mask, or asks for training mode.
    return all(option is None or option is False for option in tree.flatten(kwargs))
