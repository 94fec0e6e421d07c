"""Which symbolic tensors really hold integers.

Keras says that a layer's symbolic output is float also where its real one is not.
"""

from keras_lipconv import graph
from keras_lipconv.layers.frozen import traced_op
from keras_lipconv.utils.aliases import Nested, Tensor

# Layers that turn integers into floats, besides those with weights.
MAKE_FLOATS = ("Rescaling", "Normalization", "CenterCrop")
# The names of layers that only move integers start with one of these.
MOVING_LAYERS = (
    "Augmentation",
    "Concatenate",
    "Cropping",
    "DataInfo",
    "Dropout",
    "Flatten",
    "GlobalMaxPooling",
    "Identity",
    "MaxPooling",
    "Permute",
    "RepeatVector",
    "Reshape",
    "ZeroPadding",
)
MOVING_OPS = (*traced_op.MOVES, "reshape", "slice", "split", "unstack")


class Integers:
    """The real dtypes of those tensors of a new model that are not floats."""

    def __init__(self, inputs: list[Tensor]):
        # Each tensor is kept too, so that its id stays its own.
        self._marks: dict[int, tuple[Tensor, str]] = {}
        self.mark_as_declared(inputs)

    def dtype_in(self, tensors: Nested) -> str | None:
        """Return the dtype of the first of these tensors that holds integers, if any does."""
        for tensor in graph.symbolic_in(tensors):
            if id(tensor) in self._marks:
                return self._marks[id(tensor)][1]
        return None

    def mark(self, tensors: Nested, dtype: str | None) -> Nested:
        """Note that these tensors hold this dtype, if one is given, and return them."""
        if dtype is not None:
            for tensor in graph.symbolic_in(tensors):
                self._marks[id(tensor)] = (tensor, dtype)
        return tensors

    def mark_as_declared(self, tensors: Nested) -> None:
        """Note the dtypes of tensors that state them truly: inputs, and the outputs of bare ops."""
        for tensor in graph.symbolic_in(tensors):
            if "float" not in tensor.dtype:
                self.mark(tensor, tensor.dtype)
