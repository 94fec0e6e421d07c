"""The certified radius of a class, of labels or of pixels, as further outputs of an export."""

import abc

import keras
import numpy as np

from keras_lipconv.certification import head
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.certificates.pixel_logits import PixelLogits
from keras_lipconv.certification.methods import GlobalMethod
from keras_lipconv.certification.methods.radius_layers import (
    LabelRadiiLayer,
    PixelRadiiLayer,
    radius_output,
)
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.graph import joining
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.utils.aliases import Config, Tensor

_OF_PIXELS = (
    "No change of the whole input that is smaller in the L2 norm than a pixel's radius alters that "
    "pixel's class. The radii are for the outputs as they are, before any scaling."
)


class ExportedCertificate(abc.ABC):
    """A certificate as a part of a graph.

    Attributes:
        names: Those of the outputs that it adds.
    """

    names: tuple[str, ...] = ("radius",)

    @abc.abstractmethod
    def model(self) -> keras.Model:
        """Return the model from the inputs, joined into one, to its output and these."""

    @abc.abstractmethod
    def is_true(self, found: list[np.ndarray], batch: list[np.ndarray]) -> bool:
        """Whether what an export gave for a batch claims no more than the library does."""

    @abc.abstractmethod
    def metadata(self) -> Config:
        """Return what a program needs to know of it."""


class ExportedRadius(ExportedCertificate):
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
        if self._method.answer.multilabel:
            self.names = ("radius", "label_radii")

    def model(self) -> keras.Model:
        logits = self._classifier.logits
        with float32_policy():
            radii = [radius_output(self._method)]
            if self._method.answer.multilabel:
                layer = LabelRadiiLayer(self._method, "label_radii")
                radii.append(layer([logits.inputs[0], logits.outputs[0]]))
        return _with_outputs(self._classifier, radii)

    def is_true(self, found: list[np.ndarray], batch: list[np.ndarray]) -> bool:
        with full_precision():
            certified = self._method(joining.join(batch))
        limits = (certified.radii, certified.by_label)
        return all((own <= limit).all() for own, limit in zip(found, limits, strict=False))

    def metadata(self) -> Config:
        answer = self._method.answer
        return {
            "lipschitz_bound": self._method.logits.bound,
            "task": answer.task,
            "threshold": answer.threshold,
        }


class ExportedPixelRadii(ExportedCertificate):
    """Each pixel's radius from `certify_segmentation`, as a part of a graph."""

    def __init__(self, frozen: keras.Model, threshold: float | None):
        if len(frozen.inputs) > 1:
            raise ValueError(f"The model must have one input. Received: {frozen.input_shape}")
        self._classifier = head.read_pixels(frozen, threshold)
        self._tie = self._classifier.answer.tie
        with full_precision():
            self._logits = Outputs(self._classifier.logits, worst_case=False)

    def model(self) -> keras.Model:
        logits = self._classifier.logits
        with float32_policy():
            layer = PixelRadiiLayer(self._logits, self._tie)
            return _with_outputs(self._classifier, [layer([logits.inputs[0], logits.outputs[0]])])

    def is_true(self, found: list[np.ndarray], batch: list[np.ndarray]) -> bool:
        images = PixelLogits.of_batch(self._logits, batch[0], self._tie)
        return bool((found[0] <= np.stack([image.answers()[1] for image in images])).all())

    def metadata(self) -> Config:
        return {"lipschitz_bound": self._logits.bound, "certificate": _OF_PIXELS}


def _with_outputs(classifier: head.Classifier, others: list[Tensor]) -> keras.Model:
    """Return the whole model with these further outputs, which are made of its logits."""
    whole = classifier.whole
    for layer in classifier.logits.layers:
        if layer not in whole.layers:  # The last layer without its activation.
            layer.name += "_logits"
    with float32_policy():
        return keras.Model(whole.input, [whole.outputs[0], *others], name=whole.name)
