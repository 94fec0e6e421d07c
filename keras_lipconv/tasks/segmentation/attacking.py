"""Attacks on masks: on as many pixels as a radius can turn, and on one inside its own radius."""

import keras
import numpy as np
from keras import ops

from keras_lipconv.certification.certificates.enlarging import Enlargement
from keras_lipconv.certification.certificates.pixel_logits import PixelLogits, PixelModel, Tally
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.images import units
from keras_lipconv.data.targets.maps import nearest
from keras_lipconv.ops.margins import class_logits
from keras_lipconv.tasks import pushing
from keras_lipconv.tasks import scores as scored
from keras_lipconv.tasks.pushing import Pusher
from keras_lipconv.tasks.robustness import Attack, Robustness
from keras_lipconv.tasks.segmentation import scoring
from keras_lipconv.tasks.segmentation.scoring import Compared
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Tensor


def measure(
    network: keras.Model, data: ImageData, split: Split, attack: Attack, verbose: bool
) -> Robustness:
    """Attack each image at each radius, and check every certified figure against what is found."""
    model = PixelModel(network, attack.threshold)
    scoring.require_same_classes(model, data)
    logits_model = model.prepared.for_batch(split.images([0])).model
    on_all = Pusher(logits_model, _soft_count, attack)
    on_one = Pusher(logits_model, pushing.weighted_sum, attack)
    random = np.random.default_rng(attack.seed)
    tallies = []
    attacked: dict[str, list[np.ndarray]] = {name: [] for name in attack.epsilons}
    broken = []
    with progress.bar("Attacking", len(split), verbose and progress.is_watched()) as bar:
        for batch in scored.batches_of(split):
            under_attack = _Batch(model, batch, attack)
            for row, name in enumerate(attack.epsilons):
                under_attack.push_all(on_all, row)
                attacked[name] += under_attack.worst
            for _ in range(attack.restarts):
                under_attack.push_one(on_one, random)
            tallies += [each.tally for each in under_attack.clean]
            broken += [batch.name(position) for position in sorted(under_attack.broken)]
            bar.update(len(batch))
    figures = {name: scoring.mean_iou(overlaps) for name, overlaps in attacked.items()}
    score = scoring.iou_score(tallies, attack.epsilons)
    return scored.robustness(score, figures, data, len(split), model.prepared.bound, attack, broken)


class _Batch:
    """A few images under attack.

    Attributes:
        worst: For each, the IoU of each class under the best attack so far.
        broken: The positions of those for which something certified turned out to be false.
    """

    def __init__(self, model: PixelModel, batch: Split, attack: Attack):
        self._model = model
        self._attack = attack
        self._stretches = batch.stretches
        self._x = batch.images(slice(None))
        self.clean = list(scoring.compared(model, batch, attack.epsilons))
        self._answers = [each.logits.answers(each.true.shape) for each in self.clean]
        self.worst = [each.tally.iou for each in self.clean]
        self.broken: set[int] = set()

    def push_all(self, pusher: Pusher, row: int) -> None:
        """Turn as many pixels as this row's radius allows. Each run counts them more sharply."""
        epsilon = list(self._attack.epsilons.values())[row]
        radii = units.input_radii(np.array(epsilon), self._stretches)
        targets = np.stack([_one_hot(each) for each in self.clean])
        usual = np.array([np.ptp(each.logits.logits) for each in self.clean]) + 1e-12
        for run in range(self._attack.restarts):
            found = pusher(self._x, radii, targets, usual / (30 * 3**run))
            for position, (logits, distance) in enumerate(self._judged(found)):
                before = self.clean[position]
                after = logits.tally(before.true, [])
                if distance <= radii[position] and _is_below(after, before.tally, row):
                    self.broken.add(position)
                if np.nansum(after.iou) < np.nansum(self.worst[position]):
                    self.worst[position] = after.iou

    def push_one(self, pusher: Pusher, random: np.random.Generator) -> None:
        """Attack a pixel of each image, drawn at random, just inside its radius."""
        weights = []
        radii = []
        for clean, (_, own) in zip(self.clean, self._answers, strict=True):
            pixel = tuple(random.integers(own.shape).tolist())
            shares = Enlargement(clean.logits.size, own.shape).weights_of(pixel)
            weights.append(_margin_weights(clean.logits.logits, shares))
            radii.append(float(own[pixel]))
        self._judged(pusher(self._x, np.array(radii), np.stack(weights)))

    def _judged(self, found: np.ndarray) -> list[tuple[PixelLogits, float]]:
        """Return the logits and the distances, and note any pixel that turned inside its radius."""
        results = list(zip(self._model(found), pushing.distances(found, self._x), strict=True))
        for position, (logits, distance) in enumerate(results):
            before, radii = self._answers[position]
            after, _ = logits.answers(before.shape)
            if (radii[after != before] > distance).any():
                self.broken.add(position)
        return results


def _is_below(after: Tally, certified: Tally, row: int) -> bool:
    has_lost_more = after.right < certified.right - certified.flips[row]
    return bool(has_lost_more or (after.iou < certified.certified_iou[row]).any())


def _one_hot(image: Compared) -> np.ndarray:
    """Return the true classes at the model's size. Each class weighs the same, as in the IoU."""
    marks = nearest(image.true, image.logits.size)[..., None] == np.arange(image.logits.classes)
    return marks / np.maximum(marks.sum(tuple(range(marks.ndim - 1))), 1)


def _soft_count(outputs: Tensor, targets: Tensor, softness: Tensor) -> Tensor:
    """Return a smooth, weighted count of the right pixels."""
    logits = class_logits(ops.cast(outputs, targets.dtype))
    is_true = ops.sign(targets)
    margins = ops.sum(logits * is_true, -1) - ops.max(logits - 1e30 * is_true, -1)
    softness = ops.reshape(softness, (-1, *[1] * (len(margins.shape) - 1)))
    return pushing.sum_by_sample(ops.sum(targets, -1) * ops.sigmoid(margins / softness))


def _margin_weights(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the weights whose sum with the logits is the margin of a pixel with these shares."""
    own = np.tensordot(shares, logits, shares.ndim)
    signs = np.sign(own)
    if len(own) > 1:
        second, first = np.argsort(own)[-2:]
        signs = np.zeros(len(own))
        signs[[first, second]] = 1, -1
    return shares[..., None] * signs
