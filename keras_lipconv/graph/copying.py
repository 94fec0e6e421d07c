"""A copy of any layer with weights of its own, in float32 or wider.

A config is no way to copy a user's layer: many have none that works. So the copy is a blank layer
of the same class that is given the original's attributes.
"""

import types
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Tensor


def assign_copy(variable: keras.Variable, value: Tensor) -> None:
    """Give a variable a value in a buffer of its own, since JAX frees those of a compiled step."""
    variable.assign(ops.copy(ops.cast(ops.convert_to_tensor(value), variable.dtype)))


def _attributes(layer: keras.Layer) -> dict[str, Any]:
    """Return a layer's attributes. PyTorch keeps those that are layers apart."""
    children = layer.named_children() if keras.backend.backend() == "torch" else ()
    return vars(layer) | {key: part for key, part in children if isinstance(part, keras.Layer)}


class Copy:
    """Copies layers, and whatever they hold, each once.

    Args:
        dtype: Of the copies' floats.
        replacements: What to put in place of objects, by their ids.
    """

    def __init__(self, dtype: str, replacements: dict[int, Any] | None = None):
        self._dtype, self._made = dtype, dict(replacements or {})

    def __call__(self, value: Any) -> Any:
        """Return the copy of a layer or of an attribute."""
        if id(value) in self._made:
            return self._made[id(value)]
        if isinstance(value, keras.Layer):
            return self.layer(value, value.name)
        if isinstance(value, keras.Optimizer | keras.callbacks.Callback):
            return None
        if isinstance(value, keras.Metric):
            public = getattr(keras.metrics, type(value).__name__, None) is type(value)
            return type(value).from_config(value.get_config()) if public else None
        if isinstance(value, keras.random.SeedGenerator):
            return keras.random.SeedGenerator.from_config(value.get_config())
        if isinstance(value, keras.Variable) or ops.is_tensor(value):
            return ops.copy(ops.cast(ops.convert_to_tensor(value), self._widened(value)))
        if isinstance(value, np.ndarray):
            return value.copy()
        if isinstance(value, types.MethodType) and isinstance(value.__self__, keras.Layer):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(self, value))
        return value

    def layer(self, layer: keras.Layer, name: str) -> keras.Layer:
        """Return the copy of a built layer, under this name."""
        twin = self._made[id(layer)] = self._blank(layer, name)
        inner = {id(w) for part in graph.all_layers(layer)[1:] for w in part.weights}
        for weight in layer.weights:
            if id(weight) not in inner and id(weight) not in self._made:
                options = {"name": weight.name, "trainable": weight.trainable}
                copy = twin.add_weight(weight.shape, "zeros", self._widened(weight), **options)
                assign_copy(copy, weight)
                self._made[id(weight)] = copy
        own = dict(vars(twin))
        for key, value in _attributes(layer).items():
            # What Keras has set on the blank layer is its own bookkeeping, apart from flags.
            unset = own.get(key) is None or isinstance(own[key], bool)
            if key.endswith(("_initializer", "_regularizer", "_constraint")) and callable(value):
                # These act on training alone, and a user's own would keep the copy from loading.
                setattr(twin, key, keras.initializers.Zeros() if "_init" in key else None)
            elif unset and not callable(getattr(type(layer), key, None)):
                setattr(twin, key, self(value))
        twin.trainable = False
        return twin

    def _blank(self, layer: keras.Layer, name: str) -> keras.Layer:
        if isinstance(layer, keras.Sequential):
            twin = keras.Sequential([self(part) for part in layer.layers], name=name)
        elif isinstance(layer, keras.Function):
            inputs = [
                keras.Input(x.shape[1:], dtype=self._widened(x), name=x.name) for x in layer.inputs
            ]
            outputs = graph.Graph.of(layer).run(
                inputs, lambda call, args, kwargs: self(call.operation)(*self(args), **self(kwargs))
            )
            twin = keras.Model(tree.pack_sequence_as(layer.input, inputs), outputs, name=name)
        else:
            twin, mode = object.__new__(type(layer)), layer.quantization_mode
            base = keras.Model if isinstance(layer, keras.Model) else keras.Layer
            floats = self._dtype if "float" in layer.variable_dtype else layer.variable_dtype
            base.__init__(twin, name=name, dtype=layer.dtype_policy if mode else floats)
            return twin
        twin.__class__, twin.dtype_policy = type(layer), self._dtype
        return twin

    def _widened(self, value: Any) -> str:
        return self._dtype if "float" in dtype_of(value) else dtype_of(value)
