"""A smaller inference model with the same outputs, for a head of Dense, MaxMin and Dense."""

from typing import Any

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.graph.agreement import require_agreement
from keras_lipconv.graph.inference import to_inference_model
from keras_lipconv.layers import MaxMin
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape, Tensor


def fold_head(model: keras.Model, input_shape: Shape | None = None) -> keras.Model:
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
    hidden, head = _last_two_dense_layers(frozen)
    sources: list[Tensor] = []

    def apply(name: str, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if layer is hidden:
            sources.extend(args or kwargs.values())
        return _folded(sources[0], hidden, head) if layer is head else layer(*args, **kwargs)

    outputs = graph.replay(frozen, frozen.inputs, apply)
    with float32_policy():
        folded = keras.Model(frozen.input, outputs, name=frozen.name)
    with full_precision():
        require_agreement(model, folded)
    return folded


def _last_two_dense_layers(model: keras.Model) -> tuple[Any, Any]:
    calls = graph.calls(model)
    makers = {id(tensor): call for call in calls for tensor in call.outputs}
    dense = [call for call in calls if type(call.operation) is keras.layers.Dense]
    before = makers.get(id(dense[-1].inputs[0])) if dense else None
    steps = []
    if before and type(before.operation) is MaxMin:
        steps, before = [before.operation], makers.get(id(before.inputs[0]))
    if before and type(before.operation) is keras.layers.Dense:
        hidden, head = before.operation, dense[-1].operation
        linear = hidden.activation is keras.activations.linear
        paired = steps and linear and len(before.outputs[0].shape) == 2
        # Any other reader of the hidden units would still need them all.
        inner = {id(before.outputs[0]), id(dense[-1].inputs[0])}
        reads = [*model.outputs, *(tensor for call in calls for tensor in call.inputs)]
        private = sum(id(tensor) in inner for tensor in reads) == len(inner)
        once = sum(call.operation in (hidden, head) for call in dense) == 2
        if paired and private and once and not (hidden.quantization_mode or head.quantization_mode):
            if head.units >= hidden.units // 2:
                raise ValueError(
                    "Folding needs more pairs of hidden units than outputs, or it saves nothing. "
                    f"Received: {hidden.units // 2} pairs and {head.units} outputs"
                )
            return hidden, head
    raise ValueError(
        f"Model {model.name!r} has no head to fold. It must end in a dense layer on vectors, "
        "`MaxMin` and another dense layer, each used once and read by the next alone."
    )


def _sums_and_differences(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Rotate each pair by 45 degrees, which keeps every norm."""
    first, second = np.split(values, 2, axis)
    return (first + second) / np.sqrt(2), (first - second) / np.sqrt(2)


def _folded(x: Tensor, hidden: Any, head: Any) -> Tensor:
    bias = to_float64(hidden.bias) if hidden.use_bias else np.zeros(hidden.units)
    sums, differences = _sums_and_differences(np.vstack([to_float64(hidden.kernel), bias]), 1)
    from_sums, from_differences = _sums_and_differences(to_float64(head.kernel), 0)
    basis, from_basis = np.linalg.qr(from_sums)
    affine = np.hstack([differences, sums @ basis])
    # A slope of -1 is the absolute value, and one of 1 passes a unit on.
    slopes = np.repeat([-1.0, 1.0], [len(from_differences), len(from_basis)])
    options = {"dtype": hidden.dtype, "trainable": False}
    steps = [
        (keras.layers.Dense(len(slopes), name=hidden.name, **options), [affine[:-1], affine[-1]]),
        (keras.layers.PReLU(name=f"{hidden.name}_folded", **options), [slopes]),
        (
            keras.layers.Dense(
                head.units, head.activation, head.use_bias, name=head.name, **options
            ),
            [np.vstack([from_differences, from_basis]), *([head.bias] if head.use_bias else [])],
        ),
    ]
    for layer, weights in steps:
        x = layer(x)
        for variable, value in zip(layer.weights, weights, strict=True):
            variable.assign(value)
    return x
