"""The model of a job for which the user names none."""

from collections.abc import Mapping, Sequence

from keras_lipconv.data import ImageData
from keras_lipconv.models import catalogue
from keras_lipconv.models.options import OptionValue
from keras_lipconv.tasks import Task
from keras_lipconv.training import migrations
from keras_lipconv.training.config import TrainConfig, check_values
from keras_lipconv.training.teaching.course import Course
from keras_lipconv.utils.aliases import Config


def chosen_for(
    config: TrainConfig,
    data: ImageData,
    task: Task,
    course: Course | None = None,
    begun: Config | None = None,
    searched: Mapping[str, Sequence[OptionValue]] | None = None,
) -> TrainConfig:
    """Return the options with the best model for the data, if that takes them.

    Args:
        config: The user's options. They have been checked against `catalogue.MOST_OPTIONS`.
        data: The splits.
        task: It knows the best model.
        course: The teacher and the unlabelled samples, if there are any.
        begun: The `config.json` of stored work that may go on. It keeps the default of its day.
        searched: The lists of values that a search is to try.
    """
    unlabelled = course.unlabelled if course else None
    best = task.default_model(data, len(unlabelled or ()))
    if data.are_signals or data.train.has_maps:
        return config.updated({"model": best})
    try:
        chosen = config.updated({"model": migrations.former_default(begun or {}) or best})
        for name, values in (searched or {}).items():
            check_values(chosen.model, name, values)
    except ValueError:
        return config.updated({"model": catalogue.MOST_OPTIONS})
    return chosen
