"""Giving a trained model its data in the units that it takes."""

from typing import Any

import keras

from keras_lipconv import data as sources
from keras_lipconv.data import ImageData
from keras_lipconv.data.loading import is_path
from keras_lipconv.graph.inference import has_graph
from keras_lipconv.models import pixels
from keras_lipconv.training import fitting
from keras_lipconv.utils import arguments, progress
from keras_lipconv.workflows.inputs import announce, model_of, refuse_options


def white_of(model: keras.Model, source: Any, data: ImageData, input_max: float | None) -> float:
    """Return the value that a model takes for white. As in `fit`, arrays reach it as they are."""
    if input_max is not None:
        return arguments.number("input_max", input_max, positive=True)
    in_memory = not is_path(source) and source is not data
    return data.pixel_max if in_memory and not pixels.takes_pixels(model) else 1.0


def model_and_data(
    model: Any,
    source: Any,
    pixel_max: float | None,
    input_max: float | None,
    verbose: bool,
    **reading: Any,
) -> tuple[keras.Model, ImageData]:
    """Return a trained model, made to take pixels in [0, 1], and the data as it needs them."""
    model = model_of(model)
    loaded = isinstance(source, ImageData)
    refuse_options(reading if loaded else {})
    data = (
        source if loaded else sources.load_for_model(source, model, pixel_max=pixel_max, **reading)
    )
    info = pixels.data_info(model)
    if len(data.class_names) != pixels.classes(model, data.image_shape) or (
        info and info.class_names != data.class_names
    ):
        raise ValueError(
            "The data's classes are not the model's. Read them with `data.load_for_model`, or "
            "pass their source."
        )
    announce(data, verbose)
    warn_of_range(model, (is_path(source) or loaded) and not data.are_signals, input_max, verbose)
    white = white_of(model, source, data, input_max)
    as_it_is = white == 1 and has_graph(model) and len(model.inputs[0].shape) == 4
    model = model if as_it_is else pixels.on_pixels(model, data.image_shape, white)
    progress.say(fitting.model_line(model), verbose)
    return model, data


def warn_of_range(model: keras.Model, scaled: bool, input_max: float | None, verbose: bool) -> None:
    """Say so if a model whose range is not known gets pixels that were scaled for it."""
    if scaled and input_max is None and not pixels.takes_pixels(model):
        note = "note: The model is given pixels in [0, 1]. If it takes 0-255, pass --input-max 255."
        progress.say(note, verbose)
