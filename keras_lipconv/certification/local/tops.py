"""Where a bound starts: a margin as a function of the output of a program."""

import abc
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from keras_lipconv.certification.local.operators import Matrix
from keras_lipconv.certification.local.steps.base import Floor, Rows, dot, length
from keras_lipconv.certification.local.steps.smooth import softplus
from keras_lipconv.certification.methods.softplus_head import HeadRounding, SoftplusHead
from keras_lipconv.ops.norms import SLACK


class Goals(NamedTuple):
    """Margins that are `vectors . h + constants`, for the last values h that a top works out.

    Attributes:
        vectors: A row for each margin.
        constants: A column, like the next.
        bends: The most that each bends down, as a function of the top's input.
        weights: The margins' weights on the model's outputs.
    """

    vectors: Rows
    constants: Rows
    bends: Rows
    weights: Rows


class Top(abc.ABC):
    """The end of a model, from features to margins."""

    @abc.abstractmethod
    def goals(self, weights: Rows, thresholds: Rows) -> Goals:
        """Return the margins `weights . outputs - thresholds`."""

    @abc.abstractmethod
    def floor(self, features: Rows, goals: Goals) -> tuple[Rows, Floor]:
        """Return the margins at these features, and floors for their changes."""

    @abc.abstractmethod
    def rounding(self, features: Rows, distance: Rows, goals: Goals) -> Rows:
        """Bound the rounding of the top, and of `floor`, within a distance of the features."""


class PlainTop(Top):
    """The features are the model's outputs."""

    def goals(self, weights: Rows, thresholds: Rows) -> Goals:
        return Goals(weights, -thresholds, np.zeros_like(thresholds), weights)

    def floor(self, features: Rows, goals: Goals) -> tuple[Rows, Floor]:
        return dot(features, goals.vectors) + goals.constants, Floor(goals.vectors, goals.bends)

    def rounding(self, features: Rows, distance: Rows, goals: Goals) -> Rows:
        sizes = length(goals.vectors) * (length(features) + distance) + np.abs(goals.constants)
        return (SLACK - 1) * sizes


class SmoothTop(Top):
    """A softplus head, whose margins bend down far less than its layers would each allow."""

    def __init__(self, head: SoftplusHead, rounding: HeadRounding):
        self._head = head
        self._rounding = rounding
        self._kernel = Matrix(head.kernel)

    def goals(self, weights: Rows, thresholds: Rows) -> Goals:
        head = self._head
        # A single logit has a row of zeros before it.
        weights = np.pad(weights, [(0, 0), (len(head.vectors) - weights.shape[1], 0)])
        constants = weights @ head.last_bias[:, None] - thresholds
        bends = np.array([[head.bend(row)] for row in weights])
        return Goals(weights @ head.vectors, constants, bends, weights)

    def _arguments(self, features: Rows) -> Rows:
        return self._kernel(features) + self._head.bias.astype(features.dtype)

    def floor(self, features: Rows, goals: Goals) -> tuple[Rows, Floor]:
        arguments = self._arguments(features)
        margins = dot(softplus(arguments), goals.vectors) + goals.constants
        slope = self._kernel.transposed(expit(arguments) * goals.vectors)
        return margins, Floor(slope, goals.bends)

    def rounding(self, features: Rows, distance: Rows, goals: Goals) -> Rows:
        head = self._head
        arguments = self._arguments(features)
        hidden = softplus(arguments)
        gated = length(expit(arguments) * goals.vectors)
        drift = self._rounding.drift_of_sums(features, arguments, hidden, goals.weights, gated)
        vectors = np.abs(goals.weights) @ length(head.vectors)
        reach = length(hidden) + length(arguments) + head.norm * (length(features) + distance)
        sizes = vectors * reach + np.abs(goals.constants)
        return drift.fixed + drift.slope * distance + (SLACK - 1) * sizes
