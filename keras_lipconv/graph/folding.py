"""A smaller inference model with the same outputs, for a head of Dense, MaxMin and Dense."""

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.graph.agreement import require_agreement
from keras_lipconv.graph.inference import to_inference_model
from keras_lipconv.layers import MaxMin, PSDDense
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Config, Nested, Shapes, Tensor

_DENSE = (keras.layers.Dense, PSDDense)


def fold_head(model: keras.Model, input_shape: Shapes | None = None) -> keras.Model:
    """Return the inference model with about half of its last hidden layer folded away.

    `MaxMin` of a pair is their mean, plus and minus half their distance. The means reach the
    outputs linearly, so one unit per output can stand for them all. The outputs stay the same up
    to rounding, and no layer's norm grows. The weights are new, so certify the folded model itself.

    Args:
        model: A built model whose last dense layer follows `MaxMin` and another dense layer.
        input_shape: Shape of one sample, to fill in sizes that the model leaves open.

    Raises:
        ValueError: The model does not end in a dense layer, `MaxMin` and another dense layer.

    Example:
        >>> from keras_lipconv.layers import OrthogonalDense
        >>> hidden = OrthogonalDense(64, activation=MaxMin())
        >>> model = keras.Sequential([keras.Input((100,)), hidden, OrthogonalDense(2)])
        >>> model.count_params(), fold_head(model).count_params()
        (6594, 3538)
    """
    frozen = to_inference_model(model, input_shape)
    hidden, head = _head_to_fold(frozen)
    features: list[Tensor] = []

    def apply(name: str, layer: keras.Layer, args: graph.Arguments, kwargs: Config) -> Nested:
        if layer is hidden:
            features.append(args[0])
        if layer is head:
            return _folded(features[0], hidden, head)
        return layer(*args, **kwargs)

    outputs = graph.replay(frozen, frozen.inputs, apply)
    with float32_policy():
        folded = keras.Model(frozen.input, outputs, name=frozen.name)
    with full_precision():
        require_agreement(model, folded)
    return folded


def _head_to_fold(model: keras.Model) -> tuple[keras.layers.Dense, keras.layers.Dense]:
    """Return the dense layers before and after the last `MaxMin`, or raise."""
    ending = _ending(graph.calls(model))
    if ending is None or not _can_fold(model, *ending):
        raise ValueError(
            f"Model {model.name!r} has no head to fold. It must end in a dense layer on vectors, "
            "`MaxMin` and another dense layer, each used once and read by the next alone."
        )
    hidden, head = (call.operation for call in ending)
    pairs = hidden.units // 2
    if head.units >= pairs:
        raise ValueError(
            "Folding needs more pairs of hidden units than outputs, or it saves nothing. "
            f"Received: {pairs} pairs and {head.units} outputs"
        )
    return hidden, head


def _ending(calls: list[graph.Call]) -> tuple[graph.Call, graph.Call] | None:
    """Return the last call of a dense layer, after the one that feeds it through `MaxMin`."""
    dense = [call for call in calls if type(call.operation) in _DENSE]
    if not dense:
        return None
    makers = {id(call.outputs[0]): call for call in calls}
    head = dense[-1]
    sorting = makers.get(id(head.inputs[0]))
    if sorting is None or type(sorting.operation) is not MaxMin:
        return None
    hidden = makers.get(id(sorting.inputs[0]))
    if hidden is None or type(hidden.operation) not in _DENSE:
        return None
    return hidden, head


def _can_fold(model: keras.Model, hidden: graph.Call, head: graph.Call) -> bool:
    if hidden.operation.activation is not keras.activations.linear:
        return False
    if len(hidden.outputs[0].shape) != 2:
        return False
    if hidden.operation.quantization_mode or head.operation.quantization_mode:
        return False
    calls = graph.calls(model)
    uses = sum(call.operation in (hidden.operation, head.operation) for call in calls)
    # Any other reader of the hidden units would still need them all.
    read = list(model.outputs)
    for call in calls:
        read += call.inputs
    readers = sum(tensor is hidden.outputs[0] or tensor is head.inputs[0] for tensor in read)
    return uses == 2 and readers == 2


def _sums_and_differences(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Rotate each pair by 45 degrees, which keeps every norm."""
    first, second = np.split(values, 2, axis)
    return (first + second) / np.sqrt(2), (first - second) / np.sqrt(2)


def _folded(x: Tensor, hidden: keras.layers.Dense, head: keras.layers.Dense) -> Tensor:
    bias = to_float64(hidden.bias) if hidden.use_bias else np.zeros(hidden.units)
    sums, differences = _sums_and_differences(np.vstack([to_float64(hidden.kernel), bias]), 1)
    from_sums, from_differences = _sums_and_differences(to_float64(head.kernel), 0)
    basis, from_basis = np.linalg.qr(from_sums)
    affine = np.hstack([differences, sums @ basis])
    # A slope of -1 is the absolute value, and one of 1 passes a unit on.
    slopes = np.repeat([-1.0, 1.0], [len(from_differences), len(from_basis)])
    head_weights = [np.vstack([from_differences, from_basis])]
    if head.use_bias:
        head_weights.append(head.bias)

    options = {"dtype": hidden.dtype, "trainable": False}
    new_hidden = keras.layers.Dense(len(slopes), name=hidden.name, **options)
    activation = keras.layers.PReLU(name=f"{hidden.name}_folded", **options)
    new_head = keras.layers.Dense(
        head.units, head.activation, head.use_bias, name=head.name, **options
    )
    x = _applied(new_hidden, [affine[:-1], affine[-1]], x)
    x = _applied(activation, [slopes], x)
    return _applied(new_head, head_weights, x)


def _applied(layer: keras.Layer, weights: list[Tensor], x: Tensor) -> Tensor:
    outputs = layer(x)
    for variable, value in zip(layer.weights, weights, strict=True):
        variable.assign(value)
    return outputs
