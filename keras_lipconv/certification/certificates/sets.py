"""Sets of classes that hold the true one at a chosen rate, also under attack."""

import dataclasses
import fractions
import math
from collections.abc import Callable

import keras
import numpy as np

from keras_lipconv.certification import answers, head, outputs, samples
from keras_lipconv.certification import box as boxes
from keras_lipconv.certification.box import Box, Limits
from keras_lipconv.certification.certificates.certifier import (
    takes_unit_pixels,
    warn_unless_unit_pixels,
)
from keras_lipconv.certification.certificates.scores import ScoreBounds
from keras_lipconv.certification.local.bound import LocalBound, Margins
from keras_lipconv.certification.samples import Batch, Labels, Samples, Signature
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.utils import arguments, progress

# So many classes of samples are refined at a time, which bounds the memory.
_CHUNK = 32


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
    _scores: ScoreBounds = dataclasses.field(repr=False)
    _local: LocalBound | None = dataclasses.field(repr=False)
    _box: Box | None = dataclasses.field(repr=False)
    _unit_pixels: bool = dataclasses.field(repr=False)

    def predict(self, x: Samples, *, batch_size: int = 128) -> np.ndarray:
        """Return booleans, samples by classes: whether the class is in the sample's set."""
        watched = self._unit_pixels
        shape = tuple(self._scores.logits.model.inputs[0].shape[1:])
        count = len(x) if getattr(x, "ndim", 0) or hasattr(x, "batches") else None
        is_shown = self._local is not None and progress.is_watched()
        sets: list[np.ndarray] = []
        with progress.bar("Predicting sets", count, is_shown, delay=progress.LONG) as bar:
            for inputs, _ in samples.batches(x, None, shape, batch_size):
                watched = watched and warn_unless_unit_pixels(inputs)
                if self._box is not None:
                    boxes.require_inside(self._box, inputs, sum(map(len, sets)))
                sets.append(self._sets(inputs, bar.update))
        return np.concatenate(sets)

    def _sets(self, inputs: np.ndarray, advance: Callable[[int], object]) -> np.ndarray:
        scores, sets = self._scores.may_reach(inputs, self.epsilon, self.cutoff)
        done = 0
        if self._local is not None:
            undecided = np.argwhere(sets & (scores < self.cutoff))
            for start in range(0, len(undecided), _CHUNK):
                rows, classes = undecided[start : start + _CHUNK].T
                # Each margin is the cutoff less a score.
                thresholds = np.full(len(rows), -self.cutoff)
                margins = Margins(inputs[rows], -self._scores.weights(classes), thresholds)
                with full_precision():
                    radii = self._local.radii(margins, np.full(len(rows), self.epsilon), self._box)
                sets[rows, classes] = ~(radii > self.epsilon)
                advance(int(rows[-1]) - done)
                done = int(rows[-1])
        advance(len(inputs) - done)
        return sets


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
    method: str = "global",
    box: Limits | None = None,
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
        method: With `"local"`, `predict` also searches around each sample, for classes that no
            attack can bring to the cutoff. Its sets are never larger, and take far longer.
        box: For `"local"`, the `(low, high)` that no sample leaves, with or without an attack.

    Returns:
        `PredictionSets`, whose `predict` gives the sets of new samples.

    Raises:
        NoBoundError: A layer or an op has no known bound.
        ValueError: A sample is outside `box`.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> sets = calibrate(model, [[0.2, 0.0]] * 9, [0] * 9, epsilon=0.3)
        >>> sets.predict([[1.0, 0.0], [0.1, 0.0]]).tolist()
        [[True, False], [True, True]]
    """
    epsilon = arguments.number("epsilon", epsilon)
    if not 0 < arguments.number("coverage", coverage) < 1:
        raise arguments.invalid("coverage", "above 0 and below 1", coverage)
    is_local = arguments.choice("method", method, ("global", "local")) == "local"
    if box is not None and not is_local:
        raise ValueError('`box` needs `method="local"`. A global bound holds outside any box.')
    worst_case = outputs.is_worst_case(rounding)

    def logits_of(frozen: keras.Model) -> keras.Model:
        return head.read(model, frozen, threshold, "classification").logits

    least: list[np.ndarray] = []
    scores = None
    limits = None
    unit_pixels = takes_unit_pixels(model)
    watched = unit_pixels
    for logits, inputs, labels in outputs.batches(model, x, y, batch_size, rounding, logits_of):
        if labels is None:
            raise ValueError("Calibration needs labels: call `calibrate(model, x, y, ...)`.")
        watched = watched and warn_unless_unit_pixels(inputs)
        if box is not None:
            dtype = logits.model.inputs[0].dtype
            limits = boxes.for_batch(box, Signature((None,)), Batch([inputs], None), dtype)
            boxes.require_inside(limits, inputs, sum(map(len, least)))
        scores = scores or ScoreBounds(logits, worst_case)
        least.append(scores.least(inputs, answers.class_indices(labels, scores.classes)))
    assert scores is not None  # Data without samples are refused.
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
    with full_precision():
        local = LocalBound(logits, worst_case, scores.curvature) if is_local else None
    return PredictionSets(
        coverage, epsilon, cutoff, logits.bound, scores, local, limits, unit_pixels
    )
