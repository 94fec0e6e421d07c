"""The compiled model that a configuration and its recipe describe."""

import dataclasses
import inspect
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_lipconv import graph, optimizers, tasks
from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import channel_statistics, steps_per_epoch
from keras_lipconv.data.images import photos
from keras_lipconv.graph.inference import freeze
from keras_lipconv.models import catalogue, pixels
from keras_lipconv.models.recipes import BATCH_SIZE, RECIPES
from keras_lipconv.models.recipes import Recipe as Recipe
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

CPU_WIDTH = catalogue.CATALOGUE["lipconvnet"].defaults["width"]
SCHEDULE = "recipe_schedule"
FEW_PHOTOS = {"epochs": 30, "batch_size": 32}


def with_recipe(config: TrainConfig, can_flip: bool = True) -> TrainConfig:
    """Fill in what `config` leaves to the recipe."""
    name = config.recipe or config.family.recipe
    recipe = RECIPES[name]
    own_offset = config.offset is not None or config.loss not in (None, recipe.loss)
    return dataclasses.replace(
        config,
        width=config.width or config.family.defaults.get("width"),
        recipe=name,
        loss=config.loss or recipe.loss,
        offset=config.offset if own_offset else recipe.offset,
        learning_rate=config.learning_rate or recipe.learning_rate,
        augment=config.augment or (recipe.augment if can_flip else "none"),
    )


def resolve(config: TrainConfig, data: ImageData) -> TrainConfig:
    """Fill in what `config` leaves to the recipe and the data."""
    config = with_recipe(config, data.can_flip)
    family = config.family
    takes = {"image": True, "row": family.rows}.get(data.noun, family.signals)
    if not takes and family is not catalogue.OWN:
        kind = "rows" if family.rows else "signals" if family.signals else "images"
        raise ValueError(
            f"{config.model} takes {kind}. For {data.noun}s, give --model "
            f"{catalogue.DEFAULTS[data.noun]}."
        )
    if data.are_signals and config.augment != "none":
        raise arguments.invalid("augment", f"'none' for {data.noun}s", config.augment)
    if photos.are_photos(data) and "pooling" in config.family.options:
        options = {"pooling": "grid", **(config.options or {})}
        config = dataclasses.replace(config, options=options)
    if photos.are_few(data):
        own: Any = {name: getattr(config, name) or value for name, value in FEW_PHOTOS.items()}
        config = dataclasses.replace(config, **own)
    batch_size = _batch_size(config, len(data.train))
    # At least 10 epochs, and on a small set enough of them for about 1,000 steps.
    epochs = min(max(math.ceil(1000 / steps_per_epoch(data.train, batch_size)), 10), 100)
    return dataclasses.replace(config, epochs=config.epochs or epochs, batch_size=batch_size)


def _batch_size(config: TrainConfig, samples: int) -> int:
    # A recipe's large batch shrinks on a small set, to leave about 40 steps in an epoch.
    usual = min(RECIPES[str(config.recipe)].batch_size, max(samples // 5120, 1) * BATCH_SIZE)
    return min(config.batch_size or usual, samples)


@dataclasses.dataclass(frozen=True)
class Task:
    """What a model needs to know of its data."""

    input_shape: Shape
    class_names: Sequence[str]
    fingerprint: str | None = None
    mean: Any = 0.5
    std: Any = 0.25
    pixel_max: float | None = None
    seen: Sequence[str] = ()
    columns: Sequence[str] = ()
    samples: dict[str, str] | None = None

    @classmethod
    def of(cls, data: ImageData, config: TrainConfig) -> "Task":
        """Describe a data set, with its channels' statistics if the model normalises by them."""
        is_needed = data.are_signals or not config.family.lipschitz
        statistics = channel_statistics(data.train) if is_needed else ()
        task = cls(data.image_shape, data.class_names, data.fingerprint, *statistics)
        white = None if data.pixel_max in (1, 255) else data.pixel_max
        history = data._history.extended(data.keys)
        task = dataclasses.replace(task, seen=history.as_seen(), samples=history.as_samples())
        return dataclasses.replace(task, pixel_max=white, columns=data.columns)

    def label(self, network: keras.Model) -> keras.Model:
        """Return a network with what it was trained on at its end."""
        about: Any = {"fingerprint": self.fingerprint, "pixel_max": self.pixel_max}
        return pixels.labelled(
            network,
            self.class_names,
            seen=self.seen,
            samples=self.samples,
            columns=self.columns,
            **about,
        )


def build_model(
    config: TrainConfig, task: Task, steps: int, xla: bool | str = "auto"
) -> keras.Model:
    """Return a configuration's model with its class names, compiled for this many steps."""
    config = with_recipe(config)
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(config.precision)
    try:
        network = _network(config, task)
    finally:
        keras.config.set_dtype_policy(previous)
    model = task.label(pixels.on_pixels(network, task.input_shape))
    compile_model(model, config, steps, xla)
    return model


def compile_model(model: keras.Model, config: TrainConfig, steps: int, xla: bool | str) -> None:
    """Give a model a fresh, built optimiser and the loss of a configuration with a recipe."""
    optimizer = make_optimizer(config, steps)
    if any(layer.compute_dtype == "float16" for layer in graph.all_layers(model)):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    radius = config.offset
    if radius and pixels.takes_signals(model) and model.layers[1].name == "normalize":
        radius *= float(np.max(model.layers[1].scale))  # It is given in the signal's units.
    temperature = RECIPES[str(config.recipe)].temperature
    frozen = freeze(model) if config.family is catalogue.OWN else None
    task = tasks.find()
    loss = task.loss(str(config.loss), radius, temperature, frozen)
    optimizer.build(model.trainable_variables)
    model.compile(optimizer, loss, metrics=task.metrics(frozen), jit_compile=xla)


def compile_with_recipe(
    model: keras.Model,
    recipe: str = "certified",
    *,
    epochs: int,
    samples: int,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    train_radius: float | None = None,
) -> Recipe:
    """Compile a classifier as `train` would, for your own call of `fit`.

    Args:
        model: A built model that returns logits or probabilities.
        recipe: A key of `models.RECIPES`.
        epochs: How long `fit` will run, which the schedule needs.
        samples: The number of training samples.
        batch_size: That of `fit`. By default the recipe's, or less on a small set.
        learning_rate: The schedule's peak, in place of the recipe's.
        train_radius: The radius whose margin the loss asks for, in place of the recipe's.

    Returns:
        The recipe as used. Pass its `batch_size` to `fit`, and its `augment` to
        `layers.Augmentation`.

    Raises:
        ValueError: The recipe is unknown, or a number is out of range.

    Example:
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        >>> used = compile_with_recipe(model, "certified_muon", epochs=10, samples=50_000)
        >>> used.batch_size, used.augment, type(model.optimizer).__name__
        (1024, 'shift_flip', 'StackedMuon')
    """
    given: Any = {"learning_rate": learning_rate, "offset": train_radius, "batch_size": batch_size}
    config = with_recipe(TrainConfig(catalogue.OWN.name, recipe=recipe, epochs=epochs, **given))
    size = _batch_size(config, arguments.integer("samples", samples))
    compile_model(model, config, epochs * math.ceil(samples / size), "auto")
    used: Any = {"learning_rate": config.learning_rate, "offset": config.offset}
    return dataclasses.replace(RECIPES[recipe], batch_size=size, **used)


def make_optimizer(config: TrainConfig, steps: int) -> keras.Optimizer:
    """Return a configuration's optimiser, with its schedule laid over `steps` steps."""
    chosen = RECIPES[str(config.recipe)]
    rate: Any = config.learning_rate
    # With no normalisation after a layer that starts at norm 9, plain SGD diverges.
    clip = 1.0 if config.variant == "linear_psd" else None
    if chosen.schedule != "constant":
        warmup = math.ceil(steps * (0.3 if chosen.schedule == "one_cycle" else 0.05))
        # It ends at 1% of the peak, not 0, so that a further `fit` still learns.
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 25,
            max(steps - warmup, 1),
            alpha=0.01,
            warmup_target=rate,
            warmup_steps=warmup,
            name=SCHEDULE,
        )
    if chosen.optimizer == "sgd":
        return keras.optimizers.SGD(rate, momentum=0.9, global_clipnorm=clip)
    if chosen.optimizer == "muon":
        dtype = "bfloat16" if config.precision == "mixed_bfloat16" else "float32"
        # Per step at the peak rate, a matrix shrinks by 0.3 / sqrt(steps).
        decay = 0.3 / (math.sqrt(max(steps, 1)) * (config.learning_rate or chosen.learning_rate))
        return optimizers.StackedMuon(
            rate, matrix_decay=decay, direction_dtype=dtype, global_clipnorm=clip
        )
    return keras.optimizers.Adam(rate, global_clipnorm=clip)


def _network(config: TrainConfig, task: Task) -> keras.Model:
    family, depth = catalogue.find(config.model)
    options = {**family.defaults, **config.model_options}
    if not family.lipschitz or len(task.input_shape) != 3:
        offered = {"mean": task.mean, "std": task.std, "l2": RECIPES[str(config.recipe)].l2}
        takes = inspect.signature(family.builder).parameters
        any_name = any(each.kind is each.VAR_KEYWORD for each in takes.values())
        options = {name: v for name, v in offered.items() if any_name or name in takes} | options
    depths = [depth] if family.depths else []
    classes = len(task.class_names)
    return family.builder(*depths, input_shape=task.input_shape, classes=classes, **options)
