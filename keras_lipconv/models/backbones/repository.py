"""A model's two files, from the Hugging Face hub or a folder. Neither can hold code."""

import importlib.util
import json
from pathlib import Path

import numpy as np

from keras_lipconv.utils.aliases import Config

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
_MODULES = ("huggingface_hub", "safetensors")


def is_installed() -> bool:
    """Whether the packages of the extra `pretrained` are there."""
    return all(map(importlib.util.find_spec, _MODULES))


def check_installed() -> None:
    """Raise unless the packages that read a repository are there."""
    if not is_installed():
        raise ValueError(
            'A pretrained teacher needs an extra. In the checkout: pip install ".[pretrained]"'
        )


def read_config(source: str) -> Config:
    """Return the description of the model in this folder, or of this name on the hub."""
    path = _file(source, CONFIG)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{path} is damaged: it is not a JSON object.") from None


def read_weights(source: str) -> dict[str, np.ndarray]:
    """Return the model's weights by name, in float32."""
    import safetensors.numpy

    path = _file(source, WEIGHTS)
    try:
        stored = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    return {name: value.astype("float32") for name, value in stored.items()}


def _file(source: str, name: str) -> Path:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return _downloaded(source, name)
    if not (folder / name).is_file():
        raise _lacks(source, name)
    return folder / name


def _downloaded(source: str, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(source, name))
    except errors.RemoteEntryNotFoundError:
        raise _lacks(source, name) from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise ValueError(
            f"The backbone {source!r} is neither a folder nor a model on the Hugging Face hub "
            "that you may read."
        ) from None
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        raise ConnectionError(
            f"Cannot get {source} from the Hugging Face hub. Check the connection and the name. "
            f"Or put its {CONFIG} and {WEIGHTS} into a folder, and give "
            '`teacher="pretrained:FOLDER"`.'
        ) from error


def _lacks(source: str, name: str) -> ValueError:
    return ValueError(
        f"The backbone {source} has no {name}. It needs {CONFIG} and {WEIGHTS}. "
        "Weights in other formats can run code, so they are not read."
    )
