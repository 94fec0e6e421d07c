"""Attacks on labels: on all of a sample's together, and on one inside its own radius."""

import dataclasses

import keras
import numpy as np

from keras_lipconv.attacks import Attacker
from keras_lipconv.certification import Certifier
from keras_lipconv.data import Split
from keras_lipconv.models import pixels
from keras_lipconv.tasks import pushing
from keras_lipconv.tasks import scores as scored
from keras_lipconv.tasks.pushing import Pusher
from keras_lipconv.tasks.robustness import Attack, Robustness, measure_robustness
from keras_lipconv.utils import progress


def measure(model: keras.Model, split: Split, attack: Attack, verbose: bool) -> Robustness:
    """Do what is done for classes, and then audit a label of each sample in each run."""
    is_shown = verbose and progress.is_watched()
    result = measure_robustness(model, split, attack, is_shown, "multilabel")
    if result.refusal:
        return result
    broken = dict.fromkeys([*result.broken, *_with_a_broken_label(model, split, attack)])
    return dataclasses.replace(result, broken=list(broken))


def _with_a_broken_label(model: keras.Model, split: Split, attack: Attack) -> list[str]:
    certifier = Certifier(model, threshold=attack.threshold, task="multilabel")
    frozen = certifier.inference_model(split.image_shape)
    attacker = Attacker(model, threshold=attack.threshold, task="multilabel", _frozen=frozen)
    pusher = Pusher(attacker.model, pushing.weighted_sum, attack, pixels.preparation_of(model))
    random = np.random.default_rng(attack.seed)
    broken: list[str] = []
    for batch in scored.batches_of(split):
        x = batch.images(slice(None))
        before = certifier(x)
        if before.label_radii is None:  # A lone label has the radius of its sample.
            return []
        rows = np.arange(len(x))
        for _ in range(attack.restarts):
            chosen = random.integers(before.label_radii.shape[1], size=len(x))
            signs = np.zeros(before.label_radii.shape)
            signs[rows, chosen] = 2 * before.predictions[rows, chosen] - 1
            found = pusher(x, before.label_radii[rows, chosen], signs)
            is_inside = pushing.distances(found, x)[:, None] < before.label_radii
            is_false = is_inside & (attacker.predict(found) != before.predictions)
            broken += map(batch.name, np.flatnonzero(is_false.any(1)).tolist())
    return broken
