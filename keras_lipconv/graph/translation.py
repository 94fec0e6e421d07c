"""Bare ops as layers, which can be bounded and saved. An op that has no rule is refused here."""

import dataclasses
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_lipconv import graph
from keras_lipconv.graph.tracing import UntraceableError
from keras_lipconv.layers.frozen import traced_op
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Config, Tensor

# make(layer class, inputs, weights, **config) applies a new layer.
Make = Callable[..., Tensor]

_ALIASES = {"true_divide": "divide", "abs": "absolute", "amax": "max", "amin": "min"}
_ALIASES |= {"re_l_u": "re_lu", "average": "mean", "dot": "matmul", "array_split": "split"}
_ACTIVATIONS = (
    "hard_sigmoid hard_silu hard_tanh log_sigmoid relu relu6 selu sigmoid silu softplus softsign "
    "sparse_plus tanh tanh_shrink"
)
_SAME_AS_LAYER = {
    "re_lu": layers.ReLU,
    "leaky_relu": layers.LeakyReLU,
    "elu": layers.ELU,
    "softmax": layers.Softmax,
}
_TRANSLATIONS: dict[str, Callable[["Op"], Any]] = {}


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
    def of(cls, call: graph.Call, args: tuple[Any, ...], kwargs: Config, make: Make) -> "Op":
        """Describe a call of an op on these arguments."""
        kind = type(call.operation)
        if not graph.is_stock(kind):
            raise UntraceableError(f"no rule covers the op {kind.__name__}")
        function = re.sub("(?<=.)([A-Z])", r"_\1", kind.__name__).lower()
        arguments = dict(inspect.signature(call.operation.call).bind(*args, **kwargs).arguments)
        for name in list(inspect.signature(kind.__init__).parameters)[1:]:
            if name != "name" and hasattr(call.operation, name):
                arguments[name] = getattr(call.operation, name)
        return cls(_ALIASES.get(function, function), arguments, call, make)

    @property
    def x(self) -> Tensor:
        """The first symbolic operand."""
        return graph.symbolic_in(list(self.arguments.values()))[0]

    @property
    def options(self) -> Config:
        """The arguments after the first, as plain Python values."""
        rest = dict(list(self.arguments.items())[1:])
        self.require(not graph.symbolic_in(rest), "a second argument that varies with the input")
        return {name: _plain(value) for name, value in rest.items()}

    def require(self, condition: Any, otherwise: str) -> None:
        """Refuse the op unless `condition` holds."""
        if not condition:
            raise UntraceableError(f"no rule covers `{self.function}` with {otherwise}")

    def require_samples_apart(self, condition: Any) -> None:
        """Refuse the op unless `condition` shows that each sample keeps to its own row."""
        if not condition:
            raise UntraceableError(f"`{self.function}` mixes the samples of a batch")

    def require_sample_axes(self, *axes: Any, rank: int | None = None) -> None:
        """Refuse the op if one of these axes is the batch axis, or is `None` for all."""
        rank = rank or len(self.x.shape)
        self.require_samples_apart(all(a is not None and a % rank for a in tree.flatten(axes)))

    def traced(self, function: str, x: Any, **options: Any) -> Tensor:
        """Apply a function of tensors alone."""
        return self.make(TracedOp, x, function=function, options=options)

    def with_constant(
        self, function: str, x: Tensor, constant: np.ndarray, first: bool = False, **options: Any
    ) -> Tensor:
        """Apply a function of a tensor and a constant."""
        config = {"constant_shape": constant.shape, "constant_first": first}
        return self.make(TracedOp, x, [constant], function=function, options=options, **config)


def translate(op: Op) -> Any:
    """Return the op's outputs as those of layers, or raise `UntraceableError`."""
    if op.function not in _TRANSLATIONS:
        raise UntraceableError(f"no rule covers the op `{op.function}`")
    operands = graph.symbolic_in(op.arguments)
    op.require_samples_apart(all(tuple(x.shape[:1]) == (None,) for x in operands))
    return _TRANSLATIONS[op.function](op)


def _translates(*functions: str) -> Callable[[Any], Any]:
    def decorate(translation: Any) -> Any:
        _TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return decorate


def _plain(value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*map(_plain, (value.start, value.stop, value.step)))
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, keras.Variable) or ops.is_tensor(value):
        value = ops.convert_to_numpy(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _constant(value: Any) -> np.ndarray:
    return np.asarray(value, "float64") if isinstance(value, int | float) else to_float64(value)


@_translates("stop_gradient", "copy")
def _identity(op: Op) -> Tensor:
    return op.x


@_translates("cast", "convert_to_tensor")
def _cast(op: Op) -> Tensor:
    before, after = op.recorded.inputs[0].dtype, op.recorded.outputs[0].dtype
    op.require("float" in after or after == before, f"dtype {after}, which rounds")
    dtype = "float64" if after == "float64" else "float32"
    if "float" not in after or op.x.dtype == dtype:
        return op.x
    return op.make(TracedOp, op.x, function="cast", dtype=dtype)


@_translates(*_ACTIVATIONS.split())
def _activation(op: Op) -> Tensor:
    return op.make(layers.Activation, op.x, activation=op.function)


@_translates(*_SAME_AS_LAYER)
def _activation_with_options(op: Op) -> Tensor:
    options = op.options
    op.require(options.get("negative_slope", 0) >= 0, "a negative slope")
    op.require_sample_axes(options.get("axis", ()))
    return op.make(_SAME_AS_LAYER[op.function], op.x, **options)


@_translates(*set(traced_op.ELEMENTWISE) - {"cast"})
def _elementwise(op: Op) -> Tensor:
    options = op.options
    options.pop("dtype", None)
    if op.function == "gelu" and not options["approximate"]:
        return _activation(op)
    op.require(
        all(isinstance(value, int | float) for value in options.values()), "arrays as options"
    )
    op.require(min(options.get(name, 1) for name in ("alpha", "threshold", "b")) > 0, "no width")
    return op.traced(op.function, op.x, **options)


@_translates(*traced_op.ARITHMETIC)
def _arithmetic(op: Op) -> Tensor:
    left, right = op.arguments.values()
    if len(graph.symbolic_in([left, right])) == 2:
        op.require(op.function not in ("multiply", "divide"), "two operands that both vary")
        op.require_samples_apart(len(left.shape) == len(right.shape))
        return op.traced(op.function, [left, right])
    first = right is op.x
    op.require(not (first and op.function == "divide"), "a divisor that varies")
    constant = _constant(left if first else right)
    if constant.ndim == len(op.x.shape) and (constant == constant[:1]).all():
        constant = constant[0]
    op.require_samples_apart(constant.ndim < len(op.x.shape))
    return op.with_constant(op.function, op.x, constant, first)


@_translates(*traced_op.ALONG_AXES, "flip", "roll", "repeat", "take", "squeeze")
def _along_axes(op: Op) -> Tensor:
    options = {name: value for name, value in op.options.items() if value is not None}
    op.require_sample_axes(options.get("axis"))
    for name in ("initial", "weights"):
        op.require(name not in options, f"`{name}`")
    if op.function == "norm":
        euclidean = (None, 2) if np.size(options["axis"]) == 1 else (None, "fro")
        op.require(options.get("ord") in euclidean, "another norm than L2")
    if op.function == "take":
        size, indices = op.x.shape[options["axis"]], np.array(options["indices"])
        op.require(size and np.all((-size <= indices) & (indices < size)), "indices out of range")
        options["indices"] = (indices % size).tolist()
    if op.function == "log_softmax" and len(op.x.shape) == 2:
        return _activation(op)
    return op.traced(op.function, op.x, **options)


@_translates("swapaxes", "moveaxis", "expand_dims")
def _moved_axes(op: Op) -> Tensor:
    added = np.size(op.options["axis"]) if op.function == "expand_dims" else 0
    op.require_sample_axes(*op.options.values(), rank=len(op.x.shape) + added)
    return op.traced(op.function, op.x, **op.options)


@_translates("transpose", "tile", "pad")
def _per_axis(op: Op) -> Tensor:
    options = {name: value for name, value in op.options.items() if value is not None}
    name, neutral = {"transpose": ("axes", 0), "tile": ("repeats", 1)}.get(
        op.function, ("pad_width", [0, 0])
    )
    values, rank = options.get(name, []), len(op.x.shape)
    if op.function == "tile":
        values = options[name] = [1] * (rank - np.size(values)) + np.ravel(values).tolist()
    op.require_samples_apart(values and len(values) == rank and values[0] == neutral)
    return op.traced(op.function, op.x, **options)


@_translates("reshape")
def _reshape(op: Op) -> Tensor:
    batch, *sizes = np.ravel(op.options["newshape"]).tolist()
    op.require(None not in (*op.x.shape[1:], *sizes), "sizes left open. Pass `input_shape`")
    size, known = math.prod(op.x.shape[1:]), abs(math.prod(sizes))
    sizes = [size // known if n == -1 else n for n in sizes]
    kept = batch in (-1, op.recorded.inputs[0].shape[0])
    op.require_samples_apart(kept and math.prod(sizes) == size)
    return op.make(layers.Reshape, op.x, target_shape=tuple(sizes))


def _indexed(op: Op, key: Sequence[Any]) -> Tensor:
    key, batch = list(key), op.recorded.inputs[0].shape[0]
    plain = all(isinstance(k, slice) or type(k) in (int, type(None), type(...)) for k in key)
    op.require(plain, "an array as an index. Use `keras.ops.take`")
    if ... in key:
        skipped = len(op.x.shape) - sum(k not in (None, ...) for k in key)
        key[key.index(...) : key.index(...) + 1] = [slice(None)] * skipped
    op.require_samples_apart(key[0] in (slice(None), slice(0, None), slice(batch), slice(0, batch)))
    items = [[k.start, k.stop, k.step] if isinstance(k, slice) else k for k in key[1:]]
    return op.traced("get_item", op.x, key=[[None] * 3, *items])


@_translates("get_item")
def _get_item(op: Op) -> Tensor:
    key = op.options["key"]
    return _indexed(op, key if isinstance(op.arguments["key"], tuple) else [key])


@_translates("slice")
def _slice(op: Op) -> Tensor:
    pairs = list(zip(op.options["start_indices"], op.options["shape"], strict=True))
    return _indexed(op, [slice(i, None if n in (-1, None) else i + n) for i, n in pairs])


@_translates("split", "unstack")
def _split(op: Op) -> list[Tensor]:
    op.require_sample_axes(axis := op.options["axis"])
    op.require(size := op.x.shape[axis], "sizes left open. Pass `input_shape`")
    keys: Sequence[Any] = range(size)
    if op.function == "split":
        pieces = np.array_split(np.arange(size), op.options["indices_or_sections"])
        keys = [slice(int(p[0]), int(p[-1]) + 1) if len(p) else slice(0, 0) for p in pieces]
    return [_indexed(op, [*[slice(None)] * (axis % len(op.x.shape)), key]) for key in keys]


@_translates("concatenate", "stack")
def _join(op: Op) -> Tensor:
    parts, axis = list(next(iter(op.arguments.values()))), op.options["axis"]
    op.require_sample_axes(axis, rank=len(op.x.shape) + (op.function == "stack"))
    op.require(len(graph.symbolic_in(parts)) == len(parts), "a constant. Use `keras.ops.pad`")
    if op.function == "stack":
        return op.traced("stack", parts, axis=axis)
    return op.make(layers.Concatenate, parts, axis=axis) if parts[1:] else parts[0]


@_translates("matmul", "tensordot", "einsum")
def _product(op: Op) -> Tensor:
    operands = op.arguments.get("operands") or list(op.arguments.values())[:2]
    counts = len(operands), len(graph.symbolic_in(list(operands)))
    op.require(counts == (2, 1), "other operands than one constant and one that varies")
    first = operands[1] is op.x
    constant = _constant(operands[not first])
    if op.function == "einsum":
        subscripts = op.arguments["subscripts"].replace(" ", "")
        op.require("->" in subscripts, "no `->`")
        return op.with_constant("einsum", op.x, constant, first, subscripts=subscripts)
    op.require(op.arguments.get("axes", 1) == 1, "other axes than 1")
    op.require(constant.ndim in (1, 2), "a constant that is no matrix or vector")
    op.require_samples_apart(len(op.x.shape) > 1 + first)
    if first:
        op.require(type(op.recorded.operation).__name__ == "Matmul", "the constant first")
        subscripts = "ji,...ik->...jk" if constant.ndim == 2 else "i,...ik->...k"
        return op.with_constant("einsum", op.x, constant, True, subscripts=subscripts)
    kernel = constant.reshape(len(constant), -1)
    product = op.make(layers.Dense, op.x, [kernel], units=kernel.shape[1], use_bias=False)
    return product if constant.ndim == 2 else op.traced("squeeze", product, axis=-1)


@_translates("conv", "depthwise_conv")
def _convolution(op: Op) -> Tensor:
    options = op.options
    kernel = np.array(options.pop("kernel"))
    *taps, inputs, outputs = kernel.shape
    channels = op.x.shape[1 if options["data_format"] == "channels_first" else -1]
    if op.function == "conv":
        kind, own = "Conv", {"filters": outputs, "groups": channels // inputs}
    else:
        kind, own = "DepthwiseConv", {"depth_multiplier": outputs}
    layer = getattr(layers, f"{kind}{len(taps)}D")
    return op.make(layer, op.x, [kernel], kernel_size=taps, use_bias=False, **own, **options)


@_translates("max_pool", "average_pool")
def _pooling(op: Op) -> Tensor:
    kind = "Max" if op.function == "max_pool" else "Average"
    return op.make(getattr(layers, f"{kind}Pooling{len(op.x.shape) - 2}D"), op.x, **op.options)


@_translates("space_to_depth", "depth_to_space")
def _blocks(op: Op) -> Tensor:
    op.require_samples_apart(len(op.x.shape) == 4)
    return op.traced(op.function, op.x, **op.options)


@_translates("resize")
def _resize(op: Op) -> Tensor:
    op.require_samples_apart(len(op.x.shape) == 4)
    options = op.options
    height, width = options.pop("size")
    return op.make(layers.Resizing, op.x, height=height, width=width, **options)
