"""Radii for a model that ends in `Dense(softplus)` and `Dense`, from that head's curvature.

The margin from the predicted class to a rival is a smooth function of the features z. Within a
distance d of z it falls by at most G d + m d^2 / 2, where G is its slope at z and m bounds how it
can bend down anywhere. G is far below the head's Lipschitz bound, which is the gain.
"""

import functools
import math

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.certification import head
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.certification.radii import Radii
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.ops.tensors import to_float64

# Limits on the number of eigenvalue problems times hidden units cubed: for one problem per pair
# of classes, and for two per class. Past the second, the head counts as any other layers do.
_PAIRS_BUDGET, _CLASSES_BUDGET = 2e11, 4e12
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
        kernel: The hidden layer's, W.
        bias: The hidden layer's.
        vectors: The last layer's weights, a row per class. A single logit gets a row of zeros.
        norm: A bound on the norm of W.
    """

    def __init__(self, classifier: head.Classifier, worst_case: bool, calls: list[graph.Call]):
        super().__init__(classifier, worst_case)
        self.features, hidden = calls[0].inputs[0], calls[0].operation
        with float32_policy():
            end = keras.layers.Identity(dtype=self.features.dtype)(self.features)
            y = start = keras.Input(self.features.shape[1:], dtype=self.features.dtype)
            for call in calls:
                y = call.operation(y)
            self.body = Outputs(keras.Model(self.model.inputs[0], end), worst_case)
            self.top = Outputs(keras.Model(start, y), worst_case)
        self.kernel = to_float64(hidden.kernel)
        self.bias = to_float64(hidden.bias) if hidden.use_bias else np.zeros(hidden.units)
        vectors = to_float64(calls[-1].operation.kernel).T
        self.vectors = np.pad(vectors, [(self.classes - len(vectors), 0), (0, 0)])
        self._gram = self.kernel.T @ self.kernel
        # On the diagonal, this outweighs the float64 errors of the matrix and of its products.
        self._gram += np.eye(hidden.units) * 1e-11 * np.trace(self._gram)
        self.norm = math.sqrt(self._largest(np.ones(hidden.units)))

    def _largest(self, weights: np.ndarray) -> float:
        """Bound the largest eigenvalue of W diag(max(weights, 0)) W'."""
        used = np.flatnonzero(weights > 0)
        roots = np.sqrt(weights[used])
        matrix = roots[:, None] * self._gram[np.ix_(used, used)] * roots
        return float(np.linalg.eigvalsh(matrix).max(initial=0)) * SLACK

    @functools.cached_property
    def bends(self) -> np.ndarray:
        """The m of the margin from each class to each other. Softplus bends by at most 1/4."""
        vectors = self.vectors
        if len(vectors) ** 2 * vectors.shape[1] ** 3 <= _PAIRS_BUDGET:
            return np.array([[self._largest(to - own) for to in vectors] for own in vectors]) / 4
        # max(a - b, 0) is at most max(a, 0) + max(-b, 0).
        centred = vectors - vectors.mean(0)
        own, to = ([self._largest(sign * row) for row in centred] for sign in (-1, 1))
        return np.add.outer(own, to) / 4

    def run(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        z = self.body(inputs)
        logits = self.top(z)
        predicted, second, radii, error = self.from_logits(inputs, logits)
        logits = np.pad(logits, [(0, 0), (self.classes - logits.shape[1], 0)])
        # The head rounds at both ends, and so does the body.
        errors = 2 * math.sqrt(2) * self.top.allowance(z) + self.answer.tie
        spare = np.maximum(logits.max(1, keepdims=True) - logits - errors[:, None], 0)
        with np.errstate(all="ignore"):
            reach = self._reach(z, spare, predicted, second) - 2 * self.body.allowance(inputs)
            curved = reach / (self.body.bound + self.body.allowance.slope)
        return predicted, second, np.fmax(radii, curved), error

    def _reach(
        self, z: np.ndarray, spare: np.ndarray, predicted: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        """Return how far each z can move before a margin has fallen by its `spare`."""
        gates = 0.5 + 0.5 * np.tanh((z @ self.kernel + self.bias) / 2)
        # The gates are off by a quarter of the float64 error in their arguments.
        blur = 1e-11 * (1 + self.norm * np.linalg.norm(z, axis=1) + np.abs(self.bias).max())
        fixed = self.norm * blur[:, None] * head.distances_from(self.vectors, predicted)
        fixed += math.sqrt(2) * self.top.allowance.slope
        own, bends, rows = self.vectors[predicted], self.bends[predicted], np.arange(len(z))

        def solve(slopes: np.ndarray, at: tuple[np.ndarray, np.ndarray] | slice) -> np.ndarray:
            slopes, fall = slopes + fixed[at], spare[at]
            root = 2 * fall / (slopes + np.sqrt(slopes * slopes + 2 * bends[at] * fall))
            return np.where(fall > 0, root / SLACK, 0.0)

        def exact(samples: np.ndarray, rivals: np.ndarray) -> np.ndarray:
            v = gates[samples] * (own[samples] - self.vectors[rivals])
            return solve(np.sqrt(np.einsum("ij,ij->i", v @ self._gram, v)), (samples, rivals))

        # G is |W v|. Most rivals are out of reach even at |W| |v|, which costs far less.
        squares = gates * gates
        sums = np.sum(squares * own * own, 1, keepdims=True) + squares @ (self.vectors**2).T
        lengths = np.sqrt(sums * (1 + 1e-11) - 2 * (squares * own) @ self.vectors.T)
        reach = solve(self.norm * lengths, slice(None))
        reach[rows, predicted], reach[rows, second] = np.inf, exact(rows, second)
        near = np.argwhere(reach < reach[rows, second][:, None])
        for start in range(0, len(near), _CHUNK):
            samples, rivals = near[start : start + _CHUNK].T
            reach[samples, rivals] = exact(samples, rivals)
        return reach.min(1)
