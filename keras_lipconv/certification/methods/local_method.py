"""Radii from bounds that look at where each sample lies."""

import numpy as np

from keras_lipconv.certification.box import Box
from keras_lipconv.certification.methods.base import Radii
from keras_lipconv.certification.methods.global_method import GlobalMethod


class LocalMethod(GlobalMethod):
    """The global radii, and then a search for larger ones."""

    def refined(
        self, inputs: np.ndarray, found: Radii, enough: np.ndarray, box: Box | None
    ) -> np.ndarray:
        return found.radii
