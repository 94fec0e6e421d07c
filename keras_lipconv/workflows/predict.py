"""From unlabelled images to classes and radii."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from keras_lipconv.certification import Certificate
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.certificates.reuse import kept_certifier
from keras_lipconv.data import unlabelled
from keras_lipconv.models import pixels, stored
from keras_lipconv.reports import csv_files, tables
from keras_lipconv.workflows.inputs import PathLike, model_of


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """What `predict` returns, with one entry per input. Print it for a table.

    Attributes:
        predictions: The classes, as indices. For a multi-label model, a row of 0 and 1 per input.
        radii: No change of a smaller L2 norm alters the prediction. That does not make it right.
        runners_up: The classes with the second highest logits, or the labels nearest to turning.
        class_names: The name of each class: the model's own, or else its index.
        files: The image files or the tables' lines, or `None` for other inputs.

    Example:
        >>> result = Prediction(np.array([1]), np.array([0.25]), np.array([0]), ("cat", "dog"))
        >>> print(result)
        input  class  runner-up  radius
        0      dog    cat          0.25
    """

    predictions: np.ndarray
    radii: np.ndarray
    runners_up: np.ndarray
    class_names: tuple[str, ...] = dataclasses.field(repr=False)
    files: list[str] | None = dataclasses.field(default=None, repr=False)

    @property
    def names(self) -> list[str]:
        """The names of the predicted classes. Several labels are joined with `"; "`."""
        if self.predictions.ndim == 1:
            return [self.class_names[index] for index in self.predictions]
        return ["; ".join(itertools.compress(self.class_names, row)) for row in self.predictions]

    def rows(self) -> Iterator[tuple[str, str, str, float]]:
        """Yield each input's file or index, class, runner-up and radius."""
        for index, (name, second) in enumerate(zip(self.names, self.runners_up, strict=True)):
            source = self.files[index] if self.files else str(index)
            yield source, name, self.class_names[second], float(self.radii[index])

    def to_csv(self, path: PathLike) -> None:
        """Write the columns `input`, `class`, `radius` and `runner_up`."""
        rows = ([source, name, radius, second] for source, name, second, radius in self.rows())
        csv_files.write_csv(Path(path), ["input", "class", "radius", "runner_up"], rows)

    def __str__(self) -> str:
        rows = [[*names, tables.radius_text(radius)] for *names, radius in self.rows()]
        return str(tables.Table(["input", "class", "runner-up", "radius"], rows, 3))


def predict(
    model: keras.Model | PathLike,
    inputs: unlabelled.Inputs,
    *,
    threshold: float | None = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    skip_corrupt: bool = False,
    task: TaskName | None = None,
) -> Prediction:
    """Say what each image is, and how far it would have to change for that to change.

    Files, and all images for a model from `train` or the zoo, go through `data.prepare`. Their
    radii are for pixels in [0, 1], and hold for a file's own pixels, before any resizing. Any other
    model gets arrays as they are, as in `certify`. No answer depends on another input.

    The bound is kept until a weight or a layer's setting changes, so a second call costs a forward
    pass. A model that holds your own code is bounded at each call: keep a `Certifier` for it.

    Args:
        model: A `keras.Model`, or the path of a stored one.
        inputs: An image file, a folder or a list of those; an array; or a `tf.data.Dataset`.
            Sequences and volumes may be in `.npy` files, and rows in tables or a DataFrame. For a
            model with several inputs, a dict or list of arrays; the radius is for all together.
        threshold: As in `certify`.
        pixel_max: As in `data.prepare`.
        input_max: The value that your own model takes for white. The default is 1, or 255 for a
            model that starts by scaling 0-255 down.
        skip_corrupt: Whether to leave out the files that cannot be read, with a warning.
        task: As in `certify`.

    Returns:
        A `Prediction`, with a class, a runner-up and a radius for each input.

    Raises:
        NoBoundError: A layer or an op has no known bound. The message names it.
        ValueError: An input cannot be read, or comes with labels.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> result = predict(model, np.array([[0.0, 1.0]]))
        >>> result.names, result.radii.round(2).tolist()
        (['1'], [0.71])
    """
    network = _model(model)
    samples = unlabelled.find(network, inputs, pixel_max, input_max, skip_corrupt)
    certifier = kept_certifier(network, threshold, task or _trained_task(network))
    certificate = certifier(samples.batches())
    if certificate.labels is not None or certificate.runners_up is None:
        raise ValueError("`inputs` must hold no labels. To score a model, call `evaluate`.")
    radii = samples.in_users_units(certificate.radii)
    names = _class_names(network, certificate)
    return Prediction(certificate.predictions, radii, certificate.runners_up, names, samples.names)


def _model(model: keras.Model | PathLike) -> keras.Model:
    """Return the model. A file is loaded again only if it has changed, so its bound is kept."""
    if isinstance(model, str | os.PathLike):
        path = stored.locate(model)
        return _loaded(path, hashlib.sha256(path.read_bytes()).digest())
    return model_of(model)


def _trained_task(model: keras.Model) -> TaskName | None:
    """Return the task of a model from `train`, which learnt one class for each sample."""
    info = pixels.data_info(model)
    if info and info.fingerprint:
        return "classification"
    return None


def _class_names(model: keras.Model, certificate: Certificate) -> tuple[str, ...]:
    info = pixels.data_info(model)
    if info:
        return info.class_names
    if certificate.predictions.ndim == 2:
        return tuple(map(str, range(certificate.predictions.shape[1])))
    assert certificate.runners_up is not None
    count = max(certificate.predictions.max(), certificate.runners_up.max()) + 1
    return tuple(map(str, range(count)))


@functools.lru_cache(maxsize=1)
def _loaded(path: Path, content: bytes) -> keras.Model:
    return stored.load(path)
