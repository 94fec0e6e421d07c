"""One call of a function of `keras.ops`, in the form that a translation reads."""

import dataclasses
import inspect
import re
from collections.abc import Callable

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.graph.refusals import UntraceableError
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.utils.aliases import Config, Nested, Tensor

# make(layer class, inputs, weights, **config) applies a new layer.
Make = Callable[..., Tensor]

_ALIASES = {
    "abs": "absolute",
    "amax": "max",
    "amin": "min",
    "array_split": "split",
    "average": "mean",
    "dot": "matmul",
    "re_l_u": "re_lu",
    "true_divide": "divide",
}


def named_arguments(operation: keras.Operation, args: graph.Arguments, kwargs: Config) -> Config:
    """Return an op's arguments by name: first its operands, then the options that it holds."""
    arguments = dict(inspect.signature(operation.call).bind(*args, **kwargs).arguments)
    for name in inspect.signature(type(operation).__init__).parameters:
        if name not in ("self", "name") and hasattr(operation, name):
            arguments[name] = getattr(operation, name)
    return arguments


@dataclasses.dataclass(frozen=True)
class Op:
    """One call of a function of `keras.ops`, with its arguments by name.

    Attributes:
        function: The function's name.
        arguments: Its arguments in order, with the new tensors in them.
        recorded: The call as it was traced.
        make: Applies a new layer.
    """

    function: str
    arguments: Config
    recorded: graph.Call
    make: Make

    @classmethod
    def of(cls, call: graph.Call, args: graph.Arguments, kwargs: Config, make: Make) -> "Op":
        """Describe a call of an op on these arguments."""
        op_class = type(call.operation)
        if not graph.is_stock(op_class):
            raise UntraceableError(f"no rule covers the op {op_class.__name__}")
        function = re.sub("(?<=.)([A-Z])", r"_\1", op_class.__name__).lower()
        arguments = named_arguments(call.operation, args, kwargs)
        return cls(_ALIASES.get(function, function), arguments, call, make)

    @property
    def x(self) -> Tensor:
        """The first symbolic operand."""
        return graph.symbolic_in(list(self.arguments.values()))[0]

    @property
    def rank(self) -> int:
        """The number of axes of `x`, with the batch axis."""
        return len(self.x.shape)

    @property
    def batch(self) -> int | None:
        """The batch size that the op was traced with."""
        return self.recorded.inputs[0].shape[0]

    @property
    def options(self) -> Config:
        """The arguments after the first, as plain Python values."""
        rest = dict(list(self.arguments.items())[1:])
        self.require(not graph.symbolic_in(rest), "a second argument that varies with the input")
        return {name: _plain(value) for name, value in rest.items()}

    @property
    def given_options(self) -> Config:
        """The options that are not `None`."""
        return {name: value for name, value in self.options.items() if value is not None}

    def require(self, condition: object, otherwise: str) -> None:
        """Refuse the op unless `condition` holds."""
        if not condition:
            raise UntraceableError(f"no rule covers `{self.function}` with {otherwise}")

    def require_samples_apart(self, condition: object) -> None:
        """Refuse the op unless `condition` shows that each sample keeps to its own row."""
        if not condition:
            raise UntraceableError(f"`{self.function}` mixes the samples of a batch")

    def require_sample_axes(self, axes: Nested, added: int = 0) -> None:
        """Refuse the op if one of these axes is the batch axis, or is `None` for all.

        The axes count in a result that has `added` more than `x`.
        """
        for axis in tree.flatten(axes):
            self.require_samples_apart(axis is not None and axis % (self.rank + added) != 0)

    def traced(self, function: str, x: Nested, **options: object) -> Tensor:
        """Apply a function of tensors alone."""
        return self.make(TracedOp, x, function=function, options=options)

    def with_constant(
        self, function: str, constant: np.ndarray, first: bool, **options: object
    ) -> Tensor:
        """Apply a function of `x` and a constant, which may come `first`."""
        return self.make(
            TracedOp,
            self.x,
            [constant],
            function=function,
            options=options,
            constant_shape=constant.shape,
            constant_first=first,
        )


def _plain(value: Nested) -> Nested:
    if isinstance(value, slice):
        return slice(_plain(value.start), _plain(value.stop), _plain(value.step))
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, keras.Variable) or ops.is_tensor(value):
        value = ops.convert_to_numpy(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value
