"""Opening a stored model without running any code from it."""

import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_lipconv.models.catalogue import CATALOGUE
from keras_lipconv.models.lazy import keras
from keras_lipconv.utils.formats import check_format


def _named() -> dict[str, Any]:
    return {name: file for family in CATALOGUE.values() for name, file in family.weights.items()}


def is_stored(model: str) -> bool:
    """Whether this stands for a trained model, and not for one that the catalogue builds."""
    return model in _named() or Path(model).name != model or "." in model


def locate(model: str | os.PathLike) -> Path:
    """Return the checked file of a path, or of the name of a family's stored weights."""
    path = Path(_named().get(os.fspath(model), model)).expanduser()
    if not path.is_file():
        inside = f" Did you mean {path / 'model.keras'}?" * (path / "model.keras").is_file()
        raise ValueError(f"There is no model file {path}.{inside}")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is not a .keras file. "
            "Older formats can run code as they load, so they are refused."
        )
    return path


def load(model: str | os.PathLike) -> "keras.Model":
    """Load a `.keras` file, uncompiled, in safe mode, which runs no code from it.

    Args:
        model: Its path, or `"cifar10"` for the trained model that comes with the package.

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
        kind, config = entry["class_name"], entry.get("config")
        package = str(entry.get("module")).partition(".")[0]
        if kind in ("Lambda", "__lambda__"):
            return "it holds a Lambda layer or other code, and models are loaded in safe mode only"
        if package == "keras_lipconv" and isinstance(config, dict) and "format" in config:
            check_format(config["format"], str(path))
        name = config if kind == "function" else entry.get("registered_name")
        if name and package != "keras" and not keras.saving.get_registered_object(name):
            noun = "function" if kind == "function" else "class"
            return f"it holds the custom {noun} {name!r}, so load it in Python"
    return f"it is damaged, or Keras {keras.__version__} cannot read it"


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        yield from [config] if "class_name" in config else []
        config = [value for key, value in config.items() if key != "compile_config"]
    for item in config if isinstance(config, list) else ():
        yield from _objects(item)
