"""A classifier's certified radius, as a second output of its export."""

import keras
import numpy as np

from keras_lipconv.certification import head
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.methods import GlobalMethod
from keras_lipconv.certification.methods.radius_layers import radius_output
from keras_lipconv.graph import joining
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.utils.aliases import Config


class ExportedRadius:
    """The radius of `certify`, as a part of a graph.

    Args:
        model: The user's model.
        frozen: Its inference model.
        threshold: As in `certify`, like `task`.
    """

    def __init__(
        self,
        model: keras.Model,
        frozen: keras.Model,
        threshold: float | None,
        task: TaskName | None,
    ):
        self._classifier = head.read(model, frozen, threshold, task)
        with full_precision():
            self._method = GlobalMethod(self._classifier, worst_case=False)

    def model(self) -> keras.Model:
        """Return the model from the inputs, joined into one, to its outputs and the radius."""
        whole = self._classifier.whole
        for layer in self._classifier.logits.layers:
            if layer not in whole.layers:  # The last layer without its activation.
                layer.name += "_logits"
        with float32_policy():
            outputs = [whole.outputs[0], radius_output(self._method)]
            return keras.Model(whole.input, outputs, name=whole.name)

    def certified(self, batch: list[np.ndarray]) -> np.ndarray:
        """Return the radii of `certify`, which those of the export must not exceed."""
        with full_precision():
            return self._method(joining.join(batch)).radii

    def metadata(self) -> Config:
        """Return what a program needs to know of these radii."""
        answer = self._method.answer
        return {
            "lipschitz_bound": self._method.logits.bound,
            "task": answer.task,
            "threshold": answer.threshold,
        }
