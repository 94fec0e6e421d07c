"""How long training will take, from its first steps."""

import contextlib
import statistics
import time

import keras

from keras_lipconv.data.batches import steps_per_epoch
from keras_lipconv.tasks import scores
from keras_lipconv.training import fit
from keras_lipconv.training.fittable import Fittable
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Logs

# After this many seconds of steps the pace is known well enough.
_ENOUGH_SECONDS = 2.0
# So near an epoch's end, it is worth waiting to time the validation too.
_NEAR_END_STEPS = 10
# A forward pass as a share of a training step.
_FORWARD = 1 / 3
_REHEARSED_STEPS = 4


class Forecast(keras.callbacks.Callback):
    """Times the first steps of a plan, and says once how long the job will take.

    List it after the callbacks that work at the end of an epoch.

    Args:
        plan: What is trained.
        epochs: How many of its epochs are left.
        runs: How many such runs follow each other, as in a search.

    Attributes:
        seconds: The forecast, once it is made.
    """

    def __init__(self, plan: Fittable, epochs: int, runs: float = 1):
        super().__init__()
        self.seconds: float | None = None
        self._plan = plan
        self._epochs = epochs
        self._runs = runs

    def rehearse(self, model: keras.Model) -> None:
        """Time a few steps where no training follows. They spoil the model's weights."""
        with contextlib.suppress(fit.DivergedError):  # That is for a real run to report.
            fit.fit(model, self._plan, range(1), [self], steps=_REHEARSED_STEPS)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._step_times: list[float] = []  # The first includes tracing.
        self._last = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self.seconds is not None:
            return
        if logs:
            float(logs["loss"])  # It waits for the step.
        self._step_times.append(self._lap())
        is_near_end = self._plan.steps_per_epoch - batch <= _NEAR_END_STEPS
        if sum(self._step_times[1:]) > _ENOUGH_SECONDS and not is_near_end:
            step = statistics.median(self._step_times[1:])
            self._tell(self._step_times[0], step, self._forward_time(step, "validation"))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.seconds is not None:
            return
        between_epochs = self._lap()
        if not self._step_times:  # Across workers no step is reported, so the whole epoch counts.
            self._tell(0.0, 0.0, between_epochs)
        elif len(self._step_times) > 1:
            step = statistics.median(self._step_times[1:])
            self._tell(self._step_times[0], step, between_epochs)

    def _lap(self) -> float:
        before = self._last
        self._last = time.monotonic()
        return self._last - before

    def _forward_time(self, step: float, *names: str) -> float:
        """Return the seconds of a forward pass over these splits."""
        splits = [split for name, split in self._plan.data.splits.items() if name in names]
        batches = sum(steps_per_epoch(split, self._plan.batch_size) for split in splits)
        return _FORWARD * step * batches

    def _tell(self, tracing: float, step: float, between_epochs: float) -> None:
        epoch = step * self._plan.steps_per_epoch + between_epochs
        # Certifying at the end traces the model again, and passes over the other splits.
        total = len(self._plan.data.splits["train"])
        share = scores.training_samples(total, self._epochs) / total
        ending = tracing + self._forward_time(step, "test")
        ending += share * self._forward_time(step, "train")
        self.seconds = self._runs * (tracing + self._epochs * epoch + ending)
        progress.say(f"Expected time: {progress.in_words(self.seconds)}.")
