"""`Rule`: all that certification knows of one kind of layer or op."""

import abc
import enum
import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import keras
import ml_dtypes
import numpy as np

from keras_lipconv.certification.linear import Affine, Linear
from keras_lipconv.certification.local.operators import Operator
from keras_lipconv.certification.local.steps import Step
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.utils.aliases import Shape, Tensor
from keras_lipconv.utils.errors import NoBoundError, refuse

# One number bounds a layer as a function of all its inputs together; a tuple, of each alone.
Bound: TypeAlias = float | tuple[float, ...]
# The shape of a layer's input, with the batch axis. A list, if the layer is given a list.
InputShape: TypeAlias = Shape | list[Shape]
Activation: TypeAlias = Callable[[Tensor], Tensor]

NEEDS_SIZE = "it needs a known input size. Pass `input_shape`."
MIXES_SAMPLES = "it mixes the samples of a batch."


class Role(enum.Enum):
    """What a layer does to logits, which decides how a model's outputs are read."""

    UNCHANGED = "its output is its input"
    RESHAPES = "it gives the same values, in the same order, in another shape"
    REARRANGES = "it gives the same values in another order or dtype"
    KEEPS_LOGITS = "it is linear or picks values, so its output is a logit if its input is"
    MAKES_LOGITS = "its output is a logit, whatever its input is"
    BENDS = "its output need not be a logit"


class LastFunction(NamedTuple):
    """The function in which a layer ends, where a copy of the model could do without it.

    Attributes:
        function: From `keras.activations`.
        axes: Those that it works along, if it is a softmax.
        is_whole_layer: Whether the layer does nothing else.
    """

    function: Activation
    axes: tuple[int, ...] = (-1,)
    is_whole_layer: bool = False


class Rule(abc.ABC):
    """One kind of layer or traced op, applied to inputs of given shapes.

    A subclass defines `bound` and `rounding`, and is entered in the table by `lookup.covers`. The
    other defaults are always true, and overriding them gives larger radii or reads more models.

    The methods describe the layer without its `activation`, which `Node` adds. A rule computes
    nothing until it is asked, so even a layer without a bound has one, to tell its role.

    Attributes:
        layer: The layer.
        input_shape: The shape of its input, or a list of shapes.
        shapes: The shape of each input.
        shape: The first of those.
        extreme: Set if the output is the maximum or the minimum of the inputs.
        prepares_columns: Whether it is made to bring raw columns of any size to one scale.
    """

    extreme: ClassVar[Literal["maximum", "minimum"] | None] = None
    prepares_columns: ClassVar[bool] = False

    def __init__(self, layer: keras.Layer, input_shape: InputShape):
        self.layer = layer
        self.input_shape = input_shape
        self.shapes = input_shape if isinstance(input_shape, list) else [input_shape]
        self.shape = self.shapes[0]

    # Bounds.

    def check(self) -> None:
        """Raise `NoBoundError` for whatever can be told without computing a norm."""
        if self.layer.quantization_mode is not None:
            raise self.refusal("it is quantised, and rounding is not Lipschitz.")

    @abc.abstractmethod
    def bound(self) -> float | Sequence[float]:
        """Bound the L2 Lipschitz constant: for all inputs together, or for each alone."""

    def linear(self) -> Linear | None:
        """Return what the layer does apart from adding a constant, if that fits `Linear`."""
        return None

    def affine(self) -> Affine | None:
        """Return the a and b of a layer that computes a * x + b, value by value."""
        return None

    def operator(self) -> Operator | None:
        """Return what a linear layer of one input does apart from adding a constant, in NumPy."""
        return None

    def least_slope(self) -> float | None:
        """For a function of each value alone, bound its slope from below, as `bound` does above."""
        return None

    def local_steps(self) -> list[Step] | None:
        """Return a layer that has no `operator` as steps in a row, for the local method."""
        return None

    def copy_counts(self) -> np.ndarray | None:
        """For a layer that picks values, return how often each value of a sample is picked."""
        return None

    @property
    def activation(self) -> Activation:
        """The function that the layer applies after all that this rule describes."""
        return getattr(self.layer, "activation", keras.activations.linear)

    # Rounding.

    @abc.abstractmethod
    def rounding(self, site: Site) -> Cost:
        """Bound the error of the layer's own arithmetic, in multiples of `unit`."""

    def unit(self, dtype: str) -> float:
        """Return the relative error of one rounding, for an output of this dtype."""
        return unit_of(dtype)

    @property
    def bias(self) -> Tensor | None:
        """What the layer adds last before its activation, if anything."""
        return getattr(self.layer, "bias", None)

    # Reading a model's outputs.

    @property
    def role(self) -> Role:
        """What the layer does to logits, without its activation."""
        return Role.BENDS

    def role_with_activation(self) -> Role:
        """Return what the whole layer does to logits."""
        if self.activation is keras.activations.linear:
            return self.role
        return Role.BENDS

    def last_function(self) -> LastFunction | None:
        """Return the function in which the layer ends, if it can be left out."""
        return None

    def class_vectors(self) -> np.ndarray | None:
        """Return the (classes, features) weights, if the layer can be a linear head."""
        return None

    def inner_model(self) -> keras.Model | None:
        """Return the model that the layer applies to parts of its input, if any."""
        return None

    # Plots.

    def sample_matrices(self) -> list[np.ndarray]:
        """Return matrices whose singular values are a sample of the layer's."""
        return []

    # For subclasses.

    def refusal(self, reason: str) -> NoBoundError:
        """Return the error that names the layer and says why it has no bound."""
        return refuse(self.layer, reason)

    def spatial_sizes(self) -> Shape:
        """Return the input's sizes between the batch axis and the channels."""
        if self.layer.data_format == "channels_last":
            return self.shape[1:-1]
        return self.shape[2:]

    def channel_axis(self) -> int:
        """Return the input's axis of channels, counted from the batch axis."""
        if self.layer.data_format == "channels_last":
            return len(self.shape) - 1
        return 1

    def require_sample_axes(self, axes: int | Sequence[int] | None) -> None:
        """Refuse the layer if these axes include the batch axis."""
        if axes is None or any(axis % len(self.shape) == 0 for axis in np.ravel(axes)):
            raise self.refusal(MIXES_SAMPLES)


class WeightsRule(Rule):
    """A linear map with weights, then a bias and any activation: what a classifier can end in."""

    role = Role.MAKES_LOGITS

    def last_function(self) -> LastFunction | None:
        if self.layer.quantization_mode:
            return None
        return LastFunction(self.activation)


@functools.cache
def unit_of(dtype: str) -> float:
    """Return the most by which one rounding to this dtype changes a value of size 1."""
    if "float" not in dtype:
        return 0.0
    return float(ml_dtypes.finfo(dtype).eps) / 2
