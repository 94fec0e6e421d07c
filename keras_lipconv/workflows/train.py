"""From a model and data to a trained, certified model and its run folder."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import keras

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.data.loading import is_path
from keras_lipconv.data.reading import take
from keras_lipconv.models import catalogue, pixels, stored, with_new_head
from keras_lipconv.tasks import class_data
from keras_lipconv.training import fitting, recipes, trainer
from keras_lipconv.training.config import TrainConfig, configure
from keras_lipconv.training.distribution import Runtime, start_runtime
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import progress
from keras_lipconv.workflows import inputs
from keras_lipconv.workflows.run import Run


def train(
    model: Any,
    data: Any,
    *,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    validation: float | None = None,
    epsilons: Any = None,
    new_head: bool = False,
    freeze_body: bool = False,
    image_size: Any = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    device: str = "auto",
    strategy: str = "auto",
    xla: bool | None = None,
    verbose: bool = True,
    _command: inputs.Command | None = None,
    **options: Any,
) -> Run:
    """Train a classifier and certify it, as `keras-lipconv train` does.

    Args:
        model: A name in the catalogue, a `keras.Model`, or the path of a stored one to start from.
            Your own model is trained in place. If it is compiled it keeps its optimiser and loss,
            unless you set `recipe`, `loss`, `learning_rate` or `train_radius`. `None` takes the
            default for the kind of data.
        data: Whatever `data.load` takes or returns: `(x, y)`, `(train, test)`, a
            `tf.data.Dataset`, a path. Without a test split, about a fifth is held out as one.
        out: The run folder. The same call resumes an unfinished run there. `None` writes nothing.
        overwrite: Whether to replace an earlier run in `out`, once the new one is complete.
        validation: Share of the training images to hold out, and certify after each epoch. The
            default is a tenth of a small set of photographs, and else none.
        epsilons: The radii to report, for pixels in [0, 1]. The default is 36, 72 and 108 over 255.
            For rows and signals they are in the data's own units, and the default fits those.
        new_head: Train a copy of `model` with a fresh last layer. A model that `train` made gets
            one anyway if the data have other classes.
        freeze_body: Train only that new layer.
        image_size: As in `data.load`, but a small set of photographs gets a longer side of 64.
        pixel_max: As in `data.load`.
        input_max: The value that your own model takes for white. By default it gets arrays as they
            are, and files in [0, 1], or in 0-255 if it starts by scaling those down.
        device: `"auto"`, `"cpu"` or `"gpu"`.
        strategy: `"auto"`, `"none"`, `"mirrored"` or `"multi_worker"`.
        xla: Whether to compile the training step. By default, on one GPU only.
        verbose: Whether to show the data and the progress.
        **options: `epochs`, `batch_size`, `recipe`, `loss`, `learning_rate`, `train_radius`,
            `augment`, `seed`, `mixed_precision`, and the family's own, such as `width` and `k`.
            Also the fields of `data.Reading`, such as `label_column`.

    Returns:
        The run. Its `model` takes pixels in [0, 1] and carries the class names. On a worker that is
        not the chief, `None`.

    Raises:
        NoBoundError: Your model cannot be certified. This is found before training.

    Example:
        >>> run = train("mlp-3", "digits", width=4, epochs=1, verbose=False)
        >>> run.model.output_shape, run.metrics["test"]["count"]
        ((None, 10), 359)
    """
    reading = take(options) | {"image_size": image_size, "pixel_max": pixel_max}
    config = configure(model, options)
    inputs.named_radii(epsilons)  # A mistake shows before the data load.
    is_own = config.family is catalogue.OWN
    if not is_own and (new_head or freeze_body or input_max):
        raise ValueError(
            "`new_head`, `freeze_body` and `input_max` need a model to start from: a stored one, "
            f"or your own. Received: model={config.model!r}"
        )
    built_outside = is_own and not is_path(model)  # Its variables belong to no strategy.
    if built_outside and strategy not in ("auto", "none"):
        raise ValueError("A `strategy` needs a model's name or file, to build it in its scope.")
    strategy = "none" if built_outside else strategy
    runtime = _command.runtime if _command else start_runtime(device, strategy, xla)
    if runtime.workers > 1 and out is None:
        raise ValueError("Several workers need an explicit --out.")
    folder = None if out is None else RunFolder(Path(out).expanduser())
    if folder and not overwrite:
        folder.refuse_if_finished()
    origin = stored.locate(model) if is_own and is_path(model) else None
    if origin and folder and origin.resolve().is_relative_to(folder.path.resolve()):
        raise ValueError(
            f"{origin} is in the run's own folder, and would be lost. Choose another --out."
        )
    with runtime.scope():
        start = inputs.model_of(model) if is_own else None
    label = start.name if start else config.model
    name = f"{inputs.data_name(data)}-{inputs.data_name(label) if start else label}"
    earlier = inputs.earlier_runs(name, out, _command)
    digest = hashlib.sha256(origin.read_bytes()).hexdigest()[:16] if origin else None

    def own_model(start: keras.Model, images: ImageData) -> OwnModel:
        white = class_data.white_of(start, data, images, input_max)
        info = pixels.data_info(start)
        if new_head or freeze_body or (info and info.class_names != images.class_names):
            keras.utils.set_random_seed(config.seed)
            with runtime.scope():
                start = with_new_head(start, images.class_names, freeze_body=freeze_body)
        elif origin:
            start.trainable = True
        return OwnModel.of(start, config, white, digest)

    for whole in inputs.data_to_try(data, start, earlier, config.family, **reading):
        images = inputs.with_validation(whole, validation)
        if model is None:
            label = catalogue.DEFAULTS[images.noun]
            config = configure(label, options)
            name = f"{inputs.data_name(data)}-{label}"
        own = own_model(start, images) if start else None
        settings = trainer.run_settings(config, images, own)
        if _command and out is None:
            folder = RunFolder.under(_command.runs, name, settings)
        if folder and folder.continues(settings, overwrite):
            break
    radii = inputs.named_radii(epsilons, tasks.find().default_epsilons(whole))
    inputs.announce(images, verbose)
    if model is None:
        inputs.suggest_model(images, verbose)
    if start and own:
        if own.model is not start:
            progress.say(f"Starting from {label} with a new head.", verbose)
        own.require_bound(recipes.Task.of(images, config))
    title, about = f"{label} on {inputs.data_name(data)}", inputs.about(images, _command)
    return run_training(
        config, images, own, folder, runtime, radii, title, verbose, overwrite, about
    )


def run_training(
    config: TrainConfig,
    data: ImageData,
    own: OwnModel | None,
    folder: RunFolder | None,
    runtime: Runtime,
    epsilons: dict[str, float],
    title: str,
    verbose: bool,
    overwrite: bool = False,
    about: dict[str, Any] | None = None,
) -> Any:
    """Train and certify, in a folder if there is one."""
    settings, resolved = trainer.run_settings(config, data, own), recipes.resolve(config, data)
    recipe = "as compiled" if own and own.as_compiled else f"recipe {resolved.recipe}"
    how = f"{resolved.epochs} epoch(s), {recipe}, augment {resolved.augment}"
    progress.say(f"Training {title}: {how}" + (f", in {folder.path}." if folder else "."), verbose)
    watched = verbose and progress.is_watched()
    level = 1 if watched else 2 * verbose
    with folder.lock() if folder and runtime.is_chief else contextlib.nullcontext():
        place = folder.place_for(settings, overwrite) if folder else None
        if place:
            about = {**(about or {}), "class_names": data.class_names}
            options: Any = {"overwrite": overwrite, "about": about, "verbose": level, "own": own}
            model = trainer.train(config, data, place, runtime=runtime, **options)
            if model is None:
                return None
            history: list[Any] = place.history()
        else:
            model, history = trainer.build(resolved, data, runtime, own), []
            record = keras.callbacks.LambdaCallback(
                on_epoch_end=lambda _, logs: history.append({k: float(v) for k, v in logs.items()})
            )
            fitting.fit(model, resolved, data, range(settings["epochs"]), [record], runtime, level)
        found = tasks.find().evaluate(model, data, epsilons, show_progress=watched)
        run = Run(model, found, place.path if place else None, history)
        run.write(title, settings=settings)
        if folder is None:
            return run
        folder.take_replacement()
        return dataclasses.replace(run, folder=folder.path)
