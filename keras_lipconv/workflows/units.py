"""Giving a trained model its data in the units that it takes."""

import keras

from keras_lipconv import data as sources
from keras_lipconv.data import ImageData, splitting
from keras_lipconv.data.loading import is_path
from keras_lipconv.graph import has_graph
from keras_lipconv.models import pixels
from keras_lipconv.training import fitting
from keras_lipconv.utils import arguments, progress
from keras_lipconv.workflows.inputs import PathLike, announce, model_of, refuse_options


def white_of(model: keras.Model, source: object, data: ImageData, input_max: float | None) -> float:
    """Return the value that a model takes for white. As in `fit`, arrays reach it as they are."""
    if input_max is not None:
        return arguments.number("input_max", input_max, positive=True)
    if data.are_signals or pixels.takes_pixels(model):
        return 1.0
    if is_path(source) or isinstance(source, ImageData):
        return pixels.input_white(model, data.image_shape)
    return data.pixel_max


def model_and_data(
    model: keras.Model | PathLike,
    source: object,
    pixel_max: float | None,
    input_max: float | None,
    verbose: bool,
    **reading: object,
) -> tuple[keras.Model, ImageData]:
    """Return a trained model, made to take pixels in [0, 1], and the data as it needs them."""
    network = model_of(model)
    if isinstance(source, ImageData):
        refuse_options({"pixel_max": pixel_max, **reading})
        data = source
        if "test" in data.splits:
            data = splitting.for_evaluation(data, pixels.data_info(network))
    else:
        data = sources.load_for_model(source, network, pixel_max=pixel_max, **reading)
    _require_same_classes(network, data)
    announce(data, verbose)
    white = white_of(network, source, data, input_max)
    is_ready = white == 1 and has_graph(network) and len(network.inputs[0].shape) == 4
    if not is_ready:
        network = pixels.on_pixels(network, data.image_shape, white)
    progress.say(fitting.model_line(network), verbose)
    return network, data


def _require_same_classes(model: keras.Model, data: ImageData) -> None:
    info = pixels.data_info(model)
    has_other_names = info is not None and info.class_names != data.class_names
    if has_other_names or len(data.class_names) != pixels.classes(model, data.image_shape):
        raise ValueError(
            "The data's classes are not the model's. Read them with `data.load_for_model`, or "
            "pass their source."
        )
