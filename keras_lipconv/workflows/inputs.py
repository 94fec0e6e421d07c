"""The models, data, radii and folders that the jobs take, in one form each."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias, cast

import keras

from keras_lipconv.data import ImageData, loading, splitting
from keras_lipconv.data.images import image_sets, photos
from keras_lipconv.data.loading import is_path
from keras_lipconv.data.readers.base import Labelled
from keras_lipconv.graph.inference import has_graph
from keras_lipconv.models import catalogue, pixels, stored
from keras_lipconv.tasks import Task, class_data
from keras_lipconv.training import migrations
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

PathLike: TypeAlias = str | os.PathLike
# Whatever `data.load` takes or returns.
TrainingData: TypeAlias = Labelled | ImageData


def model_of(model: keras.Model | PathLike) -> keras.Model:
    """Return a model, after loading it if it is a path."""
    if is_path(model):
        return stored.load(model)
    has_graph(model)  # It refuses what is no model.
    return model


class TrainingSource:
    """The user's data, read for training.

    Args:
        source: The data, or where they are.
        model: The user's model, whose size and channels the samples get.
        family: If it is made for signals or rows, arrays and tables are read as those.
        task: The job to read the targets for. Without it, they show their own.
        **reading: `image_size`, and the fields of `data.Reading`.

    Attributes:
        name: A short name for the data, fit for a folder.
    """

    def __init__(
        self,
        source: TrainingData,
        model: keras.Model | None = None,
        family: catalogue.Family | None = None,
        task: Task | None = None,
        **reading: object,
    ):
        if isinstance(source, ImageData):
            refuse_options(reading)
            class_data.require_job(source, task.reads if task else source.task)
        self.name = data_name(source)
        self._source = source
        self._info = pixels.data_info(model) if model else None
        self._reading: Config = {**reading, "_task": task.reads if task else None}
        if model:
            self._read_for(model)
        if family:
            self._reading.update(_signals=family.signals, _rows=family.rows)
        self._read = functools.cache(self._read_anew)

    def _read_for(self, model: keras.Model) -> None:
        shape = pixels.image_shape(model)
        size = shape[:-1]
        self._reading["channels"] = shape[-1]
        if self._info and self._info.legend:
            self._reading.update(_legend=self._info.legend, _classes=self._info.class_names)
        if len(size) != 2:
            self._reading["_shape"] = shape
            self._reading["_columns"] = self._info.columns if self._info else ()
            self._reading["_rate"] = self._info.sample_rate if self._info else None
            self._reading["_preparation"] = pixels.preparation_of(model)
        elif None not in size and not self._reading.get("image_size"):
            self._reading["image_size"] = size

    def _read_anew(self, sizing: image_sets.Sizing, without_splits: bool) -> ImageData:
        if isinstance(self._source, ImageData):
            return self._source
        reading = dict(self._reading)
        if without_splits:
            reading["split_column"] = "none"
        return loading.read(cast(loading.Labelled, self._source), sizing=sizing, **reading)

    def for_new_run(self) -> ImageData:
        """Return the data with a training and a test split."""
        return splitting.for_training(self._read(photos.for_training, False), self._info)

    def as_begun(self, config: Config) -> ImageData | None:
        """Return the data as an old run with this `config.json` had them, if they are its data."""
        data = migrations.data_as_begun(config, self._read)
        if data is None:
            return None
        return dataclasses.replace(data, _history=splitting.history_of(self._info, data))


def refuse_options(options: Mapping[str, object]) -> None:
    """Raise if any option for reading is set, since the data are read already."""
    given = [name for name, value in options.items() if value is not None]
    if given:
        rule = "left out for data that are loaded already"
        raise arguments.invalid(given[0], rule, options[given[0]])


def with_validation(data: ImageData, share: float | None) -> ImageData:
    """Hold out this share. By default a few photographs give a tenth, and other data nothing."""
    if share is not None:
        return data.with_validation(share)
    can_spare = len(data.train) >= 10 * len(data.class_names)
    if data.has_classes and photos.are_few(data) and can_spare:
        return data.with_validation(photos.VALIDATION)
    return data


def with_default_radii(data: ImageData, task: Task) -> ImageData:
    """Settle the default radii, so that no later split changes them and the model keeps them."""
    return dataclasses.replace(data, _epsilons=task.default_epsilons(data))


def data_name(source: object) -> str:
    """Return a short name for a data source, fit for a folder."""
    if not isinstance(source, str | os.PathLike):
        return "data"
    text = os.fspath(source)
    name = text.removeprefix("tfds:") if text.startswith("tfds:") else Path(text).resolve().stem
    return re.sub(r"[^\w.-]+", "_", name) or "data"


def refuse_to_replace(out: PathLike | None, overwrite: bool, *names: str) -> Path | None:
    """Return `out` as a path, unless one of these files is in it and must be kept."""
    if out is None:
        return None
    folder = Path(out).expanduser()
    present = [folder / name for name in names if (folder / name).exists()]
    if present and not overwrite:
        raise ValueError(f"{present[0]} exists. Choose another `out`, or pass `overwrite=True`.")
    return folder
