"""What the builders need, imported at first use so that reading the catalogue loads no backend."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["keras", "layers", "parts"]


class _Module:
    def __init__(self, name: str):
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self._name), name)


if TYPE_CHECKING:
    import keras

    from keras_lipconv import layers
    from keras_lipconv.models import orthogonal_parts as parts
else:
    keras, layers = _Module("keras"), _Module("keras_lipconv.layers")
    parts = _Module("keras_lipconv.models.orthogonal_parts")
