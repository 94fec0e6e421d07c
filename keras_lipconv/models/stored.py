"""Opening a stored model without running any code from it."""

import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

import keras

from keras_lipconv.models.catalogue import CATALOGUE
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.formats import check_format


def _named() -> dict[str, str | os.PathLike]:
    """Return the files of the catalogue's trained models, by name."""
    files: dict[str, str | os.PathLike] = {}
    for family in CATALOGUE.values():
        files.update(family.weights)
    return files


def is_stored(model: str) -> bool:
    """Whether this stands for a trained model, and not for one that the catalogue builds."""
    return model in _named() or Path(model).name != model or "." in model


def locate(model: str | os.PathLike) -> Path:
    """Return the checked file of a path, or of the name of a family's stored weights."""
    path = Path(_named().get(os.fspath(model), model)).expanduser()
    if not path.is_file():
        message = f"There is no model file {path}."
        if (path / "model.keras").is_file():
            message += f" Did you mean {path / 'model.keras'}?"
        raise ValueError(message)
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is not a .keras file. "
            "Older formats can run code as they load, so they are refused."
        )
    return path


def load(model: str | os.PathLike) -> keras.Model:
    """Load a `.keras` file, uncompiled, in safe mode, which runs no code from it.

    Args:
        model: Its path, or `"cifar10"` or `"cifar10_small"`, which come with the package.

    Returns:
        The model, uncompiled.

    Raises:
        ValueError: The file is missing, damaged or of another format, or holds custom code.

    Example:
        >>> load("cifar10").input_shape
        (None, 32, 32, 3)
        >>> load("missing.keras")
        Traceback (most recent call last):
        ValueError: There is no model file missing.keras.
    """
    path = locate(model)
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds, each with the whole config in its text.
        raise ValueError(f"Cannot load {path}: {_obstacle(path)}.") from error


def _obstacle(path: Path) -> str:
    """Find in a model's config what keeps it from loading."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = list(_objects(json.loads(archive.read("config.json"))))
    except (KeyError, ValueError, zipfile.BadZipFile):
        return "it is damaged"
    for entry in entries:
        kind = entry["class_name"]
        config = entry.get("config")
        package = str(entry.get("module")).partition(".")[0]
        if kind in ("Lambda", "__lambda__"):
            return "it holds a Lambda layer or other code, and models are loaded in safe mode only"
        if package == "keras_lipconv" and isinstance(config, dict) and "format" in config:
            check_format(config["format"], str(path))
        if kind == "function":
            noun = "function"
            name = config
        else:
            noun = "class"
            name = entry.get("registered_name")
        if name and package != "keras" and not keras.saving.get_registered_object(name):
            return f"it holds the custom {noun} {name!r}, so load it in Python"
    return f"it is damaged, or Keras {keras.__version__} cannot read it"


def _objects(config: object) -> Iterator[Config]:
    """Yield each serialised object in a config, but for those that only `compile` needs."""
    if isinstance(config, list):
        for item in config:
            yield from _objects(item)
    elif isinstance(config, dict):
        if "class_name" in config:
            yield config
        for key, value in config.items():
            if key != "compile_config":
                yield from _objects(value)
