"""All that is known of the runs and searches that version 0.1.0 stored.

Each function takes what is stored, and returns it as this version would have it. The rest of the
package knows only today's forms. A stored `config.json` is never rewritten.
"""

import collections
import dataclasses
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import keras

from keras_lipconv.data import ImageData
from keras_lipconv.data.images import decoding, image_sets, photos
from keras_lipconv.training import descriptions
from keras_lipconv.training.config import field_defaults
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config, Nested, Pair

if TYPE_CHECKING:
    import keras_tuner

# Reads the data. It takes the rule for the images' size, and whether to ignore marked splits.
Read = Callable[[image_sets.Sizing, bool], ImageData]

_OLD_RADIUS = "offset"
_RADIUS = "train_radius"
FORMER_TUNER = "random"
_OLD_OWN_MODEL = "your own model"
_OLD_DEFAULT_MODEL = "lipconvnet-5"
# By a name that now stands for other weights: the hash of the old ones, and their present name.
_FORMER_WEIGHTS = {"cifar10": ("bfafd1fcd15f3fb4", "cifar10_small")}


# Settings.


def is_old(config: Config) -> bool:
    """Whether version 0.1.0 wrote this `config.json`. It recorded no split."""
    return "settings" in config and "split" not in config["settings"]


def former_default(config: Config) -> str | None:
    """Return the model of this `config.json`, if it may have got it as the default of its day."""
    words = config.get("command") or []
    is_named = any(word.partition("=")[0] == "--model" for word in words)
    if is_named or config.get("settings", {}).get("model") != _OLD_DEFAULT_MODEL:
        return None
    return _OLD_DEFAULT_MODEL


def start_named(name: str, unfinished: list[Config]) -> str:
    """Return the present name of the weights that these `config.json` began from as `name`."""
    if name not in _FORMER_WEIGHTS:
        return name
    digest, present_name = _FORMER_WEIGHTS[name]
    if any(config.get("settings", {}).get("start") == digest for config in unfinished):
        return present_name
    return name


def settings(stored: Config, given: Config, checkpoint: Path | None) -> Config:
    """Return a run's or a search's settings, fit to be compared with the `given` ones."""
    # A setting that did not exist yet had the value that is now its default.
    implied = {**field_defaults(), "task": "classification", "split": "drawn"}
    upgraded = {name: value for name, value in implied.items() if name in given}
    upgraded.update(_with_key_renamed(stored))
    if upgraded.get("model") == _OLD_OWN_MODEL:
        upgraded["model"] = None
    if "space" in stored:
        upgraded["space"] = _space(stored["space"])
    for key in descriptions.KEYS:
        if isinstance(stored.get(key), str) and key in given:
            upgraded[key] = _description(key, checkpoint) or given[key]
    return upgraded


def _with_key_renamed(values: Config) -> Config:
    return {_RADIUS if name == _OLD_RADIUS else name: value for name, value in values.items()}


def _space(space: Config) -> Config:
    upgraded = {**space, "values": _with_key_renamed(space["values"])}
    if _searches_old_radius(space):
        upgraded = _with_hyperparameter_renamed(upgraded)
    return upgraded


def _searches_old_radius(space: Config) -> bool:
    """Otherwise a hyperparameter of that name is one of the user's own `build(hp)`."""
    return len(space.get("values", {}).get(_OLD_RADIUS, ())) > 1


def _with_hyperparameter_renamed(value: Nested) -> Nested:
    """Rename it wherever it stands, as a key or as a name."""
    if isinstance(value, dict):
        renamed = _with_key_renamed(value)
        return {name: _with_hyperparameter_renamed(item) for name, item in renamed.items()}
    if isinstance(value, list):
        return [_with_hyperparameter_renamed(item) for item in value]
    if value == _OLD_RADIUS:
        return _RADIUS
    return value


# The user's own model.


def _description(key: str, checkpoint: Path | None) -> Nested:
    """Describe the model in a checkpoint, or return `None` if there is none to go by.

    The settings hold only a hash of the layers' attributes and of the loss's module, which no later
    version can compute again. A search has no checkpoint with a model, so its model is not checked.
    """
    if checkpoint is None:
        return None
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            model = json.loads(archive.read("config.json"))
    except (KeyError, ValueError, zipfile.BadZipFile):  # Loading it will name the fault.
        return None
    if key == "architecture":
        return descriptions.plain(list(_layers(model)))
    return descriptions.plain(_compiling(model["compile_config"]))


def _layers(model: Config) -> Iterator[Config]:
    for layer in model["config"]["layers"]:
        kind = layer["class_name"]
        if kind in ("Sequential", "Functional"):
            yield from _layers(layer)
        elif kind != "DataInfo" and not _is_input_or_op(layer):
            yield {"class_name": kind, "config": layer["config"]}


def _is_input_or_op(entry: Config) -> bool:
    return str(entry["module"]).startswith("keras.") and "trainable" not in entry["config"]


def _compiling(compile_config: Config) -> Config:
    loss = compile_config["loss"]
    if isinstance(loss, str):
        loss = keras.saving.serialize_keras_object(keras.losses.get(loss))
    elif loss["class_name"] == "AdaptedLoss":
        loss = loss["config"]["loss"]
    return {"optimizer": compile_config["optimizer"], "loss": loss}


# Searches.


def former_space(config: Config, space: Mapping[str, Sequence[object]]) -> Config:
    """Return a family's lists as an old search had them: none added, and no default in front."""
    stored = _with_key_renamed(config["settings"]["space"]["values"])
    return {name: values for name, values in space.items() if name in stored}


def search_state(path: Path) -> Config:
    """Read a search's `trials/search.json`."""
    state = files.read_json(path)
    # A Hyperband search with KerasTuner's own brackets keeps its trials, and goes on with ours.
    state["oracle"].setdefault("plan", [])
    state.setdefault("time", {})
    config = path.parent.parent / "config.json"
    if not config.exists():
        return state
    if _searches_old_radius(files.read_json(config).get("settings", {}).get("space", {})):
        return dict(_with_hyperparameter_renamed(state))
    return state


def hyperparameter_name(name: str, hp: "keras_tuner.HyperParameters") -> str:
    """Return an option's name in a search that one of KerasTuner's own tuners has stored."""
    if name == _RADIUS and _OLD_RADIUS in hp.values and _RADIUS not in hp.values:
        return _OLD_RADIUS
    return name


# Data.


def data_as_begun(config: Config, read: Read) -> ImageData | None:
    """Return the data with the size and the split that an old run had, if they are its data."""
    # It may not have seen the splits that are now found in a table or in class folders.
    for without_splits in (False, True):
        try:
            data = _read_as_then(config, read, without_splits)
        except ValueError:  # Reading them for a new run will name the fault.
            continue
        if data.fingerprint == config["settings"].get("data"):
            return dataclasses.replace(data, can_flip=data.can_flip or _guessed_flips(config))
    return None


def _read_as_then(config: Config, read: Read, without_splits: bool) -> ImageData:
    data = read(photos.for_training, without_splits)
    # Without this key, photographs had another size, and no defaults of their own.
    predates_photos = data.original_size is not None and "defaults" not in config
    if predates_photos:
        data = read(_first_size, without_splits)
    if data._as_drawn:
        data = data._as_drawn()
    if predates_photos:
        return dataclasses.replace(data, original_size=None)
    return data


def _first_size(sizes: collections.Counter[Pair], count: int) -> Pair:
    return image_sets.at_most(decoding.commonest(sizes), image_sets.MAX_DEFAULT_SIDE)


def _guessed_flips(config: Config) -> bool:
    """Whether the run mirrors its images because of their path, as those without `can_flip` do."""
    was_guessed = "can_flip" not in config and "--augment" not in str(config.get("command"))
    return was_guessed and "flip" in config["settings"]["augment"]
