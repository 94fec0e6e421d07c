"""The steps after a classifier's head that reshape or rescale its logits."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.certification.linear import Affine
from keras_lipconv.certification.rules import Role, rule_of
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Tensor

# Far inside float32's range, so that a scaling neither overflows nor flushes a logit to zero.
_MOST = 2.0**20


def chain_to(model: keras.Model, tensor: Tensor) -> list[graph.Call]:
    """Return the calls of one input and one output that lead, in a row, to this tensor."""
    makers = {id(output): call for call in graph.calls(model) for output in call.outputs}
    chain: list[graph.Call] = []
    while id(tensor) in makers:
        call = makers[id(tensor)]
        if len(call.inputs) != 1 or len(call.outputs) != 1:
            break
        chain.insert(0, call)
        tensor = call.inputs[0]
    return chain


def take_last(chain: list[graph.Call], fits: Callable[[graph.Call], bool]) -> list[graph.Call]:
    """Remove the calls that fit from the end of a chain, and return them in order."""
    taken: list[graph.Call] = []
    while chain and fits(chain[-1]):
        taken.insert(0, chain.pop())
    return taken


def _affine(call: graph.Call) -> Affine | None:
    """Return a and b of a call that computes a * x + b with constants that it holds."""
    source = call.inputs[0]
    (output,) = call.outputs
    if source.shape != output.shape or source.dtype != output.dtype:
        return None
    affine = rule_of(call).affine()
    if affine is None or affine.is_computed:
        return None
    return affine


def is_scaling(call: graph.Call) -> bool:
    """Whether a call multiplies each value by a moderate constant, and adds another."""
    affine = _affine(call)
    if affine is None:
        return False
    sizes = np.abs(affine.scale)
    return bool(((sizes >= 1 / _MOST) & (sizes <= _MOST)).all())


def is_stretch(call: graph.Call) -> bool:
    """Whether a call multiplies all values by one positive number."""
    affine = _affine(call)
    if affine is None or not is_scaling(call):
        return False
    return bool(affine.scale.ndim == 0 and affine.scale > 0 and not affine.offset.any())


def keeps_values(call: graph.Call) -> bool:
    """Whether a call gives each sample's values as they are and in order, in whatever shape."""
    if call.inputs[0].dtype != call.outputs[0].dtype:
        return False
    affine = _affine(call)
    if affine is not None:
        return bool((affine.scale == 1).all() and not affine.offset.any())
    return rule_of(call).role_with_activation() in (Role.UNCHANGED, Role.RESHAPES)


def straightened(model: keras.Model, output: Tensor) -> Tensor:
    """Return the values of `output` without the reshapes that lead to it, if they start as rows.

    The head and any scalings then come last, where the methods look for them.
    """
    steps = take_last(chain_to(model, output), _is_plain_step)
    while steps and len(steps[0].inputs[0].shape) != 2:
        steps.pop(0)
    if not steps:
        return output
    straight = steps[0].inputs[0]
    for call in steps:
        if not keeps_values(call):
            straight = call.operation(straight)
    return straight


def _is_plain_step(call: graph.Call) -> bool:
    if keeps_values(call):
        return True
    affine = _affine(call)
    if affine is None:
        return False
    # A constant with axes fits the shape that it was applied to, and no other.
    return len(call.inputs[0].shape) == 2 or affine.scale.ndim == affine.offset.ndim == 0


class Scaling(NamedTuple):
    """Several scalings of a row of logits, as one: scale * x + shift.

    Attributes:
        scale: One for each logit, like the next two.
        shift: As the layers compute it.
        shift_size: The sum of the sizes of all that is added, to which its rounding is relative.
        roundings: How often a value can be rounded on the way, there and in `shift`.
    """

    scale: np.ndarray
    shift: np.ndarray
    shift_size: np.ndarray
    roundings: int

    @classmethod
    def of(cls, calls: list[graph.Call], count: int) -> "Scaling":
        """Return what these calls, for which `is_scaling` holds, do to `count` logits."""
        scale = np.ones((1, count))
        shift_size = np.zeros((1, count))
        shift = np.zeros((1, count))
        for call in calls:
            affine = _affine(call)
            assert affine is not None
            scale = affine.scale * scale
            shift_size = np.abs(affine.scale) * shift_size + affine.offset_size
            shift = to_float64(call.operation(shift.astype(call.inputs[0].dtype)))
        # A division may be a product with a rounded inverse, so a step rounds up to three times.
        return cls(scale[0], shift[0], shift_size[0], 6 * len(calls))
