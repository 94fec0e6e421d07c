"""A copy of any layer with weights of its own, in float32 or wider.

A config is no way to copy a user's layer: many have none that works. So the copy is a blank layer
of the same class that is given the original's attributes.
"""

import types

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv import graph
from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Config, Nested, Tensor


def assign_copy(variable: keras.Variable, value: Tensor) -> None:
    """Give a variable a value in a buffer of its own, since JAX frees those of a compiled step."""
    variable.assign(_new_tensor(value, variable.dtype))


class Copy:
    """Copies layers, and whatever they hold, each once.

    Args:
        dtype: Of the copies' floats.
        replacements: What to put in place of objects, by their ids.
    """

    def __init__(self, dtype: str, replacements: dict[int, object] | None = None):
        self._dtype = dtype
        self._made = dict(replacements or {})

    def __call__(self, value: Nested) -> Nested:
        """Return the copy of a layer or of an attribute."""
        if id(value) in self._made:
            return self._made[id(value)]
        if isinstance(value, keras.Layer):
            return self.layer(value, value.name)
        if isinstance(value, keras.Optimizer | keras.callbacks.Callback):
            return None
        if isinstance(value, keras.Metric):
            return _fresh_metric(value)
        if isinstance(value, keras.random.SeedGenerator):
            return keras.random.SeedGenerator.from_config(value.get_config())
        if isinstance(value, keras.Variable) or ops.is_tensor(value):
            return _new_tensor(value, self._dtype_for(value))
        if isinstance(value, np.ndarray):
            return value.copy()
        if isinstance(value, types.MethodType) and isinstance(value.__self__, keras.Layer):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, tuple):
            make = getattr(type(value), "_make", tuple)  # A named tuple keeps its class.
            return make(self(item) for item in value)
        return value

    def layer(self, layer: keras.Layer, name: str) -> keras.Layer:
        """Return the copy of a built layer, under this name."""
        twin = self._blank(layer, name)
        self._made[id(layer)] = twin
        self._copy_weights(layer, twin)
        self._copy_attributes(layer, twin)
        twin.trainable = False
        return twin

    def _copy_weights(self, layer: keras.Layer, twin: keras.Layer) -> None:
        """Copy the weights that belong to the layer itself, and not to one inside it."""
        inner: set[int] = set()
        for part in graph.all_layers(layer)[1:]:
            inner.update(map(id, part.weights))
        for weight in layer.weights:
            if id(weight) in inner or id(weight) in self._made:
                continue
            dtype = self._dtype_for(weight)
            copy = twin.add_weight(
                weight.shape, "zeros", dtype, name=weight.name, trainable=weight.trainable
            )
            assign_copy(copy, weight)
            self._made[id(weight)] = copy

    def _copy_attributes(self, layer: keras.Layer, twin: keras.Layer) -> None:
        blank = dict(vars(twin))
        for key, value in _attributes(layer).items():
            # What Keras has set on the blank layer is its own bookkeeping, apart from flags.
            is_unset = blank.get(key) is None or isinstance(blank[key], bool)
            is_method = callable(getattr(type(layer), key, None))
            # These act on training alone, and a user's own would keep the copy from loading.
            if callable(value) and key.endswith("_initializer"):
                setattr(twin, key, keras.initializers.Zeros())
            elif callable(value) and key.endswith(("_regularizer", "_constraint")):
                setattr(twin, key, None)
            elif is_unset and not is_method:
                setattr(twin, key, self(value))

    def _blank(self, layer: keras.Layer, name: str) -> keras.Layer:
        if isinstance(layer, keras.Sequential):
            twin = keras.Sequential([self(part) for part in layer.layers], name=name)
        elif isinstance(layer, keras.Function):
            twin = self._functional(layer, name)
        else:
            return self._without_attributes(layer, name)
        twin.__class__ = type(layer)
        twin.dtype_policy = self._dtype
        return twin

    def _functional(self, model: keras.Model, name: str) -> keras.Model:
        def apply(call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
            return self(call.operation)(*self(args), **self(kwargs))

        inputs = [
            keras.Input(tensor.shape[1:], dtype=self._dtype_for(tensor), name=tensor.name)
            for tensor in model.inputs
        ]
        outputs = graph.Graph.of(model).run(inputs, apply)
        return keras.Model(tree.pack_sequence_as(model.input, inputs), outputs, name=name)

    def _without_attributes(self, layer: keras.Layer, name: str) -> keras.Layer:
        """Return a layer of the same class, on which only Keras's own `__init__` has run."""
        if layer.quantization_mode:
            dtype = layer.dtype_policy
        elif "float" in layer.variable_dtype:
            dtype = self._dtype
        else:
            dtype = layer.variable_dtype
        twin = object.__new__(type(layer))
        base = keras.Model if isinstance(layer, keras.Model) else keras.Layer
        base.__init__(twin, name=name, dtype=dtype)
        return twin

    def _dtype_for(self, value: Tensor) -> str:
        dtype = dtype_of(value)
        return self._dtype if "float" in dtype else dtype


def _new_tensor(value: Tensor, dtype: str) -> Tensor:
    return ops.copy(ops.cast(ops.convert_to_tensor(value), dtype))


def _fresh_metric(metric: keras.Metric) -> keras.Metric | None:
    """Return a new metric like one of Keras's. Any other may have no config."""
    if getattr(keras.metrics, type(metric).__name__, None) is not type(metric):
        return None
    return type(metric).from_config(metric.get_config())


def _attributes(layer: keras.Layer) -> Config:
    """Return a layer's attributes. PyTorch keeps those that are layers apart."""
    attributes = dict(vars(layer))
    if keras.backend.backend() == "torch":
        for key, part in layer.named_children():
            if isinstance(part, keras.Layer):
                attributes[key] = part
    return attributes
