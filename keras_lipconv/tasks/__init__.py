"""The jobs that a model can do. Each is a `Task`, and an entry in `TASKS`."""

import keras

from keras_lipconv.data.targets.jobs import CLASSIFICATION, question
from keras_lipconv.graph import has_graph
from keras_lipconv.models import pixels
from keras_lipconv.tasks.base import Task
from keras_lipconv.tasks.classification import ClassesOrLabels, Classification
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.multilabel import Multilabel
from keras_lipconv.tasks.regression import Regression
from keras_lipconv.tasks.segmentation import Segmentation
from keras_lipconv.utils import arguments

__all__ = ["TASKS", "Evaluation", "Task", "find", "named", "of_model"]

TASKS: dict[str, Task] = {
    "classification": Classification(),
    "multilabel": Multilabel(),
    "segmentation": Segmentation(),
    "regression": Regression(),
}


def find(name: str | None = None) -> Task:
    """Return the task of this name. Without a name, it is classification.

    Example:
        >>> find().name
        'classification'
    """
    if name is None:
        return TASKS["classification"]
    return TASKS[arguments.choice("task", name, TASKS)]


def named(name: str | None) -> Task | None:
    """Return the task that the user names, or `None` to leave it to the data."""
    return None if name is None else find(name)


def of_model(model: keras.Model, name: str | None) -> Task:
    """Return the task that the user names for a trained model, or else the one that it shows.

    Raises:
        ValueError: No task is named, and the model gives a map of outputs for each sample.
    """
    if name is not None:
        return find(name)
    info = pixels.data_info(model)
    if info and (info.fingerprint or info.task != CLASSIFICATION):  # It comes from `train`.
        return find(info.task)
    if has_graph(model) and len(model.outputs[0].shape) > 2:
        raise question(
            f"The model's output has the shape {model.outputs[0].shape}, and a classifier's has "
            "(batch, classes).",
            segmentation="if it gives a class for each pixel",
            regression="if it gives values",
        )
    return ClassesOrLabels()
