"""Training batches whose labels are probabilities, from the user or a teacher, and have weights."""

import dataclasses

import numpy as np
from scipy import special

from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.data.teaching.views import Pool, Views, blend

# It keeps the seeds of the drawn classes apart from those of the moves.
_SALT = 2**31 + 1


@dataclasses.dataclass(frozen=True, eq=False)
class Lessons:
    """A teacher's labels.

    Attributes:
        views: What it labelled.
        logits: Of shape (views, samples, classes). They may lie on a disk.
        temperature: Divides them.
        share: The teacher's part in the target of a sample that has a label of its own.
    """

    views: Views
    logits: np.ndarray
    temperature: float
    share: float

    def targets(self, number: int, positions: np.ndarray, label_rows: np.ndarray) -> np.ndarray:
        """Return the probabilities to learn. The teacher fills whatever the labels leave."""
        logits = self.logits[number, positions].astype("float32")
        taught = special.softmax(logits / self.temperature, axis=1)
        given = (1 - self.share) * label_rows
        return given + (1 - given.sum(axis=1, keepdims=True)) * taught


class SoftBatches(TrainingBatches):
    """Batches of (samples, targets, weights). Epoch e shows each sample's view number e, in turn.

    Args:
        pool: The samples.
        lessons: A teacher's labels, if there is one. With one view, moves are drawn afresh.
        as_rows: Whether the loss takes probabilities. If not, it gets a class that is drawn by
            them, so that on average it is their mean of the losses of all classes.
    """

    def __init__(
        self,
        pool: Pool,
        lessons: Lessons | None,
        as_rows: bool,
        batch_size: int,
        seed: int,
        augment: str,
        steps: int,
    ):
        super().__init__(pool.labelled, batch_size, seed, augment, steps)
        self._count = len(pool)
        self._pool = pool
        self._lessons = lessons
        self._as_rows = as_rows
        labels = ("float32", (pool.classes,)) if as_rows else ("int64", ())
        self._targets = (labels, ("float32", ()))

    def _read(self, steps: range, share: slice = slice(None)) -> tuple[np.ndarray, ...]:
        chosen = self._chosen(steps, share)
        rows = self._pool.label_rows(chosen)
        weights = self._pool.weights(chosen)
        moves = None
        if self._lessons is None:
            images = self._pool.images(chosen)
        else:
            views = self._lessons.views
            number = steps.start // self.steps % views.count
            view = views.view(number, chosen)
            images = views.mixed(view, chosen)
            rows = blend(rows, self._pool.label_rows(view.partners), view.shares)
            rows = self._lessons.targets(number, chosen, rows)
            weights = blend(weights, self._pool.weights(view.partners), view.shares)
            if views.count > 1:
                moves = view.moves
        if moves is None:
            moves = self._moves(steps, share)
        if self._as_rows:
            return images, rows, weights, moves
        return images, self._drawn(rows, steps, share), weights, moves

    def _drawn(self, rows: np.ndarray, steps: range, share: slice) -> np.ndarray:
        generators = [np.random.default_rng([self._seed, _SALT, step]) for step in steps]
        draws = np.concatenate([each.random(self._batch_size)[share] for each in generators])
        totals = rows.cumsum(axis=1, dtype="float64")
        return (totals > draws[:, None] * totals[:, -1:]).argmax(axis=1).astype("int64")
