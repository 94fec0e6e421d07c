"""The bound and the reading of a model's present weights, for the data that it is evaluated on."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import tree

from keras_lipconv.certification import head
from keras_lipconv.certification.answers import RISING, Answer, TaskName
from keras_lipconv.certification.samples import Labels, Samples, Signature
from keras_lipconv.certification.walk import Walk
from keras_lipconv.graph.inference import freeze, has_graph
from keras_lipconv.metrics.margins import Reading


def frozen_for(model: keras.Model, x: Samples) -> list[keras.Model]:
    """Return an inference model for each shape of sample in the `x` of `evaluate`."""
    signature = Signature.of(model, x)
    if has_graph(model) and None not in tree.flatten(signature.shapes):
        return [freeze(model, strict=True)]
    examples = _examples(signature, x)
    if examples:
        return [signature.freeze(model, arrays) for arrays in examples]
    if has_graph(model):
        return [freeze(model, strict=True)]  # Its bound holds for every size.
    raise ValueError(
        "The bound of a subclassed model depends on the shape of its samples, which these data do "
        "not declare. Pass arrays or a data set of one shape, or use the `Certify` callback."
    )


def _examples(signature: Signature, x: Samples) -> list[list[np.ndarray]]:
    """Return a small batch of each shape in `x`, or none if only a run would show the shapes."""
    if hasattr(x, "element_spec"):
        specs = tree.flatten(x.element_spec)
        if not all(spec.shape[1:].is_fully_defined() for spec in specs):
            return []
    elif isinstance(x, keras.utils.PyDataset):
        by_shape = {batch.shapes: batch.arrays for batch in signature.batches(x, None, 8)}
        return list(by_shape.values())
    elif not hasattr(x, "shape") and not isinstance(x, list | tuple | Mapping):
        return []
    return [next(signature.batches(x, None, 8)).arrays]


def read(
    model: keras.Model,
    frozen: list[keras.Model],
    threshold: float | None,
    task: TaskName | None,
    y: Labels,
) -> Reading:
    """Return the reading of `certify`, with the largest bound of these inference models."""
    readings = [_read_one(model, each, threshold, task, y) for each in frozen]
    return max(readings, key=lambda reading: reading.bound)


def _read_one(
    model: keras.Model,
    frozen: keras.Model,
    threshold: float | None,
    task: TaskName | None,
    y: Labels,
) -> Reading:
    if len(frozen.outputs) > 1:
        _require_plain_outputs(frozen)
        return Reading(Walk(frozen).bound, Answer(2))
    if len(frozen.outputs[0].shape) > 2:
        classifier = head.read_pixels(frozen, threshold)
    else:
        labels = np.asarray(y) if hasattr(y, "shape") else None
        classifier = head.read(model, frozen, threshold, task, labels)
    return Reading(Walk(classifier.logits).bound, classifier.answer)


def _require_plain_outputs(frozen: keras.Model) -> None:
    """A metric cannot tell which of several outputs it is given, so all must read alike."""
    for output in frozen.outputs:
        part = keras.Model(frozen.inputs, output)
        layer = head.last_activation(part)
        if layer and (output.shape[-1] == 1 or head.last_squash(part) in RISING):
            raise ValueError(
                "With several outputs, the metrics read each as logits, but one comes from "
                f"{layer.name!r}. Let the model return the logits."
            )
