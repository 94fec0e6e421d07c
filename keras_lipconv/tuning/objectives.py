"""The figures by which a trial can be scored. The `Certify` callback logs both."""

import keras_tuner

from keras_lipconv.models import catalogue

CERTIFIED_ACCURACY = keras_tuner.Objective("val_certified_accuracy", "max")
ACCURACY = keras_tuner.Objective("val_accuracy", "max")
BY_NAME = {"certified": CERTIFIED_ACCURACY, "clean": ACCURACY}


def usual_for(family: catalogue.Family | None) -> keras_tuner.Objective:
    """Return certified accuracy, except for a family that is not made for certificates."""
    if family and not family.lipschitz:
        return ACCURACY
    return CERTIFIED_ACCURACY
