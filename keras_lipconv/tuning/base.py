"""How a trial of a zoo model trains and is scored."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import keras_tuner

from keras_lipconv.callbacks import Certify
from keras_lipconv.data import Split
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.models.options import OptionValue
from keras_lipconv.training import recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.fitting import StopOnDivergence
from keras_lipconv.utils.aliases import Config, Nested, Shape

# What to give a tuner as its `objective`. The `Certify` callback logs both figures.
CERTIFIED_ACCURACY = keras_tuner.Objective("val_certified_accuracy", "max")
ACCURACY = keras_tuner.Objective("val_accuracy", "max")
# KerasTuner's name for what it minimises when it is given no objective.
_DEFAULT_OBJECTIVE = "default_objective"


class ZooHyperModel(keras_tuner.HyperModel):
    """Builds the model of a `TrainConfig`, which a subclass makes from the hyperparameters.

    `tuner.search` takes the arguments of `Model.fit`, and needs `validation_data` or
    `validation_split`. The data may also be splits from `keras_lipconv.data`.

    Attributes:
        objective: Pass this to the tuner. A tuner without one minimises 1 minus the same figure.
    """

    objective: keras_tuner.Objective
    # Whether the last model that was built has its user's optimiser, and not a recipe's.
    keeps_compile = False

    def __init__(
        self,
        input_shape: Shape = (32, 32, 3),
        classes: int = 10,
        *,
        task: recipes.Task | None = None,
        epsilon: float = 36 / 255,
        max_epochs: int | None = None,
        seed: int | None = None,
        xla: bool | str = "auto",
        **fixed: OptionValue,
    ):
        super().__init__()
        self.task = task or recipes.Task(input_shape, [str(index) for index in range(classes)])
        self.epsilon = epsilon
        self.max_epochs = max_epochs
        self.seed = seed
        self.xla = xla
        self._fixed: Config = fixed

    def _searched(self, hp: keras_tuner.HyperParameters) -> Config:
        raise NotImplementedError

    def config(self, hp: keras_tuner.HyperParameters) -> TrainConfig:
        """Return the training configuration that these hyperparameters stand for."""
        values = self._fixed | self._searched(hp)
        return recipes.with_recipe(TrainConfig.of(**values))

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        if self.seed is not None:
            keras.utils.set_random_seed(self.seed)
        # `fit` lays out the schedule, since only it knows the data.
        return recipes.build_model(self.config(hp), self.task, steps=1, xla=self.xla)

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: Nested,
        y: Nested = None,
        **options: Any,
    ) -> keras.callbacks.History | dict[str, float]:
        config = self.config(hp)
        callbacks = options.pop("callbacks", [])
        options.update(x=x, y=y)
        validation = _take_validation_data(options)
        epochs = range(options.get("initial_epoch", 0), options.get("epochs", 1))
        self._arrange_batches(options, config, epochs)
        steps = _steps_per_epoch(options)

        # A trial that Hyperband promotes goes on along the same schedule, with its momentum.
        if not self.keeps_compile:
            before = model.optimizer
            last_epoch = self._last_epoch(hp, callbacks) or epochs.stop
            recipes.compile_model(model, config, last_epoch * steps, self.xla)
            model.optimizer.set_weights([variable.numpy() for variable in before.variables])
            model.optimizer.iterations.assign(epochs.start * steps)

        certify = Certify(*validation, epsilon=self.epsilon, task="classification")
        own = [StopOnDivergence(), certify]
        if not _tuner_lacks_objective(callbacks):
            return model.fit(**options, callbacks=[*own, *callbacks])
        own.append(keras.callbacks.LambdaCallback(on_epoch_end=self._log_default_objective))
        logs = model.fit(**options, callbacks=[*own, *callbacks]).history
        scores = logs[self.objective.name]
        best_epoch = scores.index(max(scores))
        return {name: values[best_epoch] for name, values in logs.items()}

    def _arrange_batches(self, options: Config, config: TrainConfig, epochs: range) -> None:
        """Give `fit`'s options the recipe's batch size, and batches in place of a split."""
        x = options["x"]
        usual_size = config.batch_size or recipes.BATCH_SIZE
        if isinstance(x, Split):
            size = options.pop("batch_size", None) or usual_size
            batches = TrainingBatches(x, min(size, len(x)), self.seed or 0, str(config.augment))
            options.update(batches.fit_arguments(epochs))
        elif hasattr(x, "shape"):
            options.setdefault("batch_size", usual_size)

    def _log_default_objective(self, epoch: int, logs: dict[str, float]) -> None:
        logs[_DEFAULT_OBJECTIVE] = 1 - logs[self.objective.name]

    def _last_epoch(
        self, hp: keras_tuner.HyperParameters, callbacks: Sequence[keras.callbacks.Callback]
    ) -> int | None:
        """Return the epoch at which Hyperband's last round ends, or `None` for other tuners."""
        if "tuner/epochs" not in hp.values:
            return None
        if self.max_epochs:
            return self.max_epochs
        for callback in callbacks:
            if hasattr(callback, "tuner") and getattr(callback.tuner.oracle, "max_epochs", None):
                return int(callback.tuner.oracle.max_epochs)
        raise keras_tuner.errors.FatalValueError(
            "A Hyperband worker cannot see `max_epochs`. Pass it to the hypermodel too."
        )


def _tuner_lacks_objective(callbacks: Sequence[keras.callbacks.Callback]) -> bool:
    """A tuner shows its objective only in the callback that saves a trial's best epoch."""
    objectives = [getattr(callback, "objective", None) for callback in callbacks]
    return any(getattr(objective, "name", None) == _DEFAULT_OBJECTIVE for objective in objectives)


def _take_validation_data(options: Config) -> tuple[Nested, ...]:
    """Take the validation data out of `fit`'s options, and return them as (x, y) or (data,)."""
    validation = options.pop("validation_data", None)
    fraction = options.pop("validation_split", 0)
    if isinstance(validation, tuple | list):
        return tuple(validation[:2])
    if validation is not None:
        return (validation,)
    x = options["x"]
    y = options["y"]
    if not 0 < fraction < 1 or y is None:
        raise keras_tuner.errors.FatalValueError(
            "Trials are scored on validation data. Pass `validation_data` to `search`, or with "
            "arrays a `validation_split`."
        )
    cut = int(len(x) * (1 - fraction))
    options.update(x=x[:cut], y=y[:cut])
    if options.get("sample_weight") is not None:
        options["sample_weight"] = options["sample_weight"][:cut]
    return x[cut:], y[cut:]


def _steps_per_epoch(options: Config) -> int:
    if options.get("steps_per_epoch"):
        return int(options["steps_per_epoch"])
    try:
        return math.ceil(len(options["x"]) / (options.get("batch_size") or 1))
    except TypeError:
        raise keras_tuner.errors.FatalValueError(
            "The learning-rate schedule needs the length of the data. Pass `steps_per_epoch`."
        ) from None
