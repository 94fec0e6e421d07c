"""The kinds of teacher that a user can give."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np

from keras_lipconv.data import ImageData
from keras_lipconv.data.loading import is_path
from keras_lipconv.models import catalogue, stored
from keras_lipconv.models.backbones import repository
from keras_lipconv.training import pretrained
from keras_lipconv.training.teaching import keras_models, learners
from keras_lipconv.training.teaching.base import Ready, Teacher
from keras_lipconv.utils import arguments, progress

Given: TypeAlias = keras.Model | str | os.PathLike | Callable[[np.ndarray], np.ndarray]


def find(given: Given, learning: learners.Learning) -> Teacher:
    """Return the teacher that the user means. `learning` is for one that is trained."""
    is_pretrained = isinstance(given, str) and given.partition(":")[0] == "pretrained"
    if isinstance(given, str) and not is_pretrained and not stored.is_stored(given):
        return _by_name(given, learning)
    if learning.epochs is not None:
        raise arguments.invalid("teacher_epochs", "left out for a ready teacher", learning.epochs)
    if is_pretrained:
        return Pretrained(str(given).partition(":")[2])
    if is_path(given):
        return StoredModel(given)
    if isinstance(given, keras.Model):
        return BuiltModel(given)
    if callable(given):
        return Function(given)
    rule = "a Keras model, its path, a function of a batch, or a name"
    raise ValueError(f"`teacher` must be {rule}. Received: a {type(given).__name__}")


def default_for(data: ImageData, learning: learners.Learning) -> Teacher:
    """Return the teacher for unlabelled samples if the user names none."""
    if data.noun == "row":
        return learners.Forest(learning.seed)
    if pretrained.suits(data) and repository.is_installed():
        return Pretrained("")
    return learners.PlainNetwork(learning)


def _by_name(name: str, learning: learners.Learning) -> Teacher:
    try:
        catalogue.find(name)
    except ValueError:
        rule = f"a .keras file, pretrained, or one of {catalogue.model_names()}"
        raise arguments.invalid("teacher", rule, name) from None
    return learners.FromCatalogue(name, learning)


class Function(Teacher):
    """From a batch as the student sees it to logits or probabilities."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray]):
        self._function = function
        called = getattr(function, "__name__", type(function).__name__)
        self.name = f"the function {called}"

    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        return Ready(self._function)


class BuiltModel(Teacher):
    """A Keras model, which is known again by its weights."""

    def __init__(self, model: keras.Model):
        self._model = model
        self.name = model.name

    @functools.cached_property
    def identity(self) -> str:
        digest = hashlib.sha256()
        for weight in self._model.get_weights():
            digest.update(weight.tobytes())
        return f"weights {digest.hexdigest()[:16]}"

    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        return keras_models.ready(self._model, data)


class StoredModel(Teacher):
    """A `.keras` file, which is known again by its content."""

    def __init__(self, path: str | os.PathLike):
        self.path = stored.locate(path)
        self.name = os.fspath(path)

    @functools.cached_property
    def identity(self) -> str:
        with open(self.path, "rb") as file:
            return f"file {hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"

    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        return keras_models.ready(stored.load(self.path), data)


class Pretrained(Teacher):
    """A frozen backbone from the hub or a folder, with a head that is fitted on the labels."""

    def __init__(self, backbone: str):
        self._backbone = backbone or pretrained.DEFAULT_BACKBONE
        self.name = f"{self._backbone}, with a head fitted on the labels"

    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        progress.say(f"Preparing the teacher: {self.name}.", verbose)
        show_progress = verbose and progress.is_watched()
        answer = pretrained.fit_pretrained(data, self._backbone, folder, show_progress)
        return Ready(answer, data.class_names)
