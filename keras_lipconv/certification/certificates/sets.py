"""Sets of classes that hold the true one at a chosen rate, also under attack."""

import dataclasses
import fractions
import math

import keras
import numpy as np

from keras_lipconv.certification import answers, head, outputs, samples
from keras_lipconv.certification.certificates.certifier import (
    takes_unit_pixels,
    warn_unless_unit_pixels,
)
from keras_lipconv.certification.samples import Labels, Samples
from keras_lipconv.utils import arguments


@dataclasses.dataclass(frozen=True, eq=False)
class PredictionSets:
    """What `calibrate` returns. It keeps the weights that the model had then.

    Attributes:
        coverage: As given.
        epsilon: As given.
        cutoff: The score that a class must be able to reach. A score is a logit less their mean.
        lipschitz_bound: The bound from the input to the logits.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> round(calibrate(model, [[1.0, 0.0]] * 9, [0] * 9, epsilon=0.1).cutoff, 3)
        0.5
    """

    coverage: float
    epsilon: float
    cutoff: float
    lipschitz_bound: float
    _bounded: outputs.Outputs = dataclasses.field(repr=False)
    _unit_pixels: bool = dataclasses.field(repr=False)

    def predict(self, x: Samples, *, batch_size: int = 128) -> np.ndarray:
        """Return booleans, samples by classes: whether the class is in the sample's set."""
        bounded = self._bounded
        watched = self._unit_pixels
        sets = []
        slopes = bounded.slopes(centred=bounded.model.outputs[0].shape[-1] > 1)
        shape = tuple(bounded.model.inputs[0].shape[1:])
        for inputs, _ in samples.batches(x, None, shape, batch_size):
            watched = watched and warn_unless_unit_pixels(inputs)
            most = _scores(bounded(inputs)) + bounded.allowance(inputs)[:, None]
            sets.append(most + self.epsilon * slopes >= self.cutoff)
        return np.concatenate(sets)


def calibrate(
    model: keras.Model,
    x: Samples,
    y: Labels = None,
    coverage: float = 0.9,
    *,
    epsilon: float,
    batch_size: int = 128,
    threshold: float | None = None,
    rounding: str = "modelled",
) -> PredictionSets:
    """Choose a cutoff at which sets of classes keep their coverage under attacks up to `epsilon`.

    The chance that a new sample's set holds its class is at least `coverage`. That is a mean over
    new samples and over draws of `x`. It needs `x` to come from the same source as they do before
    the attack, and to have had no part in training or in choosing the model.

    Args:
        model: A classifier, as in `certify`, like the arguments not listed here.
        x: Clean, held-out samples. A thousand bring the coverage within about a point of its mean.
        y: Their labels.
        coverage: Above 0 and below 1.
        epsilon: The attack's L2 norm, in the units of `x`. With 0 the sets are the usual ones.

    Returns:
        `PredictionSets`, whose `predict` gives the sets of new samples.

    Raises:
        NoBoundError: A layer or an op has no known bound.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> sets = calibrate(model, [[0.2, 0.0]] * 9, [0] * 9, epsilon=0.3)
        >>> sets.predict([[1.0, 0.0], [0.1, 0.0]]).tolist()
        [[True, False], [True, True]]
    """
    epsilon = arguments.number("epsilon", epsilon)
    if not 0 < arguments.number("coverage", coverage) < 1:
        raise arguments.invalid("coverage", "above 0 and below 1", coverage)

    def logits_of(frozen: keras.Model) -> keras.Model:
        return head.read(model, frozen, threshold, "classification").logits

    least = []
    unit_pixels = takes_unit_pixels(model)
    watched = unit_pixels
    for bounded, inputs, logits, labels in outputs.run(
        model, x, y, batch_size, rounding, logits_of
    ):
        if labels is None:
            raise ValueError("Calibration needs labels: call `calibrate(model, x, y, ...)`.")
        watched = watched and warn_unless_unit_pixels(inputs)
        scores = _scores(logits)
        own = scores[np.arange(len(scores)), answers.class_indices(labels, scores.shape[1])]
        least.append(own - bounded.allowance(inputs))
    # As it is written, since 1 - 0.9 is below a tenth in binary.
    misses = 1 - fractions.Fraction(str(coverage))
    ordered = np.sort(np.concatenate(least))
    rank = math.floor(misses * (len(ordered) + 1))
    if rank < 1:
        raise ValueError(
            f"A coverage of {coverage} needs at least {math.ceil(1 / misses) - 1:,} samples. "
            f"Received: {len(ordered):,}"
        )
    cutoff = float(ordered[rank - 1])
    return PredictionSets(coverage, epsilon, cutoff, bounded.bound, bounded, unit_pixels)


def _scores(logits: np.ndarray) -> np.ndarray:
    """What all logits share says nothing of the class, so it is taken away."""
    if logits.shape[1] == 1:
        return np.concatenate([-logits, logits], 1)
    return logits - logits.mean(1, keepdims=True)
