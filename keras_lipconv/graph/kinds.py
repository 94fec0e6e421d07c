"""Whose code a layer or a stack frame is: Keras's, this library's, or the user's."""

import functools
import sys
from types import FrameType

import keras

# Classes that users have given a rule. They are copied whole, since the rule is about the whole.
KEPT_WHOLE: set[type] = set()

_LIBRARIES = ("keras", "keras_lipconv", "tensorflow", "jax", "torch", "numpy", "optree")


def is_own(layer_class: type) -> bool:
    """Whether this library defines the class. A user's subclass may compute anything."""
    return layer_class.__module__.startswith("keras_lipconv.layers.")


def stock_name(layer: keras.Layer) -> str:
    """Return the name of a layer's exact class in `keras.layers`, or an empty string."""
    name = type(layer).__name__
    if getattr(keras.layers, name, None) is type(layer):
        return name
    return ""


def known_name(layer: keras.Layer) -> str:
    """Return the name of a class of Keras or of this library, or an empty string."""
    if is_own(type(layer)):
        return type(layer).__name__
    return stock_name(layer)


def holds_users_code(layer: keras.Layer) -> bool:
    """Whether the layer's class does not tell what it computes."""
    return known_name(layer) in ("", "Lambda")


def module_of(frame: FrameType) -> str:
    """Return the name of the module whose code runs in a frame."""
    return str(frame.f_globals.get("__name__"))


def runs_users_code(frame: FrameType | None) -> bool:
    """Whether a frame is outside Python's own library, Keras, its backends and this library."""
    return frame is not None and not _is_library(module_of(frame))


@functools.cache
def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names
