"""One image's logits, and all that a change of the image can make of its mask."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification import head
from keras_lipconv.certification.answers import class_indices
from keras_lipconv.certification.certificates import enlarging
from keras_lipconv.certification.certificates.enlarging import Enlargement
from keras_lipconv.certification.outputs import Outputs, Prepared
from keras_lipconv.utils.aliases import Shape


class Tally(NamedTuple):
    """How an image's mask compares with the true one.

    Attributes:
        counted: How many pixels have a true class.
        right: How many of those have got it.
        iou: Of each class, or NaN if the true mask lacks it.
        flips: For each radius, the most right pixels that one change can turn wrong.
        certified_iou: For each radius, the least that a change can leave of each class's IoU.
    """

    counted: int
    right: int
    iou: np.ndarray
    flips: np.ndarray
    certified_iou: np.ndarray


def mean_over_images(overlaps: Sequence[np.ndarray]) -> np.ndarray:
    """Return each class's mean over the images that have it, or NaN if none has."""
    return np.ma.masked_invalid(overlaps).mean(0).filled(np.nan)


@dataclasses.dataclass(frozen=True, eq=False)
class PixelLogits:
    """An image's logits. A change of size d moves all together by at most `slope * d + rounding`.

    Where a method takes a size, or a mask of another size, the logits are first enlarged to it.

    Attributes:
        tie: The margin below which the model's own outputs may give another class.
    """

    logits: np.ndarray
    slope: float
    rounding: float
    tie: float

    @classmethod
    def of_batch(cls, bounded: Outputs, inputs: np.ndarray, tie: float) -> list["PixelLogits"]:
        """Run a bounded model of logits on some images."""
        slope = bounded.bound + bounded.allowance.slope
        each = zip(bounded(inputs), bounded.reach(inputs, 0.0).tolist(), strict=True)
        return [cls(logits, slope, rounding, tie) for logits, rounding in each]

    @property
    def size(self) -> Shape:
        """The sizes of the map."""
        return self.logits.shape[:-1]

    @property
    def classes(self) -> int:
        """How many classes it tells apart."""
        return max(self.logits.shape[-1], 2)

    def answers(self, size: Shape | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's class, and the size of change to the image that it withstands."""
        enlargement = Enlargement(self.size, size)
        classes = np.empty(enlargement.size, "int32")
        radii = np.empty(enlargement.size, "float32")
        for rows, predicted, distances in self._strips(enlargement):
            spare = distances.min(1) - self.rounding
            with np.errstate(divide="ignore", invalid="ignore"):
                exact = np.where(spare > 0, spare / self.slope, 0)
            classes[rows] = predicted.reshape(classes[rows].shape)
            # Downward, so that storing it in half the room cannot enlarge it.
            radii[rows] = np.nextafter(exact.astype("float32"), 0).reshape(radii[rows].shape)
        return classes, radii

    def true_classes(self, mask: np.ndarray, ignored: int | None, size: Shape | None) -> np.ndarray:
        """Return a mask in any form as class indices, with -1 for what is ignored."""
        sizes = tuple(size or self.size)
        if mask.shape not in (sizes, (*sizes, 1), (*sizes, self.classes)):
            raise ValueError(
                f"A mask must have the shape {sizes} of the model's output, or be one-hot with "
                f"{self.classes} classes. Received: shape {mask.shape}"
            )
        labels = mask.reshape(math.prod(sizes), -1)
        if ignored is None:
            counts = np.ones(len(labels), bool)
        elif labels.shape[1] == 1:
            counts = labels[:, 0] != ignored
        else:  # A void pixel's one-hot row is empty, or holds the ignored label throughout.
            counts = ~((labels == 0).all(1) | (labels == ignored).all(1))
        true = np.full(len(labels), -1, "int32")
        true[counts] = class_indices(labels[counts], self.classes)
        true[true == ignored] = -1
        return true.reshape(sizes)

    def tally(self, true: np.ndarray, epsilons: Sequence[float]) -> Tally:
        """Compare with `true_classes`. Each radius gives a budget, spent on the cheapest pixels."""
        enlargement = Enlargement(self.size, true.shape)
        budgets = (enlargement.norm * (self.slope * np.asarray(epsilons) + self.rounding)) ** 2
        most = budgets.max(initial=-1.0)
        present = np.flatnonzero(np.bincount(true[true >= 0])).tolist()
        wrong = _Cheapest(most)
        lost = {index: _Cheapest(most) for index in present}
        gained = {index: _Cheapest(most) for index in present}
        for rows, predicted, distances in self._strips(enlargement):
            own = true[rows].ravel()
            nearest = distances.min(1)
            wrong.add(nearest[predicted == own])
            for index in present:
                inside = own == index
                claimed = predicted == index
                lost[index].add(nearest[inside & claimed])
                gained[index].add(distances[~inside & ~claimed & (own >= 0), index])

        counted = int((true >= 0).sum())
        iou = np.full(self.classes, np.nan)
        certified = np.full((len(budgets), self.classes), np.nan)
        for index in present:
            union = counted - gained[index].count
            iou[index] = lost[index].count / union
            for row, budget in enumerate(budgets):
                certified[row, index] = _least_iou(lost[index], gained[index], union, budget)
        flips = np.array([len(wrong.totals(budget)) - 1 for budget in budgets], "int64")
        return Tally(counted, wrong.count, iou, flips, certified)

    def _strips(self, enlargement: Enlargement) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield some rows, their pixels' classes, and how far each is from a tie with any other."""
        tie = self.tie
        if enlargement.changes_size:
            tie += enlarging.ERROR * float(np.abs(self.logits).max())
        for rows, strip in enlargement.strips(self.logits):
            yield rows, *_distances(strip.reshape(-1, strip.shape[-1]), tie)


class PixelModel:
    """Gives the `PixelLogits` of batches, with one bound for all of one shape.

    Attributes:
        prepared: The bounded model from an image to its logits.
    """

    def __init__(self, model: keras.Model, threshold: float | None, rounding: str = "modelled"):
        self._threshold = threshold
        self._tie = 0.0
        self.prepared = Prepared(model, rounding, self._logits_of)

    def __call__(self, inputs: np.ndarray) -> list[PixelLogits]:
        bounded = self.prepared.for_batch(inputs)
        return PixelLogits.of_batch(bounded, inputs, self._tie)

    def _logits_of(self, frozen: keras.Model) -> keras.Model:
        classifier = head.read_pixels(frozen, self._threshold)
        self._tie = classifier.answer.tie
        return classifier.logits


class _Cheapest:
    """Counts pixels, and keeps what it costs to turn those that a budget could pay for."""

    def __init__(self, budget: float):
        self.count = 0
        self._budget = budget
        self._costs = np.zeros(0)

    def add(self, distances: np.ndarray) -> None:
        self.count += len(distances)
        costs = distances**2 * (1 - 1e-7)  # This outweighs the rounding of a long sum.
        costs = np.sort(np.r_[self._costs, costs[costs <= self._budget]])
        self._costs = costs[np.cumsum(costs) <= self._budget]

    def totals(self, budget: float) -> np.ndarray:
        """Return what the cheapest 0, 1, 2, ... pixels cost, as far as this budget goes."""
        totals = np.r_[0.0, np.cumsum(self._costs)]
        return totals[totals <= budget]


def _least_iou(lost: _Cheapest, gained: _Cheapest, union: int, budget: float) -> float:
    """Return a class's least IoU over all ways to share out the budget."""
    losses = lost.totals(budget)
    added = np.searchsorted(gained.totals(budget), budget - losses, "right") - 1
    return float(np.min((lost.count - np.arange(len(losses))) / (union + added)))


def _distances(logits: np.ndarray, tie: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's class, and how far its logits must move for each other one to tie."""
    if logits.shape[1] == 1:
        predicted = (logits[:, 0] > 0).astype("int64")
        distances = np.abs(logits).repeat(2, 1) - tie
    else:
        predicted = logits.argmax(1)
        distances = (logits.max(1)[:, None] - logits - tie) / math.sqrt(2)
    distances = np.maximum(distances, 0)
    distances[np.arange(len(logits)), predicted] = np.inf
    return predicted, distances
