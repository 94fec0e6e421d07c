"""From logits and a computed bound to certified radii."""

import math
from typing import Any

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.aliases import Shape
from keras_lipconv.certification import head, samples
from keras_lipconv.certification.certificate import Certificate
from keras_lipconv.certification.rounding import output_error
from keras_lipconv.certification.walk import Walk
from keras_lipconv.inference import predictor
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.ops.gradients import sample_norms


def certify(model: keras.Model, x: Any, y: Any = None, *, batch_size: int = 128) -> Certificate:
    """Compute, for each sample, a radius within which no L2 change alters the prediction.

    The bound comes from the model's present weights. A final softmax or sigmoid is looked
    through, and a single logit is a binary classifier. The data pass through once, in batches.

    Args:
        model: A Sequential or Functional classifier with one input and one output.
        x: An array of samples, or a `tf.data.Dataset` of (x, y) or of x alone.
        y: Integer or one-hot labels. Without labels, each radius is that of the prediction.
        batch_size: Samples per forward pass.

    Raises:
        NoBoundError: A layer has no known bound. The message names it.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(5.0)])
        >>> certificate = certify(model, np.array([[1.0, 0.0], [1.0, 0.0]]), [0, 1])
        >>> certificate.radii.round(3).tolist(), certificate.certified_accuracy(0.5)
        ([0.707, 0.0], 0.5)
    """
    return Certifier(model)(x, y, batch_size=batch_size)


class Certifier:
    """`certify` for several data sets, with the bound worked out once.

    It keeps the weights that the model had at the first call, so make a new one after training.

    Example:
        >>> certifier = Certifier(keras.Sequential([keras.Input((1,)), keras.layers.Identity()]))
        >>> certifier(np.array([[-2.0]])).radii.round(3).tolist()
        [2.0]
    """

    def __init__(self, model: keras.Model):
        graph.require_graph(model)
        self._model = model
        self._by_shape: dict[Shape, _SizedCertifier] = {}

    def logits_model(self, shape: Shape) -> keras.Model:
        """Return the model that the certificates for samples of this shape are about."""
        return self._sized(tuple(shape)).model

    def _sized(self, shape: Shape) -> "_SizedCertifier":
        if shape not in self._by_shape:
            self._by_shape[shape] = _SizedCertifier(self._model, shape)
        return self._by_shape[shape]

    def __call__(self, x: Any, y: Any = None, *, batch_size: int = 128) -> Certificate:
        radii, predictions, labels, allowance = [], [], [], 0.0
        used = {}
        sample_shape = tuple(self._model.inputs[0].shape[1:])
        with full_precision():
            for inputs, targets in samples.batches(x, y, sample_shape, batch_size):
                sized = used[inputs.shape[1:]] = self._sized(inputs.shape[1:])
                predicted, radius, allowed = sized.run(inputs)
                if targets is not None:
                    labels.append(samples.class_indices(targets, sized.classes))
                    radius = np.where(predicted == labels[-1], radius, 0.0)
                radii.append(radius)
                predictions.append(predicted)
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
        )


class _SizedCertifier:
    """The logits model and its bounds for samples of one shape."""

    def __init__(self, model: keras.Model, shape: Shape):
        self.model = head.logits_model(model, shape)
        self.classes = max(self.model.outputs[0].shape[-1], 2)
        self.walk = Walk(self.model)
        (self.bound,) = self.walk.gains(self.model.outputs)
        self._error = output_error(self.walk)
        self._vectors = head.class_vectors(self.walk.calls[-1])
        self._body_bound = self.walk.gains(self.walk.calls[-1].inputs)[0]
        self._predict = predictor(self.model)

    def run(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the predictions, their radii, and the largest allowance for rounding."""
        logits = self._logits(inputs)
        constant, slope = self._error
        # A margin is the difference of two logits, rounded at x and again at the changed x.
        errors = 2 * math.sqrt(2) * (constant + slope * sample_norms(inputs).ravel())
        if logits.shape[1] == 1:
            predicted, margins = (logits[:, 0] > 0).astype("int64"), np.abs(logits)
            rates: Any = self.bound
        else:
            predicted = logits.argmax(1)
            margins = logits.max(1, keepdims=True) - logits
            rates = math.sqrt(2) * self.bound
            if self._vectors is not None:
                rates = self._body_bound * head.distances_from(self._vectors, predicted)
        with np.errstate(invalid="ignore", divide="ignore"):
            spare = margins - errors[:, None]
            radii = np.where(spare > 0, spare / (rates + math.sqrt(2) * slope), 0.0)
        if logits.shape[1] > 1:
            radii[np.arange(len(radii)), predicted] = np.inf
        return predicted, np.nan_to_num(radii.min(1), posinf=np.inf), float(errors.max())

    def _logits(self, inputs: np.ndarray) -> np.ndarray:
        dtype = self.model.inputs[0].dtype
        cast = inputs.astype(dtype, copy=False)
        if "float" not in dtype and not np.array_equal(cast, inputs):
            raise ValueError(f"The model takes {dtype}, but `x` holds values that are not {dtype}.")
        return self._predict(cast)
