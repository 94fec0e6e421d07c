"""Bounds on the scores by which prediction sets choose classes, in exact arithmetic."""

import numpy as np

from keras_lipconv.certification.answers import Answer
from keras_lipconv.certification.methods.curvature import Curvature, curvature_of
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.ops.devices import full_precision

# So many classes of samples go through a smooth head at a time.
_CHUNK = 1024


class ScoreBounds:
    """A class's score is its logit less their mean. A single logit f gives the scores -f and f.

    Attributes:
        logits: The bounded model.
        classes: How many scores a sample has.
        curvature: The model split at its smooth head, if it has one.
    """

    def __init__(self, logits: Outputs, worst_case: bool):
        self.logits = logits
        self._outputs = logits.model.outputs[0].shape[-1]
        self.classes = max(self._outputs, 2)
        self._slopes = logits.slopes(centred=self._outputs > 1)
        with full_precision():
            self.curvature = curvature_of(logits, Answer(self._outputs), worst_case)

    def weights(self, classes: np.ndarray) -> np.ndarray:
        """Return the score of each of these classes as a row of weights on the logits."""
        if self._outputs == 1:
            return 2.0 * classes[:, None] - 1
        return (classes[:, None] == np.arange(self._outputs)) - 1 / self._outputs

    def least(self, inputs: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Bound from below the score of one class for each sample."""
        features, scores = self._computed(inputs)
        rows = np.arange(len(inputs))
        least = scores[rows, classes] - self.logits.allowance(inputs)
        if self.curvature is None:
            return least
        distances = self.curvature.body.allowance(inputs)
        return np.fmax(least, self._least(self.curvature, features, distances, classes, 1))

    def may_reach(
        self, inputs: np.ndarray, epsilon: float, cutoff: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the computed scores, and whether each may be at the cutoff within `epsilon`."""
        features, scores = self._computed(inputs)
        most = scores + self.logits.allowance(inputs)[:, None] + epsilon * self._slopes
        reached = most >= cutoff
        if self.curvature is None:
            return scores, reached
        body = self.curvature.body
        distances = body.bound * epsilon + body.allowance(inputs)
        undecided = np.argwhere(reached & (scores < cutoff))
        for start in range(0, len(undecided), _CHUNK):
            rows, classes = undecided[start : start + _CHUNK].T
            most = -self._least(self.curvature, features[rows], distances[rows], classes, -1)
            reached[rows, classes] = ~(most < cutoff)  # A class stays where that is NaN.
        return scores, reached

    def _computed(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what a smooth head reads, or else the inputs, and the scores."""
        if self.curvature is None:
            features = inputs
            logits = self.logits(inputs)
        else:
            features = self.curvature.body(inputs)
            logits = self.curvature.top(features)
        if self._outputs == 1:
            return features, np.concatenate([-logits, logits], 1)
        # What all logits share says nothing of the class, so it is taken away.
        return features, logits - logits.mean(1, keepdims=True)

    def _least(
        self,
        curvature: Curvature,
        features: np.ndarray,
        distances: np.ndarray,
        classes: np.ndarray,
        sign: int,
    ) -> np.ndarray:
        """Bound `sign` times each score from below, within a distance of its features."""
        # The head puts a row of zeros before a single logit.
        weights = np.pad(sign * self.weights(classes), [(0, 0), (self.classes - self._outputs, 0)])
        bends = np.array([curvature.head.bend(row) for row in weights])
        with np.errstate(all="ignore"):
            return curvature.least(features, distances, weights, bends)
