"""The models, data, radii and folders that the jobs take, in one form each."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lipconv import data as sources
from keras_lipconv.data import ImageData
from keras_lipconv.data.loading import is_path
from keras_lipconv.models import catalogue, pixels, stored
from keras_lipconv.training.evaluation import EPSILONS
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.transforms.inference import has_graph
from keras_lipconv.utils import arguments, files, progress

PathLike = str | os.PathLike


def model_of(model: Any) -> keras.Model:
    """Return a model, after loading it if it is a path."""
    if is_path(model):
        return stored.load(model)
    has_graph(model)  # It refuses what is no model.
    return model


def training_data(source: Any, model: keras.Model | None = None, **options: Any) -> ImageData:
    """Load data, with the size and the channels of the model if there is one."""
    if isinstance(source, ImageData):
        for name in [name for name in options if options[name] is not None]:
            raise arguments.invalid(
                name, "left out for data that are loaded already", options[name]
            )
        return source
    *size, channels = pixels.image_shape(model) if model else (None, None, None)
    if None not in size:
        options["image_size"] = options.get("image_size") or size
    return sources.load(source, channels=channels, **options)


def white_of(model: keras.Model, source: Any, data: ImageData, input_max: float | None) -> float:
    """Return the value that a model takes for white. As in `fit`, arrays reach it as they are."""
    if input_max is not None:
        return arguments.number("input_max", input_max, positive=True)
    in_memory = not is_path(source) and source is not data
    return data.pixel_max if in_memory and not pixels.takes_pixels(model) else 1.0


def model_and_data(
    model: Any, source: Any, pixel_max: float | None, input_max: float | None, verbose: bool
) -> tuple[keras.Model, ImageData]:
    """Return a trained model, made to take pixels in [0, 1], and the data as it needs them."""
    model = model_of(model)
    loaded = isinstance(source, ImageData)
    data = source if loaded else sources.load_for_model(source, model, pixel_max=pixel_max)
    info = pixels.data_info(model)
    if len(data.class_names) != pixels.classes(model, data.image_shape) or (
        info and info.class_names != data.class_names
    ):
        raise ValueError(
            "The data's classes are not the model's. Read them with `data.load_for_model`, or "
            "pass their source."
        )
    announce(data, verbose)
    warn_of_range(model, is_path(source) or loaded, input_max, verbose)
    white = white_of(model, source, data, input_max)
    as_it_is = white == 1 and has_graph(model) and len(model.inputs[0].shape) == 4
    return model if as_it_is else pixels.on_pixels(model, data.image_shape, white), data


def warn_of_range(model: keras.Model, scaled: bool, input_max: float | None, verbose: bool) -> None:
    """Say so if a model whose range is not known gets pixels that were scaled for it."""
    if scaled and input_max is None and not pixels.takes_pixels(model):
        note = "note: The model is given pixels in [0, 1]. If it takes 0-255, pass --input-max 255."
        progress.say(note, verbose)


def announce(data: ImageData, verbose: bool = True) -> None:
    """Say what was read."""
    progress.say("\n".join([f"Data: {data}.", *(f"note: {n}" for n in data.notes)]), verbose)


def suggest_model(data: ImageData, verbose: bool) -> None:
    """Name the catalogue's best model, for images larger than the digits."""
    best = [family for family in catalogue.CATALOGUE.values() if family.recommended][-1]
    if (side := max(data.image_shape[:2])) > 8:
        name = best.name + f"-{best.usual_depth}" * bool(best.depths)
        smaller = ", with --image-size 64 to keep it small" * (side > 64)
        note = f"note: {catalogue.DEFAULT} is the quick default. The best model for such images is"
        progress.say(f"{note} --model {name}{smaller}.", verbose)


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


def with_earlier_flips(
    data: ImageData, name: str, out: PathLike | None, command: Command | None
) -> ImageData:
    """Let a run of commit 903b303 go on with the flips that it chose by its data's path."""
    earlier = [Path(out)] if out else command.runs.glob(f"{name}*") if command else ()
    for folder in map(RunFolder, () if data.can_flip else earlier):
        if (folder.path / "config.json").exists():
            config = files.read_json(folder.path / "config.json")
            settings = config.get("settings", {})
            guessed = "can_flip" not in config and "--augment" not in str(config.get("command"))
            goes_on = "tuner" in settings or not folder.metrics.exists()
            if guessed and goes_on and settings.get("data") == data.fingerprint:
                return dataclasses.replace(data, can_flip="flip" in settings["augment"])
    return data
