"""Export to formats that run without this library, checked in each format's own runtime."""

import importlib.util
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lipconv.certification import head
from keras_lipconv.certification.curvature import radii_of
from keras_lipconv.certification.curvature_layer import radius_output
from keras_lipconv.certification.radii import Radii
from keras_lipconv.graph import folding
from keras_lipconv.graph.agreement import SAMPLES
from keras_lipconv.graph.inference import freeze
from keras_lipconv.models import pixels
from keras_lipconv.ops.devices import float32_policy, full_precision
from keras_lipconv.transforms import exporting
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape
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
    input_shape: Shape | None = None,
    overwrite: bool = False,
    x: Any = None,
    radius: bool = False,
    threshold: float | None = None,
    fold_head: bool = False,
) -> float:
    """Export the inference model, and return how far its outputs are from those in Keras.

    The inference model is checked against `model`, and the export, in its real runtime, against
    the inference model. It is kept only if it matches within 1e-4 (relative to the largest output,
    where that is above 1). The class names and the rule for its input are stored with it.
    Certificates carry over to it in float32. **Quantising it voids them.**

    Args:
        model: A Keras model with one input and one output.
        path: The file to write, or the folder for a SavedModel.
        format: `"saved_model"`, `"litert"` or `"onnx"`. By default it follows from the path's
            ending: none, `.tflite` or `.onnx`.
        input_shape: Shape of one sample, if the model leaves sizes open.
        overwrite: Whether to replace an earlier export.
        x: Real samples, whose first 8 join the made-up ones in both checks.
        radius: Also return each sample's certified radius, as the output `radius`. It is that of
            `certify`, or a little below it.
        threshold: For that radius, as in `certify`.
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
    if input_shape is None and hasattr(x, "shape"):
        input_shape = tuple(x.shape[1:])
    if threshold is not None and not radius:
        raise arguments.invalid("threshold", "left out without `radius`", threshold)
    frozen = freeze(model, input_shape, x, strict=radius)
    frozen = folding.fold_head(frozen) if fold_head else frozen
    if len(frozen.inputs) != 1 or len(frozen.outputs) != 1:
        raise ValueError("Export takes a model with one input and one output.")
    source = frozen.inputs[0]
    if None in source.shape[1:]:
        raise arguments.invalid("input_shape", f"given, to fill in {source.shape[1:]}", input_shape)
    peak = 1 if "float" in source.dtype else 100
    batch = (peak * np.random.default_rng(0).random((3, *source.shape[1:]))).astype(source.dtype)
    if x is not None:
        batch = np.concatenate([np.asarray(x[:SAMPLES], source.dtype), batch])
    radii = (
        radii_of(head.logits_of(frozen, threshold, beside=True), worst_case=False)
        if radius
        else None
    )
    names = [_output_name(frozen)]
    with full_precision():
        expected = keras.ops.convert_to_numpy(frozen(batch, training=False))
        if not np.isfinite(expected).all():
            raise ValueError("The model's outputs are NaN or infinite. Its weights may be, too.")
        certified = radii.run(batch)[2] if radii else None
    exported = frozen
    if radii:
        with float32_policy():
            extra = radius_output(radii)
            exported = keras.Model(source, [frozen.outputs[0], extra], name=frozen.name)
        names.append("radius")
    about = _about(model, frozen, names, radii)

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, "model" + {name: end for end, name in _SUFFIXES.items()}[format])
        try:
            outputs, *more = exporting.write_and_run(exported, partial, format, batch, names, about)
        except OSError:
            raise
        except Exception as error:  # Each converter and runtime has errors of its own.
            raise ValueError(
                f"The {format} format cannot hold {exporting.culprit(exported, partial, format)}. "
                "Replace that layer, or choose another format."
            ) from error
        difference = float(np.abs(outputs - expected).max())
        if not difference <= TOLERANCE * max(np.abs(expected).max(), 1):
            raise ValueError(
                f"The {format} export's outputs are off by {difference:.3g}, so it was not kept."
            )
        if more and not (more[0] <= certified).all():
            raise ValueError(f"The {format} export's radii exceed `certify`'s, so it was not kept.")
        if path.is_dir() or (path.exists() and partial.is_dir()):
            shutil.move(path, Path(scratch, "earlier"))
        os.replace(partial, path)
    return difference


def _output_name(frozen: keras.Model) -> str:
    shape = frozen.outputs[0].shape
    if len(shape) == 2 and not head.last_activation(frozen):
        return "logits"
    try:
        return (
            "probabilities" if len(shape) == 2 and head.gives_probabilities(frozen) else "outputs"
        )
    except ValueError:  # A softmax of one value.
        return "outputs"


def _about(model: keras.Model, frozen: keras.Model, names: list[str], radii: Radii | None) -> Any:
    """Return what a program without this library needs to use the file."""
    info, source = pixels.data_info(model), frozen.inputs[0]
    rule = {"shape": list(source.shape[1:]), "dtype": source.dtype}
    if pixels.takes_pixels(model):
        rule |= {"range": [0, 1], "color": {1: "grey", 3: "RGB"}.get(source.shape[-1])}
        rule |= {"resize": "center_crop", "steps": _STEPS}
    about = {"format": FORMAT, "class_names": info and list(info.class_names), "input": rule}
    return {**about, "outputs": names, "lipschitz_bound": radii and radii.bound}
