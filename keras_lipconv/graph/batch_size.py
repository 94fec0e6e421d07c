"""A batch size that notes what the user's code does with it during a trace."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import FrameType

import keras

from keras_lipconv.graph import kinds, patches
from keras_lipconv.utils.aliases import Shape

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_CONVERSIONS = ("int", "float", "hash", "neg", "abs")


class BatchSize(int):
    """The first entry of a symbolic tensor's shape.

    Attributes:
        was_read: Whether the user's code has asked for a shape.
        was_used: Whether it has compared this number or computed with it. To pass it on, as to
            `reshape`, is no use.
    """

    was_read = False
    was_used = False


def _noting_use(name: str) -> Callable[..., object]:
    method = getattr(int, name)
    is_comparison = name.strip("_") in _COMPARISONS

    def apply(size: BatchSize, *others: object) -> object:
        with_itself = is_comparison and others[0] is size  # As in `x.shape == y.shape`.
        with_none = is_comparison and others[0] is None  # A trace of its own covers an open size.
        if not (with_itself or with_none) and kinds.runs_users_code(_asker()):
            size.was_used = True
        return method(size, *others)

    return apply


def _note_all_uses() -> None:
    reflected = [f"r{name}" for name in (*_ARITHMETIC, *_BITWISE)]
    for name in (*_COMPARISONS, *_ARITHMETIC, *_BITWISE, *_CONVERSIONS, *reflected):
        setattr(BatchSize, f"__{name}__", _noting_use(f"__{name}__"))


_note_all_uses()


def _asker() -> FrameType | None:
    """Return the frame that asks for a shape or a result, past those that only pass that on."""
    frame = inspect.currentframe()
    while frame is not None and _passes_on(frame):
        frame = frame.f_back
    return frame


def _passes_on(frame: FrameType) -> bool:
    if frame.f_code is keras.ops.shape.__code__:
        return True
    return kinds.module_of(frame) in (__name__, patches.__name__)


@contextlib.contextmanager
def watched(size: int) -> Iterator[BatchSize]:
    """Give the user's code a `BatchSize` wherever a symbolic tensor has this many rows."""
    batch_size = BatchSize(size)
    plain_shape = keras.KerasTensor.shape.fget

    def shape(tensor: keras.KerasTensor) -> Shape:
        sizes = plain_shape(tensor)
        if sizes[:1] != (size,) or not kinds.runs_users_code(_asker()):
            return sizes
        batch_size.was_read = True
        return (batch_size, *sizes[1:])

    with patches.patched(keras.KerasTensor, "shape", property(shape)):
        yield batch_size
