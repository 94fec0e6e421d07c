"""From a trained model and labelled data to certified figures and a report."""

from pathlib import Path

import keras

from keras_lipconv import tasks
from keras_lipconv.data.captures import Captures
from keras_lipconv.data.loading import is_path
from keras_lipconv.models import stored
from keras_lipconv.tasks.base import Source
from keras_lipconv.tasks.radii import Asked, Epsilons
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.training.run_folder import history_beside
from keras_lipconv.utils import progress
from keras_lipconv.workflows import inputs, units
from keras_lipconv.workflows.run import Run


def evaluate(
    model: keras.Model | inputs.PathLike,
    data: Source,
    *,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    epsilons: Epsilons = None,
    norm: str = "l2",
    noise: float | None = None,
    captures: Captures | None = None,
    method: str | None = None,
    refine_seconds: float | None = None,
    box: tuple[float, float] | None = None,
    task: str | None = None,
    threshold: float | None = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    verbose: bool = True,
    **reading: object,
) -> Run:
    """Certify a model on labelled data, as `keras-lipconv certify` does.

    Args:
        model: A `keras.Model`, or the path of a stored one.
        data: As in `train`. Images without splits are all test images, unless the model was
            trained on them: see `data.load_for_model`.
        out: A folder for `metrics.json`, `report.html` and `radii.csv`.
        epsilons: As in `train`. The default is the one that the model's run had.
        method: `"local"` adds figures from local radii to the global ones. It refines the test
            samples that are right, but not certified at all of `epsilons`, the most promising
            first. `"global"` leaves that out. The default is `"local"` if the task has it.
        refine_seconds: After this time no more samples are refined. The default is 360, and
            `math.inf` is no limit.
        box: Two numbers `(low, high)` that no value of a sample can leave, in the units of the
            radii. The local figures then cover only changed samples within them.
        task: As in `train`. The default is the one that the model was trained for, or else
            classification. For the other tasks, your own model gets arrays `(x, y)` as they are,
            and all of them are test samples.
        threshold: As in `certify`. The other arguments are those of `train`.

    Returns:
        A run without training. Radii are for pixels in [0, 1], whatever range the model takes, and
        hold for the pixels of image files before any resizing. For samples that are no images, and
        for arrays that a model gets as they are, they are in the units of `x`.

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
    wanted = Asked(epsilons, norm, noise, captures)
    refinement = Refinement(method, refine_seconds, box)
    folder = _free_folder(out, overwrite)
    network = inputs.model_of(model)
    job = tasks.of_model(network, task)
    job.require_method(refinement)
    reading["pixel_max"] = pixel_max
    network, labelled = units.model_and_data(job, network, data, input_max, reading, verbose)

    radii = wanted.radii(labelled, job.default_epsilons(labelled), reading)
    is_watched = verbose and progress.is_watched()
    found = job.evaluate(
        network, labelled, radii.l2, refinement, threshold=threshold, show_progress=is_watched
    )

    history = history_beside(stored.locate(model)) if is_path(model) else []
    run = Run(network, found, folder, history, radii=radii)
    return run.write(f"{network.name} on {inputs.data_name(data)}")


def _free_folder(out: inputs.PathLike | None, overwrite: bool) -> Path | None:
    folder = inputs.refuse_to_replace(out, overwrite, "metrics.json", "report.html", "radii.csv")
    if folder and (folder / "config.json").exists() and not (folder / "metrics.json").exists():
        raise ValueError(f"{folder} holds an unfinished run. Choose another `out`.")
    return folder
