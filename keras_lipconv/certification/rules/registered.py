"""The rules that users give their own layers."""

import inspect
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias

import keras

from keras_lipconv.certification.rules import lookup
from keras_lipconv.certification.rules.base import Activation, LastFunction, Rule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.declared import declared_cost
from keras_lipconv.graph.kinds import KEPT_WHOLE, is_own
from keras_lipconv.utils import arguments

# Takes a layer and its input shape, or the layer alone.
BoundFunction: TypeAlias = Callable[..., float | Sequence[float]]


class RegisteredRule(Rule):
    """A layer whose bound is the user's word. Nothing else is assumed of it.

    Attributes:
        function: What the user gave to `register_bound`.
        replaced: The rule that the class had before, if it is one of Keras's.
    """

    function: ClassVar[BoundFunction]
    replaced: ClassVar[type[Rule]]

    def bound(self) -> float | Sequence[float]:
        function = type(self).function
        if _takes_a_shape(function):
            return function(self.layer, self.input_shape)
        return function(self.layer)

    @property
    def activation(self) -> Activation:
        return keras.activations.linear  # The user's bound is for the whole layer.

    def rounding(self, site: Site) -> Cost:
        # A subclass does not inherit the word of a layer whose `call` it may have replaced.
        return declared_cost(self, site, vars(type(self.layer)).get("rounding", "sums"))

    def last_function(self) -> LastFunction | None:
        return self.replaced(self.layer, self.input_shape).last_function()


def _takes_a_shape(function: BoundFunction) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    return True


def register_bound(layer_class: type, rule: BoundFunction) -> None:
    """Give `lipschitz_bound` and `certify` a bound for your own layer.

    A layer whose ops all have rules needs none. With one, it is copied whole and not traced, and
    your certificates are only as true as the rule. It covers exactly this class: a subclass may
    compute something else.

    Args:
        layer_class: A subclass of `keras.Layer`.
        rule: `rule(layer, input_shape)`, or just `rule(layer)`, returns an upper bound on the
            layer's L2 Lipschitz constant at inference, from its present weights. For a layer
            that takes a list, `input_shape` is a list, and the rule may return one constant
            per input.

    Raises:
        ValueError: The class is no Keras layer or is this library's, or `rule` is no function.

    Example:
        >>> class Double(keras.layers.Layer):
        ...     def call(self, inputs):
        ...         return 2.0 * inputs
        >>> register_bound(Double, lambda layer, input_shape: 2.0)
    """
    if not isinstance(layer_class, type) or not issubclass(layer_class, keras.Layer):
        raise arguments.invalid("layer_class", "a subclass of keras.Layer", layer_class)
    if is_own(layer_class):
        raise arguments.invalid("layer_class", "a class from outside this library", layer_class)
    if not callable(rule):
        raise arguments.invalid("rule", "a function of (layer, input_shape)", rule)
    KEPT_WHOLE.add(layer_class)
    before = lookup.rule_class(layer_class)
    if issubclass(before, RegisteredRule):
        before = before.replaced

    @lookup.covers(layer_class)
    class UsersRule(RegisteredRule):
        function = rule
        replaced = before
