"""The allowance for floating-point rounding in a model's outputs.

Each layer is charged one machine epsilon of the norm of its input and one of its output, and
the layers after it stretch that error by their bounds. A tensor's norm is at most its norm at
input 0 plus its gain times the input's norm, so the allowance is linear in the latter.
"""

import ml_dtypes
import numpy as np
from keras import ops, tree

from keras_lipconv.certification.walk import Walk, combine
from keras_lipconv.ops.tensors import to_float64


def output_error(walk: Walk) -> tuple[float, float]:
    """Return (a, b): the L2 error allowed in the model's output at input x is a + b * |x|."""
    (source,) = walk.model.inputs
    at_zero = {id(source): ops.zeros((1, *source.shape[1:]), source.dtype)}
    norms = {id(source): np.array([0.0, 1.0])}
    errors = {id(source): np.zeros(2)}
    for call, bound in zip(walk.calls, walk.bounds, strict=True):
        epsilon = float(ml_dtypes.finfo(call.operation.compute_dtype).eps)
        incoming = np.array([errors[id(x)] + epsilon * norms[id(x)] for x in call.inputs])
        carried = np.array([combine(bound, column) for column in incoming.T])
        values = call.operation(*tree.map_structure(lambda x: at_zero[id(x)], call.args))
        for tensor, value in zip(call.outputs, tree.flatten(values), strict=True):
            at_zero[id(tensor)] = value
            norms[id(tensor)] = np.array([np.linalg.norm(to_float64(value)), *walk.gains([tensor])])
            errors[id(tensor)] = carried + epsilon * norms[id(tensor)]
    constant, slope = errors[id(walk.model.outputs[0])]
    return float(constant), float(slope)
