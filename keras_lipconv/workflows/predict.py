"""From unlabelled samples to answers and their radii."""

import functools
import hashlib
import os
from pathlib import Path

import keras

from keras_lipconv import tasks
from keras_lipconv.certification.box import Limits
from keras_lipconv.data import unlabelled
from keras_lipconv.models import stored
from keras_lipconv.tasks.answers import Answers
from keras_lipconv.tasks.base import Question
from keras_lipconv.workflows.inputs import PathLike, model_of


def predict(
    model: keras.Model | PathLike,
    inputs: unlabelled.Inputs,
    *,
    epsilon: float | None = None,
    norm: str = "l2",
    threshold: float | None = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    skip_corrupt: bool = False,
    task: str | None = None,
    method: str = "global",
    box: Limits | None = None,
) -> Answers:
    """Give each input's answer, and say what a change of the input can make of it.

    Files, and all images for a model from `train` or the zoo, go through `data.prepare`. Their
    radii are for pixels in [0, 1], and hold for a file's own pixels, before any resizing. Any other
    model gets arrays as they are, as in `certify`. No answer depends on another input.

    The bound is kept until a weight or a layer's setting changes, so a second call costs a forward
    pass. A model that holds your own code is bounded at each call: keep a `Certifier` for it.

    Args:
        model: A `keras.Model`, or the path of a stored one.
        inputs: A file, a folder or a list of those; an array; or a `tf.data.Dataset`.
            Sequences and volumes may be in `.npy` files, and rows in tables or a DataFrame. For a
            model with several inputs, a dict or list of arrays; the radius is for all together.
        epsilon: For regression, the radius of the intervals, and for segmentation that at which
            pixels count as certified. The default is the least that the model's run reported.
        norm: `"l2"`, or `"linf"` for radii and an `epsilon` that are limits on each value.
        threshold: As in `certify`.
        pixel_max: As in `data.prepare`.
        input_max: The value that your own model takes for white. The default is 1, or 255 for a
            model that starts by scaling 0-255 down.
        skip_corrupt: Whether to leave out the files that cannot be read, with a warning.
        task: As in `evaluate`.
        method: As in `certify`. `"local"` gives larger radii, and takes far longer.
        box: As in `certify`, and in the units of the radii. So for images it is `(0, 1)`, whatever
            their dtype. Images and tables take two numbers, which for image files must include
            all of 0 to 1.

    Returns:
        A `Prediction`, with a class, a runner-up and a radius for each input. For regression,
        `Estimates` or `Images`, and for segmentation `Masks`. Each can be printed, and has `write`.

    Raises:
        NoBoundError: A layer or an op has no known bound. The message names it.
        ValueError: An input cannot be read, is far outside the range of pixels, or has labels.

    Example:
        >>> import numpy as np
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        >>> result = predict(model, np.array([[0.0, 1.0]]))
        >>> result.names, result.radii.round(2).tolist()
        (['1'], [0.71])
    """
    network = _model(model)
    job = tasks.of_model(network, task)
    samples = unlabelled.find(network, inputs, pixel_max, input_max, skip_corrupt, norm)
    return job.predict(network, samples, Question(threshold, epsilon, method, box, norm))


def _model(model: keras.Model | PathLike) -> keras.Model:
    """Return the model. A file is loaded again only if it has changed, so its bound is kept."""
    if isinstance(model, str | os.PathLike):
        path = stored.locate(model)
        return _loaded(path, hashlib.sha256(path.read_bytes()).digest())
    return model_of(model)


@functools.lru_cache(maxsize=1)
def _loaded(path: Path, content: bytes) -> keras.Model:
    return stored.load(path)
