"""Dense layers with scalings and activations between them, which are bounded as one.

A product of norms lets each layer's steepest direction meet that of the next. An activation that
works value by value cannot turn a change that freely, and a chain keeps track of how far it can.
"""

import functools

import keras
import numpy as np

from keras_lipconv.certification.ellipsoids import Ellipsoid, Slopes
from keras_lipconv.certification.node import Node
from keras_lipconv.certification.rules import Rule

# An activation of more units ends a chain, since it costs an eigenvalue problem of that size.
MOST_UNITS = 2048


class Chain:
    """Steps in a row along the last axis, of which nothing is computed until it is asked for.

    `Chain()` is the empty one. Chains that start alike share their work.

    Attributes:
        is_tighter: Whether weights follow an activation, so that it can beat the product of norms.
    """

    def __init__(self, before: "Chain | None" = None, step: np.ndarray | Slopes | None = None):
        self._before = before
        self._step = step
        self._longer: dict[Rule, Chain | None] = {}
        # The shape of the ellipsoid's factor, or zeros until the first matrix.
        self._rows: int = 0 if before is None else before._rows
        self._width: int = 0 if before is None else before._width
        self._is_bent: bool = before is not None and before._is_bent
        self.is_tighter: bool = before is not None and before.is_tighter
        if isinstance(step, Slopes):
            self._is_bent = True
            self._rows = self._width
        elif step is not None and step.ndim > 0:
            self.is_tighter = self._is_bent
            if step.ndim == 2:
                self._rows = self._rows or step.shape[0]
                self._width = step.shape[1]

    @functools.cached_property
    def ellipsoid(self) -> Ellipsoid:
        """Where a change of length 1 at the start can lie at the end."""
        if self._before is None or self._step is None:
            return Ellipsoid(np.ones(()))
        if isinstance(self._step, Slopes):
            return self._before.ellipsoid.bent(self._step)
        return self._before.ellipsoid.times(self._step)

    @functools.cached_property
    def bound(self) -> float:
        """The Lipschitz bound of a chain that `is_tighter`."""
        if self._before is None or self._step is None:
            return 1.0
        # These steps stretch the longest axis by just their own bound, so need no eigenvalues.
        if isinstance(self._step, Slopes):
            return self._before.bound * self._step.most
        if self._step.ndim == 0:
            return self._before.bound * abs(float(self._step))
        return self.ellipsoid.radius

    def then(self, node: Node) -> "Chain | None":
        """Return this chain followed by a node, or `None` if that is no chain."""
        if node.rule not in self._longer:
            self._longer[node.rule] = self._followed_by(node)
        return self._longer[node.rule]

    def _followed_by(self, node: Node) -> "Chain | None":
        steps = _steps_of(node)
        if steps is None:
            return None
        chain = self
        for step in steps:
            if not chain._takes(step):
                return None
            chain = Chain(chain, step)
        return chain

    def _takes(self, step: np.ndarray | Slopes) -> bool:
        """Whether a step is worth its cost."""
        if isinstance(step, Slopes):
            return 0 < self._width <= MOST_UNITS
        return step.ndim < 2 or self._rows * step.shape[1] <= max(step.size, MOST_UNITS**2)


def _steps_of(node: Node) -> list[np.ndarray | Slopes] | None:
    """Return what a node does, if all of it fits in a chain."""
    if len(node.call.inputs) != 1 or len(node.call.outputs) != 1:
        return None
    steps = [_own_step(node)]
    if node.activation.function is not keras.activations.linear:
        steps.append(_slopes(node.activation.least_slope, node.activation.slope))
    fitting = [step for step in steps if step is not None]
    return fitting if len(fitting) == len(steps) else None


def _own_step(node: Node) -> np.ndarray | Slopes | None:
    linear = node.linear
    if linear is None:
        return _slopes(node.rule.least_slope(), float(np.max(node.rule_bound)))
    is_along_last_axis = linear.axis == len(node.rule.shape) - 1 and linear.groups == 1
    if linear.is_number or (is_along_last_axis and linear.kernel.ndim <= 2):
        return linear.kernel
    return None


def _slopes(least: float | None, most: float) -> Slopes | None:
    """Return a range for which the step is well conditioned. Near `abs` there is little to gain."""
    if least is None or least < -most / 2:
        return None
    return Slopes(min(least, most / 2), most)
