"""A classifier's logits, and the linear layer that gives them."""

import math
from typing import NamedTuple

import keras
import numpy as np
from keras import activations, layers

from keras_lipconv import graph
from keras_lipconv.certification import answers, endings
from keras_lipconv.certification.answers import RISING, SOFTMAXES, Activation, Answer, TaskName
from keras_lipconv.certification.rules import Role, rule_of
from keras_lipconv.graph import joining
from keras_lipconv.graph.copying import Copy
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.utils.aliases import Tensor

_PASS_VALUES_ON = (Role.UNCHANGED, Role.RESHAPES, Role.REARRANGES)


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
    if last is None:
        return None
    return _squash_of(last, math.prod(model.outputs[0].shape[1:]))


def _ending(model: keras.Model) -> tuple[list[graph.Call], graph.Call | None, Tensor]:
    """Return the calls at the end that only reshape, the call before them, and its output."""
    makers = {id(tensor): call for call in graph.calls(model) for tensor in call.outputs}
    after: list[graph.Call] = []
    output = model.outputs[0]
    last = makers.get(id(output))
    while last and _role(last) in _PASS_VALUES_ON:
        after.insert(0, last)
        output = last.inputs[0]
        last = makers.get(id(output))
    return after, last, output


def read_pixels(model: keras.Model, threshold: float | None = None) -> Classifier:
    """Do what `read` does, for an inference model with its classes along the last axis of a map."""
    (output,) = model.outputs
    if len(output.shape) < 3:
        raise ValueError(
            "A segmentation model must have an output of shape (batch, sizes..., classes). For "
            f"one label per sample, call `certify`. Received: output_shape={model.output_shape}"
        )
    count = output.shape[-1]
    after, last, before = _ending(model)
    in_place = all(_role(call) is Role.UNCHANGED for call in after)
    # A softmax over other values than a pixel's classes ranks them differently, so it stays.
    if not in_place or (last and _ends_along_other_axes(last)):
        last = None
        before = output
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
    if by_threshold and threshold is None:
        _require_logits(model)
    return output, answer


def _require_logits(model: keras.Model) -> None:
    layer = last_activation(model)
    if layer is not None:
        raise ValueError(
            f"The model's output comes from {layer.name!r} ({type(layer).__name__}) and need not "
            "be a logit. Pass `threshold`: the output above which the label is 1, such as 0.5 "
            "for a probability or 0 for a logit."
        )


def _ending_in(model: keras.Model, output: Tensor, threshold: float | None) -> keras.Model:
    (source,) = model.inputs
    options = {"dtype": output.dtype if "float" in output.dtype else "float32"}
    if len(output.shape) == 1:
        output = layers.Reshape((1,), **options)(output)
    if threshold:
        shift = layers.Rescaling(1.0, -threshold, name=f"{model.name}_threshold", **options)
        output = shift(output)
    if output is source:
        output = layers.Identity(**options)(source)
    with float32_policy():
        return keras.Model(source, output, name=model.name)


def _role(call: graph.Call) -> Role:
    return rule_of(call).role_with_activation()


def _ends_along_other_axes(call: graph.Call) -> bool:
    ending = rule_of(call).last_function()
    rank = len(call.outputs[0].shape)
    return ending is not None and [axis % rank for axis in ending.axes] != [rank - 1]


def _squash_of(call: graph.Call, count: int) -> Activation | None:
    """Return the function that ends this call, if the values before it rank the classes alike."""
    ending = rule_of(call).last_function()
    if ending is None:
        return None
    if ending.function in RISING:
        return ending.function
    if ending.function not in SOFTMAXES:
        return None
    if count == 1:
        name = call.operation.name
        raise ValueError(f"Layer {name!r} takes a softmax of one value, which is constant.")
    shape = call.outputs[0].shape
    mixes_samples = any(axis % len(shape) == 0 for axis in ending.axes)
    if mixes_samples or math.prod(shape[axis] for axis in ending.axes) != count:
        return None
    return ending.function


def _without_squash(call: graph.Call, shared: bool) -> Tensor:
    ending = rule_of(call).last_function()
    if ending and ending.is_whole_layer:
        return call.inputs[0]
    # A copy, since the layer may also be used earlier in the model.
    layer = call.operation
    twin = Copy(layer.dtype, {id(layer.activation): activations.linear}).layer(layer, layer.name)
    if shared:
        twin.name += "_logits"
    return twin(*call.args, **call.kwargs)


def last_activation(model: keras.Model) -> keras.Layer | None:
    """Return a layer that keeps an inference model's output from being a logit, if there is one.

    A logit comes from affine layers, or the input, through linear steps and pooling alone.
    """
    return _paths_back(model).bent_by


class _Paths(NamedTuple):
    """Where the paths back from an output end, if not at a layer that makes logits."""

    bent_by: keras.Layer | None = None
    reach_input: bool = False


def _paths_back(model: keras.Model) -> _Paths:
    reached = set(map(id, model.outputs))
    for call in reversed(graph.calls(model)):
        if reached.isdisjoint(map(id, call.outputs)):
            continue
        paths = _paths_through(call)
        if paths.bent_by is not None:
            return paths
        if paths.reach_input:
            reached.update(map(id, call.inputs))
    return _Paths(reach_input=not reached.isdisjoint(map(id, model.inputs)))


def _paths_through(call: graph.Call) -> _Paths:
    rule = rule_of(call)
    inner = rule.inner_model()
    if inner is not None:
        return _paths_back(inner)
    role = rule.role_with_activation()
    # An op that is no layer stands only in a model without a bound, which can still be attacked.
    if role is Role.BENDS and isinstance(call.operation, keras.Layer):
        return _Paths(bent_by=call.operation)
    return _Paths(reach_input=role is not Role.MAKES_LOGITS)


def distances_from(vectors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return upper bounds on the distance from each given class's vector to every class's."""
    squares = np.sum(vectors * vectors, axis=1)
    sums = squares[classes, None] + squares
    # The extra part of `sums` outweighs the cancellation between two close vectors.
    return np.sqrt(sums * (1 + 1e-11) - 2 * vectors[classes] @ vectors.T)
