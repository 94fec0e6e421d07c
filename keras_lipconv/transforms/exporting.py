"""Writing an inference model in each format, and running the file in that format's runtime."""

import bisect
import contextlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.utils.aliases import Tensor

# What the metadata are stored under, in every format.
METADATA = "keras_lipconv.json"


def write_and_run(
    model: keras.Model, path: Path, format: str, x: np.ndarray, names: list[str], about: Any
) -> list[np.ndarray]:
    """Export a model whose outputs have these names, and return the file's outputs for `x`."""
    for layer in graph.all_layers(model):  # Our own copies, not the user's layers.
        activation = getattr(layer, "activation", None)
        if format == "onnx" and activation is keras.activations.gelu:
            layer.activation = _gelu_by_erf
        if format == "litert" and activation is keras.activations.softplus:
            layer.activation = _softplus_in_range
    outputs = dict(zip(names, model.outputs, strict=True)) if names[1:] else model.outputs[0]
    named, text = keras.Model(model.inputs[0], outputs, name=model.name), json.dumps(about)
    with contextlib.redirect_stdout(io.StringIO()), full_precision():
        named(x)  # Keras exports only a model that has been called.
        with _inlined_functions() if format == "onnx" else contextlib.nullcontext():
            named.export(str(path), {"saved_model": "tf_saved_model"}.get(format, format), False)
        if format == "onnx":
            _describe_onnx(path, sorted(names), text)
        elif format == "litert":  # LiteRT's own tools pack a model's files in this way.
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr(METADATA, text)
        else:
            (path / "assets.extra").mkdir()
            (path / "assets.extra" / METADATA).write_text(text)
        found = _RUNTIMES[format](path, x)
    return [np.asarray(found[name]) for name in names] if names[1:] else keras.tree.flatten(found)


@contextlib.contextmanager
def _inlined_functions() -> Iterator[None]:
    """Keras wraps a grouped convolution in an XLA function, which ONNX cannot hold."""
    import tensorflow as tf

    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def _describe_onnx(path: Path, names: list[str], text: str) -> None:
    import onnx

    model = onnx.load(path)
    for output, name in zip(model.graph.output, names, strict=True):
        if name != output.name:
            model.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
            output.name = name
    onnx.helper.set_model_props(model, {METADATA: text})
    onnx.save(model, path)


def _gelu_by_erf(x: Tensor) -> Tensor:
    """TensorFlow's GELU uses erfc, which ONNX lacks."""
    return 0.5 * x * (1.0 + keras.ops.erf(x * 0.5**0.5))


def _softplus_in_range(x: Tensor) -> Tensor:
    """LiteRT's softplus takes exp(x), which overflows from 89."""
    return keras.ops.relu(x) + keras.ops.log(1.0 + keras.ops.exp(-keras.ops.abs(x)))


def culprit(model: keras.Model, path: Path, format: str) -> str:
    """Name the first layer that fails to export, by halving the part of the model that does."""
    calls, source = graph.calls(model), model.inputs[0]
    x = np.zeros((1, *source.shape[1:]), source.dtype)

    def fails(index: int) -> bool:
        made = [tensor for call in calls[: index + 1] for tensor in call.outputs]
        read = {id(tensor) for call in calls[: index + 1] for tensor in call.inputs}
        part = keras.Model(source, [tensor for tensor in made if id(tensor) not in read])
        try:
            names = [f"output_{number}" for number in range(len(part.outputs))]
            write_and_run(part, path.with_stem(f"part_{index}"), format, x, names, {})
        except Exception:
            return True
        return False

    index = bisect.bisect_left(range(len(calls) - 1), True, key=fails)
    layer = calls[index].operation
    return f"layer {layer.name!r} ({type(layer).__name__})"


def _run_saved_model(path: Path, x: np.ndarray) -> Any:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # It must stay referenced while it runs.
    return keras.tree.map_structure(np.asarray, loaded.serve(x))


def _run_litert(path: Path, x: np.ndarray) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return run(**dict.fromkeys(run.get_input_details(), x))


def _run_onnx(path: Path, x: np.ndarray) -> Any:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {session.get_inputs()[0].name: x}), strict=True))


_RUNTIMES: dict[str, Callable[[Path, np.ndarray], Any]] = {
    "saved_model": _run_saved_model,
    "litert": _run_litert,
    "onnx": _run_onnx,
}
