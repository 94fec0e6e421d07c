"""Export to formats that run without this library, checked in each format's own runtime."""

import bisect
import contextlib
import importlib.util
import io
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lipconv.ops.devices import full_precision
from keras_lipconv.transforms import graph
from keras_lipconv.transforms.agreement import SAMPLES
from keras_lipconv.transforms.inference import to_inference_model
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

TOLERANCE = 1e-4
# Each format's extra, and the modules that it brings.
_NEEDS = {"saved_model": (), "litert": ("ai_edge_litert",), "onnx": ("tf2onnx", "onnxruntime")}
_SUFFIXES = {".tflite": "litert", ".onnx": "onnx", "": "saved_model"}


def export_model(
    model: keras.Model,
    path: str | os.PathLike,
    format: str | None = None,
    *,
    input_shape: Shape | None = None,
    overwrite: bool = False,
    x: Any = None,
) -> float:
    """Export the inference model, and return how far its outputs are from those in Keras.

    The inference model is checked against `model`, and the export, in its real runtime, against
    the inference model. It is kept only if it matches within 1e-4 (relative to the largest output,
    where that is above 1). Certificates carry over to it in float32. **Quantising it voids them.**

    Args:
        model: A Keras model with one input and one output.
        path: The file to write, or the folder for a SavedModel.
        format: `"saved_model"`, `"litert"` or `"onnx"`. By default it follows from the path's
            ending: none, `.tflite` or `.onnx`.
        input_shape: Shape of one sample, if the model leaves sizes open.
        overwrite: Whether to replace an earlier export.
        x: Real samples, whose first 8 join the made-up ones in both checks.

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
    frozen = to_inference_model(model, input_shape, x=x)
    if len(frozen.inputs) != 1 or len(frozen.outputs) != 1:
        raise ValueError("Export takes a model with one input and one output.")
    source = frozen.inputs[0]
    if None in source.shape[1:]:
        raise arguments.invalid("input_shape", f"given, to fill in {source.shape[1:]}", input_shape)
    peak = 1 if "float" in source.dtype else 100
    batch = (peak * np.random.default_rng(0).random((3, *source.shape[1:]))).astype(source.dtype)
    if x is not None:
        batch = np.concatenate([np.asarray(x[:SAMPLES], source.dtype), batch])
    with full_precision():
        expected = keras.ops.convert_to_numpy(frozen(batch, training=False))
    if not np.isfinite(expected).all():
        raise ValueError("The model's outputs are NaN or infinite. Its weights may be, too.")
    if format == "onnx":
        for layer in graph.all_layers(frozen):  # Our own copies, not the user's layers.
            if getattr(layer, "activation", None) is keras.activations.gelu:
                layer.activation = _gelu_by_erf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, "model" + {name: end for end, name in _SUFFIXES.items()}[format])
        try:
            outputs = _write_and_run(frozen, partial, format, batch)
        except OSError:
            raise
        except Exception as error:  # Each converter and runtime has errors of its own.
            raise ValueError(
                f"The {format} format cannot hold {_culprit(frozen, partial, format)}. "
                "Replace that layer, or choose another format."
            ) from error
        difference = float(np.abs(outputs - expected).max())
        if not difference <= TOLERANCE * max(np.abs(expected).max(), 1):
            raise ValueError(
                f"The {format} export's outputs are off by {difference:.3g}, so it was not kept."
            )
        if path.is_dir() or (path.exists() and partial.is_dir()):
            shutil.move(path, Path(scratch, "earlier"))
        os.replace(partial, path)
    return difference


def _gelu_by_erf(x: Tensor) -> Tensor:
    """TensorFlow's GELU uses erfc, which ONNX lacks."""
    return 0.5 * x * (1.0 + keras.ops.erf(x * 0.5**0.5))


def _write_and_run(model: keras.Model, path: Path, format: str, x: np.ndarray) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()), full_precision():
        name = {"saved_model": "tf_saved_model"}.get(format, format)
        model.export(str(path), format=name, verbose=False)
        return _RUNTIMES[format](path, x)


def _culprit(model: keras.Model, path: Path, format: str) -> str:
    """Name the first layer that fails to export, by halving the part of the model that does."""
    calls, source = graph.calls(model), model.inputs[0]
    x = np.zeros((1, *source.shape[1:]), source.dtype)

    def fails(index: int) -> bool:
        made = [tensor for call in calls[: index + 1] for tensor in call.outputs]
        read = {id(tensor) for call in calls[: index + 1] for tensor in call.inputs}
        part = keras.Model(source, [tensor for tensor in made if id(tensor) not in read])
        try:
            part(x)  # Keras exports only a model that has been called.
            _write_and_run(part, path.with_stem(f"part_{index}"), format, x)
        except Exception:
            return True
        return False

    index = bisect.bisect_left(range(len(calls) - 1), True, key=fails)
    layer = calls[index].operation
    return f"layer {layer.name!r} ({type(layer).__name__})"


def _run_saved_model(path: Path, x: np.ndarray) -> np.ndarray:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # It must stay referenced while it runs.
    return np.asarray(keras.tree.flatten(loaded.serve(x))[0])


def _run_litert(path: Path, x: np.ndarray) -> np.ndarray:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes())
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, x)
    interpreter.invoke()
    return np.asarray(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))


def _run_onnx(path: Path, x: np.ndarray) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, {session.get_inputs()[0].name: x})[0])


_RUNTIMES: dict[str, Callable[[Path, np.ndarray], np.ndarray]] = {
    "saved_model": _run_saved_model,
    "litert": _run_litert,
    "onnx": _run_onnx,
}
