"""Giving a trained model its data in the units that it takes."""

import dataclasses

import keras

from keras_lipconv.data import ImageData
from keras_lipconv.data.reading import OPTIONS, take
from keras_lipconv.models import pixels
from keras_lipconv.tasks.base import Source, Task
from keras_lipconv.training import display
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Config


def model_and_data(
    task: Task,
    given: keras.Model,
    source: Source,
    input_max: float | None,
    reading: Config,
    verbose: bool,
) -> tuple[keras.Model, ImageData]:
    """Read labelled data for a trained model, and say what was read and what will run on them."""
    model, data = task.read(given, source, input_max, _given(reading))
    info = pixels.data_info(given)
    if info and info.default_epsilons:
        data = dataclasses.replace(data, _epsilons=dict(info.default_epsilons))
    if verbose:
        progress.say(task.describe(data))
        progress.say(display.model_line(model))
    return model, data


def _given(reading: Config) -> Config:
    """Return the options of `data.Reading` that the user set. The command passes all of them."""
    unknown = [name for name in reading if name not in OPTIONS]
    if unknown:
        raise ValueError(f"There is no option `{unknown[0]}`.")
    return take(dict(reading))
