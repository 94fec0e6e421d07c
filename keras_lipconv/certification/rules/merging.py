"""Rules for layers and ops that join several tensors."""

import math
from collections.abc import Sequence

import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification.local.operators import Gather, Operator, Windows
from keras_lipconv.certification.local.steps import Step, lengths
from keras_lipconv.certification.local.steps.straight import Sum
from keras_lipconv.certification.rounding_sums import FUNCTION_UNITS
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import Role, Rule
from keras_lipconv.certification.rules.broadcasting import broadcast_gains
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.declared import DeclaredRule
from keras_lipconv.certification.rules.lookup import covers, covers_ops
from keras_lipconv.certification.rules.moving import MovingRule
from keras_lipconv.ops.tensors import to_float64


def _sum_cost(rule: Rule, site: Site) -> Cost:
    """For a rounding or two for each input, in proportion to its size."""
    return costs.roundings(site, len(rule.shapes) + 2)


@covers(layers.Add)
class SumRule(Rule):
    """A sum, with a bound for each input."""

    role = Role.KEEPS_LOGITS

    def bound(self) -> Sequence[float]:
        return broadcast_gains(self)

    def rounding(self, site: Site) -> Cost:
        return _sum_cost(self, site)

    def weights(self) -> list[float]:
        """Return the factor of each input."""
        return [1.0] * len(self.shapes)

    def local_steps(self) -> list[Step]:
        return [Sum(self.weights(), self.shapes)]


@covers(layers.Subtract)
class DifferenceRule(SumRule):
    def weights(self) -> list[float]:
        return [1.0, -1.0]


@covers(layers.Average)
class AverageRule(SumRule):
    """A sum over the number of inputs."""

    def bound(self) -> Sequence[float]:
        return [gain / len(self.shapes) for gain in broadcast_gains(self)]

    def weights(self) -> list[float]:
        return [1 / len(self.shapes)] * len(self.shapes)


@covers(own.ConvexResidual)
class ConvexResidualRule(DeclaredRule):
    """A sum whose weights come from a sigmoid."""

    role = Role.KEEPS_LOGITS

    def rounding(self, site: Site) -> Cost:
        return Cost(_sum_cost(self, site).slope + FUNCTION_UNITS, 0.0)

    def local_steps(self) -> list[Step]:
        skip = (1 + math.tanh(to_float64(self.layer.logit) / 2)) / 2
        return [Sum([skip, 1 - skip], self.shapes)]


class _ExtremeRule(MovingRule):
    """At each place, one of the inputs."""

    def bound(self) -> float:
        return max(broadcast_gains(self))

    def operator(self) -> None:
        return None

    def local_steps(self) -> list[Step]:
        places = []
        size = 0
        for shape in self.shapes:
            count = math.prod(shape[1:])
            places.append(size + np.arange(count).reshape(shape[1:]))
            size += count
        table = np.stack(np.broadcast_arrays(*places), axis=-1).reshape(-1, len(places))
        return lengths.extremes(Windows(table, size), is_maximum=self.extreme == "maximum")


@covers(layers.Maximum)
class MaximumRule(_ExtremeRule):
    extreme = "maximum"


@covers(layers.Minimum)
class MinimumRule(_ExtremeRule):
    extreme = "minimum"


class _OfTwoTensors(Rule):
    """An op, unlike a layer, lines its operands up from the last axis."""

    def check(self) -> None:
        super().check()
        ranks = {len(shape) for shape in self.shapes}
        if len(ranks) > 1:  # The batch axis of one would meet another axis of the other.
            raise self.refusal(f"no rule covers `{self.layer.function}` of these two tensors.")


@covers_ops("add")
class SumOpRule(_OfTwoTensors, SumRule):
    """`a + b`."""


@covers_ops("subtract")
class DifferenceOpRule(_OfTwoTensors, DifferenceRule):
    """`a - b`."""


@covers_ops("maximum")
class MaximumOpRule(_OfTwoTensors, MaximumRule):
    role = Role.BENDS  # It may be a ReLU that is written out.


@covers_ops("minimum")
class MinimumOpRule(_OfTwoTensors, MinimumRule):
    role = Role.BENDS


@covers(layers.Concatenate)
class ConcatenateRule(MovingRule):
    """The inputs side by side."""

    def bound(self) -> float:
        self.require_sample_axes(self.layer.axis)
        return 1.0


@covers_ops("stack")
class StackOpRule(MovingRule):
    """The inputs side by side, along a new axis."""


@covers(own.CropConcatenate)
class CropConcatenateRule(DeclaredRule):
    """The inputs side by side. Their sizes may differ, since one is cropped and none broadcast."""

    role = Role.KEEPS_LOGITS

    def bound(self) -> float:
        return self.layer.bound(self.input_shape)

    def operator(self) -> Operator:
        return Gather.of(self.layer.call, self.input_shape)
