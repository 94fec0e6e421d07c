"""Radii for a model that ends in `Dense(softplus)` and `Dense`, from that head's curvature.

The margin from the predicted class to a rival is a smooth function of the features z. Within a
distance d of z it falls by at most G d + m d^2 / 2, where G is its slope at z and m bounds how it
can bend down anywhere. G is far below the head's Lipschitz bound, which is the gain.
"""

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.certification import head
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.certification.radii import Radii
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT
from keras_lipconv.certification.softplus_head import (
    HeadRounding,
    SoftplusHead,
    plain_reach,
    reach,
    steepness,
)
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.ops.norms import SLACK

# The most eigenvalue problems times hidden units cubed, at two problems per class. Past it, the
# head counts as any other layers do.
_CLASSES_BUDGET = 4e12
# Far above float64's own, so that it also covers the float64 pass that finds the margins.
_FLOAT64_UNIT = 2.0**-40
_CHUNK = 4096


def radii_of(classifier: head.Classifier, worst_case: bool) -> Radii:
    """Return what gives the largest radii for this classifier."""
    calls = _smooth_head(classifier.logits)
    if calls and not classifier.answer.multilabel:
        return CurvedRadii(classifier, worst_case, calls)
    return Radii(classifier, worst_case)


def _smooth_head(model: keras.Model) -> list[graph.Call]:
    """Return the calls from the hidden layer to the logits, or none if there is no such head."""
    makers = {id(tensor): call for call in graph.calls(model) for tensor in call.outputs}
    calls: list[graph.Call] = []
    activations: list[object] = []
    tensor = model.outputs[0]
    while (call := makers.get(id(tensor))) and len(call.inputs) == 1:
        kind, tensor = type(call.operation), call.inputs[0]
        if kind not in (keras.layers.Dense, keras.layers.Activation, keras.layers.Identity):
            break
        calls.insert(0, call)
        activations.insert(0, getattr(call.operation, "activation", keras.activations.linear))
        if kind is keras.layers.Dense and len(calls) > 1:
            bends = [each for each in activations if each is not keras.activations.linear]
            vectors = head.class_vectors(calls[-1])
            fits = (
                vectors is not None and 2 * len(vectors) * vectors.shape[1] ** 3 <= _CLASSES_BUDGET
            )
            return calls if fits and bends == [keras.activations.softplus] else []
    return []


class CurvedRadii(Radii):
    """`Radii` that takes, for each sample, the larger of the Lipschitz and the curvature radius.

    Attributes:
        features: The symbolic tensor z that the head reads.
        body: From the input to z.
        top: From z to the logits.
        head: The weights of `top`, and how they bend its margins.
    """

    def __init__(self, classifier: head.Classifier, worst_case: bool, calls: list[graph.Call]):
        super().__init__(classifier, worst_case)
        self.features = calls[0].inputs[0]
        with float32_policy():
            end = keras.layers.Identity(dtype=self.features.dtype)(self.features)
            start = keras.Input(self.features.shape[1:], dtype=self.features.dtype)
            y = start
            for call in calls:
                y = call.operation(y)
            self.body = Outputs(keras.Model(self.model.inputs[0], end), worst_case)
            self.top = Outputs(keras.Model(start, y), worst_case)
        self.head = SoftplusHead(calls[0].operation, calls[-1].operation)
        dtypes = {start.dtype, *(call.operation.compute_dtype for call in calls)}
        unit = _FLOAT64_UNIT if dtypes == {"float64"} else FLOAT32_UNIT
        self._rounding = HeadRounding(self.head, unit, worst_case, "float64")

    def run(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        z = self.body(inputs)
        predicted, second, radii, error = self.from_logits(inputs, self.top(z))
        with np.errstate(all="ignore"):
            # The body rounds at x, and again at the changed x.
            distances = self._reach(z, predicted, second) - 2 * self.body.allowance(inputs)
            curved = distances / (self.body.bound + self.body.allowance.slope)
        return predicted, second, np.fmax(radii, curved), error

    def _reach(self, z: np.ndarray, predicted: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return how far each z can move before the computed head could prefer another class."""
        rows = np.arange(len(z))
        # These margins are in float64, so the head's own rounding counts at the changed z alone.
        arguments = z @ self.head.kernel + self.head.bias
        hidden = np.maximum(arguments, 0) + np.log1p(np.exp(-np.abs(arguments)))
        gates = np.exp(arguments - hidden)
        logits = hidden @ self.head.vectors.T + self.head.last_bias
        margins = logits[rows, predicted][:, None] - logits

        own = np.zeros_like(logits)
        own[rows, predicted] = 1
        lengths = _gated_lengths(gates, self.head.vectors[predicted], self.head.vectors)
        drift = self._rounding.drift(z, arguments, hidden, own, lengths, np)
        spare = np.maximum(margins - drift.fixed - self.answer.tie, 0)
        peaks = self._rounding.peaks(own, np)
        bends = self.head.bends[predicted]

        def reach_of(samples: np.ndarray, rivals: np.ndarray) -> np.ndarray:
            at = (samples, rivals)
            differences = self.head.vectors[predicted[samples]] - self.head.vectors[rivals]
            gated = gates[samples] * differences
            pulls = gated @ self.head.gram
            slope, along = steepness(differences, gated, pulls, self.head.gram_error, peaks[at], np)
            return reach(spare[at], slope, bends[at], along, drift.slope[at], np)

        # Most rivals are further off than the runner-up even by this bound, which costs far less.
        distances = plain_reach(spare, self.head.norm * lengths + drift.slope, bends, np)
        distances[rows, predicted] = np.inf
        distances[rows, second] = reach_of(rows, second)
        near = np.argwhere(distances < distances[rows, second][:, None])
        for start in range(0, len(near), _CHUNK):
            samples, rivals = near[start : start + _CHUNK].T
            distances[samples, rivals] = reach_of(samples, rivals)
        return distances.min(1) / SLACK


def _gated_lengths(gates: np.ndarray, own: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Bound |gates * (own - vector)| for each sample and each of the class vectors."""
    squares = gates * gates
    sums = np.sum(squares * own * own, 1, keepdims=True) + squares @ (vectors**2).T
    # The excess outweighs the cancellation between close vectors.
    return np.sqrt(sums * (1 + 1e-11) - 2 * (squares * own) @ vectors.T)
