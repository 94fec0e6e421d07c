"""The figures by which a trial can be scored: those that a task logs, or any Keras metric."""

import dataclasses
import re
from collections.abc import Callable
from typing import TypeAlias

import keras
import keras_tuner

from keras_lipconv.metrics.tracking import Tracked
from keras_lipconv.models import catalogue
from keras_lipconv.tasks import Task
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

CERTIFIED_ACCURACY = keras_tuner.Objective("val_certified_accuracy", "max")
ACCURACY = keras_tuner.Objective("val_accuracy", "max")
PREFIXES = {"certified": "val_certified_", "clean": "val_"}
LOSS = "loss"

# What a user gives as `objective`.
Given: TypeAlias = str | keras.Metric | Callable[[Tensor, Tensor], Tensor] | keras_tuner.Objective

# The words in a metric's name that show its direction.
_WORDS = {
    "max": (
        *("accuracy", "auc", "precision", "recall", "f1", "fbeta", "iou", "r2", "radius"),
        *("similarity", "correlation", "true", "sensitivity", "specificity"),
    ),
    "min": (
        *("loss", "error", "entropy", "crossentropy", "hinge", "huber", "poisson", "cosh"),
        *("divergence", "kldivergence", "false"),
    ),
}


def chosen(
    family: catalogue.Family | None, name: str | None = None, figure: str = "accuracy"
) -> keras_tuner.Objective:
    """Return the figure as named. By default it is certified, if the family is made for that."""
    if name is None:
        name = "clean" if family and not family.lipschitz else "certified"
    return keras_tuner.Objective(PREFIXES[name] + figure, "max")


@dataclasses.dataclass(frozen=True)
class Goal:
    """What a search scores its trials by.

    Attributes:
        objective: The figure's name in the logs, and its direction.
        setting: What identifies it in the search's settings.
        metric: What computes it, unless the task logs it anyway: a Keras metric, or `LOSS`.
    """

    objective: keras_tuner.Objective
    setting: object
    metric: keras.Metric | str | None = None

    @classmethod
    def of(
        cls,
        given: Given | None,
        direction: str | None,
        family: catalogue.Family | None,
        task: Task,
    ) -> "Goal":
        """Read the arguments `objective` and `direction` of `tune`."""
        if isinstance(given, keras_tuner.Objective):
            direction = direction or given.direction
            given = given.name
        if direction is not None:
            arguments.choice("direction", direction, _WORDS)
        if isinstance(given, str):
            given = given.removeprefix("val_")
            usual = {task.figure: "clean", f"certified_{task.figure}": "certified"}
            given = usual.get(given, given)

        if given is None or (isinstance(given, str) and given in PREFIXES):
            if direction == "min":
                raise arguments.invalid("direction", f"'max' for {task.figure_title}", direction)
            return cls(chosen(family, given, task.figure), given)
        if given == "lipschitz_bound":
            return cls._named("lipschitz_bound", direction or "min")
        if given == "mean_radius" and task.name == "classification":
            return cls._named("val_mean_radius", direction or "max")
        if given == LOSS:
            return cls._named("val_loss", direction or "min", LOSS)

        metric = _as_metric(given)
        name = re.sub(r"_\d+$", "", metric.name)  # Keras numbers the metrics that a process makes.
        if name == task.figure or name.startswith("certified_"):  # Those columns are taken.
            name = f"own_{name}"
        direction = direction or _direction_of(metric)
        setting = f"{direction} val_{name} {_options(metric)}".strip()
        return cls(keras_tuner.Objective(f"val_{name}", direction), setting, metric)

    @classmethod
    def _named(cls, name: str, direction: str, metric: str | None = None) -> "Goal":
        return cls(keras_tuner.Objective(name, direction), f"{direction} {name}", metric)


def merit(score: float, objective: keras_tuner.Objective) -> float:
    """Return a score with its sign such that more is better."""
    if objective.direction == "min":
        return -score
    return score


def _as_metric(given: object) -> keras.Metric:
    metric = given
    if isinstance(given, str):
        try:
            metric = keras.metrics.get(given)
        except (ValueError, TypeError):
            rule = "'certified', 'clean', 'loss', or a Keras metric that needs no arguments"
            raise arguments.invalid("objective", rule, given) from None
    if isinstance(metric, Tracked):
        rule = "'certified' or 'mean_radius', in place of a metric that needs a bound"
        raise arguments.invalid("objective", rule, given)
    if isinstance(metric, keras.Metric):
        return metric
    if isinstance(metric, type) or not callable(metric):
        raise arguments.invalid("objective", "a name, a Keras metric or a function", given)
    name = getattr(metric, "__name__", type(metric).__name__).strip("<>")
    return keras.metrics.MeanMetricWrapper(metric, name=name)


def _options(metric: keras.Metric) -> str:
    config = metric.get_config()
    options = {name: value for name, value in config.items() if name not in ("name", "dtype", "fn")}
    return " ".join(f"{name}={value}" for name, value in options.items())


def _direction_of(metric: keras.Metric) -> str:
    for name in (type(metric).__name__, metric.name):
        found = [way for way, words in _WORDS.items() if _has_any(name, words)]
        if len(found) == 1:
            return found[0]
    raise ValueError(
        f'Is more or less of {metric.name!r} better? Give `direction="max"` or `direction="min"`.'
    )


def _has_any(name: str, words: tuple[str, ...]) -> bool:
    """Whether a word of the name, in either of Python's styles, is one of these."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.replace("IoU", "Iou"))
    return any(word in words for word in spaced.lower().split("_"))
