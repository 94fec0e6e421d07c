"""A run's options, resolved once against its recipe and its data, and then frozen."""

import dataclasses
import functools
import hashlib
import math

import keras

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import steps_per_epoch
from keras_lipconv.data.images import photos
from keras_lipconv.models import catalogue
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.training import recipes
from keras_lipconv.training.blueprint import Blueprint
from keras_lipconv.training.config import RECIPE_FIELDS, TrainConfig
from keras_lipconv.training.data_facts import DataFacts
from keras_lipconv.training.distribution import ONE_DEVICE, Runtime
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

_FEW_PHOTOS_EPOCHS = 30
_FEW_PHOTOS_BATCH_SIZE = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """All that decides the outcome of a run. Nothing in it is left open.

    Attributes:
        blueprint: The model, its optimiser and its loss.
        data: The splits.
        epochs: How long it trains, which is also the length of the schedule.
        batch_size: Samples per step, over all devices.
        augment: The kind of augmentation.
        validation_epsilon: The radius that is logged after each epoch, if not the task's default.

    Example:
        >>> from keras_lipconv.data import load
        >>> plan = Plan.of(TrainConfig("widelipnet-3", epochs=2), load("digits"))
        >>> plan.batch_size, plan.steps, plan.config.recipe
        (128, 24, 'certified_muon')
    """

    blueprint: Blueprint
    data: ImageData
    epochs: int
    batch_size: int
    augment: str
    validation_epsilon: float | None = None

    @classmethod
    def of(
        cls,
        config: TrainConfig,
        data: ImageData,
        task: tasks.Task | None = None,
        own: OwnModel | None = None,
        facts: DataFacts | None = None,
    ) -> "Plan":
        """Decide what `config` leaves open. Plans on the same data may share their `facts`."""
        task = task or tasks.find()
        if config.family:
            _require_fitting_family(config.family, config, data, task)
        config = with_defaults_for(config, data)
        blueprint = Blueprint.of(config, task, facts or DataFacts.of(data, config.family), own)
        batch_size = recipes.batch_size_for(config, blueprint.recipe, len(data.train))
        epochs = config.epochs or _usual_epochs(steps_per_epoch(data.train, batch_size))
        return cls(blueprint, data, epochs, batch_size, _augment(config, blueprint.recipe, data))

    @property
    def task(self) -> tasks.Task:
        """The job."""
        return self.blueprint.task

    @property
    def model_name(self) -> str:
        """The model's name in the catalogue, or the one that the user gave their own."""
        if self.blueprint.own:
            return str(self.blueprint.own.model.name)
        return str(self.blueprint.config.model)

    @property
    def seed(self) -> int:
        """The seed of the weights and of the batches."""
        return self.blueprint.config.seed

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch."""
        return steps_per_epoch(self.data.train, self.batch_size)

    @property
    def steps(self) -> int:
        """The number of batches in all."""
        return self.epochs * self.steps_per_epoch

    @functools.cached_property
    def config(self) -> TrainConfig:
        """The options that spell this plan out. With the user's own `compile`, it has no recipe."""
        given = self.blueprint.config
        recipe = self.blueprint.recipe
        config = dataclasses.replace(
            given,
            recipe=recipes.name_for(given),
            loss=recipe.loss,
            train_radius=recipe.offset,
            learning_rate=recipe.learning_rate,
            augment=self.augment,
            epochs=self.epochs,
            batch_size=self.batch_size,
        )
        if self.blueprint.as_compiled:
            return config.updated(dict.fromkeys(RECIPE_FIELDS))
        return config

    @functools.cached_property
    def settings(self) -> Config:
        """What must stay the same for the run to resume."""
        settings = {**data_settings(self.data), "task": self.task.name}
        settings.update(dataclasses.asdict(self.config))
        if self.blueprint.own:
            settings.update(self.blueprint.own.settings())
        return settings

    def build(self, runtime: Runtime = ONE_DEVICE) -> keras.Model:
        """Return the compiled model, at its seeded start."""
        if self.batch_size % runtime.replicas:
            rule = f"a multiple of the {runtime.replicas} replicas"
            raise arguments.invalid("batch_size", rule, self.batch_size)
        keras.utils.set_random_seed(self.seed)
        with runtime.scope():
            return self.blueprint.build(self.steps, runtime.xla)


def with_defaults_for(config: TrainConfig, data: ImageData) -> TrainConfig:
    """Fill in the family's width, and what suits photographs."""
    defaults: Config = {}
    family = config.family
    if family:
        defaults["width"] = config.width or family.defaults.get("width")
    if family and "pooling" in family.options and photos.are_photos(data):
        defaults["pooling"] = config.model_options.get("pooling", "grid")
    if photos.are_few(data):
        defaults["epochs"] = config.epochs or _FEW_PHOTOS_EPOCHS
        defaults["batch_size"] = config.batch_size or _FEW_PHOTOS_BATCH_SIZE
    return config.updated(defaults)


def data_settings(data: ImageData) -> Config:
    """Return what identifies a data set and its splits."""
    settings: Config = {"data": data.fingerprint}
    digest = hashlib.sha256()
    for name, split in data.splits.items():
        settings[f"{name}_images"] = len(split)
        digest.update(split.keys.astype("<i8").tobytes())
    settings["split"] = "drawn" if data._is_drawn else digest.hexdigest()[:16]
    return settings


def _require_fitting_family(
    family: catalogue.Family, config: TrainConfig, data: ImageData, task: tasks.Task
) -> None:
    if data.noun == "image":
        return
    fits = family.rows if data.noun == "row" else family.signals
    if not fits:
        raise ValueError(
            f"{config.model} takes {family.takes}. For {data.noun}s, give "
            f'`model="{task.default_model(data)}"`.'
        )


def _augment(config: TrainConfig, recipe: Recipe, data: ImageData) -> str:
    usual = recipe.augment if data.can_flip else "none"
    augment = config.augment or usual
    if data.are_signals and augment != "none":
        raise arguments.invalid("augment", f"'none' for {data.noun}s", augment)
    return augment


def _usual_epochs(steps_per_epoch: int) -> int:
    """Return enough epochs for about 1,000 steps, but from 10 to 100."""
    return min(max(math.ceil(1000 / steps_per_epoch), 10), 100)
