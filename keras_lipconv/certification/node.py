"""One call of an inference model, with all that its rule says of it."""

import dataclasses
import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import tree

from keras_lipconv import graph
from keras_lipconv.certification.linear import Linear
from keras_lipconv.certification.rules import Bound, Rule
from keras_lipconv.certification.rules.activations import AppliedActivation
from keras_lipconv.certification.rules.costs import Cost, Site


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """A call as its rule describes it, followed by its activation.

    Attributes:
        call: The layer and its symbolic tensors.
        rule: The layer's rule, which also holds the shapes of its inputs.
        rule_bound: The bound of the layer without its activation.
        activation: What the layer applies last.
        linear: What it does before its bias and its activation, if that fits `Linear`.
        copy_counts: For a layer that picks values, how often it picks each.
    """

    call: graph.Call
    rule: Rule
    rule_bound: Bound
    activation: AppliedActivation
    linear: Linear | None
    copy_counts: np.ndarray | None
    _costs: dict[Site, Cost] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, call: graph.Call, rule: Rule) -> "Node":
        """Ask a rule about its layer, and check the weights and the answer."""
        _require_finite_weights(rule.layer)
        return cls(
            call=call,
            rule=rule,
            activation=AppliedActivation(rule, tuple(call.outputs[0].shape)),
            rule_bound=_checked_bound(rule),
            linear=rule.linear(),
            copy_counts=rule.copy_counts(),
        )

    def at(self, call: graph.Call) -> "Node":
        """Return the node of another call of this layer on the same shapes. It shares all work."""
        return dataclasses.replace(self, call=call)

    @property
    def bound(self) -> Bound:
        """The Lipschitz bound of the whole layer."""
        if isinstance(self.rule_bound, tuple):
            return tuple(bound * self.activation.slope for bound in self.rule_bound)
        return self.rule_bound * self.activation.slope

    def rounding(self, size: int, dtype: str, worst_case: bool) -> Cost:
        """Bound the layer's own error, for an output of this dtype and this many values."""
        site = Site(size, float(np.max(self.rule_bound)), worst_case)
        if site not in self._costs:
            self._costs[site] = self.activation.rounding(site, self.rule.rounding(site))
        units = self._costs[site]
        unit = self.rule.unit(dtype)
        return Cost(unit * units.slope, unit * units.constant)


def combine(bound: Bound, changes: Sequence[float]) -> float:
    """Bound the change of a layer's output from the changes of its inputs."""
    if isinstance(bound, tuple):
        return sum(factor * change for factor, change in zip(bound, changes, strict=True))
    return bound * math.hypot(*changes)


def require_plain_call(call: graph.Call, rule: Rule) -> None:
    """Refuse a call with any argument that a rule does not take into account."""
    arguments = tree.flatten(call.args)
    if not arguments or not all(isinstance(leaf, keras.KerasTensor) for leaf in arguments):
        raise rule.refusal("its inputs must be tensors of the model, passed by position.")
    for name, value in call.kwargs.items():
        if any(leaf is not None and leaf is not False for leaf in tree.flatten(value)):
            raise rule.refusal(
                f"it is called with {name}={value!r}, which its rule does not cover."
            )


def _require_finite_weights(layer: keras.Layer) -> None:
    for weight in layer.weights:
        if not np.isfinite(keras.ops.convert_to_numpy(weight)).all():
            raise ValueError(f"The weights of layer {layer.name!r} hold NaN or infinite values.")


def _checked_bound(rule: Rule) -> Bound:
    """Return a rule's bound. A user's rule may answer anything."""
    answer = rule.bound()
    try:
        values = [float(value) for value in np.ravel(np.asarray(answer))]
    except (TypeError, ValueError):
        values = []
    if values and all(0 <= value < math.inf for value in values):
        if np.ndim(answer) == 0:
            return values[0]
        if len(values) == len(rule.shapes):
            return tuple(values)
    raise rule.refusal(
        f"its rule must give a finite number of at least 0, or one per input, not {answer!r}."
    )
