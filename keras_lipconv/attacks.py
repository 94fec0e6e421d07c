"""Attacks that measure a classifier's robustness, and an audit that tries to break certificates."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import TypedDict, Unpack

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_lipconv.certification import answers, certify, head
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.samples import Labels, Samples, Signature
from keras_lipconv.graph import joining
from keras_lipconv.graph.inference import freeze, predictor
from keras_lipconv.models import pixels
from keras_lipconv.ops.autodiff.gradients import input_gradient, sample_norms, unit_samples
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

__all__ = ["Attacker", "Audit", "audit", "fgsm", "pgd_l2"]

Clip = tuple[float, float] | None
# One radius, or one per sample.
Radii = ArrayLike


class PgdOptions(TypedDict, total=False):
    """The keyword arguments of `Attacker.pgd_l2`."""

    steps: int
    restarts: int
    clip: Clip
    seed: int


def fgsm(
    model: keras.Model,
    x: Samples,
    y: Labels,
    epsilon: Radii,
    *,
    clip: Clip = (0.0, 1.0),
    threshold: float | None = None,
    task: TaskName | None = None,
) -> Samples:
    """Return x + epsilon * sign(gradient of the cross-entropy): a one-step L-infinity attack.

    Args:
        model: A classifier. A final softmax or sigmoid is looked through.
        x: An array of samples. For several inputs, a dict or list, and the result is one too.
        y: Integer or one-hot labels. `None` attacks the model's own predictions.
        epsilon: The radius: one number, or one per sample.
        clip: The range of valid inputs, or `None` if there is none.
        threshold: As in `certify`, like `task`.

    Raises:
        ValueError: The samples, the labels or `epsilon` do not fit the model.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> fgsm(model, np.array([[0.5, 0.25]]), [0], 0.25).tolist()
        [[0.25, 0.5]]
    """
    return Attacker(model, threshold=threshold, task=task, x=x, y=y).fgsm(x, y, epsilon, clip=clip)


def pgd_l2(
    model: keras.Model,
    x: Samples,
    y: Labels,
    epsilon: Radii,
    *,
    threshold: float | None = None,
    task: TaskName | None = None,
    **options: Unpack[PgdOptions],
) -> Samples:
    """Return the point of least margin that projected gradient descent finds in each L2 ball.

    It takes the arguments of `fgsm`, and the options of `Attacker.pgd_l2`.

    Raises:
        ValueError: The samples, the labels or `epsilon` do not fit the model.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> int(pgd_l2(model, np.array([[0.6, 0.4]]), [0], 0.2, steps=10).argmax())
        1
    """
    attacker = Attacker(model, threshold=threshold, task=task, x=x, y=y)
    return attacker.pgd_l2(x, y, epsilon, **options)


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
    adversarial: Samples


def audit(
    model: keras.Model,
    x: Samples,
    radii: Radii | None = None,
    *,
    threshold: float | None = None,
    task: TaskName | None = None,
    **options: Unpack[PgdOptions],
) -> Audit:
    """Attack each sample inside its radius. With true radii, `broken` is always empty.

    Args:
        model: A classifier.
        x: Samples, as in `fgsm`.
        radii: The L2 radii claimed for the model's predictions. `None` takes those of `certify`.
            It takes no labels, and refuses an array that looks like them.
        threshold: As in `certify`, like `task`.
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
    if radii is None:
        radii = certify(model, x, threshold=threshold, task=task).radii
    return Attacker(model, threshold=threshold, task=task, x=x).audit(x, radii, **options)


class Attacker:
    """The attacks on one model's present weights, compiled once for many calls.

    In the rows that a model's `Preparation` made, they change only the numbers and the dates.

    Args:
        model: A classifier.
        input_shape: Shape of one sample, if the model leaves sizes open.
        batch_size: Samples per step.
        threshold: As in `certify`, like `task`.
        x: Samples, in place of `input_shape`.
        y: Their labels, which may tell the `task`.

    Example:
        >>> attacker = Attacker(keras.Sequential([keras.Input((2,)), keras.layers.Identity()]))
        >>> attacker.predict(np.array([[0.1, 0.9]])).tolist()
        [1]
    """

    def __init__(
        self,
        model: keras.Model,
        input_shape: Shape | None = None,
        batch_size: int = 128,
        *,
        threshold: float | None = None,
        task: TaskName | None = None,
        x: Samples = None,
        y: Labels = None,
        _frozen: keras.Model | None = None,
    ):
        signature = Signature.of(model, x)
        labels = None if y is None else np.asarray(y)
        if _frozen is not None:
            frozen = _frozen
        elif x is None:
            frozen = freeze(model, input_shape)
        else:
            first = next(signature.batches(x, None, batch_size))
            frozen = signature.freeze(model, first.arrays, strict=False)
        for tensor in frozen.inputs:
            if "float" not in tensor.dtype:
                raise ValueError(f"Attacks need gradients, but the model takes {tensor.dtype}.")
        self._shapes = tuple(tuple(tensor.shape[1:]) for tensor in frozen.inputs)
        self._signature = dataclasses.replace(signature, shapes=self._shapes)
        whole, self.model, self._answer = head.read(model, frozen, threshold, task, labels)
        self._batch_size = batch_size
        self._preparation = pixels.preparation_of(model)
        self._outputs = predictor(whole)
        self._logits = self._outputs if self._answer.is_plain else predictor(self.model)
        self._soft_loss = input_gradient(self._soft_loss_of)
        self._least_margin = input_gradient(self._least_margin_of)

    def logits(self, x: Samples) -> np.ndarray:
        """Return the logits; a single one, f, becomes (0, f)."""
        return np.concatenate([self._padded_logits(batch) for batch, _ in self._batches(x, None)])

    def predict(self, x: Samples) -> np.ndarray:
        """Return the predicted classes, as the model's own outputs give them."""
        outputs = [self._outputs(batch) for batch, _ in self._batches(x, None)]
        return self._answer.of(np.concatenate(outputs))

    def fgsm(self, x: Samples, y: Labels, epsilon: Radii, *, clip: Clip = (0.0, 1.0)) -> Samples:
        """Do what the function `fgsm` does."""

        def step(x: np.ndarray, targets: np.ndarray, radii: np.ndarray) -> np.ndarray:
            _, gradient = self._soft_loss(x, targets)
            return _clipped(x + radii * np.sign(gradient * self._movable(x)), clip)

        return self._each_batch(step, x, y, epsilon, clip)

    def pgd_l2(
        self,
        x: Samples,
        y: Labels,
        epsilon: Radii,
        *,
        steps: int = 30,
        restarts: int = 3,
        clip: Clip = (0.0, 1.0),
        seed: int = 0,
    ) -> Samples:
        """Run L2 PGD on the margin, with steps that shrink from the radius to nothing.

        The first run starts at x and goes for the nearest class. Each further one starts at a
        random point and goes for one rival class, in the order of their logits.
        """
        arguments.integer("steps", steps)
        arguments.integer("restarts", restarts)
        random = np.random.default_rng(seed)

        def search(x: np.ndarray, targets: np.ndarray, radii: np.ndarray) -> np.ndarray:
            movable = self._movable(x)
            best = x.copy()
            least = np.full(len(x), np.inf)
            for run, rivals in enumerate(self._rivals(x, targets, restarts)):
                point = x
                if run:
                    noise = unit_samples(random.standard_normal(x.shape, "float32") * movable)
                    point = _project(x + 0.5 * radii * noise, x, radii, clip)
                found, margins = descend(
                    self._least_margin, [targets, rivals], point, x, radii, steps, clip, movable
                )
                better = margins < least
                best[better] = found[better]
                least[better] = margins[better]
            return best

        return self._each_batch(search, x, y, epsilon, clip)

    def audit(self, x: Samples, radii: Radii, **options: Unpack[PgdOptions]) -> Audit:
        """Do what the function `audit` does."""
        before = self.predict(x)
        checked = self._checked_radii(np.asarray(radii), len(before))
        options.setdefault("clip", None)
        # A constant model has an infinite radius, and any large one tests that as well.
        found = self.pgd_l2(x, before, np.minimum(checked, 1e6), **options)
        _, broken = self.judge(x, found, before, checked)
        return Audit(checked, np.flatnonzero(broken), found)

    def judge(
        self, x: Samples, found: Samples, before: np.ndarray, radii: Radii, order: float = 2
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which predictions changed at `found`, and which did so inside their radius."""
        change = self._rows(found) - self._rows(x)
        flipped = ~answers.agree(self.predict(found), before)
        return flipped, flipped & (np.linalg.norm(change, order, axis=1) < radii)

    def _movable(self, batch: np.ndarray) -> np.ndarray:
        """Return which values an attack may change, in a shape that broadcasts to the batch."""
        return self._preparation.movable(batch) if self._preparation else np.array(True)

    def _rows(self, x: Samples) -> np.ndarray:
        joined = np.concatenate([batch for batch, _ in self._batches(x, None)])
        return joined.reshape(len(joined), -1).astype("float64")

    def _checked_radii(self, radii: np.ndarray, count: int) -> np.ndarray:
        are_classes = radii.ndim and np.isin(radii, np.arange(-1, self._answer.classes)).all()
        if are_classes and (radii.dtype.kind != "f" or radii.min() < radii.max()):
            raise ValueError(
                "The third argument of `audit` is `radii`, but these look like labels. Leave them "
                "out: `audit(model, x)` attacks the model's own predictions within their radii."
            )
        if radii.shape not in ((), (1,), (count,)) or not (radii >= 0).all():
            raise arguments.invalid("radii", "at least 0: one number, or one per sample", radii)
        return np.broadcast_to(radii.astype("float64"), count)

    def _batches(self, x: Samples, y: Labels) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        for batch in self._signature.batches(x, y, self._batch_size):
            yield batch.inputs.astype(self.model.inputs[0].dtype), batch.labels

    def _each_batch(
        self, attack: Callable[..., np.ndarray], x: Samples, y: Labels, epsilon: Radii, clip: Clip
    ) -> Samples:
        count = len(self._signature.unpack(x)[0])
        radii = np.asarray(epsilon, "float64")
        if radii.shape not in ((), (count,)) or not (np.isfinite(radii) & (radii >= 0)).all():
            raise arguments.invalid("epsilon", "at least 0: one number, or one per sample", epsilon)
        radii = np.broadcast_to(radii, count)
        results = []
        start = 0
        with full_precision():
            for batch, labels in self._batches(x, y):
                if clip is not None and not clip[0] <= batch.min() <= batch.max() <= clip[1]:
                    raise arguments.invalid("clip", "`None` or a range that holds `x`", clip)
                own = radii[start : start + len(batch)].reshape(-1, *[1] * (batch.ndim - 1))
                results.append(attack(batch, self._targets(batch, labels), own.astype(batch.dtype)))
                start += len(batch)
        return self._signature.pack(joining.split(np.concatenate(results), self._shapes))

    def _targets(self, batch: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """Return a row of 0 and 1 for each sample: its labels, or else the model's own answer."""
        if labels is None:
            wanted = self._answer.of(self._outputs(batch))
        else:
            wanted = self._answer.labels(labels)
        if not self._answer.multilabel:
            wanted = wanted[:, None] == np.arange(self._answer.classes)
        return wanted.astype(batch.dtype)

    def _rivals(self, x: np.ndarray, targets: np.ndarray, runs: int) -> Iterator[np.ndarray]:
        """Yield, for each run, a row of 0 and 1 per sample that marks the margins to lower."""
        logits = self._padded_logits(x)
        if self._answer.multilabel:
            yield np.ones_like(targets)
            ranked = np.argsort(logits * (2 * targets - 1), 1)
        else:
            yield 1 - targets
            ranked = np.argsort(np.where(targets > 0, np.inf, -logits), 1)[:, :-1]
        for run in range(1, runs):
            rival = ranked[:, [run % ranked.shape[1]]]
            yield (rival == np.arange(self._answer.classes)).astype(x.dtype)

    def _padded_logits(self, batch: np.ndarray) -> np.ndarray:
        logits = self._logits(batch)
        return np.pad(logits, [(0, 0), (self._answer.classes - logits.shape[1], 0)])

    def _margins_of(self, x: Tensor, targets: Tensor) -> Tensor:
        """Return the target's lead over each other class, or each label's over its threshold."""
        logits = ops.cast(self.model(x, training=False), dtype_of(x))
        if self._answer.multilabel:
            return logits * (2 * targets - 1)
        if logits.shape[-1] == 1:
            logits = ops.pad(logits, [[0, 0], [1, 0]])
        return ops.sum(logits * targets, -1, keepdims=True) - logits + 1e30 * targets

    def _soft_loss_of(self, x: Tensor, targets: Tensor) -> Tensor:
        # The cross-entropy rises with this, whose gradient does not vanish at a large margin.
        return ops.logsumexp(-self._margins_of(x, targets), -1)

    def _least_margin_of(self, x: Tensor, targets: Tensor, rivals: Tensor) -> Tensor:
        return ops.min(self._margins_of(x, targets) + 1e30 * (1 - rivals), -1)


def descend(
    figure: Callable[..., tuple[np.ndarray, np.ndarray]],
    given: list[np.ndarray],
    start: np.ndarray,
    center: np.ndarray,
    radii: np.ndarray,
    steps: int,
    clip: Clip,
    movable: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest point of one PGD run in each sample's L2 ball, and the value there.

    `figure(point, *given)` returns each sample's value and its gradient.
    """
    point = start
    best = center.copy()
    least = np.full(len(center), np.inf)
    for step in range(steps + 1):
        values, gradient = figure(point, *given)
        better = values < least
        best[better] = point[better]
        least[better] = values[better]
        length = radii * (1 + math.cos(math.pi * step / steps)) / 2
        direction = unit_samples(gradient * movable)
        point = _project(point - length * direction, center, radii, clip)
    return best, least


def _clipped(x: np.ndarray, clip: Clip) -> np.ndarray:
    return x if clip is None else np.clip(x, *clip)


def _project(point: np.ndarray, center: np.ndarray, radii: np.ndarray, clip: Clip) -> np.ndarray:
    change = _clipped(point, clip) - center
    # Just short of the sphere, so that rounding the sum leaves the point inside it.
    scale = np.minimum((1 - 1e-5) * radii / np.maximum(sample_norms(change), 1e-30), 1)
    return _clipped(center + change * scale.astype(center.dtype), clip)
