"""The figures by which a trial can be scored. A task's validation logs both."""

import keras_tuner

from keras_lipconv.models import catalogue

CERTIFIED_ACCURACY = keras_tuner.Objective("val_certified_accuracy", "max")
ACCURACY = keras_tuner.Objective("val_accuracy", "max")
PREFIXES = {"certified": "val_certified_", "clean": "val_"}


def chosen(
    family: catalogue.Family | None, name: str | None = None, figure: str = "accuracy"
) -> keras_tuner.Objective:
    """Return the figure as named. By default it is certified, if the family is made for that."""
    if name is None:
        name = "clean" if family and not family.lipschitz else "certified"
    return keras_tuner.Objective(PREFIXES[name] + figure, "max")
