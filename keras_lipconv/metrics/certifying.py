"""The radii of `certify` for the data of an evaluation, which are read a second time for that.

A metric is given labels and outputs alone. The allowance for rounding needs the inputs too, and a
smooth head's radius needs its features.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv.certification import head
from keras_lipconv.certification.answers import Answer, TaskName
from keras_lipconv.certification.methods import GlobalMethod
from keras_lipconv.certification.samples import Samples, Signature
from keras_lipconv.metrics import margins
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.utils.aliases import Tensor
from keras_lipconv.utils.running import Evaluation

_BATCH_SIZE = 128
_KERAS_BATCH_SIZE = 32
_PART_SIZE = 4096


class Certified(NamedTuple):
    """The samples of an evaluation.

    Attributes:
        labels: As they were given.
        weights: Likewise, or ones.
        predictions: The model's answers.
        radii: The radius of each answer, right or wrong, rounded down to float32.
        answer: How the model's outputs are read.
    """

    labels: np.ndarray
    weights: np.ndarray
    predictions: np.ndarray
    radii: np.ndarray
    answer: Answer

    def parts(self) -> Iterator["Certified"]:
        """Yield a few thousand samples at a time, since `signs` has a column for each class."""
        for start in range(0, len(self.radii), _PART_SIZE):
            rows = slice(start, start + _PART_SIZE)
            labels, weights = self.labels[rows], self.weights[rows]
            yield Certified(labels, weights, self.predictions[rows], self.radii[rows], self.answer)

    def signs(self) -> np.ndarray:
        """Return logits of 1 and -1 that give each sample's answer."""
        if self.answer.threshold is None:
            is_on = self.predictions[:, None] == np.arange(self.answer.outputs)
        else:
            is_on = self.predictions.reshape(-1, self.answer.outputs) > 0
        return np.where(is_on, np.float32(1), np.float32(-1))

    def radii_for(self, targets: Tensor) -> Tensor:
        """Return the radii, with 0 for a wrong answer and NaN where there is no telling."""
        plain = Answer.checked(self.answer.outputs, None, None, self.answer.multilabel)
        reading = ops.convert_to_tensor(margins.Reading(1.0, plain).encode())
        verdicts = margins.radii(targets, ops.convert_to_tensor(self.signs()), reading)
        return ops.where(verdicts > 0, self.radii, verdicts)


def is_possible(model: keras.Model, frozen: list[keras.Model], data: Evaluation) -> bool:
    """Whether this is a plain evaluation of a classifier, on data that can be read twice."""
    for name in ("test_step", "compute_metrics"):
        if getattr(getattr(model, name), "__func__", None) is not getattr(keras.Model, name):
            return False
    if len(frozen) > 1 or any(None in x.shape[1:] for x in frozen[0].inputs):
        return False
    if len(frozen[0].outputs) > 1 or len(frozen[0].outputs[0].shape) > 2:
        return False
    if _is_arrays(data.x):
        return data.y is not None
    return hasattr(data.x, "as_numpy_iterator") or isinstance(data.x, keras.utils.PyDataset)


def certified(
    model: keras.Model,
    frozen: keras.Model,
    threshold: float | None,
    task: TaskName | None,
    data: Evaluation,
) -> Certified:
    """Certify the data with the inference model `frozen`, where that `is_possible`."""
    given = np.asarray(data.y) if hasattr(data.y, "shape") else None
    signature = Signature.of(model, data.x)
    # Keras adds or drops a last axis of 1 where that makes the samples fit.
    signature = dataclasses.replace(signature, shapes=(None,) * len(signature.shapes))
    found = []
    labels = []
    weights = []
    with full_precision():
        method = GlobalMethod(head.read(model, frozen, threshold, task, given), False)
        shape = method.logits.model.inputs[0].shape[1:]
        for element in _elements(data):
            x, y, weight = keras.utils.unpack_x_y_sample_weight(element)
            for batch in signature.batches(x, None, _BATCH_SIZE):
                found.append(method(batch.inputs.reshape(len(batch.arrays[0]), *shape)))
            labels.append(_only_array(y))
            weights.append(np.ones(len(labels[-1])) if weight is None else _only_array(weight))
    radii = np.concatenate([each.radii for each in found]).astype("float32")
    return Certified(
        labels=np.concatenate(labels),
        weights=np.concatenate(weights),
        predictions=np.concatenate([each.predictions for each in found]),
        radii=np.nextafter(radii, np.float32(0)),
        answer=method.answer,
    )


def _is_arrays(x: Samples) -> bool:
    return hasattr(x, "shape") or isinstance(x, list | tuple | Mapping)


def _elements(data: Evaluation) -> Iterable[Samples]:
    """Return the tuples of inputs, labels and any weights that the evaluation covers."""
    if _is_arrays(data.x):
        arrays = (data.x, data.y, data.sample_weight)
        if not data.steps:
            return [arrays]
        count = data.steps * (data.batch_size or _KERAS_BATCH_SIZE)
        return [tree.map_structure(lambda part: part if part is None else part[:count], arrays)]
    if isinstance(data.x, keras.utils.PyDataset):
        counts = [count for count in (data.steps, data.x.num_batches) if count]
        return (data.x[index] for index in range(min(counts)))
    return itertools.islice(data.x.as_numpy_iterator(), data.steps)


def _only_array(values: Samples) -> np.ndarray:
    """Return the labels or the weights of the one output, which a dict or a list may hold."""
    (array,) = tree.flatten(values)
    return ops.convert_to_numpy(array) if ops.is_tensor(array) else np.asarray(array)
