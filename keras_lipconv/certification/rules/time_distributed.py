"""The rule for a model that is applied to each frame of a sequence."""

import functools
import math
from collections.abc import Sequence

import keras

from keras_lipconv import graph
from keras_lipconv.certification.local.operators import Chain, Operator
from keras_lipconv.certification.local.operators.composition import EachFrame
from keras_lipconv.certification.rounding import output_error
from keras_lipconv.certification.rules.base import Rule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.lookup import covers
from keras_lipconv.certification.walk import Walk
from keras_lipconv.utils.aliases import Tensor


@covers(keras.layers.TimeDistributed)
class TimeDistributedRule(Rule):
    """The frames are apart, so the inner model's bound holds for all of them together."""

    def inner_model(self) -> keras.Model | None:
        # Freezing makes a model of the inner layer, unless a mask may reach it.
        if graph.is_graph(self.layer.layer):
            return self.layer.layer
        return None

    @functools.cached_property
    def _walk(self) -> Walk:
        model = self.inner_model()
        if model is None:
            raise self.refusal("it may be given a mask.")
        return Walk(model)

    def bound(self) -> float:
        return self._walk.bound

    def operator(self) -> Operator | None:
        """The inner model's, if that is linear layers in a row."""
        model = self._walk.model
        if tuple(model.inputs[0].shape[1:]) != tuple(self.shape[2:]):
            return None
        parts = []
        last = model.inputs
        for node in self._walk.nodes:
            is_next = _are_same(node.call.inputs, last)
            if not is_next or node.activation.function is not keras.activations.linear:
                return None
            part = node.rule.operator()
            if part is None:
                return None
            parts.append(part)
            last = node.call.outputs
        if len(self.shapes) > 1 or len(last) > 1 or not _are_same(model.outputs, last):
            return None
        return EachFrame(Chain(*parts), self.shape[1])

    def unit(self, dtype: str) -> float:
        return 1.0  # Each inner layer has been charged in the unit of its own dtype.

    def rounding(self, site: Site) -> Cost:
        frame = output_error(self._walk, site.worst_case)
        return Cost(frame.slope, frame.constant * math.sqrt(self.shape[1]))


def _are_same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return list(map(id, first)) == list(map(id, second))
