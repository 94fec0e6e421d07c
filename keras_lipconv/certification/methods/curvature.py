"""Radii for a model that ends in `Dense(softplus)` and `Dense`, from that head's curvature.

The margin from the predicted class to a rival is a smooth function of the features z. Within a
distance d of z it falls by at most G d + m d^2 / 2, where G is its slope at z and m bounds how it
can bend down anywhere. G is far below the head's Lipschitz bound, which is the gain.
"""

from typing import NamedTuple

import keras
import numpy as np
from keras import activations, layers

from keras_lipconv import graph
from keras_lipconv.certification import endings
from keras_lipconv.certification.answers import Answer
from keras_lipconv.certification.local.steps.smooth import softplus
from keras_lipconv.certification.methods.softplus_head import (
    HeadRounding,
    SoftplusHead,
    fall,
    plain_reach,
    reach,
    steepness,
)
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.ops.norms import SLACK

# The most eigenvalue problems times hidden units cubed, at two problems per class. Past it, the
# head counts as any other layers do.
_CLASSES_BUDGET = 4e12
# Far above float64's own, so that it also covers the float64 pass that finds the margins.
_FLOAT64_UNIT = 2.0**-40
_CHUNK = 4096


class _HeadCalls(NamedTuple):
    """The calls from the hidden dense layer to the last one, and the scalings after that."""

    dense: list[graph.Call]
    scalings: list[graph.Call]


def curvature_of(logits: Outputs, answer: Answer, worst_case: bool) -> "Curvature | None":
    """Return the model split at its smooth head, if it has one."""
    calls = _smooth_head(logits.model)
    if calls is None or answer.multilabel:
        return None
    return Curvature(logits, calls, answer.tie, worst_case)


def _smooth_head(model: keras.Model) -> _HeadCalls | None:
    chain = endings.chain_to(model, model.outputs[0])
    scalings = endings.take_last(chain, endings.is_scaling)
    if not chain or type(chain[-1].operation) is not layers.Dense:
        return None
    last = chain.pop()
    between = endings.take_last(chain, _is_activation_or_nothing)
    if not chain or type(chain[-1].operation) is not layers.Dense:
        return None
    hidden = chain.pop()
    functions = [_activation_of(call) for call in (hidden, *between)]
    bends = [function for function in functions if function is not activations.linear]
    if bends != [activations.softplus] or _activation_of(last) is not activations.linear:
        return None
    if 2 * last.operation.units * hidden.operation.units**3 > _CLASSES_BUDGET:
        return None
    return _HeadCalls([hidden, *between, last], scalings)


def _is_activation_or_nothing(call: graph.Call) -> bool:
    if type(call.operation) in (layers.Activation, layers.Identity):
        return True
    return endings.keeps_values(call) and call.inputs[0].shape == call.outputs[0].shape


def _activation_of(call: graph.Call) -> object:
    return getattr(call.operation, "activation", activations.linear)


class Curvature:
    """A model split at its smooth head, which gives radii from how that head bends.

    Attributes:
        features: The symbolic tensor z that the head reads.
        body: From the input to z.
        top: From z to the logits.
        head: The weights of `top`, and how they bend its margins.
        rounding: What rounding within it does to them.
    """

    def __init__(self, logits: Outputs, calls: _HeadCalls, tie: float, worst_case: bool):
        self.features = calls.dense[0].inputs[0]
        self._tie = tie
        operations = [call.operation for call in (*calls.dense, *calls.scalings)]
        with float32_policy():
            end = layers.Identity(dtype=self.features.dtype)(self.features)
            start = keras.Input(self.features.shape[1:], dtype=self.features.dtype)
            y = start
            for operation in operations:
                y = operation(y)
            self.body = Outputs(keras.Model(logits.model.inputs[0], end), worst_case, logits.walk)
            self.top = Outputs(keras.Model(start, y), worst_case, logits.walk)
        last = calls.dense[-1].operation
        scaling = endings.Scaling.of(calls.scalings, last.units)
        self.head = SoftplusHead(calls.dense[0].operation, last, scaling)
        dtypes = {start.dtype, *(operation.compute_dtype for operation in operations)}
        unit = _FLOAT64_UNIT if dtypes == {"float64"} else FLOAT32_UNIT
        self.rounding = HeadRounding(self.head, unit, worst_case, "float64")

    def radii(
        self, inputs: np.ndarray, z: np.ndarray, predicted: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        """Return the radii of these inputs, from their features, classes and runners-up."""
        return self.by_rival(inputs, z, predicted, second, care=1.0).min(1)

    def by_rival(
        self,
        inputs: np.ndarray,
        z: np.ndarray,
        predicted: np.ndarray,
        second: np.ndarray,
        care: float,
    ) -> np.ndarray:
        """Return a radius for each rival. Those past `care` times the runner-up's are rough."""
        with np.errstate(all="ignore"):
            # The body rounds at x, and again at the changed x.
            errors = 2 * self.body.allowance(inputs)
            distances = self._reach(z, predicted, second, care) - errors[:, None]
            return distances / (self.body.bound + self.body.allowance.slope)

    def least(
        self, z: np.ndarray, distances: np.ndarray, weights: np.ndarray, bends: np.ndarray
    ) -> np.ndarray:
        """Bound weighted sums of the exact logits from below, each within a distance of its z.

        Args:
            z: The features, with a row for each sum like the other arguments.
            distances: How far they may move.
            weights: One for each row of `head.vectors`.
            bends: `head.bend` of each row of `weights`.
        """
        head = self.head
        vectors = weights @ head.vectors
        _, hidden, gates = self._hidden_units(z)
        sums = np.sum(hidden * vectors, 1) + weights @ head.last_bias
        gated = gates * vectors
        peaks = np.abs(vectors).max(1)
        slope, along = steepness(vectors, gated, gated @ head.gram, head.gram_error, peaks, np)

        # These float64 steps are exact for a head whose weights are this close to the real ones.
        unit = np.finfo("float64").eps * (sum(head.kernel.shape) + len(head.vectors) + 64)
        hidden_size = (np.linalg.norm(z, axis=1) + distances) * np.linalg.norm(head.kernel)
        hidden_size += np.linalg.norm(head.bias) + np.sqrt(len(head.bias))
        sizes = np.abs(weights)
        errors = unit * hidden_size * (sizes @ np.linalg.norm(head.vectors, axis=1))
        # The layers after the head worked out their share of its bias in their own dtype.
        errors += (unit + 2 * head.roundings * FLOAT32_UNIT) * (sizes @ head.bias_sizes)
        return sums - fall(distances, slope, bends, along) - errors

    def _hidden_units(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return their arguments, their values and their slopes."""
        arguments = z @ self.head.kernel + self.head.bias
        hidden = softplus(arguments)
        return arguments, hidden, np.exp(arguments - hidden)

    def _reach(
        self, z: np.ndarray, predicted: np.ndarray, second: np.ndarray, care: float
    ) -> np.ndarray:
        """Return how far each z can move before the computed head could prefer each class."""
        rows = np.arange(len(z))
        # These margins are in float64, so the head's own rounding counts at the changed z alone.
        arguments, hidden, gates = self._hidden_units(z)
        logits = hidden @ self.head.vectors.T + self.head.last_bias
        margins = logits[rows, predicted][:, None] - logits

        own = np.zeros_like(logits)
        own[rows, predicted] = 1
        lengths = _gated_lengths(gates, self.head.vectors[predicted], self.head.vectors)
        drift = self.rounding.drift(z, arguments, hidden, own, lengths, np)
        spare = np.maximum(margins - drift.fixed - self._tie, 0)
        peaks = self.rounding.peaks(own, np)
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
        near = np.argwhere(distances < care * distances[rows, second][:, None])
        for start in range(0, len(near), _CHUNK):
            samples, rivals = near[start : start + _CHUNK].T
            distances[samples, rivals] = reach_of(samples, rivals)
        return distances / SLACK


def _gated_lengths(gates: np.ndarray, own: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Bound |gates * (own - vector)| for each sample and each of the class vectors."""
    squares = gates * gates
    sums = np.sum(squares * own * own, 1, keepdims=True) + squares @ (vectors**2).T
    # The excess outweighs the cancellation between close vectors.
    return np.sqrt(sums * (1 + 1e-11) - 2 * (squares * own) @ vectors.T)
