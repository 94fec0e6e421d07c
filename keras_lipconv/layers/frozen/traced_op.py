"""The layer that stands for a function of `keras.ops` in an inference model."""

import json
from collections.abc import Sequence
from typing import Any

from keras import ops, tree

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
ELEMENTWISE = (
    "absolute",
    "negative",
    "sin",
    "cos",
    "clip",
    "cast",
    "zeros_like",
    "celu",
    "gelu",
    "soft_shrink",
    "squareplus",
)
# These only move, drop or copy values.
MOVES = (
    "get_item",
    "take",
    "flip",
    "roll",
    "tile",
    "repeat",
    "pad",
    "transpose",
    "swapaxes",
    "moveaxis",
    "squeeze",
    "expand_dims",
    "space_to_depth",
    "depth_to_space",
)
ALONG_AXES = ("sum", "mean", "max", "min", "norm", "logsumexp", "sort", "log_softmax")
FUNCTIONS = (*ARITHMETIC, *ELEMENTWISE, *MOVES, *ALONG_AXES, "stack", "einsum")


@register
class TracedOp(VersionedLayer):
    """One function of `keras.ops`, with any constant operand as the weight `constant`.

    `to_inference_model` makes this layer from a bare op such as `x / 255`, where Keras has no
    layer that does the same.

    Args:
        function: The function's name.
        options: Its other arguments. In a `key`, a slice is `[start, stop, step]`.
        constant_shape: The shape of the constant operand, if there is one.
        constant_first: Whether that operand comes before the input.

    Example:
        >>> import keras
        >>> TracedOp("mean", {"axis": 1})(keras.Input((4, 6))).shape
        (None, 6)
    """

    rounding = "local"

    def __init__(
        self,
        function: str,
        options: Config | None = None,
        constant_shape: Sequence[int] | None = None,
        constant_first: bool = False,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.function = arguments.choice("function", function, FUNCTIONS)
        self._options = json.dumps(options or {})  # As text, which Keras does not wrap to track.
        self.constant_first = bool(constant_first)
        self.constant = None
        if constant_shape is not None:
            self.constant = self.add_weight(tuple(constant_shape), "zeros", name="constant")

    @property
    def options(self) -> Config:
        """The function's arguments besides its operands."""
        return json.loads(self._options)

    def call(self, inputs: Tensor | list[Tensor]) -> Tensor:
        options = self.options
        operands = tree.flatten(inputs)
        if self.constant is not None:
            place = 0 if self.constant_first else 1
            operands.insert(place, ops.convert_to_tensor(self.constant))
        if self.function == "get_item":
            return operands[0][_key(options["key"])]
        if self.function == "cast":
            return ops.cast(operands[0], self.compute_dtype)
        if self.function == "einsum":
            return ops.einsum(options["subscripts"], *operands)
        if self.function == "stack":
            return ops.stack(operands, **options)
        if self.function == "take":
            options["indices"] = ops.convert_to_tensor(options["indices"], "int32")
        for name, value in options.items():
            if isinstance(value, list):
                options[name] = tuple(value)
        return getattr(ops, self.function)(*operands, **options)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "function": self.function,
            "options": self.options,
            "constant_shape": None if self.constant is None else tuple(self.constant.shape),
            "constant_first": self.constant_first,
        }


def _key(entries: list[int | list[int | None] | None]) -> tuple[int | slice | None, ...]:
    """Return the index that is stored as these entries."""
    return tuple(slice(*entry) if isinstance(entry, list) else entry for entry in entries)
