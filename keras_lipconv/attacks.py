"""Attacks that measure a classifier's robustness, and an audit that tries to break certificates."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lipconv.certification import certify, samples
from keras_lipconv.certification.head import logits_model
from keras_lipconv.graph.inference import predictor
from keras_lipconv.ops.autodiff.gradients import input_gradient, sample_norms, unit_samples
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

__all__ = ["Attacker", "Audit", "audit", "fgsm", "pgd_l2"]

Clip = tuple[float, float] | None


def fgsm(
    model: keras.Model,
    x: Any,
    y: Any,
    epsilon: Any,
    *,
    clip: Clip = (0.0, 1.0),
    threshold: float | None = None,
) -> np.ndarray:
    """Return x + epsilon * sign(gradient of the cross-entropy): a one-step L-infinity attack.

    Args:
        model: A classifier. A final softmax or sigmoid is looked through.
        x: An array of samples.
        y: Integer or one-hot labels. `None` attacks the model's own predictions.
        epsilon: The radius: one number, or one per sample.
        clip: The range of valid inputs, or `None` if there is none.
        threshold: As in `certify`.

    Raises:
        ValueError: The samples, the labels or `epsilon` do not fit the model.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> fgsm(model, np.array([[0.5, 0.25]]), [0], 0.25).tolist()
        [[0.25, 0.5]]
    """
    return _attacker(model, x, threshold).fgsm(x, y, epsilon, clip=clip)


def pgd_l2(
    model: keras.Model,
    x: Any,
    y: Any,
    epsilon: Any,
    *,
    threshold: float | None = None,
    **options: Any,
) -> np.ndarray:
    """Return the point of least margin that projected gradient descent finds in each L2 ball.

    It takes the arguments of `fgsm`, and the options of `Attacker.pgd_l2`.

    Raises:
        ValueError: The samples, the labels or `epsilon` do not fit the model.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> int(pgd_l2(model, np.array([[0.6, 0.4]]), [0], 0.2, steps=10).argmax())
        1
    """
    return _attacker(model, x, threshold).pgd_l2(x, y, epsilon, **options)


@dataclasses.dataclass(frozen=True, eq=False)
class Audit:
    """What `audit` found.

    Attributes:
        radii: The radii that were attacked.
        broken: Indices of the samples whose prediction changed strictly inside their radius.
        adversarial: The best point found for each sample.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> audit(model, np.eye(2)).radii.round(2).tolist()
        [0.71, 0.71]
    """

    radii: np.ndarray
    broken: np.ndarray
    adversarial: np.ndarray


def audit(
    model: keras.Model, x: Any, radii: Any = None, *, threshold: float | None = None, **options: Any
) -> Audit:
    """Attack each sample inside its radius. With true radii, `broken` is always empty.

    Args:
        model: A classifier.
        x: An array of samples.
        radii: The L2 radii claimed for the model's predictions. `None` takes those of `certify`.
            It takes no labels, and refuses an array that looks like them.
        threshold: As in `certify`.
        **options: Those of `Attacker.pgd_l2`. A radius holds outside the pixel range too, so the
            attack does not clip.

    Returns:
        An `Audit`, with the radii, the points found and the samples that they broke.

    Raises:
        NoBoundError: No radii were given, and the model has no known bound.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> x = np.array([[0.6, 0.4]])
        >>> audit(model, x).broken.tolist(), audit(model, x, radii=0.15).broken.tolist()
        ([], [0])
    """
    radii = certify(model, x, threshold=threshold).radii if radii is None else radii
    return _attacker(model, x, threshold).audit(x, radii, **options)


def _attacker(model: keras.Model, x: Any, threshold: float | None) -> "Attacker":
    return Attacker(model, np.shape(x)[1:], threshold=threshold)


class Attacker:
    """The attacks on one model's present weights, compiled once for many calls.

    Example:
        >>> attacker = Attacker(keras.Sequential([keras.Input((2,)), keras.layers.Identity()]))
        >>> attacker.predict(np.array([[0.1, 0.9]])).tolist()
        [1]
    """

    def __init__(
        self,
        model: keras.Model,
        input_shape: Any = None,
        batch_size: int = 128,
        *,
        threshold: float | None = None,
    ):
        self.model = logits_model(model, input_shape, threshold=threshold)
        self._classes = max(self.model.outputs[0].shape[-1], 2)
        self._batch_size = batch_size
        self._predict = predictor(self.model)
        self._cross_entropy = input_gradient(self._cross_entropy_of)
        self._margin = input_gradient(self._margin_of)

    def logits(self, x: Any) -> np.ndarray:
        """Return the logits; a single one, f, becomes (0, f)."""
        logits = np.concatenate([self._predict(batch) for batch, _ in self._batches(x, None)])
        return np.pad(logits, [(0, 0), (self._classes - logits.shape[1], 0)])

    def predict(self, x: Any) -> np.ndarray:
        """Return the predicted classes."""
        return self.logits(x).argmax(1)

    def fgsm(self, x: Any, y: Any, epsilon: Any, *, clip: Clip = (0.0, 1.0)) -> np.ndarray:
        """Do what the function `fgsm` does."""

        def step(x: np.ndarray, targets: np.ndarray, radii: np.ndarray) -> np.ndarray:
            return _clipped(x + radii * np.sign(self._cross_entropy(x, targets)[1]), clip)

        return self._each_batch(step, x, y, epsilon, clip)

    def pgd_l2(
        self,
        x: Any,
        y: Any,
        epsilon: Any,
        *,
        steps: int = 30,
        restarts: int = 3,
        clip: Clip = (0.0, 1.0),
        seed: int = 0,
    ) -> np.ndarray:
        """Run L2 PGD on the margin, with steps that shrink from the radius to nothing.

        The first run starts at x and goes for the nearest class. Each further one starts at a
        random point and goes for one rival class, in the order of their logits.
        """
        arguments.integer("steps", steps)
        arguments.integer("restarts", restarts)
        random = np.random.default_rng(seed)

        def search(x: np.ndarray, targets: np.ndarray, radii: np.ndarray) -> np.ndarray:
            ranked = np.argsort(np.where(targets > 0, np.inf, -self.logits(x)), 1)
            best, least = x.copy(), np.full(len(x), np.inf)
            for run in range(restarts):
                point, rivals = x, 1 - targets
                if run:
                    noise = unit_samples(random.standard_normal(x.shape, "float32"))
                    point = _project(x + 0.5 * radii * noise, x, radii, clip)
                    rivals = (
                        ranked[:, [run % (self._classes - 1)]] == np.arange(self._classes)
                    ).astype(x.dtype)
                for step in range(steps + 1):
                    margins, gradient = self._margin(point, targets, rivals)
                    better = margins < least
                    best[better], least[better] = point[better], margins[better]
                    length = radii * (1 + math.cos(math.pi * step / steps)) / 2
                    point = _project(point - length * unit_samples(gradient), x, radii, clip)
            return best

        return self._each_batch(search, x, y, epsilon, clip)

    def audit(self, x: Any, radii: Any, **options: Any) -> Audit:
        """Do what the function `audit` does."""
        x, before = np.asarray(x, self.model.inputs[0].dtype), self.predict(x)
        radii = self._checked_radii(np.asarray(radii), len(x))
        # A constant model has an infinite radius, and any large one tests that as well.
        options.setdefault("clip", None)
        found = self.pgd_l2(x, before, np.minimum(radii, 1e6), **options)
        return Audit(radii, np.flatnonzero(self.judge(x, found, before, radii)[1]), found)

    def judge(
        self, x: np.ndarray, found: np.ndarray, before: np.ndarray, radii: Any, order: float = 2
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which predictions changed at `found`, and which did so inside their radius."""
        change = (found.astype("float64") - x).reshape(len(x), -1)
        flipped = self.predict(found) != before
        return flipped, flipped & (np.linalg.norm(change, order, axis=1) < radii)

    def _checked_radii(self, radii: np.ndarray, count: int) -> np.ndarray:
        classes = radii.ndim and np.isin(radii, np.arange(-1, self._classes)).all()
        if classes and (radii.dtype.kind != "f" or radii.min() < radii.max()):
            raise ValueError(
                "The third argument of `audit` is `radii`, but these look like labels. Leave them "
                "out: `audit(model, x)` attacks the model's own predictions within their radii."
            )
        if radii.shape not in ((), (1,), (count,)) or not (radii >= 0).all():
            raise arguments.invalid("radii", "at least 0: one number, or one per sample", radii)
        return np.broadcast_to(radii.astype("float64"), count)

    def _batches(self, x: Any, y: Any) -> Any:
        source = self.model.inputs[0]
        if "float" not in source.dtype:
            raise ValueError(f"Attacks need gradients, but the model takes {source.dtype}.")
        for batch, labels in samples.batches(x, y, tuple(source.shape[1:]), self._batch_size):
            yield batch.astype(source.dtype), labels

    def _each_batch(
        self, attack: Callable[..., np.ndarray], x: Any, y: Any, epsilon: Any, clip: Clip
    ) -> np.ndarray:
        radii = np.asarray(epsilon, "float64")
        if radii.shape not in ((), (len(x),)) or not (np.isfinite(radii) & (radii >= 0)).all():
            raise arguments.invalid("epsilon", "at least 0: one number, or one per sample", epsilon)
        radii, results, start = np.broadcast_to(radii, len(x)), [], 0
        with full_precision():
            for batch, labels in self._batches(x, y):
                if clip is not None and not clip[0] <= batch.min() <= batch.max() <= clip[1]:
                    raise arguments.invalid("clip", "`None` or a range that holds `x`", clip)
                indices = (
                    self.predict(batch)
                    if labels is None
                    else samples.class_indices(labels, self._classes)
                )
                targets = (indices[:, None] == np.arange(self._classes)).astype(batch.dtype)
                own = radii[start : start + len(batch)].reshape(-1, *[1] * (batch.ndim - 1))
                results.append(attack(batch, targets, own.astype(batch.dtype)))
                start += len(batch)
        return np.concatenate(results)

    def _two_or_more_logits(self, x: Tensor) -> Tensor:
        logits = ops.cast(self.model(x, training=False), dtype_of(x))
        return ops.pad(logits, [[0, 0], [1, 0]]) if logits.shape[-1] == 1 else logits

    def _cross_entropy_of(self, x: Tensor, targets: Tensor) -> Tensor:
        # The cross-entropy rises with this, whose gradient does not vanish at a large margin.
        logits = self._two_or_more_logits(x)
        return ops.logsumexp(logits - 1e30 * targets, -1) - ops.sum(logits * targets, -1)

    def _margin_of(self, x: Tensor, targets: Tensor, rivals: Tensor) -> Tensor:
        logits = self._two_or_more_logits(x)
        return ops.sum(logits * targets, -1) - ops.max(logits - 1e30 * (1 - rivals), -1)


def _clipped(x: np.ndarray, clip: Clip) -> np.ndarray:
    return x if clip is None else np.clip(x, *clip)


def _project(point: np.ndarray, center: np.ndarray, radii: np.ndarray, clip: Clip) -> np.ndarray:
    change = _clipped(point, clip) - center
    # Just short of the sphere, so that rounding the sum leaves the point inside it.
    scale = np.minimum((1 - 1e-5) * radii / np.maximum(sample_norms(change), 1e-30), 1)
    return _clipped(center + change * scale.astype(center.dtype), clip)
