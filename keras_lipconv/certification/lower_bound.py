"""A slope that the model really has, to show how tight its upper bound is."""

import keras
import numpy as np
from keras import ops

from keras_lipconv.graph.inference import to_inference_model
from keras_lipconv.ops.autodiff.gradients import input_gradient, sample_norms, unit_samples
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor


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
    return steepest_slope(to_inference_model(model, np.shape(x)[1:], x=x), x, steps, seed)


def steepest_slope(model: keras.Model, x: np.ndarray, steps: int = 10, seed: int = 0) -> float:
    """Do what `lipschitz_lower_bound` does, for a model that is frozen already."""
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
