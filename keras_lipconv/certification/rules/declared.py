"""Rules for this library's layers that declare their own `bound` and `rounding`."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv import layers as own
from keras_lipconv.certification.local.operators import Chain, Operator, convolutions
from keras_lipconv.certification.local.operators.composition import Exponential, in_data_format
from keras_lipconv.certification.rounding_sums import (
    FLOAT32_UNIT,
    FUNCTION_UNITS,
    convolution,
    steps,
)
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import Rule, WeightsRule
from keras_lipconv.certification.rules.broadcasting import broadcast_gains
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.lookup import covers
from keras_lipconv.layers.base import VersionedLayer
from keras_lipconv.ops.padding import kernel_spans
from keras_lipconv.ops.tensors import to_float64


def declared_cost(rule: Rule, site: Site, rounding: str) -> Cost:
    """For a layer that only says what kind of arithmetic it does. See `VersionedLayer`."""
    if rounding == "exact":
        return costs.EXACT
    if rounding == "local":
        return costs.function(site, site.bound)
    # Its sums cannot be seen, so each is taken to span the input.
    units = FUNCTION_UNITS + steps(math.prod(rule.shape[1:]))
    arrays = [weight for weight in rule.layer.weights if weight.shape and math.prod(weight.shape)]
    weights = sum(site.spread(array) for array in arrays)
    return Cost(units * site.bound, units * weights + FUNCTION_UNITS * math.sqrt(site.size))


@covers(VersionedLayer)
class DeclaredRule(Rule):
    """Any layer of this library that has no rule of its own, and the base of most that have."""

    def bound(self) -> float | Sequence[float]:
        bound = self.layer.bound(self.input_shape)
        if isinstance(self.input_shape, list):
            return list(np.multiply(bound, broadcast_gains(self)))
        return bound

    def rounding(self, site: Site) -> Cost:
        return declared_cost(self, site, self.layer.rounding)


@covers(own.SLLConv2D, own.SLLDense)
class SLLRule(Rule):
    """x - 2 V' relu(V x + b): two products, and the subtraction."""

    @functools.cached_property
    def norm(self) -> float:
        """A bound on the norm of V."""
        return self.layer.kernel_norm(self.shape)

    def bound(self) -> float:
        return self.layer.bound_for_norm(self.norm)

    def rounding(self, site: Site) -> Cost:
        kernel = to_float64(self.layer.kernel)
        there = convolution(kernel, self.norm, site.worst_case)
        back = convolution(kernel.swapaxes(-1, -2), self.norm, site.worst_case)
        bias = 0.0
        if self.layer.use_bias:
            places = site.size / kernel.shape[-2]
            bias = float(np.linalg.norm(to_float64(self.layer.bias))) * math.sqrt(places)
        # Per unit of the hidden tensor's norm, and of its error.
        after = 2 * back.units + 4 * self.norm
        carried = 2 * (self.norm + FLOAT32_UNIT * (back.units + 2 * self.norm))
        return Cost(
            after * self.norm + carried * there.units + steps(1),
            (after + carried * there.bias_units) * bias,
        )


@covers(own.SOCConv2D)
class SOCRule(WeightsRule):
    """The first terms of the exponential series of a skew convolution."""

    @functools.cached_property
    def norm(self) -> float:
        """A bound on the norm of the skew convolution."""
        return self.layer.skew_norm(self.shape)

    def bound(self) -> float:
        return self.layer.bound_for_norm(self.norm)

    def operator(self) -> Operator:
        layer = self.layer
        kernel = to_float64(layer.skew_kernel)
        sizes = self.spatial_sizes()
        channels = self.shape[self.channel_axis()]
        padding = "circular" if layer.padding == "circular" else "same"
        skew = convolutions.convolution(kernel, sizes, padding, layer.strides, layer.dilation_rate)
        # The series runs on as many channels as the wider side has.
        wide = (*sizes, kernel.shape[-1])
        spans = kernel_spans(layer.kernel_size, layer.dilation_rate)
        lost = [span - 1 if layer.padding == "valid" else 0 for span in spans]
        starts = [count // 2 for count in lost]
        kept = [size - count for size, count in zip(sizes, lost, strict=True)]
        series = Chain(
            convolutions.shifted((*sizes, channels), (0, 0, 0), wide),
            Exponential(skew, layer.terms),
            convolutions.shifted(wide, (*starts, 0), (*kept, layer.filters)),
        )
        return in_data_format(series, layer.data_format, channels, layer.filters)

    def rounding(self, site: Site) -> Cost:
        kernel = to_float64(self.layer.skew_kernel)
        units = convolution(kernel, self.norm, site.worst_case).units + 3 * self.norm
        # Term k holds k convolutions and 2k roundings, and is at most norm^k / k!.
        growth = math.exp(min(self.norm + FLOAT32_UNIT * units, 700))
        return Cost((units + steps(self.layer.terms + 1)) * growth, site.spread(self.bias))
