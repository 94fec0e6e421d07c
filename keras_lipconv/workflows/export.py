"""Export to formats that run without this library, checked in each format's own runtime."""

import os
from pathlib import Path

import keras

from keras_lipconv import tasks
from keras_lipconv.certification.samples import Samples
from keras_lipconv.export import checks, destination, formats, inference, metadata
from keras_lipconv.export.radius import ExportedCertificate
from keras_lipconv.graph import folding
from keras_lipconv.models import pixels
from keras_lipconv.models.preparation import MARK
from keras_lipconv.tasks.base import Question
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shapes


def export_model(
    model: keras.Model,
    path: str | os.PathLike,
    format: str | None = None,
    *,
    input_shape: Shapes | None = None,
    overwrite: bool = False,
    x: Samples = None,
    radius: bool = False,
    epsilon: float | None = None,
    threshold: float | None = None,
    task: str | None = None,
    fold_head: bool = False,
) -> float:
    """Export the inference model, and return how far its outputs are from those in Keras.

    The inference model is checked against `model`, and the export, in its real runtime, against
    the inference model. It is kept only if it matches within 1e-4 (relative to the largest output,
    where that is above 1). The class names and the rule for its input are stored with it.
    Certificates carry over to it in float32. **Quantising it voids them.**

    Args:
        model: A Keras model with one output, and one input or a dict or list of them.
        path: The file to write, or the folder for a SavedModel.
        format: `"saved_model"`, `"litert"` or `"onnx"`. By default it follows from the path's
            ending: none, `.tflite` or `.onnx`.
        input_shape: Shape of one sample, or one for each input, if the model leaves sizes open.
        overwrite: Whether to replace an earlier export.
        x: Real samples, whose first 8 join the made-up ones in both checks.
        radius: Also return each sample's certified radius, as the output `radius`. It is that of
            `certify`, or a little below it. Masks get one for each pixel, labels also their own
            `label_radii`, and a regression the `half_width` of its intervals.
        epsilon: For those intervals, as in `predict`.
        threshold: For that radius, as in `certify`.
        task: As in `evaluate`.
        fold_head: Export the smaller model of `fold_head`.

    Raises:
        ValueError: A check fails, or the format cannot hold a layer, which the message names.

    Example:
        >>> import tempfile
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:  # doctest: +SKIP
        ...     export_model(model, f"{folder}/model.onnx") < 1e-4
        True
    """
    path = Path(path)
    format = formats.choose(format, path)
    destination.require_free(path, overwrite)
    question = Question(threshold, epsilon)
    job = _task_of(model, task, radius, question)

    frozen, real_samples = inference.of_one_size(model, input_shape, x, strict=radius)
    if fold_head:
        frozen = folding.fold_head(frozen)
    batch = checks.trial_batch(frozen, real_samples)
    expected = checks.outputs_in_keras(frozen, batch)
    of_task = job.export_metadata(model, frozen, question)
    certificate = job.exported_certificate(model, frozen, question) if radius else None
    exported, about = _to_export(model, frozen, of_task, certificate)

    inputs = dict(zip([tensor.name for tensor in exported.inputs], batch, strict=True))
    with destination.replacing(path, formats.FORMATS[format].suffix) as partial:
        found = formats.write_and_run(exported, partial, format, inputs, about, model)
        difference = checks.require_same_outputs(found[0], expected, format)
        if certificate and not certificate.is_true(found[1:], batch):
            raise ValueError(f"The {format} export claims more than is proved, so it was not kept.")
    return difference


def _task_of(model: keras.Model, name: str | None, radius: bool, question: Question) -> tasks.Task:
    """Return the model's job. Without a certificate, it need not be known."""
    if radius:
        return tasks.of_model(model, name)
    for argument in ("threshold", "epsilon"):
        value = getattr(question, argument)
        if value is not None:
            raise arguments.invalid(argument, "left out without `radius`", value)
    info = pixels.data_info(model)
    return tasks.find(name or (info.task if info else None))


def _to_export(
    model: keras.Model,
    frozen: keras.Model,
    of_task: Config,
    certificate: ExportedCertificate | None,
) -> tuple[keras.Model, Config]:
    """Return the model that goes into the file, and its metadata."""
    inner = certificate.model() if certificate else frozen
    exported = inference.with_named_inputs(frozen, inner)
    info = pixels.data_info(model)
    class_names = info.class_names if info else None
    takes_pixels = pixels.takes_pixels(model)
    about = metadata.describe(
        frozen, exported.inputs, class_names, takes_pixels, of_task, certificate
    )
    if info and info.columns:
        preparation = pixels.preparation_of(model)
        entries = preparation.entries() if preparation else None
        about["input"].update(metadata.for_table(info.columns, entries, MARK))
    if info and info.sample_rate:
        about["input"].update(metadata.for_sounds(info.sample_rate))
    return exported, about
