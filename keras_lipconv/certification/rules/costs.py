"""What a layer's own rounding can add to its output, for the common kinds of arithmetic.

These costs hold for every input. They take library functions such as tanh to be accurate to
`FUNCTION_UNITS`.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.rounding_sums import FUNCTION_UNITS, Product, steps
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Tensor


class Cost(NamedTuple):
    """An error whose L2 norm is at most `slope * |input| + constant`."""

    slope: float
    constant: float


EXACT = Cost(0.0, 0.0)


@dataclasses.dataclass(frozen=True)
class Site:
    """What a rule is told when it is asked for its rounding.

    Attributes:
        size: The number of values in one sample of the layer's output.
        bound: The rule's own bound. If it has one for each input, the largest.
        worst_case: Whether each output of a matrix product may be summed in an order of its own.
    """

    size: int
    bound: float
    worst_case: bool

    def spread(self, values: Tensor | None) -> float:
        """Return the norm of a constant once it is broadcast to the output."""
        if values is None:
            return 0.0
        return math.sqrt(np.mean(to_float64(values) ** 2) * self.size)


def roundings(site: Site, count: int) -> Cost:
    """For outputs that are rounded `count` times, each in proportion to the size of the terms."""
    return Cost(steps(count) * site.bound, 0.0)


def function(site: Site, slope: float) -> Cost:
    """For a library function of each value, with this steepest slope."""
    units = FUNCTION_UNITS * max(slope, 1)
    return Cost(units, units * math.sqrt(site.size))


def softmax(site: Site, count: int) -> Cost:
    """For a softmax of `count` values, or its logarithm."""
    # Subtracting the largest value rounds each by the size of both, which then meet `count` times.
    units = steps(count) + FUNCTION_UNITS * math.log(4 * count)
    return Cost(4 * math.sqrt(count), units * math.sqrt(site.size))


def with_bias(site: Site, product: Product, bias: Tensor | None) -> Cost:
    """For a linear map whose sums may start from a bias."""
    return Cost(product.units, product.bias_units * site.spread(bias))
