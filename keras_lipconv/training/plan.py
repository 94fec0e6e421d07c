"""A run's options, resolved once against its recipe and its data, and then frozen."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Mapping
from pathlib import Path

import keras

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.data.images import photos
from keras_lipconv.data.teaching.soft_batches import SoftBatches
from keras_lipconv.data.teaching.views import Pool
from keras_lipconv.models import catalogue
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.training import recipes
from keras_lipconv.training.blueprint import Blueprint
from keras_lipconv.training.config import RECIPE_FIELDS, TrainConfig
from keras_lipconv.training.data_facts import DataFacts
from keras_lipconv.training.distribution import ONE_DEVICE, Runtime
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.teaching import soft_targets
from keras_lipconv.training.teaching.course import Course, Taught
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

_FEW_PHOTOS_EPOCHS = 30
_FEW_PHOTOS_BATCH_SIZE = 32
# Each sample then has thousands of targets.
_MAPS_BATCH_SIZE = 8
# Unlabelled samples are often so many that fewer than 10 passes over them show this many.
_ENOUGH_SAMPLES = 500_000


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
        course: The teacher and the unlabelled samples, if there are any.
        taught: The teacher's labels, once `with_labels` has been called.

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
    course: Course | None = None
    taught: Taught | None = None

    @classmethod
    def of(
        cls,
        config: TrainConfig,
        data: ImageData,
        task: tasks.Task | None = None,
        own: OwnModel | None = None,
        facts: DataFacts | None = None,
        course: Course | None = None,
        replicas: int = 1,
    ) -> "Plan":
        """Decide what `config` leaves open, for this many devices.

        Plans on the same data may share their `facts`.
        """
        task = task or tasks.find(data.task)
        if config.family:
            _require_fitting_family(config.family, config, data, task)
        pool = _pool(data, course)
        asked_size = config.batch_size
        config = with_defaults_for(config, data, course)
        facts = facts or DataFacts.of(data, config.family, pool.unlabelled)
        blueprint = Blueprint.of(config, task, facts, own)
        if course or not data.train.is_plain:
            blueprint = dataclasses.replace(blueprint, soft=True)
        batch_size = recipes.batch_size_for(config, blueprint.recipe, len(pool))
        if batch_size != asked_size:
            batch_size = max(batch_size // replicas, 1) * replicas
        epochs = config.epochs or _usual_epochs(pool, batch_size)
        augment = _augment(config, blueprint.recipe, data)
        return cls(blueprint, data, epochs, batch_size, augment, course=course)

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
        """The number of batches in an epoch, which shows each sample once, labelled or not."""
        return math.ceil(len(_pool(self.data, self.course)) / self.batch_size)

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
        if self.course:
            settings.update(self.course.settings)
        return settings

    def with_labels(self, folder: Path, verbose: bool = False) -> "Plan":
        """Return it with its teacher's labels, which are kept in `folder` and made only once."""
        if self.course is None:
            return self
        taught = self.course.teach(self.data, self.augment, self.epochs, self.seed, folder, verbose)
        return dataclasses.replace(self, taught=taught)

    def batches(self, model: keras.Model, steps: int | None = None) -> TrainingBatches:
        """Return the batches for a model from `build`, with this many in an epoch or the usual."""
        how = (self.batch_size, self.seed, self.augment, steps or self.steps_per_epoch)
        if not self.blueprint.soft:
            return TrainingBatches(self.data.train, *how)
        assert self.taught or not self.course, "A teacher's labels come from `with_labels`."
        lessons = self.taught.lessons if self.taught else None
        pool = _pool(self.data, self.course)
        return SoftBatches(pool, lessons, soft_targets.takes_rows(model), *how)

    def validation(self) -> list[keras.callbacks.Callback]:
        """Return the callbacks that add the validation figures to each epoch's logs."""
        return self.task.validation(self.data, self.validation_epsilon)

    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        """Say in a few words how well an epoch went."""
        return self.task.epoch_figures(logs)

    def build(self, runtime: Runtime = ONE_DEVICE) -> keras.Model:
        """Return the compiled model, at its seeded start."""
        if self.batch_size % runtime.replicas:
            rule = f"a multiple of the {runtime.replicas} replicas"
            raise arguments.invalid("batch_size", rule, self.batch_size)
        runtime.check_precision(self.blueprint.config.precision)
        keras.utils.set_random_seed(self.seed)
        with runtime.scope():
            return self.blueprint.build(self.steps, runtime.xla, self.validation_epsilon)


def _pool(data: ImageData, course: Course | None) -> Pool:
    if course:
        return course.pool(data)
    return Pool(data.train, len(data.class_names))


def with_defaults_for(
    config: TrainConfig, data: ImageData, course: Course | None = None
) -> TrainConfig:
    """Fill in the family's width, and what suits masks and photographs."""
    defaults: Config = {}
    family = config.family
    if family:
        defaults["width"] = config.width or family.defaults.get("width")
    if family and "pooling" in family.options and photos.are_photos(data):
        defaults["pooling"] = config.model_options.get("pooling", "grid")
    if data.train.has_maps:
        defaults["batch_size"] = config.batch_size or _MAPS_BATCH_SIZE
    elif photos.are_few(data, len(_pool(data, course).unlabelled or ())):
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
    if family.maps != data.train.has_maps:
        gives = "each pixel" if family.maps else "each sample"
        raise ValueError(
            f"{config.model} gives outputs for {gives}, which these targets are not. Give "
            f'`model="{task.default_model(data)}"`.'
        )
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


def _usual_epochs(pool: Pool, batch_size: int) -> int:
    """Return enough epochs for about 1,000 steps, but from 10 to 100, or from 3 on a large pool."""
    steps = math.ceil(len(pool) / batch_size)
    fewest = 10
    if pool.unlabelled:
        shown = max(_ENOUGH_SAMPLES, 10 * len(pool.labelled))
        fewest = min(max(math.ceil(shown / len(pool)), 3), 10)
    return min(max(math.ceil(1000 / steps), fewest), 100)
