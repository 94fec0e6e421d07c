"""What Keras needs, for the time of a trace, to run a layer's `call` on symbolic tensors.

Classes are shared by all threads, so each patch shows only in the thread that made it.
"""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from unittest import mock

import keras
from keras import ops

from keras_lipconv.utils.aliases import Tensor

Operator = Callable[[Tensor, Tensor], Tensor]

_OPERATORS = ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__")
# These convert their input to a tensor of the backend first.
_EAGER_ACTIVATIONS = ("hard_silu", "hard_swish", "mish")
_MISSING = object()
# Patches must be undone in the reverse of their order, so threads take turns.
_TURN = threading.RLock()


class _ForOneThread:
    """A class attribute that has a new value in one thread, and its old one in all others."""

    def __init__(self, owner: type, name: str, value: object):
        self._name = name
        self._old = inspect.getattr_static(owner, name, _MISSING)
        self._new = value
        self._thread = threading.get_ident()

    def __get__(self, instance: object, owner: type | None = None) -> object:
        value = self._new if threading.get_ident() == self._thread else self._old
        if value is _MISSING:
            raise AttributeError(self._name)
        bind = getattr(type(value), "__get__", None)
        if bind is None:
            return value
        return bind(value, instance, owner)


@contextlib.contextmanager
def patched(owner: type, name: str, value: object) -> Iterator[None]:
    """Give a class this attribute, in the calling thread alone."""
    with _TURN, mock.patch.object(owner, name, _ForOneThread(owner, name, value), create=True):
        yield


@contextlib.contextmanager
def symbolic_operands() -> Iterator[None]:
    """Make `weight * x`, `mish(x)` and the like work for a symbolic x, where Keras raises."""
    with _TURN, contextlib.ExitStack() as stack:
        # Losses play no part in inference.
        stack.enter_context(patched(keras.Layer, "add_loss", lambda layer, loss: None))
        # This makes NumPy leave `array * x` to x.
        stack.enter_context(patched(keras.KerasTensor, "__array_ufunc__", None))
        for owner in (keras.Variable, type(ops.convert_to_tensor(0.0))):
            for name in _OPERATORS:
                stack.enter_context(patched(owner, name, _deferring(getattr(owner, name))))
        stack.enter_context(_symbolic_activations())
        yield


def _deferring(operator: Operator) -> Operator:
    def apply(left: Tensor, right: Tensor) -> Tensor:
        if isinstance(right, keras.KerasTensor):
            return NotImplemented  # Python then asks the right operand.
        return operator(left, right)

    return apply


@contextlib.contextmanager
def _symbolic_activations() -> Iterator[None]:
    thread = threading.get_ident()

    class Activations(ModuleType):
        def __getattribute__(self, name: str) -> object:
            value = super().__getattribute__(name)
            if name in _EAGER_ACTIVATIONS and threading.get_ident() == thread:
                return functools.partial(_activate, value)
            return value

    module_class = type(keras.activations)
    keras.activations.__class__ = Activations
    try:
        yield
    finally:
        keras.activations.__class__ = module_class


def _activate(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    if isinstance(x, keras.KerasTensor):
        return keras.layers.Activation(function)(x)
    return function(x)
