"""Rules for activations: as layers, as traced ops, and as another layer's `activation`."""

import math

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification.local.steps import Step, lengths, smooth
from keras_lipconv.certification.local.steps.lengths import Lengths
from keras_lipconv.certification.local.steps.piecewise import Piecewise, clamp
from keras_lipconv.certification.local.steps.smooth import Smooth
from keras_lipconv.certification.rounding_sums import FUNCTION_UNITS, steps
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import MIXES_SAMPLES, LastFunction, Role, Rule
from keras_lipconv.certification.rules.broadcasting import copies
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.declared import DeclaredRule
from keras_lipconv.certification.rules.lookup import covers, covers_ops
from keras_lipconv.certification.rules.moving import IdentityRule
from keras_lipconv.layers.activations.pair_norm import FLOOR
from keras_lipconv.ops.norms import ROUNDED
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape, Tensor

# The steepest slope of each function, rounded up.
SLOPES = {
    "celu": 1.0,
    "elu": 1.0,
    "hard_tanh": 1.0,
    "leaky_relu": 1.0,
    "linear": 1.0,
    "log_sigmoid": 1.0,
    "relu": 1.0,
    "relu6": 1.0,
    "soft_shrink": 1.0,
    "softplus": 1.0,
    "softsign": 1.0,
    "sparse_plus": 1.0,
    "squareplus": 1.0,
    "tanh": 1.0,
    "tanh_shrink": 1.0,
    "gelu": 1.129,
    "hard_sigmoid": 0.1666667,
    "hard_silu": 1.5,
    "mish": 1.0885,
    "selu": 1.7581,
    "sigmoid": 0.25,
    "silu": 1.0999,
    "softmax": 0.5,
}
# The least slope of each function that works value by value, rounded down.
LEAST_SLOPES = {
    **dict.fromkeys(("celu", "elu", "hard_sigmoid", "hard_tanh", "log_sigmoid", "relu"), 0.0),
    **dict.fromkeys(("relu6", "selu", "sigmoid", "soft_shrink", "softplus", "softsign"), 0.0),
    **dict.fromkeys(("sparse_plus", "squareplus", "tanh", "tanh_shrink"), 0.0),
    "gelu": -0.129,
    "hard_silu": -0.5,
    "leaky_relu": 0.1999999,
    "mish": -0.1126,
    "silu": -0.0999,
}
_BY_FUNCTION = {getattr(keras.activations, name): slope for name, slope in SLOPES.items()}
_LEAST = {getattr(keras.activations, name): slope for name, slope in LEAST_SLOPES.items()}
_CURVES = {getattr(keras.activations, name): curve for name, curve in smooth.CURVES.items()}
_PIECEWISE = {
    keras.activations.hard_sigmoid: Piecewise([-3.0, 3.0], [0.0, 1 / 6, 0.0], at_zero=0.5),
    keras.activations.hard_tanh: clamp(-1.0, 1.0),
    keras.activations.leaky_relu: clamp(0.0, math.inf, below=0.2),
    keras.activations.relu: clamp(0.0, math.inf),
    keras.activations.relu6: clamp(0.0, 6.0),
    keras.activations.soft_shrink: Piecewise([-0.5, 0.5], [1.0, 0.0, 1.0]),
}
_SOFTMAXES = (keras.activations.softmax, keras.activations.log_softmax)
_EXACT = (
    keras.activations.linear,
    keras.activations.relu,
    keras.activations.relu6,
    keras.activations.hard_tanh,
)


class AppliedActivation:
    """The `activation` of a rule's layer, on an output of this shape.

    Attributes:
        function: From `keras.activations`.
        slope: Its Lipschitz bound.
        least_slope: A lower bound on its slope, if it bends each value alone.
    """

    def __init__(self, rule: Rule, output_shape: Shape):
        self._rule = rule
        self._shape = output_shape
        self.function = rule.activation
        self.slope = self._slope()
        self.least_slope = _LEAST.get(self.function)

    def _slope(self) -> float:
        if self.function in _SOFTMAXES and len(self._shape) < 2:
            raise self._rule.refusal(MIXES_SAMPLES)
        if self.function in _BY_FUNCTION:
            return _BY_FUNCTION[self.function]
        if self.function is keras.activations.log_softmax and self._shape[-1]:
            return math.sqrt(self._shape[-1])
        name = getattr(self.function, "__name__", self.function)
        raise self._rule.refusal(
            f"no rule covers its activation {name!r}. Use one from `keras.activations` that is "
            "Lipschitz, or put it in your own layer and call `keras_lipconv.register_bound`."
        )

    def local_steps(self) -> list[Step] | None:
        """Return the function as steps, or `None` if only its slope is known."""
        if self.function is keras.activations.linear:
            return []
        if self.function in _PIECEWISE:
            return [_PIECEWISE[self.function]]
        if self.function in _CURVES:
            return [Smooth(_CURVES[self.function], _LEAST[self.function], self.slope)]
        return None

    def rounding(self, site: Site, before: Cost) -> Cost:
        """Return the cost of the whole layer, from that of what comes before the activation."""
        if self.function in _EXACT:
            return before
        if self.function in _SOFTMAXES:
            alone = costs.softmax(site, self._shape[-1])
        else:
            alone = costs.function(site, self.slope)
        bias = site.spread(self._rule.bias)
        return Cost(
            self.slope * before.slope + alone.slope * site.bound,
            self.slope * before.constant + alone.slope * bias + alone.constant,
        )


@covers(layers.Activation)
class ActivationLayerRule(IdentityRule):
    """Nothing, and then an activation."""

    def last_function(self) -> LastFunction:
        return LastFunction(self.activation, is_whole_layer=True)


@covers(layers.ReLU, layers.LeakyReLU)
class ReLURule(Rule):
    """A slope of 1 above zero, and `negative_slope` below."""

    def bound(self) -> float:
        if getattr(self.layer, "threshold", 0) != 0:
            raise self.refusal("with a threshold it jumps, so it is not Lipschitz.")
        return max(1.0, abs(self.layer.negative_slope) * ROUNDED)

    def least_slope(self) -> float:
        above_zero = 1.0 if getattr(self.layer, "max_value", None) is None else 0.0
        below_zero = self.layer.negative_slope
        return min(above_zero, below_zero / ROUNDED, below_zero * ROUNDED)

    def rounding(self, site: Site) -> Cost:
        return costs.roundings(site, 3)

    def local_steps(self) -> list[Step]:
        most = getattr(self.layer, "max_value", None)
        return [clamp(0.0, math.inf if most is None else most, self.layer.negative_slope)]


@covers(layers.PReLU)
class PReLURule(Rule):
    """A slope of 1 above zero, and `alpha` below, which may broadcast the input."""

    def bound(self) -> float:
        alpha = to_float64(self.layer.alpha)
        return max(1.0, np.abs(alpha).max()) * math.sqrt(copies(self.shape, alpha))

    def least_slope(self) -> float | None:
        alpha = to_float64(self.layer.alpha)
        if copies(self.shape, alpha) != 1:
            return None
        return min(1.0, float(alpha.min()))

    def rounding(self, site: Site) -> Cost:
        return costs.roundings(site, 3)

    def local_steps(self) -> list[Step] | None:
        alpha = _for_each_value(self, self.layer.alpha)
        if alpha is None:
            return None
        return [Piecewise([0.0], [alpha, 1.0])]


@covers(layers.ELU)
class ELURule(PReLURule):
    """Below zero, its slope is at most `alpha`."""

    def least_slope(self) -> float:
        return min(0.0, self.layer.alpha * ROUNDED)

    def rounding(self, site: Site) -> Cost:
        return costs.function(site, site.bound)

    def local_steps(self) -> list[Step]:
        alpha = float(self.layer.alpha)
        return [Smooth(smooth.elu(alpha), min(alpha, 0.0), max(alpha, 1.0))]


def _for_each_value(rule: Rule, constant: Tensor) -> np.ndarray | None:
    """Return a constant as a flat row, unless it broadcasts the layer's input."""
    values = to_float64(constant)
    if copies(rule.shape, values) != 1:
        return None
    return np.broadcast_to(values, (1, *rule.shape[1:])).ravel()


@covers(layers.Softmax)
class SoftmaxRule(Rule):
    """A softmax along any axes of a sample."""

    def bound(self) -> float:
        self.require_sample_axes(self.layer.axis)
        return SLOPES["softmax"]

    def rounding(self, site: Site) -> Cost:
        count = math.prod(self.shape[axis] for axis in np.ravel(self.layer.axis))
        return costs.softmax(site, count)

    def last_function(self) -> LastFunction:
        axes = tuple(np.ravel(self.layer.axis))
        return LastFunction(keras.activations.softmax, axes, is_whole_layer=True)


@covers(own.MaxMin)
class MaxMinRule(DeclaredRule):
    """A fold of each pair of channels across the line on which they are equal."""

    def angles(self) -> np.ndarray:
        return np.full(self.shape[self.layer.axis] // 2, math.pi / 2)

    def local_steps(self) -> list[Step]:
        return lengths.fold(self.angles(), self.layer.axis, self.shape)


@covers(own.Householder)
class HouseholderRule(MaxMinRule):
    """The same fold across learnt lines."""

    def angles(self) -> np.ndarray:
        return to_float64(self.layer.angles)


@covers(own.GroupSort)
class GroupSortRule(DeclaredRule):
    """Runs of channels, sorted."""

    def local_steps(self) -> list[Step]:
        size = self.layer.group_size or self.shape[self.layer.axis]
        return lengths.sort_along(self.layer.axis, self.shape, size)


@covers(own.PairNorm)
class PairNormRule(DeclaredRule):
    """The length of each pair of channels."""

    def rounding(self, site: Site) -> Cost:
        # Each length errs in proportion to itself, and a floor under the root lifts it by 1e-6.
        return Cost(FUNCTION_UNITS, FUNCTION_UNITS * 1e-6 * math.sqrt(site.size))

    def local_steps(self) -> list[Step]:
        places = lengths.values_after(self.layer.axis, self.shape)
        pairs = (self.shape[self.layer.axis] - self.layer.keep) // 2
        return [Lengths(2, pairs * places, self.layer.keep * places, FLOOR)]


@covers(own.RadialReLU)
class RadialReLURule(DeclaredRule):
    """The distance to a ball. Like a logit it is decided at 0, above which the input is outside."""

    role = Role.MAKES_LOGITS

    def rounding(self, site: Site) -> Cost:
        units = steps(self.shape[self.layer.axis] + 4)
        return Cost(units, units * site.spread(np.array(self.layer.radius)))

    def local_steps(self) -> list[Step]:
        places = lengths.values_after(self.layer.axis, self.shape)
        beyond = Piecewise([self.layer.radius], [0.0, 1.0])
        return [Lengths(self.shape[self.layer.axis], places), beyond]


@covers(own.LogCompression)
class LogCompressionRule(DeclaredRule):
    """A logarithm of each value, whose slope falls from 1 at zero."""

    def least_slope(self) -> float:
        return 0.0

    def rounding(self, site: Site) -> Cost:
        # The sum 1 + |x| / knee is rounded first, and the knee then scales that error.
        cost = costs.function(site, site.bound)
        return Cost(cost.slope + steps(4), cost.constant * max(self.layer.knee, 1))

    def local_steps(self) -> list[Step]:
        return [Smooth(smooth.log_compression(self.layer.knee), 0.0, 1.0)]


class ExactOpRule(Rule):
    """An op of slope at most 1 whose outputs are inputs or constants, up to their signs."""

    def bound(self) -> float:
        return 1.0

    def rounding(self, site: Site) -> Cost:
        return costs.EXACT


@covers_ops("absolute")
class AbsoluteOpRule(ExactOpRule):
    def local_steps(self) -> list[Step]:
        return [Lengths(1, math.prod(self.shape[1:]))]


@covers_ops("clip")
class ClipOpRule(ExactOpRule):
    def local_steps(self) -> list[Step] | None:
        options = self.layer.options
        # The op takes its limits as they are rounded.
        limits = np.array([options["x_min"], options["x_max"]], self.layer.compute_dtype)
        low, high = limits.tolist()
        if low > high:
            return None
        return [clamp(low, high)]


@covers_ops("sort")
class SortOpRule(ExactOpRule):
    def local_steps(self) -> list[Step]:
        axis = self.layer.options["axis"]
        return lengths.sort_along(axis, self.shape, self.shape[axis])


@covers_ops("maximum", "minimum", constant=True)
class ClampOpRule(ExactOpRule):
    """The larger or the smaller of each value and a constant, which may broadcast the input."""

    def bound(self) -> float:
        return math.sqrt(copies(self.shape, to_float64(self.layer.constant)))

    def local_steps(self) -> list[Step] | None:
        limits = _for_each_value(self, self.layer.constant)
        if limits is None:
            return None
        if self.layer.function == "maximum":
            return [clamp(limits, math.inf)]
        return [clamp(-math.inf, limits)]


@covers_ops("zeros_like")
class ZerosOpRule(ExactOpRule):
    """An output that no input moves."""

    def bound(self) -> float:
        return 0.0


class FunctionOpRule(Rule):
    """A library function of each value, whose slope is at most 1 for any options."""

    def bound(self) -> float:
        return 1.0

    def rounding(self, site: Site) -> Cost:
        cost = costs.function(site, site.bound)
        largest_option = max(map(abs, self.layer.options.values()), default=0)
        return Cost(cost.slope, cost.constant * max(largest_option, 1))


@covers_ops("sin", "cos")
class WaveOpRule(FunctionOpRule):
    def local_steps(self) -> list[Step]:
        curve = smooth.SINE if self.layer.function == "sin" else smooth.COSINE
        return [Smooth(curve, -1.0, 1.0)]


@covers_ops("celu")
class CeluOpRule(FunctionOpRule):
    def local_steps(self) -> list[Step]:
        return [Smooth(smooth.celu(self.layer.options["alpha"]), 0.0, 1.0)]


@covers_ops("squareplus")
class SquareplusOpRule(FunctionOpRule):
    def local_steps(self) -> list[Step]:
        return [Smooth(smooth.squareplus(self.layer.options["b"]), 0.0, 1.0)]


@covers_ops("soft_shrink")
class SoftShrinkOpRule(FunctionOpRule):
    def local_steps(self) -> list[Step]:
        threshold = self.layer.options["threshold"]
        return [Piecewise([-threshold, threshold], [1.0, 0.0, 1.0])]


@covers_ops("gelu")
class GeluOpRule(FunctionOpRule):
    """GELU, exact or approximate."""

    def bound(self) -> float:
        return SLOPES["gelu"]

    def local_steps(self) -> list[Step]:
        curve = smooth.TANH_GELU if self.layer.options["approximate"] else smooth.CURVES["gelu"]
        return [Smooth(curve, LEAST_SLOPES["gelu"], SLOPES["gelu"])]
