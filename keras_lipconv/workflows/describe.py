"""What `train` would make of a data set, without training."""

from pathlib import Path

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.data.readers.base import Labelled
from keras_lipconv.data.reading import take
from keras_lipconv.reports import samples
from keras_lipconv.tasks import class_data
from keras_lipconv.training import display
from keras_lipconv.training.config import configure
from keras_lipconv.training.forecast import Forecast
from keras_lipconv.training.plan import Plan
from keras_lipconv.utils import files, progress
from keras_lipconv.utils.aliases import Config, Pair
from keras_lipconv.workflows import default_model, inputs


def describe(
    data: Labelled,
    model: str | None = None,
    *,
    task: str | None = None,
    sheet: Path | None = None,
    image_size: int | Pair | None = None,
    validation: float | None = None,
    **options: object,
) -> ImageData:
    """Do what `keras-lipconv data` does. A stored `model` gets the data as in `evaluate`."""
    reading: Config = take(options)
    config = configure(model, options)
    if model and not config.family:
        stored = inputs.model_of(model)
        job = tasks.of_model(stored, task)
        images = class_data.read(stored, data, job.reads, reading)
        _show(job, images, sheet)
        progress.say(display.model_line(stored))
        return images

    named = tasks.named(task)
    reading["image_size"] = image_size
    source = inputs.TrainingSource(data, None, config.family, named, **reading)
    images = inputs.with_validation(source.for_new_run(), validation)
    job = named or tasks.find(images.task)
    _show(job, images, sheet)
    if model is None:
        config = default_model.chosen_for(config, images, job)
    plan = Plan.of(config, images, job)
    network = plan.build()
    progress.say(f"{display.model_line(network)} It would train for {plan.epochs} epoch(s).")
    Forecast(plan, plan.epochs).rehearse(network)
    return images


def _show(task: tasks.Task, data: ImageData, sheet: Path | None) -> None:
    progress.say(task.describe(data, in_full=True))
    if sheet:
        files.write_bytes(sheet, samples.sheet(data))
        progress.say(f"Wrote a sheet of samples to {sheet}.")
