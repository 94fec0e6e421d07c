"""From logits and a computed bound to certified radii."""

import math
import warnings
from typing import Any

import keras
import numpy as np

from keras_lipconv.certification import head, samples
from keras_lipconv.certification.certificate import Certificate
from keras_lipconv.certification.curvature import CurvedRadii, radii_of
from keras_lipconv.certification.outputs import is_worst_case
from keras_lipconv.certification.radii import Radii
from keras_lipconv.graph.inference import has_graph
from keras_lipconv.layers import DataInfo
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.utils.aliases import Shape


def certify(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    batch_size: int = 128,
    threshold: float | None = None,
    rounding: str = "modelled",
) -> Certificate:
    """Compute, for each sample, a radius within which no L2 change alters the prediction.

    The bound comes from the model's present weights. A final softmax or sigmoid is looked
    through, and a single logit is a binary classifier. A `SmoothHead`, or `Dense(softplus)` and
    `Dense` at the end, is certified by its curvature. The data pass through once, in batches.

    Args:
        model: Any Keras classifier with one input and one output.
        x: An array of samples, or a `tf.data.Dataset` of (x, y) or of x alone.
        y: Integer or one-hot labels, or -1 and 1 for two classes. Without labels, each radius is
            that of the prediction.
        batch_size: Samples per forward pass.
        threshold: For a model of one output, the value above which the class is 1. It is needed
            where the model's graph does not show that output to be a logit or its sigmoid.
        rounding: `"worst_case"` allows for the worst rounding of long matrix products as well,
            which gives smaller radii than `"modelled"`.

    Returns:
        A `Certificate`, with a radius and a prediction for each sample.

    Raises:
        NoBoundError: A layer or an op has no known bound. The message names it.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(5.0)])
        >>> certificate = certify(model, np.array([[1.0, 0.0], [1.0, 0.0]]), [0, 1])
        >>> certificate.radii.round(3).tolist(), certificate.certified_accuracy(0.5)
        ([0.707, 0.0], 0.5)
    """
    return Certifier(model, threshold=threshold, rounding=rounding)(x, y, batch_size=batch_size)


class Certifier:
    """`certify` for several data sets, with the bound worked out once.

    It keeps the weights that the model had at the first call, so make a new one after training.

    Example:
        >>> certifier = Certifier(keras.Sequential([keras.Input((1,)), keras.layers.Identity()]))
        >>> certifier(np.array([[-2.0]])).radii.round(3).tolist()
        [2.0]
    """

    def __init__(
        self, model: keras.Model, *, threshold: float | None = None, rounding: str = "modelled"
    ):
        self._model, self._threshold = model, threshold
        self._sample_shape = samples.sample_shape_of(model)
        self._worst_case = is_worst_case(rounding)
        self._by_shape: dict[Shape, Radii] = {}

    def logits_model(self, shape: Shape) -> keras.Model:
        """Return the model that the certificates for samples of this shape are about."""
        return self._sized(tuple(shape)).model

    def _sized(self, shape: Shape, x: np.ndarray | None = None) -> Radii:
        if shape not in self._by_shape:
            options: dict[str, Any] = {"threshold": self._threshold, "x": x, "strict": True}
            logits = head.logits_model(self._model, shape, **options)
            self._by_shape[shape] = radii_of(logits, self._worst_case)
        return self._by_shape[shape]

    def __call__(self, x: Any, y: Any = None, *, batch_size: int = 128) -> Certificate:
        radii, predictions, seconds, labels, allowance = [], [], [], [], 0.0
        used = {}
        in_range = takes_unit_pixels(self._model)
        with full_precision():
            for inputs, targets in samples.batches(x, y, self._sample_shape, batch_size):
                in_range = in_range and warn_unless_unit_pixels(inputs)
                sized = used[inputs.shape[1:]] = self._sized(inputs.shape[1:], inputs)
                predicted, second, radius, allowed = sized.run(inputs)
                if targets is not None:
                    labels.append(samples.class_indices(targets, sized.classes))
                    radius = np.where(predicted == labels[-1], radius, 0.0)
                radii.append(radius)
                predictions.append(predicted)
                seconds.append(second)
                allowance = max(allowance, allowed)
        loosest = max(used.values(), key=lambda sized: sized.bound)
        return Certificate(
            radii=np.concatenate(radii),
            predictions=np.concatenate(predictions),
            labels=np.concatenate(labels) if labels else None,
            lipschitz_bound=loosest.bound,
            rounding_allowance=allowance,
            input_size=max(map(math.prod, used)),
            layers=tuple(loosest.walk.rows()),
            runners_up=np.concatenate(seconds),
            feature_bound=loosest.body.bound if isinstance(loosest, CurvedRadii) else None,
        )


def takes_unit_pixels(model: keras.Model) -> bool:
    """Whether the commands trained this model, and nothing was put before it."""
    informed = any(isinstance(layer, DataInfo) for layer in model.layers)
    return informed and has_graph(model) and model.inputs[0].name == "pixels"


def warn_unless_unit_pixels(inputs: np.ndarray) -> bool:
    """Return whether a batch is about in [0, 1], after a warning if it is not."""
    low, high = inputs.min(), inputs.max()
    if fits := low >= -0.5 and high <= 1.5:  # Noise or an attack may step a little outside.
        return bool(fits)
    warnings.warn(
        f"This model was trained on pixels in [0, 1], but `x` runs from {low:.4g} to {high:.4g}. "
        "Its classes and radii mean little for such input. Divide pixels in 0 to 255 by 255.",
        stacklevel=4,
    )
    return False
