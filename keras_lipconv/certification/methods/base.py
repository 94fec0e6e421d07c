"""What every way to certify a classifier takes, and what it gives."""

import abc
import functools
from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.box import Box
from keras_lipconv.certification.head import Classifier
from keras_lipconv.certification.outputs import Outputs


class Radii(NamedTuple):
    """What a method finds for a batch.

    Attributes:
        predictions: The answers that the logits give.
        runners_up: The classes with the second highest logits, or the labels nearest to turning.
        radii: No change of a smaller L2 norm alters the answer, rounding included.
        allowance: The most that was taken off a margin for rounding.
        by_label: For a multi-label model, a radius for each label alone.
    """

    predictions: np.ndarray
    runners_up: np.ndarray
    radii: np.ndarray
    allowance: float
    by_label: np.ndarray | None = None

    def of(self, rows: np.ndarray) -> "Radii":
        """Return what was found for these samples of the batch."""
        by_label = None if self.by_label is None else self.by_label[rows]
        return Radii(
            self.predictions[rows],
            self.runners_up[rows],
            self.radii[rows],
            self.allowance,
            by_label,
        )


class Method(abc.ABC):
    """A way from a classifier's prepared graph and a batch to radii.

    It is made once for each shape of sample, so work that needs no sample belongs in `__init__`.

    Attributes:
        answer: How the user reads the outputs.
        logits: The prepared graph from the input to the logits, with its bound and its rounding.
        worst_case: Whether to allow for rounding in any order of summation.
    """

    def __init__(self, classifier: Classifier, worst_case: bool):
        self.answer = classifier.answer
        self.logits = Outputs(classifier.logits, worst_case)
        self.worst_case = worst_case

    @abc.abstractmethod
    def __call__(self, inputs: np.ndarray) -> Radii:
        """Return each sample's answer and radius, whatever else is in the batch."""

    def refined(
        self, inputs: np.ndarray, found: Radii, enough: np.ndarray, box: Box | None
    ) -> np.ndarray:
        """Return radii that are at least those `found`, for a method that has costlier work to do.

        Args:
            inputs: The batch.
            found: What a call on it gave.
            enough: For each sample, a radius above which no more work is wanted. It is infinite for
                as much as can be had, and negative for a sample to skip.
            box: If given, the radii need only cover changed inputs within it.
        """
        return found.radii

    @classmethod
    def refines(cls) -> bool:
        """Whether it has a `refined` of its own."""
        return cls.refined is not Method.refined

    @functools.cached_property
    def column_factors(self) -> np.ndarray:
        """An f for each value of a row, such that a global radius r also covers |d / f| < r."""
        return np.ones(self.logits.model.inputs[0].shape[1:])

    @property
    def feature_bound(self) -> float | None:
        """The bound from the input to a head's features, where the radii rest on that."""
        return None
