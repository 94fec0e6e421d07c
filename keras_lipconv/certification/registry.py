"""The table from layer classes to the rules that bound them."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_lipconv.graph.kinds import KEPT_WHOLE, is_own
from keras_lipconv.layers.base import VersionedLayer
from keras_lipconv.utils import arguments
from keras_lipconv.utils.errors import NoBoundError as NoBoundError
from keras_lipconv.utils.errors import refuse as refuse

Rule: TypeAlias = Callable[..., Any]
# One number bounds the layer as a function of all its inputs together; a tuple, of each alone.
Bound: TypeAlias = float | tuple[float, ...]

_RULES: dict[type, Rule] = {}


def register_bound(layer_class: type, rule: Rule) -> None:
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
    try:
        inspect.signature(rule).bind(None, None)
        _RULES[layer_class] = rule
    except TypeError:
        _RULES[layer_class] = lambda layer, input_shape: rule(layer)


def rule_for(*layer_classes: type) -> Callable[[Rule], Rule]:
    """Register a built-in rule."""

    def decorate(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(layer_classes, rule))
        return rule

    return decorate


def is_users(layer_class: type) -> bool:
    """Whether this class's rule came from `register_bound`."""
    return layer_class in KEPT_WHOLE


def require_rule(layer: Any) -> Rule:
    """Return the rule of a layer's exact class, or refuse the layer."""
    kind = VersionedLayer if is_own(type(layer)) and type(layer) not in _RULES else type(layer)
    if not isinstance(layer, keras.Layer) or kind not in _RULES:
        raise refuse(layer, "its class has no rule. Add one with `keras_lipconv.register_bound`.")
    if layer.quantization_mode is not None:
        raise refuse(layer, "it is quantised, and rounding is not Lipschitz.")
    return _RULES[kind]


def bound_of(layer: Any, input_shape: Any) -> Bound:
    """Return a layer's bound, after checking its weights and its rule's answer."""
    rule = require_rule(layer)
    for weight in layer.weights:
        if not np.isfinite(keras.ops.convert_to_numpy(weight)).all():
            raise ValueError(f"The weights of layer {layer.name!r} hold NaN or infinite values.")
    answer = rule(layer, input_shape)
    count = len(input_shape) if isinstance(input_shape, list) else 1
    try:
        values = [float(value) for value in np.ravel(answer)]
    except (TypeError, ValueError):
        values = []
    expected = count if np.ndim(answer) else 1
    if len(values) != expected or not all(0 <= value < math.inf for value in values):
        raise refuse(
            layer,
            f"its rule must give a finite number of at least 0, or one per input, not {answer!r}.",
        )
    return tuple(values) if np.ndim(answer) else values[0]
