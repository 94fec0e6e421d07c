"""A classifier's logits, and the linear layer that gives them."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import activations, layers

from keras_lipconv import graph
from keras_lipconv import layers as own
from keras_lipconv.certification import answers, endings, linear
from keras_lipconv.certification.answers import RISING, SOFTMAXES, Activation, Answer, TaskName
from keras_lipconv.certification.registry import is_users
from keras_lipconv.certification.shape_rules import ONLY_SELECT, RESAMPLING
from keras_lipconv.graph import joining
from keras_lipconv.graph.copying import Copy
from keras_lipconv.layers.frozen import traced_op
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Tensor

_RESHAPES = (*linear.IDENTITIES, layers.Flatten, layers.Reshape, layers.Permute)
_RESHAPING_OPS = ("squeeze", "expand_dims", "transpose", "swapaxes", "moveaxis", "cast")
# Layers with weights, whose output can be anything; and what keeps a logit a logit.
_AFFINE = (
    *(layers.Dense, layers.EinsumDense, layers.BatchNormalization, own.SOCConv2D, *linear.BANDED),
    *(*linear.CONVS, *linear.DEPTHWISE, *linear.SEPARABLE, *linear.TRANSPOSED, *linear.FACTORED),
)
_KEEP_LOGITS = (
    *(*_RESHAPES, *ONLY_SELECT, *RESAMPLING, layers.Activation, layers.Rescaling),
    *(layers.Normalization, layers.Add, layers.Subtract, layers.Average, own.ConvexResidual),
    own.CropConcatenate,
    *(own.BatchCentering, own.SpaceToDepth, own.SpaceToDepth1D, own.SpaceToDepth3D),
    *(own.DepthToSpace, own.DepthToSpace1D, own.DepthToSpace3D),
    *(own.ScaledAveragePooling1D, own.ScaledAveragePooling2D, own.ScaledAveragePooling3D),
)
_KEEPING_OPS = (
    *(*traced_op.MOVES, "stack", "cast", "negative", "sum", "mean", "max", "min", "einsum"),
    *("add", "subtract", "multiply", "divide"),
)


class Classifier(NamedTuple):
    """An inference model, and how its outputs are read.

    Attributes:
        whole: The model as the user sees it, with several inputs joined into one.
        logits: The same without its final softmax or sigmoid. A label is on above 0.
        answer: How the outputs of `whole` are read.
    """

    whole: keras.Model
    logits: keras.Model
    answer: Answer


def read(
    model: keras.Model,
    frozen: keras.Model,
    threshold: float | None = None,
    task: TaskName | None = None,
    labels: np.ndarray | None = None,
) -> Classifier:
    """Read the inference model `frozen` as the user of `model` does: one answer per sample."""
    whole = joining.joined(frozen)
    multilabel = is_multilabel(model, frozen, task, labels)
    count = math.prod(whole.outputs[0].shape[1:])
    ranked = whole
    if count > 1 and not multilabel:
        ranked = _without_percentages(whole)
    after, last, output = _ending(ranked)
    output, answer = _unsquashed(ranked, last, output, count, threshold, multilabel)
    for call in after:
        output = call.operation(output)
    output = endings.straightened(_ending_in(whole, output, None), output)
    return Classifier(whole, _ending_in(whole, output, answer.logit_threshold), answer)


def _without_percentages(model: keras.Model) -> keras.Model:
    """Return a model that ends in a softmax times a number without that last step."""
    chain = endings.chain_to(model, model.outputs[0])
    endings.take_last(chain, endings.keeps_values)
    if not chain or not endings.is_stretch(chain[-1]):
        return model
    shorter = _ending_in(model, chain[-1].inputs[0], None)
    # The tie of a softmax has room for this one more rounding.
    is_softmax = len(shorter.outputs[0].shape) == 2 and last_squash(shorter) is activations.softmax
    return shorter if is_softmax else model


def is_multilabel(
    model: keras.Model, frozen: keras.Model, task: TaskName | None, labels: np.ndarray | None
) -> bool:
    """Whether the user of `model` reads each output as a label of its own."""
    if len(frozen.outputs) != 1 or len(frozen.outputs[0].shape) > 2:
        raise ValueError(
            "A classifier must have one output, of shape (batch, classes). "
            f"Received: output_shape={frozen.output_shape}"
        )
    count = math.prod(frozen.outputs[0].shape[1:])
    return answers.is_multilabel(model, count, last_squash(frozen), task, labels)


def gives_probabilities(model: keras.Model) -> bool:
    """Whether an inference model ends in a softmax or a sigmoid."""
    return last_squash(model) in (activations.softmax, activations.sigmoid)


def last_squash(model: keras.Model) -> Activation | None:
    """Return the softmax, sigmoid or the like in which an inference model ends, if any."""
    _, last, _ = _ending(model)
    return _squash_of(last, math.prod(model.outputs[0].shape[1:])) if last else None


def _ending(model: keras.Model) -> tuple[list[graph.Call], graph.Call | None, Tensor]:
    """Return the calls at the end that only reshape, the call before them, and its output."""
    makers = {id(tensor): call for call in graph.calls(model) for tensor in call.outputs}
    after: list[graph.Call] = []
    output = model.outputs[0]
    while (last := makers.get(id(output))) and _only_reshapes(last.operation):
        after, output = [last, *after], last.inputs[0]
    return after, last, output


def read_pixels(model: keras.Model, threshold: float | None = None) -> Classifier:
    """Do what `read` does, for an inference model with its classes along the last axis of a map."""
    (output,) = model.outputs
    if len(output.shape) < 3:
        raise ValueError(
            "A segmentation model must have an output of shape (batch, sizes..., classes). For "
            f"one label per sample, call `certify`. Received: output_shape={model.output_shape}"
        )
    count, (after, last, before) = output.shape[-1], _ending(model)
    # A softmax over other values than a pixel's classes ranks them differently, so it stays.
    in_place = all(
        type(call.operation) in (*linear.IDENTITIES, layers.Activation) for call in after
    )
    axis = last.operation.axis if last and type(last.operation) is layers.Softmax else -1
    axes = np.ravel(axis) % len(before.shape)
    if not in_place or axes.tolist() != [len(output.shape) - 1]:
        last, before = None, output
    output, answer = _unsquashed(model, last, before, count, threshold, multilabel=False)
    return Classifier(model, _ending_in(model, output, answer.logit_threshold), answer)


def _unsquashed(
    model: keras.Model,
    last: graph.Call | None,
    output: Tensor,
    count: int,
    threshold: float | None,
    multilabel: bool,
) -> tuple[Tensor, Answer]:
    """Return the output of `last` before any squashing, and how the model's outputs are read."""
    squash = _squash_of(last, count) if last else None
    by_threshold = count == 1 or multilabel
    # Several sigmoids tie once they saturate, and a softmax moves each label with the others.
    if squash not in (RISING if by_threshold else SOFTMAXES):
        squash = None
    answer = Answer.checked(count, squash, threshold, multilabel)
    if last and squash:
        uses = sum(call.operation is last.operation for call in graph.calls(model))
        return _without_squash(last, shared=uses > 1), answer
    if by_threshold and threshold is None and (layer := last_activation(model)):
        raise ValueError(
            f"The model's output comes from {layer.name!r} ({type(layer).__name__}) and need not "
            "be a logit. Pass `threshold`: the output above which the label is 1, such as 0.5 "
            "for a probability or 0 for a logit."
        )
    return output, answer


def _ending_in(model: keras.Model, output: Tensor, threshold: float | None) -> keras.Model:
    (source,) = model.inputs
    options = {"dtype": output.dtype if "float" in output.dtype else "float32"}
    if len(output.shape) == 1:
        output = layers.Reshape((1,), **options)(output)
    if threshold:
        output = layers.Rescaling(1.0, -threshold, name=f"{model.name}_threshold", **options)(
            output
        )
    if output is source:
        output = layers.Identity(**options)(source)
    with float32_policy():
        return keras.Model(source, output, name=model.name)


def _is_linear(layer: Any) -> bool:
    activation = getattr(layer, "activation", activations.linear)
    return activation is activations.linear and not is_users(type(layer))


def _only_reshapes(layer: Any) -> bool:
    if type(layer) is own.TracedOp:
        return layer.function in _RESHAPING_OPS
    return type(layer) in (*_RESHAPES, layers.Activation) and _is_linear(layer)


def _squash_of(call: graph.Call, count: int) -> Any:
    """Return the function that ends this call, if the values before it rank the classes alike."""
    layer, shape = call.operation, call.outputs[0].shape
    if type(layer) is layers.Softmax:
        squash, axes = activations.softmax, np.ravel(layer.axis)
    elif type(layer) in (*_AFFINE, layers.Activation) and not layer.quantization_mode:
        squash, axes = getattr(layer, "activation", None), np.array([-1])
    else:
        return None
    if squash in SOFTMAXES and count == 1:
        raise ValueError(f"Layer {layer.name!r} takes a softmax of one value, which is constant.")
    if squash in SOFTMAXES:
        whole = all(axes % len(shape)) and math.prod(shape[axis] for axis in axes) == count
        return squash if whole else None
    return squash if squash in RISING else None


def _without_squash(call: graph.Call, shared: bool) -> Tensor:
    layer = call.operation
    if type(layer) in (layers.Softmax, layers.Activation):
        return call.inputs[0]
    # A copy, since the layer may also be used earlier in the model.
    twin = Copy(layer.dtype, {id(layer.activation): activations.linear}).layer(layer, layer.name)
    twin.name += "_logits" if shared else ""
    return twin(*call.args, **call.kwargs)


def last_activation(model: keras.Model) -> keras.Layer | None:
    """Return a layer that keeps an inference model's output from being a logit, if there is one.

    A logit comes from affine layers, or the input, through linear steps and pooling alone.
    """
    found = _open_paths(model)
    return found if isinstance(found, keras.Layer) else None


def _open_paths(model: keras.Model) -> keras.Layer | bool:
    """Return that layer, or else whether a path back reaches the input before an affine layer."""
    reached = set(map(id, model.outputs))
    for call in reversed(graph.calls(model)):
        layer, kind = call.operation, type(call.operation)
        if reached.isdisjoint(map(id, call.outputs)):
            continue
        if kind is layers.TimeDistributed and graph.is_graph(layer.layer):
            goes_on = _open_paths(layer.layer)
        elif kind is own.TracedOp:
            goes_on = layer.function in _KEEPING_OPS or layer
        elif not _is_linear(layer):
            goes_on = layer
        else:
            keeps = kind in _KEEP_LOGITS or (graph.is_stock(kind) and "Pooling" in kind.__name__)
            # An r-ReLU is decided at 0 too: above it, the input is outside its ball.
            goes_on = kind not in (*_AFFINE, own.RadialReLU) and (keeps or layer)
        if isinstance(goes_on, keras.Layer):
            return goes_on
        if goes_on:
            reached.update(map(id, call.inputs))
    return not reached.isdisjoint(map(id, model.inputs))


def class_vectors(call: graph.Call) -> np.ndarray | None:
    """Return the (classes, features) weights if this call is a linear head."""
    layer = call.operation
    if type(layer) is layers.Dense and layer.activation is activations.linear:
        return to_float64(layer.kernel).T
    return None


def distances_from(vectors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return upper bounds on the distance from each given class's vector to every class's."""
    squares = np.sum(vectors * vectors, axis=1)
    sums = squares[classes, None] + squares
    # The extra part of `sums` outweighs the cancellation between two close vectors.
    return np.sqrt(sums * (1 + 1e-11) - 2 * vectors[classes] @ vectors.T)
