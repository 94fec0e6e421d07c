"""What one layer's own rounding can add to its output: a small rule for each kind of layer.

The rules hold for every input. They take library functions such as tanh to be accurate to
`FUNCTION_UNITS`.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification import linear
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.einsum import einsum_matrices
from keras_lipconv.certification.op_rules import terms
from keras_lipconv.certification.registry import is_users
from keras_lipconv.certification.rounding_sums import (
    FLOAT32_UNIT,
    Product,
    convolution,
    in_a_row,
    matrix_product,
    steps,
)
from keras_lipconv.certification.shape_rules import ONLY_SELECT, RESAMPLING
from keras_lipconv.layers.frozen import traced_op
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape, Tensor

# Units allowed for a library's exp, tanh and the like, of the argument's size plus 1.
FUNCTION_UNITS = 16

_EXACT_ACTIVATIONS = (
    keras.activations.linear,
    keras.activations.relu,
    keras.activations.relu6,
    keras.activations.hard_tanh,
)
_EXACT_OPS = (
    *traced_op.MOVES,
    *("stack", "sort", "max", "min", "maximum", "minimum"),
    *("absolute", "negative", "clip", "zeros_like"),
)


class Cost(NamedTuple):
    """An error whose L2 norm is at most `slope * |input| + constant` units of rounding."""

    slope: float
    constant: float


@dataclasses.dataclass(frozen=True)
class Site:
    """A layer where it stands in a model.

    Attributes:
        layer: The layer.
        shape: Its first input's shape.
        inputs: How many inputs it has.
        size: The number of values in one sample of its output.
        bound: Its largest bound for any one input.
        worst_case: Whether each output of a matrix product may be summed in an order of its own.
    """

    layer: keras.Layer
    shape: Shape
    inputs: int
    size: int
    bound: float
    worst_case: bool

    def spread(self, values: Tensor | None) -> float:
        """Return the norm of a constant once it is broadcast to the output."""
        if values is None:
            return 0.0
        return math.sqrt(np.mean(to_float64(values) ** 2) * self.size)

    @property
    def bias_norm(self) -> float:
        """The norm of the layer's bias over the whole output, or 0 if it has none."""
        return self.spread(getattr(self.layer, "bias", None))


def cost(site: Site) -> Cost:
    """Return the cost of a layer with its activation."""
    layer = site.layer
    if is_users(type(layer)):
        # A subclass does not inherit the word of a layer whose `call` it may have replaced.
        return _declared(site, vars(type(layer)).get("rounding", "sums"))
    if not hasattr(layer, "activation"):
        return _before_activation(site)
    slope = activation_bound(layer, site.shape)
    before = _before_activation(dataclasses.replace(site, bound=site.bound / slope))
    if layer.activation in _EXACT_ACTIVATIONS:
        return before
    if layer.activation in (keras.activations.softmax, keras.activations.log_softmax):
        activation = _softmax(site, layer.compute_output_shape(site.shape)[-1])
    else:
        activation = _function(site, slope)
    return Cost(
        slope * before.slope + activation.slope * site.bound / slope,
        slope * before.constant + activation.slope * site.bias_norm + activation.constant,
    )


def _before_activation(site: Site) -> Cost:
    layer = site.layer
    if type(layer) in _RULES:
        return _RULES[type(layer)](site)
    if hasattr(layer, "rounding"):
        return _declared(site, layer.rounding)
    if "Pooling" in type(layer).__name__:
        return _pooling(site)
    if site.inputs > 1:
        return _merge(site)
    return _function(site, site.bound)


def _declared(site: Site, rounding: str) -> Cost:
    """For a layer that only says what kind of arithmetic it does. See `VersionedLayer`."""
    if rounding == "exact":
        return _exact(site)
    if rounding != "local":
        return _unseen_sums(site)
    if "Pooling" in type(site.layer).__name__ and not is_users(type(site.layer)):
        return _pooling(site)
    return _function(site, site.bound)


def _exact(site: Site) -> Cost:
    return Cost(0.0, 0.0)


def _function(site: Site, slope: float) -> Cost:
    units = FUNCTION_UNITS * max(slope, 1)
    return Cost(units, units * math.sqrt(site.size))


def _unseen_sums(site: Site) -> Cost:
    """For sums that cannot be seen, each of which is taken to span the input."""
    units = FUNCTION_UNITS + steps(math.prod(site.shape[1:]))
    arrays = [weight for weight in site.layer.weights if weight.shape and math.prod(weight.shape)]
    weights = sum(site.spread(array) for array in arrays)
    return Cost(units * site.bound, units * weights + FUNCTION_UNITS * math.sqrt(site.size))


def _with_bias(site: Site, product: Product) -> Cost:
    return Cost(product.units, product.bias_units * site.bias_norm)


def _dense(site: Site) -> Cost:
    kernel = to_float64(site.layer.kernel)
    return _with_bias(site, matrix_product(kernel, site.worst_case, site.bound))


def _einsum(site: Site) -> Cost:
    matrices, summed = einsum_matrices(site.layer, site.shape)
    kernel = np.tile(matrices, (1, summed, 1))
    return _with_bias(site, matrix_product(kernel, site.worst_case, site.bound))


def _overlap(layer: keras.Layer) -> int:
    """Return the most windows of a convolution that hold one input value."""
    if type(layer) in linear.TRANSPOSED or layer.padding == "circular":
        return math.prod(layer.kernel_size)
    if max(layer.dilation_rate) > 1:
        return math.prod(layer.kernel_size)
    pairs = zip(layer.kernel_size, layer.strides, strict=True)
    return math.prod(math.ceil(side / stride) for side, stride in pairs)


def _convolution(site: Site) -> Cost:
    kernel, groups = linear.kernel_of(site.layer)
    product = convolution(kernel, site.bound, site.worst_case, groups, _overlap(site.layer))
    return _with_bias(site, product)


def _separable(site: Site) -> Cost:
    layer = site.layer
    depthwise = to_float64(layer.depthwise_kernel)
    groups = depthwise.shape[-2]
    kernel = depthwise.reshape(*depthwise.shape[:-2], 1, -1)
    norm = linear.kernel_norm(layer, site.shape, kernel, groups)
    first = convolution(kernel, norm, site.worst_case, groups, _overlap(layer))
    second = matrix_product(to_float64(layer.pointwise_kernel), site.worst_case)
    return _with_bias(site, in_a_row([first, second]))


def _side_by_side(factor: np.ndarray) -> np.ndarray:
    """Turn (*taps, channels, rank) into (channels, taps * rank)."""
    return np.moveaxis(factor, -2, 0).reshape(factor.shape[-2], -1)


def _factored(site: Site) -> Cost:
    left, right = linear.factors_of(site.layer)
    first = matrix_product(_side_by_side(left), site.worst_case)
    second = matrix_product(_side_by_side(right).T, site.worst_case)
    return _with_bias(site, in_a_row([first, second]))


def _banded(site: Site) -> Cost:
    """For a Fourier transform, a matrix for each band, and the transform back."""
    bands = np.array(site.layer.applied_matrices())
    if np.iscomplexobj(bands):
        bands = np.block([[bands.real, bands.imag], [-bands.imag, bands.real]])
    stages = site.layer.stages()
    there = [matrix_product(stage.swapaxes(-1, -2), site.worst_case, 1.0) for stage in stages]
    mixed = matrix_product(bands, site.worst_case, site.bound)
    back = [matrix_product(stage, site.worst_case, 1.0) for stage in reversed(stages)]
    product = in_a_row([*there, mixed, *back])
    if not stages:
        return _with_bias(site, product)
    # The values are rearranged after the last product, so the bias takes an addition of its own.
    return Cost(product.units + product.norm + FLOAT32_UNIT * product.units, site.bias_norm)


def _sll(site: Site) -> Cost:
    """For x - 2 V' relu(V x + b): two products, and the subtraction."""
    layer = site.layer
    kernel = to_float64(layer.kernel)
    norm = layer.kernel_norm(site.shape)
    there = convolution(kernel, norm, site.worst_case)
    back = convolution(kernel.swapaxes(-1, -2), norm, site.worst_case)
    bias = 0.0
    if layer.use_bias:
        places = site.size / kernel.shape[-2]
        bias = float(np.linalg.norm(to_float64(layer.bias))) * math.sqrt(places)
    # Per unit of the hidden tensor's norm, and of its error.
    after = 2 * back.units + 4 * norm
    carried = 2 * (norm + FLOAT32_UNIT * (back.units + 2 * norm))
    return Cost(
        after * norm + carried * there.units + steps(1),
        (after + carried * there.bias_units) * bias,
    )


def _soc(site: Site) -> Cost:
    layer = site.layer
    norm = layer.skew_norm(site.shape)
    units = convolution(to_float64(layer.skew_kernel), norm, site.worst_case).units + 3 * norm
    # Term k holds k convolutions and 2k roundings, and is at most norm^k / k!.
    growth = math.exp(min(norm + FLOAT32_UNIT * units, 700))
    return Cost((units + steps(layer.terms + 1)) * growth, site.bias_norm)


def _affine(site: Site, roundings: int) -> Cost:
    """For a * x + b, value by value."""
    affine = linear.scale_and_shift(site.layer, site.shape)
    assert affine is not None
    _, shift = affine
    return Cost(steps(roundings) * site.bound, steps(roundings) * site.spread(shift))


def _rescaling(site: Site) -> Cost:
    return _affine(site, 4)


def _normalization(site: Site) -> Cost:
    return _affine(site, FUNCTION_UNITS)


def _batch_centering(site: Site) -> Cost:
    return Cost(steps(2), steps(3) * (site.bias_norm + site.spread(site.layer.moving_mean)))


def _radial_relu(site: Site) -> Cost:
    units = steps(site.shape[site.layer.axis] + 4)
    return Cost(units, units * site.spread(np.array(site.layer.radius)))


def _pair_norm(site: Site) -> Cost:
    # Each length errs in proportion to itself, and a floor under the root lifts it by 1e-6.
    return Cost(FUNCTION_UNITS, FUNCTION_UNITS * 1e-6 * math.sqrt(site.size))


def _softmax(site: Site, count: int) -> Cost:
    # Subtracting the largest value rounds each by the size of both, which then meet `count` times.
    units = steps(count) + FUNCTION_UNITS * math.log(4 * count)
    return Cost(4 * math.sqrt(count), units * math.sqrt(site.size))


def _softmax_layer(site: Site) -> Cost:
    return _softmax(site, math.prod(site.shape[axis] for axis in np.ravel(site.layer.axis)))


def _resampling(site: Site) -> Cost:
    layer = site.layer
    if getattr(layer, "interpolation", "bilinear") == "nearest":
        return _exact(site)
    # Its weights come from float32 coordinates, which err in proportion to the side.
    coordinates = FUNCTION_UNITS * (sum(linear.spatial_sizes(layer, site.shape)) + 4)
    sums = steps(math.prod(site.shape[1:]) // site.size)
    fill = np.array(getattr(layer, "fill_value", 0.0))
    return Cost((coordinates + sums) * site.bound, site.spread(fill))


def _pooling(site: Site) -> Cost:
    window = getattr(site.layer, "pool_size", None) or linear.spatial_sizes(site.layer, site.shape)
    return Cost(steps(math.prod(window) + 2) * site.bound, 0.0)


def _merge(site: Site) -> Cost:
    """For a rounding or two for each input, in proportion to its size."""
    return Cost(steps(site.inputs + 2) * site.bound, 0.0)


def _convex_residual(site: Site) -> Cost:
    return Cost(_merge(site).slope + FUNCTION_UNITS, 0.0)


def _traced_op(site: Site) -> Cost:
    layer = site.layer
    if layer.function in _EXACT_OPS:
        return _exact(site)
    if layer.function == "einsum":
        return _einsum(site)
    if site.inputs > 1:
        return _merge(site)
    if linear.scale_and_shift(layer, site.shape) is not None:
        return _rescaling(site)
    if layer.function in traced_op.ALONG_AXES:
        count = terms(layer, site.shape) or 1
        if layer.function in ("log_softmax", "logsumexp"):
            return _softmax(site, count)
        return Cost(steps(count + 2) * site.bound, 0.0)
    function = _function(site, site.bound)
    largest_option = max(map(abs, layer.options.values()), default=0)
    return Cost(function.slope, function.constant * max(largest_option, 1))


_RULES: dict[type, Callable[[Site], Cost]] = {
    **dict.fromkeys(RESAMPLING, _resampling),
    **dict.fromkeys((*ONLY_SELECT, *linear.IDENTITIES, layers.Activation), _exact),
    **dict.fromkeys((*linear.CONVS, *linear.DEPTHWISE, *linear.TRANSPOSED), _convolution),
    **dict.fromkeys(linear.SEPARABLE, _separable),
    **dict.fromkeys(linear.FACTORED, _factored),
    **dict.fromkeys(linear.BANDED, _banded),
    **dict.fromkeys((layers.ReLU, layers.LeakyReLU, layers.PReLU), _merge),
    layers.Dense: _dense,
    layers.EinsumDense: _einsum,
    layers.Rescaling: _rescaling,
    layers.Normalization: _normalization,
    layers.BatchNormalization: _normalization,
    layers.Softmax: _softmax_layer,
    own.SLLConv2D: _sll,
    own.SLLDense: _sll,
    own.SOCConv2D: _soc,
    own.BatchCentering: _batch_centering,
    own.RadialReLU: _radial_relu,
    own.PairNorm: _pair_norm,
    own.ConvexResidual: _convex_residual,
    own.TracedOp: _traced_op,
}
