"""How much an error in each layer's outputs moves the model's."""

import functools
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_lipconv import graph
from keras_lipconv.conversion.linear import Linear
from keras_lipconv.conversion.outputs import Outputs
from keras_lipconv.conversion.sites import Sites
from keras_lipconv.ops.autodiff.gradients import pull_back
from keras_lipconv.utils.aliases import Config, Nested, Shape, Tensor

# The most values that the tensors of one batch have together.
_BATCH_VALUES = 2**25
# The share of the mean that each direction gets, since few samples leave some unseen.
_FLOOR = 0.05


def sensitivities(
    sites: Sites, linears: Sequence[Linear], outputs: Outputs, samples: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Return a matrix S by each layer's name.

    Errors like e, at every place of the layer's outputs, add about e' S e to the squared distance
    of the model's. S sums g g' over the places, where g is the gradient of a random projection.
    """
    calls = [(linear, call) for linear in linears for call in sites.calls[id(linear.layer)]]
    sums = {linear.name: np.zeros((linear.outputs,) * 2) for linear in linears}
    random = np.random.default_rng(0)
    count = len(samples[0])
    size = max(_BATCH_VALUES // sum(sites.sizes()), 1)
    for start in range(0, count, size):
        pairs = zip(samples, sites.graph.inputs, strict=True)
        batch = [ops.cast(array[start : start + size], x.dtype) for array, x in pairs]
        zeros = [
            ops.zeros(_channels_last(linear, call, len(batch[0])), linear.layer.variable_dtype)
            for linear, call in calls
        ]
        disturbed = functools.partial(_disturbed, sites, calls, outputs, batch)
        signs = random.choice([-1.0, 1.0], (len(batch[0]), outputs.size)).astype("float32")
        gradients = pull_back(disturbed, zeros, ops.convert_to_tensor(signs))
        for (linear, _), gradient in zip(calls, gradients, strict=True):
            rows = ops.convert_to_numpy(gradient).reshape(-1, linear.outputs)
            sums[linear.name] += rows.T @ rows / count
    return {name: _with_floor(matrix) for name, matrix in sums.items()}


def _channels_last(linear: Linear, call: graph.Call, count: int) -> Shape:
    shape = [count, *call.outputs[0].shape[1:]]
    channels = shape.pop(linear.channel_axis)
    return (*shape, channels)


def _disturbed(
    sites: Sites,
    calls: list[tuple[Linear, graph.Call]],
    outputs: Outputs,
    batch: list[Tensor],
    *errors: Tensor,
) -> Tensor:
    """Return the model's outputs, with an error added before the activation of each call."""
    added = {id(call): (linear, e) for (linear, call), e in zip(calls, errors, strict=True)}

    def apply(call: graph.Call, args: graph.Arguments, kwargs: Config) -> Nested:
        if id(call) not in added:
            return call.operation(*args, **kwargs)
        linear, error = added[id(call)]
        values = linear.before_activation(args[0]) + error
        return linear.layer.activation(ops.moveaxis(values, -1, linear.channel_axis))

    return outputs.vector(sites.graph.run(batch, apply))


def _with_floor(matrix: np.ndarray) -> np.ndarray:
    mean = np.trace(matrix) / len(matrix)
    if not mean > 0:  # No gradient reaches the layer, which does not show that it has no effect.
        return np.eye(len(matrix))
    return matrix + _FLOOR * mean * np.eye(len(matrix))
