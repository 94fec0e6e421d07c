"""The models, data, radii and folders that the jobs take, in one form each."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lipconv.data import ImageData, loading, splitting
from keras_lipconv.data.images import image_sets, photos
from keras_lipconv.data.loading import is_path
from keras_lipconv.graph.inference import has_graph
from keras_lipconv.models import catalogue, pixels, stored
from keras_lipconv.models.families import smoothlipnet
from keras_lipconv.tasks import class_data
from keras_lipconv.tasks.epsilons import EPSILONS
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import arguments, files, progress
from keras_lipconv.utils.aliases import Config

PathLike = str | os.PathLike


def model_of(model: Any) -> keras.Model:
    """Return a model, after loading it if it is a path."""
    if is_path(model):
        return stored.load(model)
    has_graph(model)  # It refuses what is no model.
    return model


def training_data(
    source: Any,
    model: keras.Model | None = None,
    family: catalogue.Family = catalogue.OWN,
    **options: Any,
) -> ImageData:
    """Load data for a new run, with the size and the channels of the model if there is one.

    A `family` that is made for signals or rows has arrays and tables read as those.
    """
    return next(data_to_try(source, model, (), family, **options))


def data_to_try(
    source: Any,
    model: keras.Model | None,
    earlier: Sequence[Config],
    family: catalogue.Family,
    **options: Any,
) -> Iterator[ImageData]:
    """Yield the data as each of the `earlier` runs began with them, and last `training_data`.

    The caller takes the first with which its run goes on, and else the last.
    """
    if isinstance(source, ImageData):
        refuse_options(options)
    *size, channels = pixels.image_shape(model) if model else (None, None, None)
    if len(size) != 2:
        options["_shape"] = (*size, channels)
        options["_columns"] = getattr(model and pixels.data_info(model), "columns", ())
    elif None not in size:
        options["image_size"] = options.get("image_size") or size
    options = {**options, "_signals": family.signals, "_rows": family.rows}

    @functools.cache
    def read(sizing: image_sets.Sizing, without_splits: bool) -> ImageData:
        if isinstance(source, ImageData):
            return source
        given = {**options, "split_column": "none"} if without_splits else options
        return loading.read(source, channels=channels, sizing=sizing, **given)

    info = pixels.data_info(model) if model else None
    for config in earlier:
        data = _as_begun(config, read)
        if data:
            yield dataclasses.replace(data, _history=splitting.history_of(info, data))
    yield splitting.for_training(read(photos.for_training, False), info)


def _as_begun(
    config: Config, read: Callable[[image_sets.Sizing, bool], ImageData]
) -> ImageData | None:
    """Return the data of a run that records no split, with the size and the split that it had."""
    settings = config.get("settings", {})
    if "split" in settings:
        return None
    # Such a run may not have seen splits that are now found in a table or in class folders.
    for without_splits in (False, True):
        try:
            data = read(photos.for_training, without_splits)
            is_first_run = data.original_size and "defaults" not in config
            if is_first_run:
                data = read(photos.for_first_runs, without_splits)
            if data._as_drawn:
                data = data._as_drawn()
        except ValueError:  # Reading them for a new run will name the fault.
            continue
        if is_first_run:
            data = dataclasses.replace(data, original_size=None)
        if data.fingerprint == settings.get("data"):
            # The first runs chose their flips by the data's path.
            guessed = "can_flip" not in config and "--augment" not in str(config.get("command"))
            can_flip = data.can_flip or (guessed and "flip" in settings["augment"])
            return dataclasses.replace(data, can_flip=can_flip)
    return None


def refuse_options(options: dict[str, Any]) -> None:
    for name in [name for name in options if options[name] is not None]:
        raise arguments.invalid(name, "left out for data that are loaded already", options[name])


def with_validation(data: ImageData, share: float | None) -> ImageData:
    """Hold out this share. By default a few photographs give a tenth, and other data nothing."""
    can_spare = photos.are_few(data) and len(data.train) >= 10 * len(data.class_names)
    return data.with_validation(photos.VALIDATION * can_spare if share is None else share)


def announce(data: ImageData, verbose: bool = True) -> None:
    """Say what was read."""
    if verbose:
        progress.say(class_data.describe(data))


def suggest_model(data: ImageData, verbose: bool) -> None:
    """Name the best model for images that are larger than the digits."""
    best = [family for family in catalogue.CATALOGUE.values() if family.recommended][-1]
    best = catalogue.CATALOGUE["widelipnet"] if photos.are_few(data) else best
    if max(data.image_shape[:2]) > 8 and not data.are_signals:
        name = best.name + f"-{best.usual_depth}" * bool(best.depths)
        name = smoothlipnet.preset_for(data.image_shape) if best.name == "smoothlipnet" else name
        note = f"note: {catalogue.DEFAULT} is the quick default. The best model for such images is"
        progress.say(f"{note} --model {name}.", verbose)


def named_radii(epsilons: Any, default: Mapping[str, float] = EPSILONS) -> dict[str, float]:
    """Return radii by their names, from a mapping, a list or one number."""
    if epsilons is None or isinstance(epsilons, Mapping):
        named = dict(epsilons or default)
    else:
        values = [arguments.number("epsilons", e) for e in np.ravel(epsilons).tolist()]
        named = {_radius_name(value): value for value in values} or dict(default)
    return {name: arguments.number("epsilons", value) for name, value in named.items()}


def _radius_name(value: float) -> str:
    whole = abs(value * 255 - round(value * 255)) < 1e-9 and value != round(value, 3)
    return f"{round(value * 255)}/255" if whole else f"{value:g}"


def data_name(source: Any) -> str:
    """Return a short name for a data source, fit for a folder."""
    text = os.fspath(source) if is_path(source) else "data"
    name = text.removeprefix("tfds:") if text.startswith("tfds:") else Path(text).resolve().stem
    return re.sub(r"[^\w.-]+", "_", name) or "data"


def refuse_to_replace(out: PathLike | None, overwrite: bool, *names: str) -> Path | None:
    """Return `out` as a path, unless one of these files is in it and must be kept."""
    folder = None if out is None else Path(out).expanduser()
    for name in names:
        if folder and not overwrite and (folder / name).exists():
            raise ValueError(f"{folder / name} exists. Choose another --out, or pass --overwrite.")
    return folder


@dataclasses.dataclass(frozen=True)
class Command:
    """What the command line adds to a call of `train` or `tune`.

    Attributes:
        words: The command, which is recorded and with which a search starts its workers.
        runtime: The devices, which it has set up.
        runs: Where to choose a folder if there is no `out`.
    """

    words: list[str]
    runtime: Any
    runs: Path = Path("runs")


def earlier_runs(name: str, out: PathLike | None, command: Command | None) -> list[Config]:
    """Return the `config.json` of each run or search that this job could go on with."""
    paths = [Path(out).expanduser()] if out else command.runs.glob(f"{name}*") if command else ()
    found = []
    for folder in (RunFolder(path) for path in paths if (path / "config.json").exists()):
        with contextlib.suppress(ValueError):  # The folder's own check will name the fault.
            config = files.read_json(folder.path / "config.json")
            if "tuner" in config.get("settings", {}) or not folder.metrics.exists():
                found.append(config)
    return found


def about(data: ImageData, command: Command | None) -> Config:
    """Return what `config.json` records beside the settings."""
    own = {"command": command and command.words, "can_flip": data.can_flip}
    return {**own, "defaults": "by size"} if data.original_size else own
