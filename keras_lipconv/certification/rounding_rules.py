"""What one layer's own rounding can add to its output.

A rule gives (a, b): the error's L2 norm is at most a * |input| + b units of rounding. All are
worst-case, apart from the long sums of `matrix_cost`, and from library functions such as tanh.
"""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification import linear
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.einsum import einsum_matrices
from keras_lipconv.certification.op_rules import terms
from keras_lipconv.certification.registry import is_users
from keras_lipconv.certification.shape_rules import ONLY_SELECT, RESAMPLING
from keras_lipconv.layers.frozen import traced_op
from keras_lipconv.ops.norms import spectral_norm
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape

Cost = tuple[float, float]

FLOAT32_UNIT = 2.0**-24
# Units allowed for a library's exp, tanh and the like, of the argument's size plus 1.
_FUNCTION = 16
# A modelled sum of n terms errs by this many times the root of n. Real ones err by about 0.3.
_DEVIATIONS = 4

_EXACT_ACTIVATIONS = [keras.activations.get(n) for n in ("linear", "relu", "relu6", "hard_tanh")]
_EXACT_LAYERS = (*ONLY_SELECT, *linear.IDENTITIES, layers.Activation)
_EXACT_OPS = (
    *(*traced_op.MOVES, "stack", "sort", "max", "min", "maximum", "minimum"),
    *("absolute", "negative", "clip", "zeros_like"),
)


def steps(count: float) -> float:
    """Return the units by which this many roundings in a row can err: a little more than that."""
    return math.expm1(min(count * FLOAT32_UNIT, 50)) / FLOAT32_UNIT


@dataclasses.dataclass(frozen=True)
class Site:
    """A layer where it stands in a model.

    Attributes:
        layer: The layer.
        shape: Its first input's shape.
        inputs: How many inputs it has.
        size: The number of values in one sample of its output.
        bound: Its largest bound for any one input.
        worst_case: Whether to take the worst case also where it is far above the model.
    """

    layer: Any
    shape: Shape
    inputs: int
    size: int
    bound: float
    worst_case: bool

    def spread(self, values: Any) -> float:
        """Return the norm of a constant once it is broadcast to the output."""
        return 0.0 if values is None else math.sqrt(np.mean(to_float64(values) ** 2) * self.size)


def cost(site: Site) -> Cost:
    """Return (a, b) for a layer with its activation."""
    layer = site.layer
    if is_users(type(layer)):
        return _unseen(site)
    if not hasattr(layer, "activation"):
        return _before_activation(site)
    slope = activation_bound(layer, site.shape)
    a, b = _before_activation(dataclasses.replace(site, bound=site.bound / slope))
    if layer.activation in _EXACT_ACTIVATIONS:
        return a, b
    if layer.activation in (keras.activations.softmax, keras.activations.log_softmax):
        c, d = _softmax(site, layer.compute_output_shape(site.shape)[-1])
    else:
        c, d = _function(site, slope)
    return slope * a + c * site.bound / slope, slope * b + c * site.spread(_bias(layer)) + d


def _unseen(site: Site) -> Cost:
    """For sums that cannot be seen, each of which is taken to span the input."""
    count = math.prod(site.shape[1:])
    units = _FUNCTION + (steps(count) if site.worst_case else _DEVIATIONS * math.sqrt(count))
    weights = sum(site.spread(w) for w in site.layer.weights if w.shape and math.prod(w.shape))
    return units * site.bound, units * weights + _FUNCTION * math.sqrt(site.size)


def matrix_cost(kernel: np.ndarray, norm: float, worst_case: bool) -> tuple[float, float]:
    """Return the cost of a product with a stack of (terms, outputs) matrices, and its terms' count.

    In the worst case a sum of n terms errs by n units of the sum of their sizes. The model has
    errors of random sign, except that terms too close for the sum to tell apart round alike.
    """
    sizes = np.abs(kernel).reshape(-1, *kernel.shape[-2:])
    count = np.count_nonzero(sizes, axis=1).max() + 1  # A zero adds no error, and a bias does.
    column_sums = sizes.sum(1, keepdims=True)
    worst = steps(count) * math.sqrt(column_sums.max() * sizes.sum(2).max())
    if worst_case:
        return worst, steps(count)
    levels = np.sort(np.ceil(sizes / (2 * FLOAT32_UNIT * column_sums + 1e-300)), 1)
    places = np.arange(levels.shape[1])[:, None]
    starts = np.maximum.accumulate(np.where(np.diff(levels, axis=1, prepend=-1), places, 0), 1)
    # A run of m alike terms counts m^2 = 1 + 3 + ... + (2m - 1).
    squares = np.sum((2 * (places - starts) + 1) * (levels > 0), 1).max() + 1
    modelled = min(steps(count) + math.sqrt(count), _DEVIATIONS * math.sqrt(squares))
    return (worst, steps(count)) if worst <= modelled * norm else (modelled * norm, modelled)


def _kernel_cost(kernel: np.ndarray, norm: float, worst_case: bool) -> tuple[float, float]:
    """Return `matrix_cost` for a convolution, in which each input meets every tap."""
    taps = math.prod(kernel.shape[:-2])
    flat = kernel.reshape(-1, kernel.shape[-1])
    units, count = matrix_cost(flat, norm / math.sqrt(taps), worst_case)
    return units * math.sqrt(taps), count


def _bias(layer: Any) -> Any:
    return getattr(layer, "bias", None)


def _function(site: Site, slope: float) -> Cost:
    return _FUNCTION * max(slope, 1), _FUNCTION * max(slope, 1) * math.sqrt(site.size)


def _softmax(site: Site, count: int) -> Cost:
    # Subtracting the largest value rounds each by the size of both, which then meet `count` times.
    return 4 * math.sqrt(count), (steps(count) + _FUNCTION * math.log(4 * count)) * site.size**0.5


def _products(site: Site) -> list[tuple[np.ndarray, float, Any]] | None:
    """Return the (kernel, norm, cost function) of each product that a linear layer makes."""
    layer, kind = site.layer, type(site.layer)

    def matrix(kernel: np.ndarray) -> tuple[np.ndarray, float, Any]:
        return kernel, spectral_norm(kernel), matrix_cost

    if kind is layers.Dense:
        return [(to_float64(layer.kernel), site.bound, matrix_cost)]
    if kind in (*linear.CONVS, *linear.DEPTHWISE, *linear.TRANSPOSED):
        return [(linear.kernel_of(layer)[0], site.bound, _kernel_cost)]
    if kind in linear.SEPARABLE:
        depthwise = to_float64(layer.depthwise_kernel)
        kernel = depthwise.reshape(*depthwise.shape[:-2], 1, -1)
        norm = linear.kernel_norm(layer, site.shape, kernel, depthwise.shape[-2])
        pointwise = to_float64(layer.pointwise_kernel)
        return [(kernel, norm, _kernel_cost), matrix(pointwise.reshape(pointwise.shape[-2:]))]
    if kind in linear.FACTORED:
        left, right = (
            np.moveaxis(f, -2, 0).reshape(f.shape[-2], -1) for f in linear.factors_of(layer)
        )
        return [matrix(left), matrix(right.T)]
    if kind in linear.BANDED:
        bands = np.array(layer.applied_matrices())
        if np.iscomplexobj(bands):
            bands = np.block([[bands.real, bands.imag], [-bands.imag, bands.real]])
        there = [(stage.swapaxes(-1, -2), 1.0, matrix_cost) for stage in layer.stages()]
        back = [(stage, 1.0, matrix_cost) for stage in layer.stages()]
        return [*there, (bands, site.bound, matrix_cost), *back]
    if kind is layers.EinsumDense or (kind is own.TracedOp and layer.function == "einsum"):
        matrices, summed = einsum_matrices(layer, site.shape)
        return [(np.tile(matrices, (1, summed, 1)), site.bound, matrix_cost)]
    return None


def _before_activation(site: Site) -> Cost:
    layer, kind = site.layer, type(site.layer)
    exact = kind in _EXACT_LAYERS or getattr(layer, "rounding", None) == "exact"
    if exact or (kind is own.TracedOp and layer.function in _EXACT_OPS):
        return 0.0, 0.0
    if products := _products(site):
        total, norm, counts = 0.0, 1.0, 0.0
        for kernel, own_norm, cost_of in products:
            units, count = cost_of(kernel, own_norm, site.worst_case)
            total = total * (own_norm + FLOAT32_UNIT * units) + units * norm
            norm, counts = norm * own_norm, counts + count
        # A fused kernel may start each sum from the bias.
        return total, counts * site.spread(_bias(layer))
    if site.inputs == 1 and (affine := linear.scale_and_shift(layer, site.shape)) is not None:
        units = steps(4 if kind in (layers.Rescaling, own.TracedOp) else _FUNCTION)
        return units * site.bound, units * site.spread(affine[1])
    if kind is own.TracedOp and layer.function in traced_op.ALONG_AXES:
        count = terms(layer, site.shape) or 1
        if layer.function in ("log_softmax", "logsumexp"):
            return _softmax(site, count)
        return steps(count + 2) * site.bound, 0.0
    return _other(site)


def _sll(site: Site) -> Cost:
    """For x - 2 V' relu(V x + b): two products, and the subtraction."""
    kernel, norm = to_float64(site.layer.kernel), site.layer.kernel_norm(site.shape)
    there, count = _kernel_cost(kernel, norm, site.worst_case)
    back, _ = _kernel_cost(kernel.swapaxes(-1, -2), norm, site.worst_case)
    bias = 0.0 if _bias(site.layer) is None else np.linalg.norm(to_float64(site.layer.bias))
    bias *= math.sqrt(site.size / kernel.shape[-2])  # Once at each place.
    # Per unit of the hidden tensor's norm, and of its error.
    after, carried = 2 * back + 4 * norm, 2 * (norm + FLOAT32_UNIT * (back + 2 * norm))
    return after * norm + carried * there + steps(1), (after + carried * count) * bias


def _other(site: Site) -> Cost:
    layer, kind, bound = site.layer, type(site.layer), site.bound
    if kind is own.SOCConv2D:
        norm = layer.skew_norm(site.shape)
        units, _ = _kernel_cost(to_float64(layer.skew_kernel), norm, site.worst_case)
        # Term k holds k convolutions and 2k roundings, and is at most norm^k / k!.
        growth = math.exp(min(norm + FLOAT32_UNIT * (units + 3 * norm), 700))
        return (units + 3 * norm + steps(layer.terms + 1)) * growth, site.spread(_bias(layer))
    if kind in (own.SLLConv2D, own.SLLDense):
        return _sll(site)
    if kind is own.BatchCentering:
        return steps(2), steps(3) * (site.spread(layer.bias) + site.spread(layer.moving_mean))
    if kind is own.RadialReLU:
        units = steps(site.shape[layer.axis] + 4)
        return units, units * site.spread(np.array(layer.radius))
    if getattr(layer, "rounding", None) == "sums":
        return _unseen(site)
    if kind is layers.Softmax:
        return _softmax(site, math.prod(site.shape[axis] for axis in np.ravel(layer.axis)))
    if kind in RESAMPLING:
        if getattr(layer, "interpolation", "bilinear") == "nearest":
            return 0.0, 0.0
        # Its weights come from float32 coordinates, which err in proportion to the side.
        sizes = linear.spatial_sizes(layer, site.shape)
        units = _FUNCTION * (sum(sizes) + 4) + steps(math.prod(site.shape[1:]) // site.size)
        return units * bound, site.spread(np.array(getattr(layer, "fill_value", 0.0)))
    if "Pooling" in kind.__name__:
        window = getattr(layer, "pool_size", None) or linear.spatial_sizes(layer, site.shape)
        return steps(math.prod(window) + 2) * bound, 0.0
    if site.inputs > 1 or kind in (layers.ReLU, layers.LeakyReLU, layers.PReLU):
        return steps(site.inputs + 2) * bound + _FUNCTION * (kind is own.ConvexResidual), 0.0
    a, b = _function(site, bound)
    options = layer.options.values() if kind is own.TracedOp else ()
    return a, b * max([1, *(abs(value) for value in options)])
