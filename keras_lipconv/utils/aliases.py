"""Type aliases. Keras ships no tensor type that holds on every backend."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]
Pair: TypeAlias = tuple[int, int]
Config: TypeAlias = dict[str, Any]
