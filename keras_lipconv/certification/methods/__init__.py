"""The ways to certify. A new one is a subclass of `Method`, and an entry in `METHODS`."""

from keras_lipconv.certification.methods.base import Method, Radii
from keras_lipconv.certification.methods.global_method import GlobalMethod
from keras_lipconv.certification.methods.local_method import LocalMethod
from keras_lipconv.utils import arguments

METHODS: dict[str, type[Method]] = {"global": GlobalMethod, "local": LocalMethod}

__all__ = ["METHODS", "GlobalMethod", "LocalMethod", "Method", "Radii", "method_named"]


def method_named(name: str) -> type[Method]:
    """Return the method for the argument `method`."""
    return METHODS[arguments.choice("method", name, METHODS)]
