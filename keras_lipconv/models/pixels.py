"""What any model expects of its images, and how to give it pixels in [0, 1]."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.graph.inference import has_graph
from keras_lipconv.layers import DataInfo
from keras_lipconv.models.common import input_name
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.utils.aliases import Shape


def data_info(model: keras.Model) -> DataInfo | None:
    """Return the layer that holds a model's class names, if it has one."""
    return next((layer for layer in model.layers if isinstance(layer, DataInfo)), None)


def takes_pixels(model: keras.Model) -> bool:
    """Whether a model comes from the zoo or from `train`, and so takes pixels in [0, 1]."""
    if not has_graph(model) or not (calls := graph.calls(model)):
        return False
    first = calls[0].operation
    if model.inputs[0].name == "pixels" and (first.name == "normalize" or data_info(model)):
        return True
    return graph.is_graph(first) and takes_pixels(first)


def usual_white(model: keras.Model) -> float:
    """Return the value of white in arrays for this model, unless they are floats up to 1."""
    return getattr(data_info(model), "pixel_max", None) or 255.0


def declared_shape(model: keras.Model) -> Shape | None:
    """Return the shape of one sample: the input's, or for a subclass that of its first call."""
    if has_graph(model):
        return tuple(model.inputs[0].shape[1:])
    first = (model.get_build_config() or {}).get("input_shape")
    return tuple(first[1:]) if first else None


def image_shape(model: keras.Model) -> Shape:
    """Return the sizes and channels that a model takes, with `None` for what is open."""
    shape = declared_shape(model) or (None, None, None)
    if not 1 <= len(shape) <= 4:
        raise ValueError(
            f"The model must take rows, sequences, images or volumes. It takes {shape}."
        )
    # Two axes are those of a grey image, unless the model is known to be for sequences.
    is_whole = len(shape) != 2 or takes_signals(model)
    is_whole |= any(getattr(layer, "dims", None) == 1 for layer in graph.all_layers(model))
    return shape if is_whole else (*shape, 1)


def takes_signals(model: keras.Model) -> bool:
    """Whether a model comes from the zoo or from `train`, and takes anything but images."""
    return has_graph(model) and model.inputs[0].name in ("signal", "features")


def classes(model: keras.Model, shape: Shape) -> int:
    """Return how many classes a model tells apart in images of this shape."""
    if not has_graph(model):
        shape = (*(size or 32 for size in shape[:-1]), shape[-1] or 3)
        model = on_pixels(model, shape)
    return max(math.prod(size or 1 for size in model.outputs[0].shape[1:]), 2)


def on_pixels(model: keras.Model, shape: Shape, input_max: float = 1.0) -> keras.Model:
    """Return a Functional model of pixels in [0, 1], around one whose white is `input_max`."""
    is_ready = takes_signals(model) or (takes_pixels(model) and model.inputs[0].name == "pixels")
    if input_max == 1 and is_ready:
        return model
    with float32_policy():
        x = inputs = keras.Input(shape, name=input_name(shape))
        if input_max != 1:
            x = keras.layers.Rescaling(input_max, name="input_max")(x)
        if len(declared_shape(model) or shape) == len(shape) - 1:
            x = keras.layers.Reshape(shape[:-1], name="without_channels")(x)
        if not model.built:  # Some layers are built only by a real call.
            model(np.zeros((1, *x.shape[1:]), "float32"))
        # Opened where it can be, so that it is not saved with its own optimiser beside ours.
        names = {layer.name for layer in model.layers} & {"input_max", "without_channels"}
        if graph.can_open(model, (x,), {}) and not (names or data_info(model)):
            y = graph.Graph.of(model).run([x], lambda call, args, kw: call.operation(*args, **kw))
            return keras.Model(inputs, y, name=model.name)
        return keras.Model(inputs, model(x), name=model.name)


def labelled(model: keras.Model, class_names: Sequence[str], **about: Any) -> keras.Model:
    """Return a Functional model with a `DataInfo` at its end, in place of any that it has."""
    last = graph.calls(model)[-1]
    output = last.inputs[0] if isinstance(last.operation, DataInfo) else model.outputs[0]
    info = DataInfo(class_names, dtype="float32", name="data_info", **about)
    return keras.Model(model.input, info(output), name=model.name)
