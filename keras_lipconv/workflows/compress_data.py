"""The `data` of `compress`: labelled files are read as in `train`, and all else as in `fit`."""

import dataclasses

import keras
import numpy as np

from keras_lipconv import tasks
from keras_lipconv.data import ImageData, Reading, model_inputs
from keras_lipconv.data.loading import is_path
from keras_lipconv.data.model_inputs import ModelInputs
from keras_lipconv.data.samples.store import require_shape
from keras_lipconv.models import pixels
from keras_lipconv.tasks import class_data
from keras_lipconv.utils.aliases import Config, Nested
from keras_lipconv.workflows import inputs

_VALIDATION_SHARE = 0.1
_MOST_VALIDATION = 500


def read(
    source: Nested,
    model: keras.Model,
    input_max: float | None,
    reading: Config,
    task: str | None = None,
) -> ModelInputs:
    """Return samples for a Functional model, with a training, a validation and a test split."""
    is_labelled_path = is_path(source) and not model_inputs.holds_inputs_alone(source)
    if is_labelled_path or isinstance(source, ImageData):
        found = _of_data_set(source, model, input_max, reading, task)
    else:
        inputs.refuse_options({"image_size": reading.pop("image_size", None)})
        found = model_inputs.read(source, model, input_max, Reading(**reading))
    return dataclasses.replace(found, data=_with_validation(found.data))


def _of_data_set(
    source: inputs.TrainingData,
    model: keras.Model,
    input_max: float | None,
    reading: Config,
    task: str | None,
) -> ModelInputs:
    if len(model.inputs) > 1:
        raise ValueError("This model has several inputs. Give a list or dict of arrays.")
    info = pixels.data_info(model)
    job = tasks.named(task or (info.task if info else None))
    data = inputs.TrainingSource(source, model, task=job, **reading).for_new_run()
    if "test" not in data.splits:
        raise ValueError("There are too few different samples to hold some out.")
    require_shape(data.image_shape, pixels.image_shape(model))
    shape = data.image_shape[: len(model.inputs[0].shape) - 1]  # A grey model may take no channel.
    white = class_data.white_of(model, source, data, input_max)
    classes = _classes(data, model)
    if classes is None:
        note = "The labels are not the model's classes, so they go unused."
        return ModelInputs(data.with_note(note), [shape], white)
    test = dataclasses.replace(data.test, labels=classes[data.test.labels])
    data = dataclasses.replace(data, splits={**data.splits, "test": test})
    return ModelInputs(data, [shape], white, has_classes=True)


def _classes(data: ImageData, model: keras.Model) -> np.ndarray | None:
    """Return the model's index of each of the data's classes, if it has them."""
    count = model_inputs.class_count(model)
    if not count or not data.has_classes:
        return None
    info = pixels.data_info(model)
    if info is None:
        return np.arange(count) if count == len(data.class_names) else None
    if not set(data.class_names) <= set(info.class_names):
        return None
    return np.array([info.class_names.index(name) for name in data.class_names])


def _with_validation(data: ImageData) -> ImageData:
    train = data.train
    validation = data.validation
    if validation:  # The result is chosen on it.
        is_test = np.isin(validation.keys, data.test.keys)
        validation = validation.subset(~is_test).sample(_MOST_VALIDATION)
    if not validation:
        share = min(_VALIDATION_SHARE, _MOST_VALIDATION / len(data.train))
        train, validation = model_inputs.held_out(data.train, share, "validation")
    splits = {"train": train, "validation": validation, "test": data.test}
    return dataclasses.replace(data, splits=splits)


def describe(samples: ModelInputs) -> str:
    """Say what was read."""
    data = samples.data
    counts = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    shapes = " and ".join("x".join(map(str, shape)) or "1" for shape in samples.shapes)
    lines = [f"Data: {counts} samples of {shapes}."]
    if samples.scale != 1:
        lines.append(f"The model gets white as {samples.scale:g}.")
    return "\n".join([*lines, *(f"note: {note}" for note in data.notes)])


def record_in(model: keras.Model, data: ImageData) -> None:
    """Let a model that knows its samples know these too, so that none serves as its test."""
    info = pixels.data_info(model)
    if info and info.fingerprint:
        history = data._history.extended(data.keys)
        info.samples = history.as_samples()
        info.seen = tuple(history.as_seen())
