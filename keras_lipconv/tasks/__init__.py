"""The jobs that a model can do. Each is a `Task` in a file of its own, and an entry in `TASKS`."""

import keras

from keras_lipconv.graph import has_graph
from keras_lipconv.models import pixels
from keras_lipconv.tasks.base import Task
from keras_lipconv.tasks.classification import ClassesOrLabels, Classification
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.multilabel import Multilabel
from keras_lipconv.tasks.regression import Regression
from keras_lipconv.tasks.segmentation import Segmentation
from keras_lipconv.utils import arguments

__all__ = ["TASKS", "Evaluation", "Task", "find", "of_model"]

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


def of_model(model: keras.Model, name: str | None) -> Task:
    """Return the task that the user names for a trained model, or else the one that it shows.

    Raises:
        ValueError: No task is named, and the model gives a map of outputs for each sample.
    """
    if name is not None:
        return find(name)
    info = pixels.data_info(model)
    if info and info.fingerprint:  # It comes from `train`.
        return find()
    if has_graph(model) and len(model.outputs[0].shape) > 2:
        raise ValueError(
            f"The model's output has the shape {model.outputs[0].shape}, and a classifier's has "
            "(batch, classes). To certify such a model, call "
            "`keras_lipconv.evaluate(model, (x, y), task='segmentation')` in Python, or give it "
            "`task='regression'`."
        )
    return ClassesOrLabels()
