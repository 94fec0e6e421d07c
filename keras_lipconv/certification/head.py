"""A classifier's logits, and the linear layer that gives them."""

from typing import Any

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.aliases import Shape
from keras_lipconv.inference import to_inference_model
from keras_lipconv.layers import DataInfo
from keras_lipconv.ops.tensors import to_float64

_SOFTMAXES = (keras.activations.softmax, keras.activations.log_softmax)
_PASS_THROUGH = (keras.layers.Identity, keras.layers.Dropout, DataInfo)


def logits_model(model: keras.Model, input_shape: Shape | None = None) -> keras.Model:
    """Return the inference model of a classifier, without a final softmax or sigmoid."""
    model = to_inference_model(model, input_shape)
    if len(model.inputs) != 1 or len(model.outputs) != 1 or len(model.outputs[0].shape) != 2:
        raise ValueError(
            "A classifier must have one input, and one output of shape (batch, classes). "
            f"Received: input_shape={model.input_shape}, output_shape={model.output_shape}"
        )
    calls = graph.calls(model)
    while calls and _does_nothing(calls[-1]):
        calls.pop()
    if not calls:
        return model
    last, output = calls[-1].operation, calls[-1].outputs[0]
    squash = _squash_of(last)
    if squash in _SOFTMAXES and output.shape[-1] == 1:
        raise ValueError(f"Layer {last.name!r} takes a softmax of one value, which is constant.")
    if squash is not None and type(last) is not keras.layers.Dense:
        output = calls[-1].inputs[0]
    elif squash is not None:
        if sum(call.operation is last for call in calls) > 1:
            raise ValueError(f"The output layer {last.name!r} is also used inside the model.")
        last.activation = keras.activations.linear  # Our own copy, not the user's layer.
    source = model.inputs[0]
    return keras.Model(
        source, keras.layers.Identity(dtype=source.dtype)(source) if output is source else output
    )


def _does_nothing(call: graph.Call) -> bool:
    layer = call.operation
    linear = type(layer) is keras.layers.Activation and layer.activation is keras.activations.linear
    return (linear or type(layer) in _PASS_THROUGH) and not call.kwargs.get("training")


def _squash_of(layer: Any) -> Any:
    if type(layer) is keras.layers.Softmax and np.ravel(layer.axis).tolist() in ([-1], [1]):
        return keras.activations.softmax
    if type(layer) not in (keras.layers.Dense, keras.layers.Activation) or layer.quantization_mode:
        return None
    return (
        layer.activation if layer.activation in (*_SOFTMAXES, keras.activations.sigmoid) else None
    )


def class_vectors(call: graph.Call) -> np.ndarray | None:
    """Return the (classes, features) weights if this call is a linear head."""
    layer = call.operation
    if type(layer) is keras.layers.Dense and layer.activation is keras.activations.linear:
        return to_float64(layer.kernel).T
    return None


def distances_from(vectors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return upper bounds on the distance from each given class's vector to every class's."""
    squares = np.sum(vectors * vectors, axis=1)
    sums = squares[classes, None] + squares
    # The extra part of `sums` outweighs the cancellation between two close vectors.
    return np.sqrt(sums * (1 + 1e-11) - 2 * vectors[classes] @ vectors.T)
