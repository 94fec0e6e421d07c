"""Labelled data: reading them for a trained model, and saying what was read."""

import math

import keras
import numpy as np

from keras_lipconv.data import ImageData, load_for_model, splitting
from keras_lipconv.data.loading import is_path
from keras_lipconv.data.readers.base import Labelled
from keras_lipconv.data.rows import preparing, remarks
from keras_lipconv.graph import has_graph
from keras_lipconv.models import pixels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table

_SHOWN = 20
_VALUES_READ = 2**22


def read(model: keras.Model, source: Labelled | ImageData, job: str, reading: Config) -> ImageData:
    """Return the data with the model's classes, and no test sample that it was trained on."""
    if not isinstance(source, ImageData):
        return load_for_model(source, model, task=job, **reading)
    if reading:
        name, value = next(iter(reading.items()))
        raise arguments.invalid(name, "left out for data that are loaded already", value)
    require_job(source, job)
    _require_same_classes(model, source)
    if "test" not in source.splits:
        return preparing.for_evaluation(source, pixels.data_info(model))
    return splitting.for_evaluation(source, pixels.data_info(model))


def require_job(data: ImageData, job: str) -> None:
    """Raise if data that are loaded already hold the targets of another job."""
    if data.task != job:
        raise ValueError(
            f'These data were loaded for {data.task}. Give `task="{data.task}"`, or load them for '
            f"{job}."
        )


def _require_same_classes(model: keras.Model, data: ImageData) -> None:
    info = pixels.data_info(model)
    has_other_names = info is not None and info.class_names != data.class_names
    is_miscounted = data.has_classes and len(data.class_names) != pixels.classes(
        model, data.image_shape
    )
    if has_other_names or is_miscounted:
        raise ValueError(
            "The data's classes are not the model's. Read them with `data.load_for_model`, or "
            "pass their source."
        )


def white_of(model: keras.Model, source: object, data: ImageData, input_max: float | None) -> float:
    """Return the value that a model takes for white. As in `fit`, arrays reach it as they are."""
    if input_max is not None:
        return arguments.number("input_max", input_max, positive=True)
    if data.are_signals or pixels.takes_pixels(model):
        return 1.0
    if is_path(source) or isinstance(source, ImageData):
        return pixels.input_white(model, data.image_shape)
    return data.pixel_max


def on_data(model: keras.Model, data: ImageData, white: float) -> keras.Model:
    """Return a model that takes the data's batches, around one that has this value for white."""
    if white == 1 and has_graph(model) and len(model.inputs[0].shape) == 4:
        return model
    return pixels.on_pixels(model, data.image_shape, white)


def describe(data: ImageData, in_full: bool = False) -> str:
    """Return the splits, the size, the range, the classes in order, and the notes.

    The first classes share a line, unless `in_full` asks for a table of all.
    """
    if data._as_given or not data.class_names:
        shape = "x".join(map(str, data.image_shape))
        return f"Data: {len(data.test):,} test samples of {shape} values, for {data.task}."
    outputs = _classes(data, in_full) if data.has_classes else _outputs(data, in_full)
    lines = [f"Data: {data}.", outputs]
    if data.preparation:
        first = next(iter(data.splits.values()))
        lines += remarks.on_columns(data.preparation, first.cells, in_full)
    else:
        if data.columns:
            lines.append(_columns(data, in_full))
        lines.append(_value_range(data))
    lines += [f"note: {note}" for note in data.notes]
    return "\n".join(lines)


def _classes(data: ImageData, in_full: bool) -> str:
    total = len(data.class_names)
    counts = [np.bincount(split.labels, minlength=total) for split in data.splits.values()]
    names = data.class_names if in_full else data.class_names[:_SHOWN]
    rows = []
    for label, name in enumerate(names):
        figures = [f"{by_label[label]:,}" for by_label in counts]
        rows.append([str(label), name, *figures])
    if in_full:
        return str(Table(["", "class", *data.splits], rows, text_columns=2))
    listed = ", ".join(f"{name} ({'/'.join(figures)})" for _, name, *figures in rows)
    if total > _SHOWN:
        listed += f", and {total - _SHOWN:,} more that `keras-lipconv data` lists"
    return f"Classes in order ({'/'.join(data.splits)}): {listed}."


def _outputs(data: ImageData, in_full: bool) -> str:
    names = data.class_names if in_full else data.class_names[:_SHOWN]
    listed = ", ".join(names)
    if len(names) < len(data.class_names):
        listed += f", and {len(data.class_names) - len(names):,} more"
    return f"Task: {data.task}, with the outputs {listed}."


def _columns(data: ImageData, in_full: bool) -> str:
    if in_full or len(data.columns) <= _SHOWN:
        return f"Columns: {', '.join(data.columns)}."
    return f"Columns: {', '.join(data.columns[:_SHOWN])}, and {len(data.columns) - _SHOWN:,} more."


def _value_range(data: ImageData) -> str:
    split = next(iter(data.splits.values()))
    count = max(_VALUES_READ // math.prod(data.image_shape), 8)
    sample, _ = split.sample(count).arrays()
    low = data.pixel_max * sample.min()
    high = data.pixel_max * sample.max()
    if data.sample_rate:
        scale = "Sounds: a file's full scale is 1."
    elif data.are_signals:
        scale = "Values: the model gets them as they are."
    else:
        scale = f"Pixels: white is {data.pixel_max:g}, which the model gets as 1."
    return f"{scale} A sample runs from {low:.5g} to {high:.5g}."
