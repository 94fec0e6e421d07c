"""A training run, which survives a crash if it has a folder."""

import contextlib
import errno
import math
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import keras
from tensorboard.summary import Writer

from keras_lipconv.training import display, fit
from keras_lipconv.training.distribution import ONE_DEVICE, Runtime
from keras_lipconv.training.fittable import Fittable
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.run_folder import EpochLogs, RunFolder
from keras_lipconv.utils import errors, files, progress
from keras_lipconv.utils.aliases import Config, Logs

# Checkpoints may take up to about this share of the time.
_CHECKPOINT_SHARE = 0.1


class Trained(NamedTuple):
    """A trained model, the logs of each of its epochs, and the record of its teacher if any."""

    model: keras.Model
    history: list[EpochLogs]
    teacher: Config | None = None


def train(
    plan: Plan,
    folder: RunFolder | None = None,
    runtime: Runtime = ONE_DEVICE,
    verbose: bool = False,
    overwrite: bool = False,
    about: Config | None = None,
) -> Trained:
    """Carry out a plan. In a folder, go on from the last checkpoint and write `model.keras`.

    `about` is what `config.json` records beside the settings.

    Example:
        >>> from keras_lipconv.data import load
        >>> from keras_lipconv.training.config import TrainConfig
        >>> plan = Plan.of(TrainConfig("mlp-3", width=2, epochs=1), load("digits"))
        >>> train(plan).model.output_shape
        (None, 10)
    """
    model, history = begin(plan, folder, runtime, verbose, overwrite, about)
    with _with_labels(plan, folder, runtime, verbose) as plan:
        finish(model, history, plan, folder, runtime, verbose)
    if plan.blueprint.soft and not runtime.strategy:
        plan.blueprint.renew_metrics(model)

    if folder and runtime.is_chief:
        _publish_last_checkpoint(folder)
        if runtime.strategy:  # Its variables would stay spread over the devices.
            model = keras.saving.load_model(folder.model, compile=False)
    return Trained(model, history, plan.taught.record if plan.taught else None)


def begin(
    plan: Fittable,
    folder: RunFolder | None,
    runtime: Runtime,
    verbose: bool,
    overwrite: bool = False,
    about: Config | None = None,
) -> tuple[keras.Model, list[EpochLogs]]:
    """Return a plan's compiled model at its last checkpoint, and the logs of the epochs so far."""
    model = plan.build(runtime)
    if folder is None:
        return model, []
    if runtime.is_chief:
        folder.start(plan.settings, about or {}, overwrite)
    history = _resume(model, plan, folder, runtime)
    if history:
        progress.say(f"Resuming after epoch {len(history)} of {plan.epochs}.", verbose)
    return model, history


def finish(
    model: keras.Model,
    history: list[EpochLogs],
    plan: Fittable,
    folder: RunFolder | None,
    runtime: Runtime,
    verbose: bool,
) -> None:
    """Train what `begin` returned for the epochs that are left, and add their logs."""
    epochs = range(len(history), plan.epochs)
    if not epochs:
        return
    with (
        _recording(history, folder, runtime) as recording,
        display.showing(model, plan, epochs, verbose) as showing,
    ):
        fit.fit(model, plan, epochs, [*recording, *showing], runtime)


@contextlib.contextmanager
def _with_labels(
    plan: Plan, folder: RunFolder | None, runtime: Runtime, verbose: bool
) -> Iterator[Plan]:
    """Yield the plan with its teacher's labels. Workers each make their own, the same ones."""
    if plan.course is None:
        yield plan
        return
    if runtime.workers > 1 and not plan.course.options.teacher_views:
        raise ValueError("Several workers need `teacher_views`, since their speeds may differ.")
    if folder and runtime.is_chief:
        yield plan.with_labels(folder.teaching, verbose)
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        yield plan.with_labels(Path(scratch), verbose)


def _resume(
    model: keras.Model, plan: Fittable, folder: RunFolder, runtime: Runtime
) -> list[EpochLogs]:
    """Load the last checkpoint, if there is one, and return the logs of the epochs up to it."""
    # This also keeps the other workers from reading the folder before the chief has cleared it.
    runtime.require_same("the data and the flags", zlib.crc32(str(plan.settings).encode()))
    done, checkpoint = folder.last_checkpoint()
    runtime.require_same("the last checkpoint: to resume, they need a shared `out`", done)
    if checkpoint is not None:
        folder.restore(model, checkpoint)
    return folder.history()


@contextlib.contextmanager
def _recording(
    history: list[EpochLogs], folder: RunFolder | None, runtime: Runtime
) -> Iterator[list[keras.callbacks.Callback]]:
    """Yield the callbacks that add each epoch to `history`, and keep it in the folder."""
    log = _Log(history)
    in_step = runtime.workers > 1
    if folder is None:
        yield [log]
    elif runtime.is_chief:
        yield [log, _Checkpoints(folder, history, in_step), _TensorBoard(folder)]
    else:
        # Reading a distributed variable takes every worker, so the others save too, to waste.
        with tempfile.TemporaryDirectory() as scratch:
            yield [log, _Checkpoints(RunFolder(scratch), history, in_step)]


def _publish_last_checkpoint(folder: RunFolder) -> None:
    _, checkpoint = folder.last_checkpoint()
    assert checkpoint, "Training ends with a checkpoint."
    with files.atomic(folder.model) as partial:
        shutil.copyfile(checkpoint, partial)


class _Log(keras.callbacks.Callback):
    """Appends each epoch's figures to a list, with `None` for those that JSON cannot hold."""

    def __init__(self, history: list[EpochLogs]):
        super().__init__()
        self._history = history

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        figures: EpochLogs = {}
        for name, value in (logs or {}).items():
            figures[name] = float(value) if math.isfinite(value) else None
        self._history.append(figures)


class _Checkpoints(keras.callbacks.Callback):
    """Saves the model as often as is cheap, or after every epoch if workers must keep in step."""

    def __init__(self, folder: RunFolder, history: Sequence[EpochLogs], every_epoch: bool):
        super().__init__()
        self._folder = folder
        self._history = history
        self._every_epoch = every_epoch
        self._due = 0.0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        start = time.monotonic()
        is_last = epoch + 1 == self.params["epochs"]
        if not is_last and (self._every_epoch or start >= self._due):
            self._folder.save_checkpoint(self.model, self._history)
            self._due = start + (time.monotonic() - start) / _CHECKPOINT_SHARE

    def on_train_end(self, logs: Logs = None) -> None:
        # Only now has an optimiser with `use_ema` put its averages in the model.
        self._folder.save_checkpoint(self.model, self._history)


class _TensorBoard(keras.callbacks.Callback):
    """Writes each epoch's figures. Keras's own needs TensorFlow, and fails across workers."""

    def __init__(self, folder: RunFolder):
        super().__init__()
        self._path: Path = folder.path / "tensorboard"

    def on_train_begin(self, logs: Logs = None) -> None:
        with self._naming_a_full_disk():
            self._writer = Writer(str(self._path))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        with self._naming_a_full_disk():
            for name, value in (logs or {}).items():
                self._writer.add_scalar(name, float(value), epoch + 1)
            self._writer.flush()

    def on_train_end(self, logs: Logs = None) -> None:
        self._writer.close()

    @contextlib.contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not errors.is_out_of_memory(error):
                raise
            # TensorFlow has one error for a full disk and a full memory.
            raise files.cannot_write(self._path, OSError(errno.ENOSPC, "")) from error
