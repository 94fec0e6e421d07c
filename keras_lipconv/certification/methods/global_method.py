"""Radii from bounds that hold for every input, at the cost of one forward pass."""

import functools

import numpy as np

from keras_lipconv.certification import columns
from keras_lipconv.certification.head import Classifier
from keras_lipconv.certification.methods import lipschitz
from keras_lipconv.certification.methods.base import Method, Radii
from keras_lipconv.certification.methods.curvature import curvature_of


class GlobalMethod(Method):
    """The margin over the Lipschitz bound, or the radius from a smooth head if that is larger.

    Attributes:
        curvature: The model split at its smooth head, or `None` if it has none.
    """

    def __init__(self, classifier: Classifier, worst_case: bool):
        super().__init__(classifier, worst_case)
        self.curvature = curvature_of(self.logits, self.answer, worst_case)

    def __call__(self, inputs: np.ndarray) -> Radii:
        if self.curvature is None:
            return lipschitz.radii(self.logits, self.answer, inputs, self.logits(inputs))
        features = self.curvature.body(inputs)
        plain = lipschitz.radii(self.logits, self.answer, inputs, self.curvature.top(features))
        curved = self.curvature.radii(inputs, features, plain.predictions, plain.runners_up)
        return plain._replace(radii=np.fmax(plain.radii, curved))

    @functools.cached_property
    def column_factors(self) -> np.ndarray:
        if self.curvature is None:
            return columns.factors(self.logits, of_margins=self.answer.threshold is None)
        return super().column_factors

    @property
    def feature_bound(self) -> float | None:
        if self.curvature is None:
            return None
        return self.curvature.body.bound
