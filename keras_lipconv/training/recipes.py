"""The optimiser and the loss that a recipe stands for."""

import dataclasses
import math

import keras
import numpy as np

from keras_lipconv import graph, optimizers, tasks
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.graph.inference import freeze
from keras_lipconv.models import pixels
from keras_lipconv.models.recipes import BATCH_SIZE, RECIPES, Recipe
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import ONE_DEVICE
from keras_lipconv.utils import arguments

# The name of every recipe's schedule, by which a stored model shows that it has one.
SCHEDULE = "recipe_schedule"
_OWN_MODELS_RECIPE = "certified"
_FEWEST_STEPS_AN_EPOCH = 40


def name_for(config: TrainConfig) -> str:
    """Return the name of the recipe that was asked for, or else of the model's."""
    if config.recipe:
        return config.recipe
    if config.family:
        return config.family.recipe
    return _OWN_MODELS_RECIPE


def recipe_for(config: TrainConfig, task: tasks.Task) -> Recipe:
    """Return that recipe for a task, with what the configuration sets in place of its values."""
    recipe = task.adapted(RECIPES[name_for(config)])
    loss = arguments.choice("loss", config.loss or recipe.loss, task.losses)
    radius = config.train_radius
    if radius is None and loss == recipe.loss:  # A recipe's radius goes only with its own loss.
        radius = recipe.offset
    return dataclasses.replace(
        recipe,
        loss=loss,
        offset=radius,
        learning_rate=config.learning_rate or recipe.learning_rate,
    )


def batch_size_for(config: TrainConfig, recipe: Recipe, samples: int) -> int:
    """Return the batch size that was asked for, or the recipe's, which shrinks on a small set."""
    multiple = max(samples // (_FEWEST_STEPS_AN_EPOCH * BATCH_SIZE), 1)
    usual = min(recipe.batch_size, multiple * BATCH_SIZE)
    return min(config.batch_size or usual, samples)


def make_optimizer(
    model: keras.Model, config: TrainConfig, recipe: Recipe, steps: int
) -> keras.Optimizer:
    """Return a recipe's optimiser for a model, with its schedule laid over `steps` steps."""
    rate = _schedule(recipe, steps)
    # With no normalisation after a layer that starts at norm 9, plain SGD diverges.
    clip = 1.0 if config.variant == "linear_psd" else None
    if recipe.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(rate, momentum=0.9, global_clipnorm=clip)
    elif recipe.optimizer == "muon":
        dtype = "bfloat16" if config.precision == "mixed_bfloat16" else "float32"
        # Per step at the peak rate, a matrix shrinks by 0.3 / sqrt(steps).
        decay = 0.3 / (math.sqrt(max(steps, 1)) * recipe.learning_rate)
        optimizer = optimizers.StackedMuon(
            rate, matrix_decay=decay, direction_dtype=dtype, global_clipnorm=clip
        )
    else:
        optimizer = keras.optimizers.Adam(rate, global_clipnorm=clip)
    if any(layer.compute_dtype == "float16" for layer in graph.all_layers(model)):
        return keras.optimizers.LossScaleOptimizer(optimizer)
    return optimizer


def _schedule(
    recipe: Recipe, steps: int
) -> float | keras.optimizers.schedules.LearningRateSchedule:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warmup_share = 0.3 if recipe.schedule == "one_cycle" else 0.05
    return cosine(recipe.learning_rate, steps, warmup_share)


def cosine(
    peak: float, steps: int, warmup_share: float = 0.05
) -> keras.optimizers.schedules.LearningRateSchedule:
    """Return a learning rate that rises to its peak, and then falls along a cosine."""
    warmup = math.ceil(steps * warmup_share)
    # It ends at 1% of the peak, not 0, so that a further `fit` still learns.
    return keras.optimizers.schedules.CosineDecay(
        peak / 25,
        max(steps - warmup, 1),
        alpha=0.01,
        warmup_target=peak,
        warmup_steps=warmup,
        name=SCHEDULE,
    )


def make_loss(
    model: keras.Model,
    task: tasks.Task,
    recipe: Recipe,
    frozen: keras.Model | None,
    targets: TargetFacts | None = None,
) -> keras.Loss:
    """Return a recipe's loss for a model. `frozen` and `targets` are as in `Task.loss`."""
    radius = recipe.offset
    if radius and pixels.takes_signals(model) and model.layers[1].name == "normalize":
        radius *= float(np.max(model.layers[1].scale))  # It is given in the signal's units.
    return task.loss(recipe.loss, radius, recipe.temperature, frozen, targets)


def compile_with_recipe(
    model: keras.Model,
    recipe: str = "certified",
    *,
    epochs: int,
    samples: int,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    train_radius: float | None = None,
    task: str = "classification",
) -> Recipe:
    """Compile a model as `train` would, for your own call of `fit`.

    Args:
        model: A built model that returns logits or probabilities, or for regression any numbers.
        recipe: A key of `models.RECIPES`.
        epochs: How long `fit` will run, which the schedule needs.
        samples: The number of training samples.
        batch_size: That of `fit`. By default the recipe's, or less on a small set.
        learning_rate: The schedule's peak, in place of the recipe's.
        train_radius: The radius whose margin the loss asks for, in place of the recipe's.
        task: It chooses the loss and the metrics: `"classification"`, `"multilabel"`,
            `"segmentation"` or `"regression"`.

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
    config = TrainConfig(
        model=None,
        recipe=recipe,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        train_radius=train_radius,
    )
    job = tasks.find(task)
    used = recipe_for(config, job)
    size = batch_size_for(config, used, arguments.integer("samples", samples))
    optimizer = make_optimizer(model, config, used, epochs * math.ceil(samples / size))
    optimizer.build(model.trainable_variables)
    frozen = freeze(model)
    loss = make_loss(model, job, used, frozen)
    model.compile(optimizer, loss, metrics=job.metrics(frozen), jit_compile=ONE_DEVICE.xla)
    return dataclasses.replace(used, batch_size=size)
