"""The layers of an inference model: each has fixed weights of its own, and a unique name."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from keras_lipconv import graph
from keras_lipconv.graph import kinds, refusals
from keras_lipconv.graph.copying import Copy, assign_copy
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Nested, Shape, Tensor


@dataclasses.dataclass
class _Step:
    """One of the layers that stand for a layer, as in `VersionedLayer.freeze`.

    Attributes:
        layer: The new layer.
        weights: The values that it still has to be given, once it is built.
        reads: Its inputs, unless it reads the step before: 0 is the old layer's own input, and n
            the output of the n-th step.
    """

    layer: keras.Layer
    weights: Sequence[Tensor] = ()
    reads: Sequence[int] | None = None


class Twins:
    """Makes and applies the layers of one inference model.

    Args:
        inputs: The new model's inputs, whose names are taken.
    """

    def __init__(self, inputs: list[Tensor]):
        self._names = {tensor.name for tensor in inputs}
        self._steps: dict[tuple[keras.Layer, str], list[_Step]] = {}
        self._widened: dict[keras.Layer, keras.Layer] = {}

    def unique(self, name: str) -> str:
        """Return this name, with an ending if the model has it already."""
        chosen = name
        count = 1
        while chosen in self._names:
            count += 1
            chosen = f"{name}_again" if count == 2 else f"{name}_again_{count}"
        self._names.add(chosen)
        return chosen

    def new_layer(
        self,
        name: str,
        layer_class: type,
        inputs: Nested,
        weights: Sequence[np.ndarray] = (),
        **config: object,
    ) -> Tensor:
        """Apply a new layer with these weights."""
        config = {"dtype": dtype_for_tensors(inputs), "trainable": False, **config}
        layer = layer_class(name=self.unique(name), **config)
        outputs = layer(inputs, **_at_inference(layer))
        for variable, value in zip(layer.weights, weights, strict=True):
            variable.assign(value)
        return outputs

    def widened(self, layer: keras.Layer) -> keras.Layer:
        """Return the layer, or a float32 copy if what it computes from its weights has 16 bits."""
        if all("16" not in part.compute_dtype for part in graph.all_layers(layer)):
            return layer
        if layer not in self._widened:
            self._widened[layer] = Copy("float32")(layer)
        return self._widened[layer]

    def apply(
        self,
        name: str,
        layer: keras.Layer,
        args: graph.Arguments,
        kwargs: Config,
        *,
        linear: bool,
        masked: bool,
    ) -> Nested:
        """Apply the fixed twin of a layer. A layer that is called twice has one twin.

        Args:
            name: For the twin.
            layer: The user's layer.
            args: Its positional arguments, with the new tensors in them.
            kwargs: Its other arguments.
            linear: Whether to leave out its activation.
            masked: Whether the twin has to treat a Keras mask as the layer does.
        """
        shapes = [tuple(tensor.shape) for tensor in graph.symbolic_in(args)]
        key = (layer, str((shapes, linear, masked)))
        if key not in self._steps:
            self._steps[key] = self._make(self.unique(name), layer, shapes, linear, masked)
        steps = self._steps[key]
        copy = Copy(dtype_for_layer(layer))
        values = [args[0]]
        for step in steps:
            if step.reads is not None:
                sources = [values[index] for index in step.reads]
                args = (sources,) if len(sources) > 1 else (sources[0],)
            outputs = step.layer(*copy(args), **copy(kwargs), **_at_inference(step.layer))
            for variable, value in zip(step.layer.weights, step.weights, strict=False):
                assign_copy(variable, value)
            step.weights = ()
            values.append(outputs)
            args = (outputs,)
        is_a_copy = len(steps) == 1 and type(steps[0].layer) is type(layer)
        if not steps or is_a_copy:
            return values[-1]
        return layer.frozen_outputs(values[1:])

    def _make(
        self, name: str, layer: keras.Layer, shapes: list[Shape], linear: bool, masked: bool
    ) -> list[_Step]:
        dtype = dtype_for_layer(layer)
        if kinds.is_own(type(layer)):
            options = {"name": name, "dtype": dtype, "trainable": False}
            if linear:
                options["activation"] = keras.activations.linear
            source = self.widened(layer) if "16" in layer.variable_dtype else layer
            declared = source.freeze(shapes[0], **options)
            if declared is not None:
                steps = [_Step(*step) for step in declared]
                passes_masks = all(step.layer.supports_masking for step in steps)
                if not masked or passes_masks == layer.supports_masking:
                    return steps
        replacements = {}
        if linear:
            replacements[id(layer.activation)] = keras.activations.linear
        return [_Step(Copy(dtype, replacements).layer(layer, name))]


def dtype_for_layer(layer: keras.Layer) -> str:
    """Return the dtype of a layer's twin: float64 if the layer has it, else float32."""
    return "float64" if layer.variable_dtype == "float64" else "float32"


def dtype_for_tensors(tensors: Nested) -> str:
    """Return the dtype of an op's twin: float64 if one of its inputs has it, else float32."""
    dtypes = [tensor.dtype for tensor in graph.symbolic_in(tensors)]
    return "float64" if "float64" in dtypes else "float32"


def separate_activation(layer: keras.Layer) -> keras.Layer | None:
    """Return, as a layer, an `activation` that is applied last and is not one of Keras's."""
    if not kinds.known_name(layer) or type(layer) in kinds.KEPT_WHOLE:
        return None
    activation = getattr(layer, "activation", None)
    if activation is None:
        return None
    if isinstance(layer, layers.RNN) or hasattr(layer, "state_size"):
        return None
    if getattr(keras.activations, getattr(activation, "__name__", ""), None) is activation:
        return None
    if isinstance(arguments.activation(activation), keras.Layer):
        return activation
    return layers.Lambda(activation, name="activation", dtype=layer.variable_dtype)


def _at_inference(layer: keras.Layer) -> Config:
    """Return the argument that a layer needs if its default is `training=True`."""
    if refusals.training_default(layer) is True:
        return {"training": False}
    return {}
