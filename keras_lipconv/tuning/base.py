"""How a trial of a zoo model trains and is scored."""

import math
from typing import Any

import keras
import keras_tuner

from keras_lipconv.callbacks import Certify
from keras_lipconv.data import Split
from keras_lipconv.data.batching import TrainingBatches
from keras_lipconv.training import recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.fitting import StopOnDivergence
from keras_lipconv.utils.aliases import Shape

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
        **fixed: Any,
    ):
        super().__init__()
        self.task = task or recipes.Task(input_shape, [str(index) for index in range(classes)])
        self.epsilon, self.max_epochs, self.seed, self.xla = epsilon, max_epochs, seed, xla
        self._fixed = fixed

    def _searched(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        raise NotImplementedError

    def config(self, hp: keras_tuner.HyperParameters) -> TrainConfig:
        """Return the training configuration that these hyperparameters stand for."""
        return recipes.with_recipe(TrainConfig.of(**{**self._fixed, **self._searched(hp)}))

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        if self.seed is not None:
            keras.utils.set_random_seed(self.seed)
        # `fit` lays out the schedule, since only it knows the data.
        return recipes.build_model(self.config(hp), self.task, steps=1, xla=self.xla)

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: Any,
        y: Any = None,
        **options: Any,
    ) -> Any:
        config, callbacks = self.config(hp), options.pop("callbacks", [])
        x, y, validation = _hold_out(x, y, options)
        epochs = range(options.get("initial_epoch", 0), options.get("epochs", 1))
        options.update(x=x, y=y)
        if isinstance(x, Split):
            size = min(
                options.pop("batch_size", None) or config.batch_size or recipes.BATCH_SIZE, len(x)
            )
            options.update(
                TrainingBatches(x, size, self.seed or 0, str(config.augment)).fit_arguments(epochs)
            )
        elif hasattr(x, "shape"):
            options.setdefault("batch_size", config.batch_size or recipes.BATCH_SIZE)
        steps = _steps_per_epoch(options)

        # A trial that Hyperband promotes goes on along the same schedule, with its momentum.
        if not self.keeps_compile:
            before = model.optimizer
            total = self._last_epoch(hp, callbacks) or epochs.stop
            recipes.compile_model(model, config, total * steps, self.xla)
            model.optimizer.set_weights([variable.numpy() for variable in before.variables])
            model.optimizer.iterations.assign(epochs.start * steps)

        name = self.objective.name
        score = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda _, logs: logs.update({_DEFAULT_OBJECTIVE: 1 - logs[name]})
        )
        by_default = any(
            getattr(getattr(c, "objective", None), "name", None) == _DEFAULT_OBJECTIVE
            for c in callbacks
        )
        own = [
            StopOnDivergence(),
            Certify(*validation, epsilon=self.epsilon, task="classification"),
            *([score] if by_default else []),
        ]
        history = model.fit(**options, callbacks=[*own, *callbacks])
        if not by_default:
            return history
        best = history.history[name].index(max(history.history[name]))
        return {key: values[best] for key, values in history.history.items()}

    def _last_epoch(self, hp: keras_tuner.HyperParameters, callbacks: list[Any]) -> int | None:
        """Return the epoch at which Hyperband's last round ends, or `None` for other tuners."""
        if "tuner/epochs" not in hp.values:
            return None
        oracles = [callback.tuner.oracle for callback in callbacks if hasattr(callback, "tuner")]
        epochs = self.max_epochs or next((getattr(o, "max_epochs", None) for o in oracles), None)
        if epochs is None:
            raise keras_tuner.errors.FatalValueError(
                "A Hyperband worker cannot see `max_epochs`. Pass it to the hypermodel too."
            )
        return int(epochs)


def _hold_out(x: Any, y: Any, options: dict[str, Any]) -> tuple[Any, Any, tuple[Any, ...]]:
    """Take the validation data out of `fit`'s options. Returns x, y and those data."""
    validation, fraction = options.pop("validation_data", None), options.pop("validation_split", 0)
    if validation is not None:
        return (
            x,
            y,
            tuple(validation[:2]) if isinstance(validation, tuple | list) else (validation,),
        )
    if not 0 < fraction < 1 or y is None:
        raise keras_tuner.errors.FatalValueError(
            "Trials are scored on validation data. Pass `validation_data` to `search`, or with "
            "arrays a `validation_split`."
        )
    cut = int(len(x) * (1 - fraction))
    return x[:cut], y[:cut], (x[cut:], y[cut:])


def _steps_per_epoch(options: dict[str, Any]) -> int:
    if options.get("steps_per_epoch"):
        return int(options["steps_per_epoch"])
    try:
        return math.ceil(len(options["x"]) / (options.get("batch_size") or 1))
    except TypeError:
        raise keras_tuner.errors.FatalValueError(
            "The learning-rate schedule needs the length of the data. Pass `steps_per_epoch`."
        ) from None
