"""The forms that a layer's kernel can take. A new one is a subclass of `Form`."""

from keras_lipconv.conversion.forms.base import Factors, Form, Whole
from keras_lipconv.conversion.forms.per_tap import PSD, LowRank
from keras_lipconv.conversion.forms.separable import Separable
from keras_lipconv.conversion.forms.split import Split

__all__ = ["PSD", "Factors", "Form", "LowRank", "Separable", "Split", "Whole"]
