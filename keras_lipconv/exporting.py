"""Export to formats that run without this library, checked in each format's own runtime."""

import contextlib
import importlib.util
import io
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from keras_lipconv import arguments
from keras_lipconv.aliases import Shape
from keras_lipconv.inference import to_inference_model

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
) -> float:
    """Export the inference model, and return how far its outputs are from those in Keras.

    The export is loaded in its real runtime and run on random inputs. It is kept only if it
    matches within 1e-4 (relative to the largest output, where that is above 1). Certificates
    carry over to it in float32. **Quantising it voids them.**

    Args:
        model: A Sequential or Functional model with one input and one output.
        path: The file to write, or the folder for a SavedModel.
        format: `"saved_model"`, `"litert"` or `"onnx"`. By default it follows from the path's
            ending: none, `.tflite` or `.onnx`.
        input_shape: Shape of one sample, if the model leaves sizes open.
        overwrite: Whether to replace an earlier export.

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
    frozen = to_inference_model(model, input_shape)
    if len(frozen.inputs) != 1 or len(frozen.outputs) != 1:
        raise ValueError("Export takes a model with one input and one output.")
    source = frozen.inputs[0]
    if None in source.shape[1:]:
        raise arguments.invalid("input_shape", f"given, to fill in {source.shape[1:]}", input_shape)
    peak = 1 if "float" in source.dtype else 100
    x = (peak * np.random.default_rng(0).random((3, *source.shape[1:]))).astype(source.dtype)
    expected = keras.ops.convert_to_numpy(frozen(x, training=False))
    if not np.isfinite(expected).all():
        raise ValueError("The model's outputs are NaN or infinite. Its weights may be, too.")

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, "model" + {name: end for end, name in _SUFFIXES.items()}[format])
        with contextlib.redirect_stdout(io.StringIO()):
            frozen.export(
                str(partial),
                format={"saved_model": "tf_saved_model"}.get(format, format),
                verbose=False,
            )
        difference = float(np.abs(_RUNTIMES[format](partial, x) - expected).max())
        if not difference <= TOLERANCE * max(np.abs(expected).max(), 1):
            raise ValueError(
                f"The {format} export's outputs are off by {difference:.3g}, so it was not kept."
            )
        if path.is_dir() or (path.exists() and partial.is_dir()):
            shutil.move(path, Path(scratch, "earlier"))
        os.replace(partial, path)
    return difference


def _run_saved_model(path: Path, x: np.ndarray) -> np.ndarray:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # It must stay referenced while it runs.
    return np.asarray(loaded.serve(x))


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
