"""Export to formats that run without this library, checked in each format's own runtime."""

import importlib.util
import os
import re
import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import tree

from keras_lipconv import graph
from keras_lipconv.certification import head
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.methods import GlobalMethod
from keras_lipconv.certification.methods.radius_layers import radius_output
from keras_lipconv.certification.samples import Samples, Signature
from keras_lipconv.export import formats
from keras_lipconv.graph import folding, joining
from keras_lipconv.graph.agreement import SAMPLES
from keras_lipconv.graph.inference import freeze
from keras_lipconv.graph.inputs import shapes_of
from keras_lipconv.models import pixels
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shapes, Tensor
from keras_lipconv.utils.formats import FORMAT

TOLERANCE = 1e-4
# Each format's extra, and the modules that it brings.
_NEEDS = {"saved_model": (), "litert": ("ai_edge_litert",), "onnx": ("tf2onnx", "onnxruntime")}
_SUFFIXES = {".tflite": "litert", ".onnx": "onnx", "": "saved_model"}
_STEPS = (
    "With Pillow: apply the EXIF rotation, put transparency on white, convert to the color, scale "
    "and crop with ImageOps.fit(image, (width, height), BICUBIC), and divide by 255 in float32."
)


def export_model(
    model: keras.Model,
    path: str | os.PathLike,
    format: str | None = None,
    *,
    input_shape: Shapes | None = None,
    overwrite: bool = False,
    x: Samples = None,
    radius: bool = False,
    threshold: float | None = None,
    task: TaskName | None = None,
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
            `certify`, or a little below it.
        threshold: For that radius, as in `certify`, like `task`.
        fold_head: Export the smaller model of `fold_head`.

    Raises:
        ValueError: A check fails, or the format cannot hold a layer, which the message names.

    Example:
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:  # doctest: +SKIP
        ...     export_model(model, f"{folder}/model.onnx") < 1e-4
        True
    """
    path = Path(path)
    format = arguments.choice("format", format or _SUFFIXES.get(path.suffix.lower()), _NEEDS)
    _check_destination(path, format, overwrite)
    if threshold is not None and not radius:
        raise arguments.invalid("threshold", "left out without `radius`", threshold)
    frozen, real = _inference_model(model, input_shape, x, strict=radius)
    if fold_head:
        frozen = folding.fold_head(frozen)
    batch = _batch_for(frozen, real)
    with full_precision():
        outputs = frozen(tree.pack_sequence_as(frozen.input, batch), training=False)
    expected = [keras.ops.convert_to_numpy(tree.flatten(outputs)[0])]
    if not np.isfinite(expected[0]).all():
        raise ValueError("The model's outputs are NaN or infinite. Its weights may be, too.")

    radii = None
    if radius:
        classifier = head.read(model, frozen, threshold, task)
        with full_precision():
            radii = GlobalMethod(classifier, worst_case=False)
            expected.append(radii(joining.join(batch)).radii)
        exported = _with_radius(frozen, classifier, radii)
    else:
        exported = _named(frozen, frozen)
    about = _about(model, frozen, exported, radii)
    named_batch = dict(zip([tensor.name for tensor in exported.inputs], batch, strict=True))

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        suffix = {name: suffix for suffix, name in _SUFFIXES.items()}[format]
        partial = Path(scratch, f"model{suffix}")
        found = _write_and_run(exported, partial, format, named_batch, about)
        difference = _compare(found, expected, format)
        if path.is_dir() or (path.exists() and partial.is_dir()):
            shutil.move(path, Path(scratch, "earlier"))
        os.replace(partial, path)
    return difference


def _check_destination(path: Path, format: str, overwrite: bool) -> None:
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Export needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if not all(map(importlib.util.find_spec, _NEEDS[format])):
        raise ValueError(
            f'Export to {format} needs an extra. In the checkout: pip install ".[{format}]"'
        )
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Choose another path, or pass --overwrite.")
    if path.is_dir() and any(path.iterdir()) and not (path / "saved_model.pb").exists():
        raise ValueError(f"{path} is a folder that holds no earlier export, so it is not replaced.")


def _inference_model(
    model: keras.Model, input_shape: Shapes | None, x: Samples, strict: bool
) -> tuple[keras.Model, list[np.ndarray]]:
    """Return the inference model of one size, and the user's first samples of each input."""
    real = []
    if x is not None:
        signature = Signature.of(model, x)
        real = next(signature.batches(x, None, SAMPLES)).arrays
        x = signature.pack(real)
        input_shape = input_shape or shapes_of(x)
    frozen = freeze(model, input_shape, x, strict=strict)
    if len(frozen.outputs) != 1:
        raise ValueError(f"Export takes a model with one output. Received: {frozen.output_shape}")
    for tensor in frozen.inputs:
        if None in tensor.shape[1:]:
            raise ValueError(
                f"An export is made and checked for one size, but the model's input has the shape "
                f"{tensor.shape[1:]}. Pass `input_shape`, or --image-size."
            )
    return frozen, real


def _batch_for(frozen: keras.Model, real: list[np.ndarray]) -> list[np.ndarray]:
    """Return the real samples and three made-up ones, for each input."""
    random = np.random.default_rng(0)
    batch = []
    for index, tensor in enumerate(frozen.inputs):
        peak = 1 if "float" in tensor.dtype else 100
        values = peak * random.random((3, *tensor.shape[1:]))
        if real:
            values = np.concatenate([real[index], values])
        batch.append(values.astype(tensor.dtype))
    return batch


def _with_radius(
    frozen: keras.Model, classifier: head.Classifier, radii: GlobalMethod
) -> keras.Model:
    """Return the model with the inputs of `frozen`, and its radius as a second output."""
    whole = classifier.whole
    for layer in classifier.logits.layers:
        if layer not in whole.layers:  # The last layer without its activation.
            layer.name += "_logits"
    with float32_policy():
        outputs = [whole.outputs[0], radius_output(radii)]
        return _named(frozen, keras.Model(whole.input, outputs, name=frozen.name))


def _named(frozen: keras.Model, inner: keras.Model) -> keras.Model:
    """Return `inner`, which may be joined, on inputs that bear the names that the user knows."""
    if isinstance(frozen.input, keras.KerasTensor):
        return inner
    inputs = []
    for place, tensor in tree.flatten_with_path(frozen.input):
        is_keyed = isinstance(place[0], str)
        name = "_".join(map(str, place)) if is_keyed else tensor.name
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        inputs.append(keras.Input(tensor.shape[1:], dtype=tensor.dtype, name=name))
    taken = {tensor.name for tensor in inputs}
    for layer in inner.layers:
        if layer.name in taken and not isinstance(layer, keras.layers.InputLayer):
            layer.name += "_layer"
    with float32_policy():
        sources = inputs if inner is frozen else [joining.join_symbolic(inputs)]
        outputs = graph.Graph.of(inner).run(sources, _apply)
        return keras.Model(tree.pack_sequence_as(frozen.input, inputs), outputs, name=frozen.name)


def _apply(call: graph.Call, args: tuple[Tensor, ...], kwargs: Config) -> Tensor:
    return call.operation(*args, **kwargs)


def _write_and_run(
    exported: keras.Model, path: Path, format: str, batch: formats.Batch, about: Config
) -> list[np.ndarray]:
    try:
        return formats.write_and_run(exported, path, format, batch, about["outputs"], about)
    except OSError:
        raise
    except Exception as error:  # Each converter and runtime has errors of its own.
        raise ValueError(
            f"The {format} format cannot hold {formats.culprit(exported, path, format)}. "
            "Replace that layer, or choose another format."
        ) from error


def _compare(found: list[np.ndarray], expected: list[np.ndarray], format: str) -> float:
    """Return how far the outputs are off. Raise if too far, or if a radius is too large."""
    difference = float(np.abs(found[0] - expected[0]).max())
    if not difference <= TOLERANCE * max(np.abs(expected[0]).max(), 1):
        raise ValueError(
            f"The {format} export's outputs are off by {difference:.3g}, so it was not kept."
        )
    if len(found) > 1 and not (found[1] <= expected[1]).all():
        raise ValueError(f"The {format} export's radii exceed `certify`'s, so it was not kept.")
    return difference


def _output_name(frozen: keras.Model) -> str:
    if len(frozen.outputs[0].shape) != 2:
        return "outputs"
    if not head.last_activation(frozen):
        return "logits"
    try:
        return "probabilities" if head.gives_probabilities(frozen) else "outputs"
    except ValueError:  # A softmax of one value.
        return "outputs"


def _about(
    model: keras.Model, frozen: keras.Model, exported: keras.Model, radii: GlobalMethod | None
) -> Config:
    """Return what a program without this library needs to use the file."""
    info = pixels.data_info(model)
    about: Config = {
        "format": FORMAT,
        "class_names": list(info.class_names) if info else None,
        "outputs": [_output_name(frozen)],
        "lipschitz_bound": None,
    }
    if len(exported.inputs) == 1:
        about["input"] = _input_rule(model, exported.inputs[0])
    else:
        about["inputs"] = {tensor.name: _input_rule(model, tensor) for tensor in exported.inputs}
    if radii:
        about["outputs"].append("radius")
        about["lipschitz_bound"] = radii.logits.bound
        about["task"] = radii.answer.task
        about["threshold"] = radii.answer.threshold
    return about


def _input_rule(model: keras.Model, source: Tensor) -> Config:
    rule = {"shape": list(source.shape[1:]), "dtype": source.dtype}
    if pixels.takes_pixels(model):
        rule["range"] = [0, 1]
        rule["color"] = {1: "grey", 3: "RGB"}.get(source.shape[-1])
        rule["resize"] = "center_crop"
        rule["steps"] = _STEPS
    return rule
