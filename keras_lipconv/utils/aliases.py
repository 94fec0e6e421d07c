"""Type aliases. Keras ships no tensor type that holds on every backend."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]
# One shape, or a list or dict with one for each input of a model.
Shapes: TypeAlias = Shape | list[Any] | dict[str, Any]
# A value, or lists, tuples and dicts of values, as `keras.tree` walks them.
Nested: TypeAlias = Any
Pair: TypeAlias = tuple[int, int]
Config: TypeAlias = dict[str, Any]
Logs: TypeAlias = dict[str, float] | None
