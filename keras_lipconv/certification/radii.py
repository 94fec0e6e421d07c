"""From one logits model and its bounds to radii: in NumPy, and as a layer for export."""

import math

import keras
import numpy as np
from keras import ops

from keras_lipconv.certification import head
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.certification.rounding import Allowance
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT, steps
from keras_lipconv.utils.aliases import Shape, Tensor

# The exported graph holds a table with a number for each pair of classes.
MAX_EXPORTED_CLASSES = 5000
# Covers the layer's own float32 steps, and what two runtimes' logits usually differ by.
HAIR = 2.0**-16


class Radii(Outputs):
    """The logits model and its bounds for samples of one shape."""

    def __init__(self, classifier: head.Classifier, worst_case: bool):
        super().__init__(classifier.logits, worst_case)
        self.answer = classifier.answer
        self.classes = classifier.answer.classes

    def rates(self, predicted: np.ndarray) -> np.ndarray:
        """Bound how fast the margin from each of these classes to every class can shrink.

        Where each output is a label, it is how fast each logit can move.
        """
        if self.answer.threshold is not None:
            rates = np.tile(self.slopes(), (len(predicted), 1))
        elif self._vectors is None:
            rates = np.full((len(predicted), self.classes), math.sqrt(2) * self.bound)
        else:
            rates = self._body_bound * head.distances_from(self._vectors, predicted)
        return rates + math.sqrt(2) * self.allowance.slope

    def run(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Return the predictions, the runners-up, the radii and the largest rounding allowance."""
        return self.from_logits(inputs, self(inputs))

    def from_logits(
        self, inputs: np.ndarray, logits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Do what `run` does, with the logits that were computed for these inputs."""
        # A margin is the difference of two logits, rounded at x and again at the changed x.
        errors = 2 * math.sqrt(2) * self.allowance(inputs)
        if self.answer.multilabel:
            predicted = (logits > 0).astype("int64")
            margins = np.abs(logits)
            second = margins.argmin(1)
        elif logits.shape[1] == 1:
            predicted = (logits[:, 0] > 0).astype("int64")
            margins = np.abs(logits)
            second = 1 - predicted
        else:
            predicted = logits.argmax(1)
            margins = logits.max(1, keepdims=True) - logits
            margins[np.arange(len(logits)), predicted] = np.inf
            second = margins.argmin(1)
        with np.errstate(invalid="ignore", divide="ignore"):
            spare = margins - errors[:, None] - self.answer.tie
            radii = np.where(spare > 0, spare / self.rates(predicted), 0.0)
        return predicted, second, np.nan_to_num(radii.min(1), posinf=np.inf), float(errors.max())


class AllowanceOps:
    """Computes `factor` times an `Allowance` from float32 tensors, and errs upward."""

    def __init__(self, allowance: Allowance, factor: float, size: int):
        # The distance to a centre is itself a long float32 sum.
        scale = factor * (1 + 2.0**-7 + FLOAT32_UNIT * steps(size + 4))
        self._slope = min(scale * allowance.slope, 1e30)
        self._constants = np.minimum(scale * allowance.constants, 1e30).tolist()
        self._centers = [np.asarray(center, "float32") for center in allowance.centers]
        self._weights = allowance.weights.astype("float32")

    def __call__(self, x: Tensor) -> Tensor:
        x = ops.reshape(x, (-1, math.prod(x.shape[1:])))
        if self._weights.ndim:
            x = x * self._weights
        errors = [
            constant + self._slope * ops.sqrt(ops.sum((x - center) * (x - center), 1))
            for center, constant in zip(self._centers, self._constants, strict=True)
        ]
        return ops.min(ops.stack(errors, 1), 1)


class RadiusLayer(keras.layers.Layer):
    """Computes from [inputs, logits] the radii of `Radii.run`, less a hair for float32."""

    def __init__(self, radii: Radii):
        super().__init__(name="radius", dtype="float32")
        self._by_label = radii.answer.threshold is not None
        self._tie = radii.answer.tie * (1 + HAIR)
        if radii.classes > MAX_EXPORTED_CLASSES and not self._by_label:
            raise ValueError(
                f"An exported radius takes at most {MAX_EXPORTED_CLASSES:,} classes. "
                f"Received: {radii.classes:,}"
            )
        size = math.prod(radii.model.inputs[0].shape[1:])
        with np.errstate(divide="ignore"):
            inverse = (1 - HAIR) / radii.rates(np.arange(1 if self._by_label else radii.classes))
        self._inverse = np.minimum(inverse, 1e30).astype("float32")
        self._error = AllowanceOps(radii.allowance, 2 * math.sqrt(2), size)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, logits = (ops.cast(tensor, "float32") for tensor in inputs[:2])
        error = self._error(x) + self._slack(logits)
        if self._by_label:
            radii = ops.min((ops.abs(logits) - error[:, None]) * self._inverse, 1)
        else:
            # Keras's argmax has ops that ONNX and LiteRT lack. A tie marks several classes.
            margins = ops.max(logits, 1, keepdims=True) - logits
            own = ops.cast(margins <= 0, "float32")
            each = (margins - error[:, None]) * ops.matmul(own, self._inverse)
            radii = ops.min(ops.where(margins <= 0, 1e30, each), 1)
            radii = ops.where(ops.sum(own, 1) > 1, ops.zeros_like(radii), radii)
        return ops.where(radii > 0, radii, ops.zeros_like(radii))

    def _slack(self, logits: Tensor) -> Tensor:
        return HAIR * ops.max(ops.abs(logits), 1) + self._tie

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return tuple(input_shape[0][:1])
