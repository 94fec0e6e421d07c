"""Reading the arguments of `Model.fit` that a user gives to one of KerasTuner's own tuners."""

import math
from collections.abc import Sequence

import keras
import keras_tuner

from keras_lipconv.utils.aliases import Config, Nested

# KerasTuner's name for what it minimises when it is given no objective.
DEFAULT_OBJECTIVE = "default_objective"


def tuner_lacks_objective(callbacks: Sequence[keras.callbacks.Callback]) -> bool:
    """A tuner shows its objective only in the callback that saves a trial's best epoch."""
    objectives = [getattr(callback, "objective", None) for callback in callbacks]
    return any(getattr(objective, "name", None) == DEFAULT_OBJECTIVE for objective in objectives)


def hyperbands_last_epoch(callbacks: Sequence[keras.callbacks.Callback]) -> int:
    """Return the epoch at which Hyperband's last round ends."""
    for callback in callbacks:
        if hasattr(callback, "tuner") and getattr(callback.tuner.oracle, "max_epochs", None):
            return int(callback.tuner.oracle.max_epochs)
    raise keras_tuner.errors.FatalValueError(
        "A Hyperband worker cannot see `max_epochs`. Pass it to the hypermodel too."
    )


def take_validation_data(options: Config) -> tuple[Nested, ...]:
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


def steps_per_epoch(options: Config) -> int:
    """Return how many batches an epoch has."""
    if options.get("steps_per_epoch"):
        return int(options["steps_per_epoch"])
    try:
        return math.ceil(len(options["x"]) / (options.get("batch_size") or 1))
    except TypeError:
        raise keras_tuner.errors.FatalValueError(
            "The learning-rate schedule needs the length of the data. Pass `steps_per_epoch`."
        ) from None
