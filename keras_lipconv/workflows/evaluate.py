"""From a trained model and labelled images to certified accuracy and a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_lipconv.data.loading import is_path
from keras_lipconv.models import stored
from keras_lipconv.tasks import evaluation
from keras_lipconv.training.run_folder import history_beside
from keras_lipconv.utils import progress
from keras_lipconv.workflows import inputs, units
from keras_lipconv.workflows.run import Run


def evaluate(
    model: keras.Model | inputs.PathLike,
    data: object,
    *,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    epsilons: float | Sequence[float] | Mapping[str, float] | None = None,
    threshold: float | None = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    verbose: bool = True,
    **reading: Any,
) -> Run:
    """Certify a model on labelled images, as `keras-lipconv certify` does.

    Args:
        model: A `keras.Model`, or the path of a stored one.
        data: As in `train`. Images without splits are all test images, unless the model was
            trained on them: see `data.load_for_model`.
        out: A folder for `metrics.json`, `report.html` and `radii.csv`.
        threshold: As in `certify`. The other arguments are those of `train`.

    Returns:
        A run without training. Its radii are for pixels in [0, 1], whatever range the model takes,
        and hold for the pixels of image files before any resizing.

    Raises:
        NoBoundError: A layer or an op has no known bound. The message names it.
        ValueError: The data cannot be read or have other classes, or `out` holds results.

    Example:
        >>> from keras_lipconv.models import MLP
        >>> model = MLP(3, width=2, input_shape=(8, 8, 1))
        >>> run = evaluate(model, "digits", epsilons=0.1, verbose=False)
        >>> list(run.metrics["test"]["certified_accuracy"])
        ['0.1']
    """
    folder = inputs.refuse_to_replace(out, overwrite, "metrics.json", "report.html", "radii.csv")
    if folder and (folder / "config.json").exists() and not (folder / "metrics.json").exists():
        raise ValueError(f"{folder} holds an unfinished run. Choose another --out.")
    watched = verbose and progress.is_watched()
    network, images = units.model_and_data(model, data, pixel_max, input_max, verbose, **reading)
    radii = inputs.named_radii(epsilons, evaluation.default_epsilons(images))
    found = evaluation.evaluate(network, images, radii, watched, threshold)
    history = history_beside(stored.locate(model)) if is_path(model) else []
    run = Run(network, found, folder, history)
    return run.write(f"{network.name} on {inputs.data_name(data)}")
