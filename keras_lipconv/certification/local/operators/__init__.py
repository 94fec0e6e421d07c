"""Linear maps in NumPy, each with its transpose. A file holds one family."""

from keras_lipconv.certification.local.operators.base import Operator
from keras_lipconv.certification.local.operators.composition import Chain, Identity
from keras_lipconv.certification.local.operators.gather import Gather
from keras_lipconv.certification.local.operators.products import Matrix, Scale
from keras_lipconv.certification.local.operators.windows import Windows

__all__ = ["Chain", "Gather", "Identity", "Matrix", "Operator", "Scale", "Windows"]
