"""Several labels for each sample, each of which is on or off."""

from keras_lipconv.tasks.multilabel.task import Multilabel

__all__ = ["Multilabel"]
