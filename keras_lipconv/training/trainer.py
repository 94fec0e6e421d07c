"""A training run that survives a crash."""

import contextlib
import dataclasses
import errno
import hashlib
import math
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
from tensorboard.summary import Writer

from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import steps_per_epoch
from keras_lipconv.training import fitting, recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import arguments, errors, files, progress

# Checkpoints may take up to about this share of the time.
_CHECKPOINT_SHARE = 0.1


def data_settings(data: ImageData) -> dict[str, Any]:
    """Return what identifies a data set and its splits."""
    settings: dict[str, Any] = {"data": data.fingerprint}
    digest = hashlib.sha256()
    for name, split in data.splits.items():
        settings[f"{name}_images"] = len(split)
        digest.update(split.keys.astype("<i8").tobytes())
    if not data._is_drawn:
        settings["split"] = digest.hexdigest()[:16]
    return settings


def run_settings(
    config: TrainConfig, data: ImageData, own: OwnModel | None = None
) -> dict[str, Any]:
    """Return what must stay the same for a run to resume."""
    resolved = dataclasses.asdict(recipes.resolve(config, data))
    return {**data_settings(data), **resolved, **(own.settings() if own else {})}


def build(
    config: TrainConfig, data: ImageData, runtime: Runtime, own: OwnModel | None = None
) -> keras.Model:
    """Return the compiled model of a resolved configuration, at its seeded start."""
    assert config.epochs and config.batch_size
    replicas = runtime.strategy.num_replicas_in_sync if runtime.strategy else 1
    if config.batch_size % replicas:
        rule = f"a multiple of the {replicas} replicas"
        raise arguments.invalid("batch_size", rule, config.batch_size)
    steps = config.epochs * steps_per_epoch(data.train, config.batch_size)
    keras.utils.set_random_seed(config.seed)
    with runtime.scope():
        make = own.build if own else recipes.build_model
        return make(config, recipes.Task.of(data, config), steps, runtime.xla)


def train(
    config: TrainConfig,
    data: ImageData,
    folder: RunFolder,
    *,
    runtime: Runtime | None = None,
    overwrite: bool = False,
    about: dict[str, Any] | None = None,
    verbose: int = 0,
    own: OwnModel | None = None,
) -> keras.Model | None:
    """Train, or resume from the folder's last checkpoint, and write `model.keras`.

    Returns the trained model, or `None` on a worker that is not the chief.

    Example:
        >>> from keras_lipconv.data import load
        >>> with tempfile.TemporaryDirectory() as out:
        ...     train(TrainConfig(width=2, epochs=1), load("digits"), RunFolder(out)).output_shape
        (None, 10)
    """
    runtime = runtime or Runtime()
    config, settings = recipes.resolve(config, data), run_settings(config, data, own)
    assert config.epochs
    model = build(config, data, runtime, own)
    if runtime.is_chief:
        folder.start(settings, about or {}, overwrite)
    # This also keeps the other workers from reading the folder before the chief has cleared it.
    runtime.require_same("the data and the flags", zlib.crc32(str(settings).encode()))
    done, checkpoint = folder.last_checkpoint()
    runtime.require_same("the last checkpoint: to resume, they need a shared --out", done)
    if checkpoint is not None:
        folder.restore(model, checkpoint)
        progress.say(f"Resuming after epoch {done} of {config.epochs}.", bool(verbose))

    with tempfile.TemporaryDirectory() as scratch:
        # Reading a distributed variable takes every worker, so all of them save, some to waste.
        target = folder if runtime.is_chief else RunFolder(scratch)
        callbacks = [_Record(target, folder.history(), every_epoch=runtime.workers > 1)]
        if done < config.epochs:
            fitting.fit(
                model, config, data, range(done, config.epochs), callbacks, runtime, verbose
            )
    if not runtime.is_chief:
        return None
    _, checkpoint = folder.last_checkpoint()
    with files.atomic(folder.model) as partial:
        shutil.copyfile(Path(str(checkpoint)), partial)
    return keras.saving.load_model(folder.model, compile=False) if runtime.strategy else model


class _Record(keras.callbacks.Callback):
    """Writes TensorBoard logs after each epoch, and checkpoints as often as is cheap."""

    def __init__(self, folder: RunFolder, history: list[dict[str, Any]], every_epoch: bool):
        super().__init__()
        self._folder, self._history, self._every_epoch = folder, history, every_epoch
        self._due = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        # Keras's own callback needs TensorFlow, and fails under the multi-worker strategy.
        with self._logging() as logs_folder:
            self._writer = Writer(str(logs_folder))

    @contextlib.contextmanager
    def _logging(self) -> Iterator[Path]:
        path = self._folder.path / "tensorboard"
        try:
            yield path
        except Exception as error:
            if not errors.is_out_of_memory(error):
                raise
            # TensorFlow has one error for a full disk and a full memory.
            raise files.cannot_write(path, OSError(errno.ENOSPC, "")) from error

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        values = {name: float(value) for name, value in logs.items()}
        self._history.append({name: v if math.isfinite(v) else None for name, v in values.items()})
        start = time.monotonic()
        if epoch + 1 < self.params["epochs"] and (self._every_epoch or start >= self._due):
            self._folder.save_checkpoint(self.model, self._history)
            self._due = start + (time.monotonic() - start) / _CHECKPOINT_SHARE
        with self._logging():
            for name, value in values.items():
                self._writer.add_scalar(name, value, epoch + 1)
            self._writer.flush()

    def on_train_end(self, logs: Any = None) -> None:
        # Only now has an optimiser with `use_ema` put its averages in the model.
        self._folder.save_checkpoint(self.model, self._history)
        self._writer.close()
