"""What any model expects of its images, and how to give it pixels in [0, 1]."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.graph.inference import freeze, has_graph
from keras_lipconv.graph.kinds import is_own
from keras_lipconv.graph.refusals import require_plain_prediction
from keras_lipconv.layers import DataInfo, TracedOp
from keras_lipconv.models.common import input_name
from keras_lipconv.models.preparation import Preparation
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

# Their weights are statistics or constants, with which a model may scale its input.
_SCALING = (keras.layers.Normalization, keras.layers.BatchNormalization, TracedOp)
# First steps that leave less of [0, 1], or move it further, are made for another range.
_LEAST_SPAN = 1 / 8
_MOST_SPANS_AWAY = 20


def data_info(model: keras.Model) -> DataInfo | None:
    """Return the layer that holds a model's class names, if it has one."""
    return next((layer for layer in model.layers if isinstance(layer, DataInfo)), None)


def preparation_of(model: keras.Model) -> Preparation | None:
    """Return how a table's cells become a model's rows, unless it takes them as they are."""
    return Preparation.of(data_info(model))


def takes_pixels(model: keras.Model) -> bool:
    """Whether a model comes from the zoo or from `train`, and so takes pixels in [0, 1]."""
    calls = graph.calls(model) if has_graph(model) else []
    if not calls:
        return False
    first = calls[0].operation
    if model.inputs[0].name == "pixels" and (first.name == "normalize" or data_info(model)):
        return True
    return graph.is_graph(first) and takes_pixels(first)


def usual_white(model: keras.Model) -> float:
    """Return the value of white in arrays of integers for this model."""
    return getattr(data_info(model), "pixel_max", None) or 255.0


def input_white(model: keras.Model, shape: Shape, input_max: float | None = None) -> float:
    """Return the value that a model takes for white in images of this shape.

    Without `input_max` it is 1, or 255 if the model's first steps turn 0-255 into [0, 1] or
    [-1, 1].

    Raises:
        ValueError: Its first steps are made for some other range than [0, 1].
    """
    if input_max is not None:
        return arguments.number("input_max", input_max, positive=True)
    if takes_pixels(model):
        return 1.0
    if has_graph(model) and model.inputs[0].dtype == "uint8":
        return 255.0
    if len(declared_shape(model) or shape) == len(shape) - 1:
        shape = shape[:-1]
    offset, span = _first_scaling(model, shape)
    if np.isclose(255 * span, (1, 2), rtol=1e-3).any():
        return 255.0
    if span < _LEAST_SPAN or offset > _MOST_SPANS_AWAY * span:
        raise ValueError(
            f"Model {model.name!r} scales its input itself, and not as if pixels were in [0, 1]. "
            "Give the value that it takes for white with `input_max`, such as 255."
        )
    return 1.0


def _first_scaling(model: keras.Model, shape: Shape) -> tuple[float, float]:
    """Return what 0 has become before the first learnt layer, and how far 1 is from that."""
    tensors = _before_learning(model) if has_graph(model) else None
    if tensors is None:
        model = freeze(model, shape)
        tensors = _before_learning(model)
    if not tensors:
        return 0.0, 1.0
    images = np.stack([np.zeros(shape, "float32"), np.ones(shape, "float32")])
    steps = keras.Model(model.inputs[0], tensors)(images, training=False)
    for step in reversed(keras.tree.flatten(steps)):
        zeros, ones = to_float64(step)
        span = float(np.abs(ones - zeros).max())
        if span > 1e-6:  # A filter for edges makes the same of both.
            return float(np.abs(zeros).max()), span
    return 0.0, 1.0


def _before_learning(model: keras.Model) -> list[Tensor] | None:
    """Return the images on the way to the first learnt layer, or `None` if it hides more."""
    tensors: list[Tensor] = []
    for call in graph.calls(model):
        layer = call.operation
        is_known = graph.is_stock(type(layer)) or is_own(type(layer))
        if isinstance(layer, keras.Model) or not is_known:
            return None
        if getattr(layer, "weights", None) and not isinstance(layer, _SCALING):
            return tensors
        tensors += [tensor for tensor in call.outputs if tensor.shape[:1] == (None,)]
    return tensors


def input_count(model: keras.Model) -> int:
    """Return how many inputs a model has: for a subclass, as in its first call."""
    if has_graph(model):
        return len(model.inputs)
    first = (model.get_build_config() or {}).get("input_shape")
    if isinstance(first, dict) or (first and keras.tree.is_nested(first[0])):
        return len(first)
    return 1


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
    if len(shape) != 2 or takes_signals(model):
        return shape
    if any(getattr(layer, "dims", None) == 1 for layer in graph.all_layers(model)):
        return shape
    return (*shape, 1)


def takes_signals(model: keras.Model) -> bool:
    """Whether a model comes from the zoo or from `train`, and takes anything but images."""
    return has_graph(model) and model.inputs[0].name in ("signal", "features")


def sample_rate(model: keras.Model) -> int | None:
    """Return the rate of the sounds that a model was trained on, if it was."""
    info = data_info(model)
    return info.sample_rate if info else None


def gives_maps(model: keras.Model) -> bool:
    """Whether a model has an output for each pixel, so that no image may be cropped for it."""
    return has_graph(model) and len(model.outputs[0].shape) == 4


def classes(model: keras.Model, shape: Shape) -> int:
    """Return how many classes a model tells apart in images of this shape."""
    if not has_graph(model):
        shape = (*(size or 32 for size in shape[:-1]), shape[-1] or 3)
        model = on_pixels(model, shape)
    return max(math.prod(size or 1 for size in model.outputs[0].shape[1:]), 2)


def on_pixels(model: keras.Model, shape: Shape, input_max: float = 1.0) -> keras.Model:
    """Return a Functional model of pixels in [0, 1], around one whose white is `input_max`."""
    _require_width(model, shape)
    is_ready = takes_signals(model) or (takes_pixels(model) and model.inputs[0].name == "pixels")
    if input_max == 1 and is_ready:
        return model
    require_plain_prediction(model)  # The model around it would hide that code.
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


def _require_width(model: keras.Model, shape: Shape) -> None:
    """The width of a prepared row is known only after it is fitted."""
    declared = declared_shape(model) or ()
    if len(declared) == len(shape) == 1 and declared[0] not in (None, shape[0]):
        raise ValueError(
            f"A row of the data becomes {shape[0]} numbers, and the model takes {declared[0]}."
        )


def of_one_size(model: keras.Model, shape: Shape) -> keras.Model:
    """Return a Functional model's layers on an input of this shape."""
    if tuple(model.inputs[0].shape[1:]) == tuple(shape):
        return model
    with float32_policy():
        x = keras.Input(shape, name=model.inputs[0].name)
        y = graph.Graph.of(model).run([x], lambda call, args, kw: call.operation(*args, **kw))
        return keras.Model(x, y, name=model.name)


def unlabelled_output(model: keras.Model) -> Tensor:
    """Return a Functional model's output, before any `DataInfo` at its end."""
    last = graph.calls(model)[-1]
    return last.inputs[0] if isinstance(last.operation, DataInfo) else model.outputs[0]


def labelled(model: keras.Model, class_names: Sequence[str], **about: Any) -> keras.Model:
    """Return a Functional model with a `DataInfo` at its end, in place of any that it has."""
    info = DataInfo(class_names, dtype="float32", name="data_info", **about)
    return keras.Model(model.input, info(unlabelled_output(model)), name=model.name)
