"""The table of rules, and the one way to look a call up in it."""

from collections.abc import Callable
from typing import TypeVar

import keras

from keras_lipconv import graph
from keras_lipconv.certification.rules.base import InputShape, Rule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.graph.kinds import is_own
from keras_lipconv.layers import TracedOp
from keras_lipconv.layers.base import VersionedLayer
from keras_lipconv.utils.errors import NoBoundError

_RuleClass = TypeVar("_RuleClass", bound=type[Rule])

# By exact class, since a subclass may compute something else.
_BY_CLASS: dict[type, type[Rule]] = {}
# For a `TracedOp`: by its function, and whether one operand is a constant.
_BY_FUNCTION: dict[tuple[str, bool], type[Rule]] = {}


def covers(*layer_classes: type) -> Callable[[_RuleClass], _RuleClass]:
    """Enter a rule in the table for these layers."""

    def enter(rule: _RuleClass) -> _RuleClass:
        for layer_class in layer_classes:
            _BY_CLASS[layer_class] = rule
        return rule

    return enter


def covers_ops(*functions: str, constant: bool = False) -> Callable[[_RuleClass], _RuleClass]:
    """Enter a rule in the table for these functions of `TracedOp`, with or without a constant."""

    def enter(rule: _RuleClass) -> _RuleClass:
        for function in functions:
            _BY_FUNCTION[function, constant] = rule
        return rule

    return enter


def in_all_ranks(pattern: str) -> list[type]:
    """Return Keras's 1-D, 2-D and 3-D layers for a name such as `"Conv{}D"`."""
    return [getattr(keras.layers, pattern.format(rank)) for rank in (1, 2, 3)]


class NoRule(Rule):
    """Stands for whatever the table lacks, and refuses it."""

    def _error(self) -> NoBoundError:
        if type(self.layer) is TracedOp:
            return self.refusal(f"no rule covers `{self.layer.function}` of these operands.")
        return self.refusal("its class has no rule. Add one with `keras_lipconv.register_bound`.")

    def check(self) -> None:
        raise self._error()

    def bound(self) -> float:
        raise self._error()

    def rounding(self, site: Site) -> Cost:
        raise self._error()


def rule_of(call: graph.Call) -> Rule:
    """Return the rule of a call of an inference model."""
    return rule_for(call.operation, input_shape_of(call))


def rule_for(layer: keras.Operation, input_shape: InputShape) -> Rule:
    """Return the rule of a layer that is given inputs of this shape."""
    if type(layer) is TracedOp:
        rule = _BY_FUNCTION.get((layer.function, layer.constant is not None), NoRule)
    else:
        rule = rule_class(type(layer))
    return rule(layer, input_shape)


def rule_class(layer_class: type) -> type[Rule]:
    """Return a class's entry. A layer of this library without one is asked what it declares."""
    if layer_class in _BY_CLASS:
        return _BY_CLASS[layer_class]
    if is_own(layer_class):
        return _BY_CLASS[VersionedLayer]
    return NoRule


def input_shape_of(call: graph.Call) -> InputShape:
    """Return the shape of a call's input, or a list of shapes unless it is given just a tensor."""
    shapes = [tuple(tensor.shape) for tensor in call.inputs]
    if len(call.args) == 1 and isinstance(call.args[0], keras.KerasTensor):
        return shapes[0]
    return shapes
