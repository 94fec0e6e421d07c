"""From a trained model and its inputs to a smaller model that answers alike."""

import dataclasses
import hashlib
import math

import keras

from keras_lipconv.conversion import budget, forms
from keras_lipconv.conversion.factoring import Factoring
from keras_lipconv.conversion.narrowing import Narrowing
from keras_lipconv.data.loading import is_path
from keras_lipconv.data.model_inputs import ModelInputs
from keras_lipconv.data.reading import take
from keras_lipconv.graph.inference import freeze
from keras_lipconv.models import stored
from keras_lipconv.reports.compression import COMPRESSED
from keras_lipconv.training import descriptions, distilling
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distilling import Schedule
from keras_lipconv.training.distribution import on_its_device, start_runtime
from keras_lipconv.training.plan import data_settings
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config, Nested, Pair
from keras_lipconv.workflows import compress_data, inputs
from keras_lipconv.workflows.compressing import Compressing, Way
from keras_lipconv.workflows.destination import Command, Destination
from keras_lipconv.workflows.run import Run

_BEST = Factoring(forms.Split, rivals=(forms.PSD, forms.LowRank, forms.Separable))
_RIVALS: dict[str, Way] = {
    "psd": Factoring(forms.PSD),
    "low_rank": Factoring(forms.LowRank),
    "separable": Factoring(forms.Separable),
    "narrower": Narrowing(),
}


@on_its_device
def compress(
    model: keras.Model | inputs.PathLike,
    data: Nested,
    max_weights: float = 0.5,
    *,
    epochs: int | None = None,
    compare: bool = False,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    batch_size: int = distilling.BATCH_SIZE,
    learning_rate: float = distilling.LEARNING_RATE,
    augment: str | None = None,
    seed: int = 0,
    task: str | None = None,
    image_size: int | Pair | None = None,
    input_max: float | None = None,
    device: str = "auto",
    verbose: bool = True,
    _command: Command | None = None,
    **reading: object,
) -> Run:
    """Make a trained model smaller, as `keras-lipconv compress` does. `model` is left as it is.

    Its convolutions and dense layers are factored and fitted to their old outputs, and the result
    is distilled from the original. Each layer takes the form that fits it best, which is seldom
    PSD: most become two plain layers, such as 3x1 then 1x3.

    Args:
        model: Any trained Keras model, or the path of one. It needs no Lipschitz bound.
        data: Inputs like those that it was trained on. Labels serve only to report accuracy. Give
            `x`, `(x, y)` or a data set as for `fit`; `(train, test)` or a dict by split of those; a
            folder of images or an `.npy` file; or whatever `train` takes. Without a test split,
            a fifth is held out as one.
        max_weights: A count, or below 1 a share of `model.count_params()`. That takes in every
            weight, also biases, normalisations and layers that cannot be factored.
        epochs: Of distilling, or 0 for none. The default gives about 2,000 steps, in 2 to 30.
        compare: Also make a PSD, a low-rank, a separable and a narrower model, with the same
            budget and epochs, and say which won. The run's model is the usual one all the same.
        out: The run folder. The same call resumes an unfinished run there. `None` writes nothing.
        overwrite: Whether to replace an earlier run in `out`, once the new one is complete.
        batch_size: Samples per step.
        learning_rate: The share of its own size by which a step moves a layer's weights, at the
            peak. It shrinks in proportion if the fit leaves an output error under 10%.
        augment: As in `train`. The default is `"shift"` for images. The original sees each view.
        seed: Of the samples that are fitted, and of the batches.
        task: As in `train`, for labelled files that leave it in doubt.
        image_size: As in `train`, for labelled files and a model that leaves the size open.
        input_max: The value that the model takes for white, as in `train`.
        device: `"auto"`, `"cpu"` or `"gpu"`.
        verbose: Whether to show the data and the progress.
        **reading: The fields of `data.Reading`, such as `label_column` and `pixel_max`.

    Returns:
        The run. Its `model` is a flat inference model, as from `to_inference_model`, with the
        original's inputs and outputs.

    Raises:
        ValueError: The budget cannot be met. This is found before the data are read, and the
            message gives the smallest that can.

    Example:
        >>> import numpy as np
        >>> model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(32)])
        >>> x = np.random.default_rng(0).random((100, 32))
        >>> run = compress(model, x, max_weights=0.5, epochs=0, verbose=False)
        >>> model.count_params(), run.model.count_params()
        (1056, 480)
    """
    given = {"image_size": image_size, **take(reading)}
    if reading:
        raise ValueError(f"There is no option `{next(iter(reading))}`.")
    arguments.optional_integer("epochs", epochs, low=0)
    config = TrainConfig(
        None, batch_size=batch_size, learning_rate=learning_rate, augment=augment, seed=seed
    )
    runtime = _command.runtime if _command else start_runtime(device, "none", None)
    destination = Destination(out, overwrite, _command)
    folder = destination.given
    if folder and not overwrite:
        folder.refuse_if_finished()
    if folder and is_path(model):
        folder.refuse_to_lose(stored.locate(model))

    model = inputs.model_of(model)
    frozen = freeze(model)
    limit = _limit(max_weights, model, frozen)
    samples = compress_data.read(data, frozen, input_max, given, task)
    progress.say(compress_data.describe(samples), verbose)
    schedule = Schedule.for_data(samples.data, config, epochs)
    settings = _settings(frozen, samples, schedule) | {"max_weights": limit, "compare": compare}
    compress_data.record_in(frozen, samples.data)
    if _command and not folder:
        name = f"{inputs.data_name(data)}-{inputs.data_name(model.name)}-compressed"
        folder = RunFolder.under(_command.runs, name, settings)

    ways: dict[str, Way] = {COMPRESSED: _BEST, **(_RIVALS if compare else {})}
    job = Compressing(model, frozen, samples, limit, schedule, runtime, verbose)
    where = f", in {folder.path}" if folder else ""
    progress.say(f"Compressing {model.name} to at most {limit:,} weights{where}.", verbose)
    if folder is None:
        return job.run(ways, None)
    with folder.lock():
        place = folder.place_for(settings, overwrite)
        place.start(settings, destination.about, overwrite)
        run = job.run(ways, place)
        shown = {name: value for name, value in settings.items() if name not in descriptions.KEYS}
        # Its own section draws the history, which has no accuracy.
        dataclasses.replace(run, history=()).write(f"{model.name}, compressed", settings=shown)
        folder.take_replacement()
    return dataclasses.replace(run, folder=folder.path)


def _limit(max_weights: float, model: keras.Model, frozen: keras.Model) -> int:
    """Return the budget as a count, if it can be met."""
    total = model.count_params()
    limit = math.floor(budget.limit_of("max_weights", max_weights, total))
    fewest = _BEST.fewest_weights(frozen)
    if fewest > limit:
        share = math.ceil(1000 * fewest / total) / 1000
        raise ValueError(
            f"`max_weights` asks for {limit:,} of the model's {total:,} weights. The smallest "
            f"budget that can be met is {fewest:,}, a share of {share:g}. Only `Dense` and "
            "ungrouped `Conv1D`, `Conv2D` and `Conv3D` layers can shrink."
        )
    return limit


def _settings(frozen: keras.Model, samples: ModelInputs, schedule: Schedule) -> Config:
    """Return what must stay the same for the run to resume, but for the budget."""
    digest = hashlib.sha256()
    for array in frozen.get_weights():
        digest.update(array.tobytes())
    return {
        **data_settings(samples.data),
        "input_max": samples.scale,
        "architecture": descriptions.of_layers(frozen),
        "start": digest.hexdigest()[:16],
        **dataclasses.asdict(schedule),
    }
