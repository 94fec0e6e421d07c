"""Finding where the user's code draws random numbers during a trace.

One draw may decide a branch that is rarely taken, so no number of equal results rules it out.
Instead, the generators are compared before and after each stretch of the user's own code.
"""

import inspect
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CodeType, FrameType, MethodType
from typing import TypeVar

import keras
import numpy as np

from keras_lipconv.graph import kinds, patches
from keras_lipconv.utils.aliases import Nested

Result = TypeVar("Result")
# A function's code, and an instruction in it.
Place = tuple[CodeType, int]

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
# TensorFlow's generators cannot be read, so any call into these modules counts as a draw.
_TENSORFLOW_MODULES = (".random_ops", ".stateful_random_ops")


class DrawWatch:
    """Runs a function under Python's trace hook, which belongs to the calling thread.

    Attributes:
        places: Where the user's code drew. Rarely it is where another thread drew at that moment,
            which does not repeat.
        saw_users_code: Whether any of it ran.
    """

    def __init__(self) -> None:
        self.places: set[Place] = set()
        self.saw_users_code = False
        self._generators: dict[int, object] = {}
        self._states: list[bytes] = []
        self._add(random.random)
        self._add(np.random.random)

    def run(self, function: Callable[[], Result]) -> Result:
        """Return `function()`. The layers that it calls are not watched: each has its own trace."""
        plain_call = keras.Layer.__call__

        def unwatched_call(layer: keras.Layer, *args: Nested, **kwargs: Nested) -> Nested:
            return _with_hook(None, lambda: plain_call(layer, *args, **kwargs))

        with patches.patched(keras.Layer, "__call__", unwatched_call):
            return _with_hook(self._on_call, function)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Callable | None:
        module = kinds.module_of(frame)
        if module.startswith("tensorflow.") and module.endswith(_TENSORFLOW_MODULES):
            self._note(frame)
        caller = frame.f_back
        from_user = kinds.runs_users_code(caller)
        to_user = kinds.runs_users_code(frame)
        if caller is not None and from_user:
            self._end_stretch(caller)
            if module == "random":  # This includes the seeding of a new generator by the system.
                self._note(caller)
        if to_user:
            self.saw_users_code = True
            for value in _within_reach(frame):
                self._add(value)
            self._states = self._read_states()
        if not (from_user or to_user):
            return None
        frame.f_trace_lines = False
        return self._on_return

    def _on_return(self, frame: FrameType, event: str, argument: object) -> Callable:
        if event == "return" and kinds.runs_users_code(frame):
            self._end_stretch(frame)
        if event == "return" and kinds.runs_users_code(frame.f_back):
            self._states = self._read_states()
        return self._on_return

    def _end_stretch(self, frame: FrameType) -> None:
        if self._read_states() != self._states:
            self._note(frame)

    def _note(self, frame: FrameType) -> None:
        self.places.add((frame.f_code, frame.f_lasti))

    def _add(self, value: object) -> None:
        """Watch a generator, or the one whose method this is."""
        if isinstance(value, MethodType | BuiltinMethodType):
            value = value.__self__
        # The system's generator has no state to read. Its methods are in the module `random`.
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            self._generators[id(value)] = value

    def _read_states(self) -> list[bytes]:
        return [pickle.dumps(generator) for generator in self._generators.values()]


def _within_reach(frame: FrameType) -> Iterator[object]:
    """Yield the variables that a function names, and those of their attributes that it names."""
    names = frame.f_code.co_names
    values = list(frame.f_locals.values())
    values += [frame.f_globals[name] for name in names if name in frame.f_globals]
    for value in values:
        yield value
        for name in names:
            yield inspect.getattr_static(value, name, None)


def _with_hook(hook: Callable | None, function: Callable[[], Result]) -> Result:
    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        return function()
    finally:
        sys.settrace(previous)
