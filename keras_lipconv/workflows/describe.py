"""What `train` would make of a data set, without training."""

from pathlib import Path
from typing import Any

from keras_lipconv.data import ImageData, load_for_model
from keras_lipconv.data.reading import take
from keras_lipconv.models import catalogue
from keras_lipconv.reports import samples
from keras_lipconv.tasks import class_data
from keras_lipconv.training import fitting, recipes, trainer
from keras_lipconv.training.config import configure
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.utils import files, progress
from keras_lipconv.workflows import inputs


def describe(
    data: Any,
    model: str | None = None,
    *,
    sheet: Path | None = None,
    image_size: Any = None,
    validation: float | None = None,
    **options: Any,
) -> ImageData:
    """Do what `keras-lipconv data` does. A stored `model` gets the data as in `evaluate`."""
    reading = take(options)
    config = configure(model, options)
    stored = inputs.model_of(model) if config.family is catalogue.OWN else None
    if stored:
        images = load_for_model(data, stored, **reading)
    else:
        images = inputs.training_data(data, None, config.family, image_size=image_size, **reading)
        images = inputs.with_validation(images, validation)
    progress.say(class_data.describe(images, in_full=True))
    if sheet:
        files.write_bytes(sheet, samples.sheet(images))
        progress.say(f"Wrote a sheet of samples to {sheet}.")
    if stored:
        progress.say(fitting.model_line(stored))
        return images
    config = recipes.resolve(configure(model or catalogue.DEFAULTS[images.noun], options), images)
    network = trainer.build(config, images, Runtime())
    progress.say(f"{fitting.model_line(network)} It would train for {config.epochs} epoch(s).")
    fitting.say_time(fitting.rehearse(network, config, images))
    return images
