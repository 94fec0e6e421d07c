"""The jobs that a model can do. Each is a `Task` in a file of its own, and an entry in `TASKS`."""

from keras_lipconv.tasks.base import Task
from keras_lipconv.tasks.classification import Classification
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.utils import arguments

__all__ = ["TASKS", "Evaluation", "Task", "find"]

TASKS: dict[str, Task] = {task.name: task for task in (Classification(),)}


def find(name: str | None = None) -> Task:
    """Return the task of this name. Without a name, it is classification.

    Example:
        >>> find().name
        'classification'
    """
    if name is None:
        return TASKS["classification"]
    return TASKS[arguments.choice("task", name, TASKS)]
