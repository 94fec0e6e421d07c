"""A slope that the model really has, to show how tight its upper bound is."""

import math

import keras
import numpy as np
from keras import ops

from keras_lipconv.graph.inference import to_inference_model
from keras_lipconv.ops.autodiff.gradients import (
    input_gradient,
    pull_back,
    sample_norms,
    unit_samples,
)
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

# Up to so many values in all, the Jacobians cost less than to compile a power iteration.
_MOST_JACOBIAN_VALUES = 2**18
_MOST_JACOBIAN_ROWS = 128


def lipschitz_lower_bound(
    model: keras.Model, x: np.ndarray, steps: int = 10, seed: int = 0
) -> float:
    """Return the largest Jacobian norm found at the samples `x`. It certifies nothing.

    Each step of a power iteration gives |J'u| for a unit vector u, which never exceeds |J|.

    Raises:
        ValueError: `x` is empty, or does not fit the model.

    Example:
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Rescaling(2.0)])
        >>> round(lipschitz_lower_bound(model, np.ones((1, 3))), 4)
        2.0
    """
    return _by_iteration(to_inference_model(model, np.shape(x)[1:], x=x), x, steps, seed)


def steepest_slope(model: keras.Model, x: np.ndarray) -> float:
    """Return the largest Jacobian norm found at a few samples, for a frozen model."""
    outputs = math.prod(model.outputs[0].shape[1:])
    is_large = outputs * len(x) > _MOST_JACOBIAN_ROWS or outputs * x.size > _MOST_JACOBIAN_VALUES
    # JAX would compile each op of a plain pass, and integers have no gradient.
    if is_large or keras.backend.backend() == "jax" or "float" not in model.inputs[0].dtype:
        return _by_iteration(model, x)
    # Each copy of a sample gives one row of its Jacobian.
    copies = ops.convert_to_tensor(np.repeat(x, outputs, 0), model.inputs[0].dtype)
    one_hot = np.tile(np.eye(outputs), (len(x), 1)).reshape(-1, *model.outputs[0].shape[1:])
    upstream = ops.convert_to_tensor(one_hot, model.outputs[0].dtype)
    with full_precision():
        (rows,) = pull_back(lambda x: model(x, training=False), [copies], upstream)
    jacobians = to_float64(rows).reshape(len(x), outputs, -1)
    finite = jacobians[np.isfinite(jacobians).all((1, 2))]
    return float(np.linalg.norm(finite, 2, (1, 2)).max(initial=0))


def _by_iteration(model: keras.Model, x: np.ndarray, steps: int = 10, seed: int = 0) -> float:
    x = np.asarray(x, model.inputs[0].dtype)

    def along(x: Tensor, direction: Tensor) -> Tensor:
        return ops.reshape(model(x, training=False), ops.shape(direction)) * direction

    run = input_gradient(along)
    shape = (len(x), int(np.prod(model.outputs[0].shape[1:])))
    noise = np.random.default_rng(seed).normal(size=shape)
    direction = unit_samples(noise.astype(model.outputs[0].dtype))
    ones = np.ones_like(direction)
    best = 0.0
    with full_precision():
        outputs, _ = run(x, ones)
        for _ in range(arguments.integer("steps", steps)):
            _, gradient = run(x, direction)
            best = max(best, float(sample_norms(gradient).max()))
            # A difference stands in for Jv. It only steers, so its error cannot inflate the result.
            nudge = 1e-3 * np.maximum(sample_norms(x), 1) * unit_samples(gradient)
            nudged, _ = run((x + nudge).astype(x.dtype), ones)
            direction = unit_samples(nudged - outputs)
    return best
