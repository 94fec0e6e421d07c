"""An attack on any figure of a model's outputs, for the certificates that are not one radius."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_lipconv.attacks import descend
from keras_lipconv.models.preparation import Preparation
from keras_lipconv.ops.autodiff.gradients import input_gradient
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.tasks.robustness import LARGEST_RADIUS, Attack
from keras_lipconv.utils.aliases import Tensor


class Pusher:
    """Lowers `figure(outputs, *arguments)`, which has a value for each sample, by L2 PGD.

    It does not keep to the range of pixels, since a certificate holds outside that too. In the
    rows that a `preparation` made, it changes only the numbers and the dates.
    """

    def __init__(
        self,
        model: keras.Model,
        figure: Callable[..., Tensor],
        attack: Attack,
        preparation: Preparation | None = None,
    ):
        self._dtype = model.inputs[0].dtype
        if "float" not in self._dtype:
            raise ValueError(f"Attacks need gradients, but the model takes {self._dtype}.")
        self._steps = attack.steps
        self._preparation = preparation
        self._gradient = input_gradient(lambda x, *rest: figure(model(x, training=False), *rest))

    def __call__(self, x: np.ndarray, radii: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
        """Return the lowest point that it finds within each sample's radius."""
        x = x.astype(self._dtype)
        movable = self._preparation.movable(x) if self._preparation else np.array(True)
        radii = np.minimum(radii, LARGEST_RADIUS)
        radii = np.expand_dims(radii, tuple(range(1, x.ndim))).astype(self._dtype)
        given = [argument.astype(self._dtype) for argument in arguments]
        with full_precision():
            found, _ = descend(self._gradient, given, x, x, radii, self._steps, None, movable)
        return found


def weighted_sum(outputs: Tensor, weights: Tensor) -> Tensor:
    """Return each sample's sum of outputs times weights."""
    return sum_by_sample(ops.cast(outputs, weights.dtype) * weights)


def sum_by_sample(values: Tensor) -> Tensor:
    """Return the sum over all axes but the first."""
    return ops.sum(ops.expand_dims(values, -1), tuple(range(1, len(values.shape) + 1)))


def distances(found: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the L2 size of each change, in float64."""
    return np.linalg.norm((found.astype("float64") - x).reshape(len(x), -1), axis=1)
