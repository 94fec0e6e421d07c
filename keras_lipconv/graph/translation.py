"""Bare ops as layers, which can be bounded and saved. An op that has no rule is refused here."""

import math
from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np
from keras import layers

from keras_lipconv import graph
from keras_lipconv.graph.op import Op
from keras_lipconv.graph.refusals import UntraceableError
from keras_lipconv.layers.frozen import traced_op
from keras_lipconv.layers.frozen.traced_op import TracedOp
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Nested, Tensor

Translation = Callable[[Op], Nested]
Index = int | slice | EllipsisType | None

_ACTIVATIONS = (
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "log_sigmoid",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softsign",
    "sparse_plus",
    "tanh",
    "tanh_shrink",
)
_SAME_AS_LAYER = {
    "re_lu": layers.ReLU,
    "leaky_relu": layers.LeakyReLU,
    "elu": layers.ELU,
    "softmax": layers.Softmax,
}
_NEEDS_SIZES = "sizes left open. Pass `input_shape`"
_TRANSLATIONS: dict[str, Translation] = {}


def translate(op: Op) -> Nested:
    """Return the op's outputs as those of layers, or raise `UntraceableError`."""
    if op.function not in _TRANSLATIONS:
        raise UntraceableError(f"no rule covers the op `{op.function}`")
    for operand in graph.symbolic_in(op.arguments):
        op.require_samples_apart(tuple(operand.shape[:1]) == (None,))
    return _TRANSLATIONS[op.function](op)


def _translates(*functions: str) -> Callable[[Translation], Translation]:
    def decorate(translation: Translation) -> Translation:
        _TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return decorate


def _constant(value: Tensor) -> np.ndarray:
    if isinstance(value, int | float):
        return np.asarray(value, "float64")
    return to_float64(value)


@_translates("stop_gradient", "copy")
def _identity(op: Op) -> Tensor:
    return op.x


@_translates("cast", "convert_to_tensor")
def _cast(op: Op) -> Tensor:
    before = op.recorded.inputs[0].dtype
    after = op.recorded.outputs[0].dtype
    if "float" not in after:
        op.require(after == before, f"dtype {after}, which rounds")
        return op.x
    dtype = "float64" if after == "float64" else "float32"
    if op.x.dtype == dtype:
        return op.x
    return op.make(TracedOp, op.x, function="cast", dtype=dtype)


@_translates(*_ACTIVATIONS)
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
    for value in options.values():
        op.require(isinstance(value, int | float), "arrays as options")
    for name in ("alpha", "threshold", "b"):
        op.require(options.get(name, 1) > 0, "no width")
    return op.traced(op.function, op.x, **options)


@_translates(*traced_op.ARITHMETIC)
def _arithmetic(op: Op) -> Tensor:
    left, right = op.arguments.values()
    if len(graph.symbolic_in([left, right])) == 2:
        op.require(op.function not in ("multiply", "divide"), "two operands that both vary")
        op.require_samples_apart(len(left.shape) == len(right.shape))
        return op.traced(op.function, [left, right])
    constant_first = right is op.x
    op.require(not (constant_first and op.function == "divide"), "a divisor that varies")
    constant = _constant(left if constant_first else right)
    if constant.ndim == op.rank and (constant == constant[:1]).all():
        constant = constant[0]
    op.require_samples_apart(constant.ndim < op.rank)
    return op.with_constant(op.function, constant, constant_first)


@_translates(*traced_op.ALONG_AXES, "flip", "roll", "repeat", "take", "squeeze")
def _along_axes(op: Op) -> Tensor:
    options = op.given_options
    op.require_sample_axes(options.get("axis"))
    for name in ("initial", "weights"):
        op.require(name not in options, f"`{name}`")
    if op.function == "norm":
        euclidean = 2 if np.size(options["axis"]) == 1 else "fro"
        op.require(options.get("ord") in (None, euclidean), "another norm than L2")
    if op.function == "take":
        size = op.x.shape[options["axis"]]
        indices = np.array(options["indices"])
        op.require(size and np.all((-size <= indices) & (indices < size)), "indices out of range")
        options["indices"] = (indices % size).tolist()
    if op.function == "log_softmax" and op.rank == 2:
        return _activation(op)
    return op.traced(op.function, op.x, **options)


@_translates("swapaxes", "moveaxis")
def _moved_axes(op: Op) -> Tensor:
    op.require_sample_axes(op.options)
    return op.traced(op.function, op.x, **op.options)


@_translates("expand_dims")
def _expand_dims(op: Op) -> Tensor:
    axes = op.options["axis"]
    op.require_sample_axes(axes, added=np.size(axes))
    return op.traced(op.function, op.x, axis=axes)


@_translates("transpose")
def _transpose(op: Op) -> Tensor:
    axes = op.options["axes"] or []
    op.require_samples_apart(len(axes) == op.rank and axes[0] == 0)
    return op.traced(op.function, op.x, axes=axes)


@_translates("tile")
def _tile(op: Op) -> Tensor:
    given = np.ravel(op.options["repeats"]).tolist()
    repeats = [1] * (op.rank - len(given)) + given
    op.require_samples_apart(len(repeats) == op.rank and repeats[0] == 1)
    return op.traced(op.function, op.x, repeats=repeats)


@_translates("pad")
def _pad(op: Op) -> Tensor:
    options = op.given_options
    widths = options["pad_width"]
    op.require_samples_apart(len(widths) == op.rank and widths[0] == [0, 0])
    return op.traced(op.function, op.x, **options)


@_translates("reshape")
def _reshape(op: Op) -> Tensor:
    batch, *sizes = np.ravel(op.options["newshape"]).tolist()
    op.require(None not in (*op.x.shape[1:], *sizes), _NEEDS_SIZES)
    values = math.prod(op.x.shape[1:])
    if -1 in sizes:
        sizes[sizes.index(-1)] = values // abs(math.prod(sizes))
    op.require_samples_apart(batch in (-1, op.batch) and math.prod(sizes) == values)
    return op.make(layers.Reshape, op.x, target_shape=tuple(sizes))


def _indexed(op: Op, indices: Sequence[Index]) -> Tensor:
    key = list(indices)
    for index in key:
        is_plain = isinstance(index, Index) and not isinstance(index, bool)
        op.require(is_plain, "an array as an index. Use `keras.ops.take`")
    if ... in key:
        indexed_axes = sum(index not in (None, ...) for index in key)
        place = key.index(...)
        key[place : place + 1] = [slice(None)] * (op.rank - indexed_axes)
    whole_batch = (slice(None), slice(0, None), slice(op.batch), slice(0, op.batch))
    op.require_samples_apart(key[0] in whole_batch)
    key[0] = slice(None)
    return op.traced("get_item", op.x, key=[_storable(index) for index in key])


def _storable(index: Index) -> Index | list[int | None]:
    if isinstance(index, slice):
        return [index.start, index.stop, index.step]
    return index


@_translates("get_item")
def _get_item(op: Op) -> Tensor:
    key = op.options["key"]
    if isinstance(op.arguments["key"], tuple):
        return _indexed(op, key)
    return _indexed(op, [key])


@_translates("slice")
def _slice(op: Op) -> Tensor:
    key = []
    for start, size in zip(op.options["start_indices"], op.options["shape"], strict=True):
        stop = None if size in (-1, None) else start + size
        key.append(slice(start, stop))
    return _indexed(op, key)


@_translates("split", "unstack")
def _split(op: Op) -> list[Tensor]:
    axis = op.options["axis"]
    op.require_sample_axes(axis)
    size = op.x.shape[axis]
    op.require(size, _NEEDS_SIZES)
    indices: Sequence[Index] = range(size)
    if op.function == "split":
        pieces = np.array_split(np.arange(size), op.options["indices_or_sections"])
        indices = [_slice_of(piece) for piece in pieces]
    before = [slice(None)] * (axis % op.rank)
    return [_indexed(op, [*before, index]) for index in indices]


def _slice_of(positions: np.ndarray) -> slice:
    if len(positions) == 0:
        return slice(0, 0)
    return slice(int(positions[0]), int(positions[-1]) + 1)


@_translates("concatenate", "stack")
def _join(op: Op) -> Tensor:
    parts = list(next(iter(op.arguments.values())))
    axis = op.options["axis"]
    op.require_sample_axes(axis, added=int(op.function == "stack"))
    op.require(len(graph.symbolic_in(parts)) == len(parts), "a constant. Use `keras.ops.pad`")
    if op.function == "stack":
        return op.traced("stack", parts, axis=axis)
    if len(parts) == 1:
        return parts[0]
    return op.make(layers.Concatenate, parts, axis=axis)


def _constant_factor(op: Op, operands: Sequence[Tensor]) -> tuple[np.ndarray, bool]:
    """Return the operand of a product that is not `op.x`, and whether it comes first."""
    one_of_each = len(operands) == 2 and len(graph.symbolic_in(list(operands))) == 1
    op.require(one_of_each, "other operands than one constant and one that varies")
    if operands[1] is op.x:
        return _constant(operands[0]), True
    return _constant(operands[1]), False


@_translates("einsum")
def _einsum(op: Op) -> Tensor:
    constant, constant_first = _constant_factor(op, op.arguments["operands"])
    subscripts = op.arguments["subscripts"].replace(" ", "")
    op.require("->" in subscripts, "no `->`")
    return op.with_constant("einsum", constant, constant_first, subscripts=subscripts)


@_translates("matmul", "tensordot")
def _product(op: Op) -> Tensor:
    constant, constant_first = _constant_factor(op, list(op.arguments.values())[:2])
    op.require(op.arguments.get("axes", 1) == 1, "other axes than 1")
    op.require(constant.ndim in (1, 2), "a constant that is no matrix or vector")
    if constant_first:
        op.require_samples_apart(op.rank > 2)
        op.require(type(op.recorded.operation).__name__ == "Matmul", "the constant first")
        subscripts = "ji,...ik->...jk" if constant.ndim == 2 else "i,...ik->...k"
        return op.with_constant("einsum", constant, True, subscripts=subscripts)
    op.require_samples_apart(op.rank > 1)
    kernel = constant.reshape(len(constant), -1)
    product = op.make(layers.Dense, op.x, [kernel], units=kernel.shape[1], use_bias=False)
    if constant.ndim == 1:
        return op.traced("squeeze", product, axis=-1)
    return product


@_translates("conv", "depthwise_conv")
def _convolution(op: Op) -> Tensor:
    options = op.options
    kernel = np.array(options.pop("kernel"))
    *taps, inputs, outputs = kernel.shape
    if op.function == "conv":
        channel_axis = 1 if options["data_format"] == "channels_first" else -1
        layer_class = getattr(layers, f"Conv{len(taps)}D")
        options.update(filters=outputs, groups=op.x.shape[channel_axis] // inputs)
    else:
        layer_class = getattr(layers, f"DepthwiseConv{len(taps)}D")
        options.update(depth_multiplier=outputs)
    return op.make(layer_class, op.x, [kernel], kernel_size=taps, use_bias=False, **options)


@_translates("max_pool", "average_pool")
def _pooling(op: Op) -> Tensor:
    kind = "Max" if op.function == "max_pool" else "Average"
    return op.make(getattr(layers, f"{kind}Pooling{op.rank - 2}D"), op.x, **op.options)


@_translates("space_to_depth", "depth_to_space")
def _blocks(op: Op) -> Tensor:
    op.require_samples_apart(op.rank == 4)
    return op.traced(op.function, op.x, **op.options)


@_translates("resize")
def _resize(op: Op) -> Tensor:
    op.require_samples_apart(op.rank == 4)
    options = op.options
    height, width = options.pop("size")
    return op.make(layers.Resizing, op.x, height=height, width=width, **options)
