"""The folder of one run: its configuration, checkpoints and results."""

import contextlib
import filecmp
import importlib.metadata
import json
import platform
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import filelock
import keras

import keras_lipconv
from keras_lipconv.training import descriptions, migrations
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config

# The figures of one epoch, with `None` for one that is not finite.
EpochLogs: TypeAlias = dict[str, float | None]

# All that a run or a search writes. `--overwrite` replaces these and nothing else.
OWN_FILES = (
    "metrics.json",
    "model.keras",
    "report.html",
    "radii.csv",
    "samples.csv",
    "history.json",
    "checkpoints",
    "tensorboard",
    "trials",
    "teaching",
    "leaderboard.csv",
    "hyperparameters.png",
    "pareto.png",
    "rank_cost.png",
    "config.json",
)
# Settings whose values would tell the user nothing.
_UNREADABLE = ("data", "split", "space", "start", "teacher", "unlabeled", *descriptions.KEYS)
# Where a run that is to replace another is written, and where it is while its files move in.
_REPLACEMENT = ".replacement"
_INCOMING = ".incoming"


class RunFolder:
    """A run's files. It is finished once `metrics.json`, which is written last, exists."""

    def __init__(self, path: Path | str):
        self.path = Path(path)
        self.model = self.path / "model.keras"
        self.metrics = self.path / "metrics.json"
        self.teaching = self.path / "teaching"

    @classmethod
    def under(
        cls, parent: Path, name: str, settings: Config, reuse_finished: bool = False
    ) -> "RunFolder":
        """Return this run's earlier folder under `parent` if it can go on, else a new one."""
        folder = cls(parent / name)
        number = 1
        while not folder._accepts(settings, reuse_finished):
            number += 1
            folder = cls(parent / f"{name}-{number}")
        return folder

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other commands out of the folder. The lock dies with the process."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(f"Another command is running in {self.path}.") from None
        with held:
            self.take_replacement()  # A crash may have come in the middle of it.
            yield

    def place_for(self, settings: Config, overwrite: bool) -> "RunFolder":
        """Return where to write a run: here, or aside if that would destroy earlier work.

        Once a run is finished aside, `take_replacement` puts it in the place of the earlier one.
        """
        if not overwrite or not self._holds_work():
            return self
        if self.continues(settings, overwrite):
            return self
        self._refuse_foreign_files()
        return RunFolder(self.path / _REPLACEMENT)

    def take_replacement(self) -> None:
        """Move a finished replacement in, by steps that can be repeated after a crash."""
        replacement = RunFolder(self.path / _REPLACEMENT)
        incoming = RunFolder(self.path / _INCOMING)
        if replacement.metrics.exists():
            self._clear()
            replacement.path.rename(incoming.path)
        if incoming.path.exists():
            for path in reversed(incoming._present()):
                path.rename(self.path / path.name)
            shutil.rmtree(incoming.path)

    def _present(self) -> list[Path]:
        return [self.path / name for name in OWN_FILES if (self.path / name).exists()]

    def _holds_work(self) -> bool:
        """A run that failed before it stored anything leaves nothing to protect."""
        return any(path.name not in ("config.json", "tensorboard") for path in self._present())

    def _is_a_run(self) -> bool:
        config = self.path / "config.json"
        return config.exists() and "settings" in files.read_json(config)

    def _refuse_foreign_files(self) -> None:
        foreign = [path for path in self._present() if path.is_dir() or path.name == "config.json"]
        if foreign and not self._is_a_run():
            raise ValueError(
                f"{foreign[0]} was not written by a run, so it is left alone. Choose another `out`."
            )

    def _clear(self) -> None:
        for path in self._present():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def is_begun(self) -> bool:
        """Whether it holds a checkpoint, trials or a teacher's work to go on from."""
        _, checkpoint = self.last_checkpoint()
        return checkpoint is not None or (self.path / "trials").exists() or self.teaching.exists()

    def continues(self, settings: Config, overwrite: bool, reuse_finished: bool = False) -> bool:
        """Whether a run with these settings would go on from work that is here.

        Repeating an interrupted command must resume, even if it has `overwrite`.
        """
        if not self.is_begun():
            return False
        if overwrite:
            reuse_finished = self._is_retraining()
        return self._accepts(settings, reuse_finished)

    def _accepts(self, settings: Config, reuse_finished: bool) -> bool:
        try:
            self.check(settings, reuse_finished)
        except ValueError:
            return False
        return True

    def refuse_if_finished(self) -> None:
        """Raise if results would be lost."""
        if self.metrics.exists():
            raise ValueError(
                f"{self.path} holds finished results. Choose another `out`, or pass "
                f'`overwrite=True`. To train that model further, give `model="{self.model}"` and a '
                "new `out`."
            )

    def refuse_to_lose(self, model: Path) -> None:
        """Raise if a model that the run needs lies in this folder."""
        if model.resolve().is_relative_to(self.path.resolve()):
            raise ValueError(
                f"{model} is in the run's own folder, and would be lost. Choose another `out`."
            )

    def check(self, settings: Config, reuse_finished: bool = False) -> None:
        """Raise unless a run with these settings can start or go on here."""
        if not reuse_finished:
            self.refuse_if_finished()
        config = self.path / "config.json"
        if not config.exists():
            present = self._present()
            if present:
                raise ValueError(
                    f"{self.path} already holds {present[0].name}. "
                    "Choose another `out`, or pass `overwrite=True`."
                )
            return
        stored = files.read_json(config).get("settings", {})
        given = json.loads(json.dumps(settings))  # As they would be read back.
        _, checkpoint = self.last_checkpoint()
        difference = _difference(migrations.settings(stored, given, checkpoint), given)
        if difference:
            raise ValueError(
                f"{self.path} was started with a different {difference}. Repeat that command "
                "to resume it, choose another `out`, or pass `overwrite=True`."
            )

    def start(
        self,
        settings: Config,
        about: Config,
        overwrite: bool,
        reuse_finished: bool = False,
    ) -> None:
        """Check or clear the folder, and record a new run's settings."""
        config = self.path / "config.json"
        self._refuse_foreign_files()
        is_replaced = overwrite and not self.continues(settings, overwrite)
        if is_replaced or not self._holds_work():
            self._clear()
        self.check(settings, reuse_finished)
        if not config.exists():
            files.write_json(config, {"settings": settings, **about, "versions": _versions()})

    def _is_retraining(self) -> bool:
        """Whether a search has ended, and the second training of its winner has not."""
        runs = map(RunFolder, self.path.glob("retrained*"))
        return any(not run.metrics.exists() for run in runs)

    def restore(self, model: keras.Model, checkpoint: Path) -> None:
        """Give a model the weights and the optimiser of a checkpoint."""
        try:
            model.load_weights(checkpoint)
        except Exception as error:  # Each layer of the format has errors of its own.
            raise ValueError(
                f"The checkpoint {checkpoint} is damaged. Put back a copy of it, or delete it and "
                "repeat the command to train from the start."
            ) from error

    def last_checkpoint(self) -> tuple[int, Path | None]:
        """Return the number of epochs done, and their checkpoint."""
        by_epoch = {}
        for path in (self.path / "checkpoints").glob("epoch-*.keras"):
            by_epoch[int(path.stem.removeprefix("epoch-"))] = path
        done = max(by_epoch, default=0)
        return done, by_epoch.get(done)

    def save_checkpoint(self, model: keras.Model, history: Sequence[EpochLogs]) -> None:
        """Store the model and its optimiser, then drop the checkpoint before."""
        _, previous = self.last_checkpoint()
        files.write_json(self.path / "history.json", {"epochs": history})
        save_model(model, self.path / "checkpoints" / f"epoch-{len(history):04d}.keras")
        if previous is not None:
            previous.unlink()

    def history(self) -> list[EpochLogs]:
        """Return the logs of each epoch up to the last checkpoint."""
        done, _ = self.last_checkpoint()
        if not done:
            return []
        return list(files.read_json(self.path / "history.json")["epochs"][:done])


def _difference(stored: Config, given: Config) -> str | None:
    """Name the first setting that differs, if any does."""
    for key in {**given, **stored}:
        then = stored.get(key)
        now = given.get(key)
        if then == now or (key in descriptions.KEYS and descriptions.agree(then, now)):
            continue
        if key in _UNREADABLE:
            return f"`{key}`"
        return f"`{key}` ({then!r} then, {now!r} now)"
    return None


def history_beside(model: Path) -> list[EpochLogs]:
    """Return the learning curves of a finished run's `model.keras`, or none for another file."""
    folder = RunFolder(model.parent)
    _, checkpoint = folder.last_checkpoint()
    is_that_run = checkpoint is not None and filecmp.cmp(checkpoint, model, shallow=False)
    if is_that_run and (folder.path / "history.json").exists():
        return folder.history()
    return []


def save_model(model: keras.Model, path: Path) -> None:
    """Write a `.keras` file atomically."""
    with files.atomic(path) as partial:
        model.save(partial)


def _versions() -> dict[str, str]:
    backend = keras.backend.backend()
    versions = {"keras-lipconv": keras_lipconv.__version__, "backend": backend}
    versions["python"] = platform.python_version()
    for package in ("keras", "keras-tuner", "numpy", "pillow", backend):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions
