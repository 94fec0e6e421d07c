"""The table from layer classes to the rules that bound them."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_lipconv import arguments, graph
from keras_lipconv.inference import is_own

Rule: TypeAlias = Callable[..., Any]
# One number bounds the layer as a function of all its inputs together; a tuple, of each alone.
Bound: TypeAlias = float | tuple[float, ...]

_RULES: dict[type, Rule] = {}


class NoBoundError(ValueError):
    """The model holds something for which no Lipschitz bound is known.

    Example:
        >>> from keras_lipconv import lipschitz_bound
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(abs, name="f")])
        >>> try:
        ...     lipschitz_bound(model)
        ... except NoBoundError as error:
        ...     print(str(error).partition(":")[0])
        No Lipschitz bound for 'f' (Lambda)
    """


def register_bound(layer_class: type, rule: Rule) -> None:
    """Give `lipschitz_bound` and `certify` a bound for your own layer.

    Your certificates are only as true as this rule. It covers exactly this class: a subclass
    may compute something else, and needs its own.

    Args:
        layer_class: A subclass of `keras.Layer`.
        rule: `rule(layer, input_shape)`, or just `rule(layer)`, returns an upper bound on the
            layer's L2 Lipschitz constant at inference, from its present weights. For a layer
            that takes a list, `input_shape` is a list, and the rule may return one constant
            per input.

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


def refuse(layer: Any, reason: str) -> NoBoundError:
    """Return the error that names a layer and says why it has no bound."""
    return NoBoundError(f"No Lipschitz bound for {layer.name!r} ({type(layer).__name__}): {reason}")


def require_rule(layer: Any) -> Rule:
    """Return the rule of a layer's exact class, or refuse the layer."""
    if not isinstance(layer, keras.Layer):
        raise refuse(
            layer,
            "it is a bare op. Use a layer (`keras.layers.Add` for `+`, say), or wrap the op in "
            "your own layer and call `keras_lipconv.register_bound`.",
        )
    if type(layer) not in _RULES:
        parent = next((base for base in type(layer).__mro__ if base in _RULES), None)
        inherits = parent is not None and not graph.is_stock(type(layer))
        hint = " (a subclass does not inherit one)" if inherits else ""
        raise refuse(
            layer, f"its class has no rule{hint}. Add one with `keras_lipconv.register_bound`."
        )
    if layer.quantization_mode is not None:
        raise refuse(layer, "it is quantised, and rounding is not Lipschitz.")
    return _RULES[type(layer)]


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
