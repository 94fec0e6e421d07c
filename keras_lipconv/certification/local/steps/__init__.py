"""The functions through which a bound on a margin is carried back. A file holds one family."""

from keras_lipconv.certification.local.steps.base import Bend, Floor, Rows, Step

__all__ = ["Bend", "Floor", "Rows", "Step"]
