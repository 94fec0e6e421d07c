"""Writing an inference model in each format, and running the file in that format's runtime."""

import bisect
import contextlib
import dataclasses
import importlib.util
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

# What the metadata are stored under, in every format.
METADATA = "keras_lipconv.json"

# Arrays by the names of a model's inputs or outputs, in the model's order.
Batch: TypeAlias = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Format:
    """One kind of export.

    Attributes:
        suffix: The ending of its path.
        modules: What it needs, which the extra of its name brings.
        write: Takes a model, a path, the sorted names of the outputs, and the metadata as text.
        run: Returns the outputs of a file for a batch, from the format's own runtime.
        shrink: Takes the file and the user's model, and stores the same weights in fewer bytes.
    """

    suffix: str
    modules: tuple[str, ...]
    write: Callable[[keras.Model, Path, list[str], str], None]
    run: Callable[[Path, Batch], Batch]
    shrink: Callable[[Path, keras.Model], None] = lambda path, source: None


def choose(format: str | None, path: Path) -> str:
    """Return the format that the user named, or else that of the path, if it can be written."""
    by_suffix = {each.suffix: name for name, each in FORMATS.items()}
    format = arguments.choice("format", format or by_suffix.get(path.suffix.lower()), FORMATS)
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Export needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if not all(map(importlib.util.find_spec, FORMATS[format].modules)):
        raise ValueError(
            f'Export to {format} needs an extra. In the checkout: pip install ".[{format}]"'
        )
    return format


def write_and_run(
    model: keras.Model, path: Path, format: str, x: Batch, about: Config, source: keras.Model
) -> list[np.ndarray]:
    """Export the inference model of `source`, and return the file's outputs for `x`.

    Raises:
        ValueError: The format cannot hold a layer, which the message names.
    """
    try:
        return _write_and_run(model, path, format, x, about, source)
    except OSError:
        raise
    except Exception as error:  # Each converter and runtime has errors of its own.
        raise ValueError(
            f"The {format} format cannot hold {_culprit(model, path, format)}. "
            "Replace that layer, or choose another format."
        ) from error


def _write_and_run(
    model: keras.Model, path: Path, format: str, x: Batch, about: Config, source: keras.Model
) -> list[np.ndarray]:
    names = about["outputs"]
    for layer in graph.all_layers(model):  # Our own copies, not the user's layers.
        activation = getattr(layer, "activation", None)
        if format == "onnx" and activation is keras.activations.gelu:
            layer.activation = _gelu_by_erf
        if format == "litert" and activation is keras.activations.softplus:
            layer.activation = _softplus_in_range
    outputs = model.outputs[0]
    if len(names) > 1:
        outputs = dict(zip(names, model.outputs, strict=True))
    named = keras.Model(model.input, outputs, name=model.name)
    with contextlib.redirect_stdout(io.StringIO()), full_precision():
        # Keras exports only a model that has been called.
        named(keras.tree.pack_sequence_as(model.input, list(x.values())))
        FORMATS[format].write(named, path, sorted(names), json.dumps(about))
        FORMATS[format].shrink(path, source)
        found = FORMATS[format].run(path, x)
    if len(names) == 1:
        return keras.tree.flatten(found)
    return [np.asarray(found[name]) for name in names]


def _write_saved_model(model: keras.Model, path: Path, names: list[str], about: str) -> None:
    model.export(str(path), "tf_saved_model", verbose=False)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / METADATA).write_text(about)


def _write_litert(model: keras.Model, path: Path, names: list[str], about: str) -> None:
    model.export(str(path), "litert", verbose=False)
    # LiteRT's own tools pack a model's files in this way.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(METADATA, about)


def _write_onnx(model: keras.Model, path: Path, names: list[str], about: str) -> None:
    with _inlined_functions():
        model.export(str(path), "onnx", verbose=False)
    _describe_onnx(path, names, about)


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


def _shrink_onnx(path: Path, source: keras.Model) -> None:
    from keras_lipconv.export import onnx_factors  # It needs the extra.

    onnx_factors.store_factors(path, source)


def _gelu_by_erf(x: Tensor) -> Tensor:
    """TensorFlow's GELU uses erfc, which ONNX lacks."""
    return 0.5 * x * (1.0 + keras.ops.erf(x * 0.5**0.5))


def _softplus_in_range(x: Tensor) -> Tensor:
    """LiteRT's softplus takes exp(x), which overflows from 89."""
    return keras.ops.relu(x) + keras.ops.log(1.0 + keras.ops.exp(-keras.ops.abs(x)))


def _culprit(model: keras.Model, path: Path, format: str) -> str:
    """Name the first layer that fails to export, by halving the part of the model that does."""
    calls = graph.calls(model)

    def fails(index: int) -> bool:
        made = [tensor for call in calls[: index + 1] for tensor in call.outputs]
        read = {id(tensor) for call in calls[: index + 1] for tensor in call.inputs}
        sources = [tensor for tensor in model.inputs if id(tensor) in read]
        x = {tensor.name: np.zeros((1, *tensor.shape[1:]), tensor.dtype) for tensor in sources}
        part = keras.Model(sources, [tensor for tensor in made if id(tensor) not in read])
        try:
            names = [f"output_{number}" for number in range(len(part.outputs))]
            _write_and_run(
                part, path.with_stem(f"part_{index}"), format, x, {"outputs": names}, part
            )
        except Exception:
            return True
        return False

    index = bisect.bisect_left(range(len(calls) - 1), True, key=fails)
    layer = calls[index].operation
    return f"layer {layer.name!r} ({type(layer).__name__})"


def _run_saved_model(path: Path, x: Batch) -> Batch:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # It must stay referenced while it runs.
    serve = loaded.signatures["serving_default"]
    outputs = serve(**_by_names(x, list(serve.structured_input_signature[1])))
    return {name: np.asarray(output) for name, output in outputs.items()}


def _run_litert(path: Path, x: Batch) -> Batch:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return run(**_by_names(x, list(run.get_input_details())))


def _run_onnx(path: Path, x: Batch) -> Batch:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    inputs = _by_names(x, [each.name for each in session.get_inputs()])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def _by_names(x: Batch, names: list[str]) -> Batch:
    """A format may respell the name of a lone input. Several must keep theirs."""
    if len(x) == 1:
        return dict(zip(names, x.values(), strict=True))
    return {name: x[name] for name in names}


FORMATS = {
    "saved_model": Format("", (), _write_saved_model, _run_saved_model),
    "litert": Format(".tflite", ("ai_edge_litert",), _write_litert, _run_litert),
    "onnx": Format(".onnx", ("tf2onnx", "onnxruntime"), _write_onnx, _run_onnx, _shrink_onnx),
}
