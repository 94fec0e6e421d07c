import dataclasses
import json
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from keras_lipconv.export import formats
from tests import commands, oracles
from tests.certification.test_answers import two_inputs
from tests.oracles import array, model_of, normal

pytestmark = oracles.tensorflow_only

# Each runs in a process that has not imported this library.
RUNNERS = {
    "saved": "import tensorflow as tf; model = tf.saved_model.load(path); y = model.serve(x)",
    "model.onnx": (
        "import onnxruntime; session = onnxruntime.InferenceSession(path); "
        "y = session.run(None, {session.get_inputs()[0].name: x})[0]"
    ),
    "model.tflite": (
        "from ai_edge_litert.interpreter import Interpreter; "
        "run = Interpreter(path).get_signature_runner(); "
        "(y,) = run(**dict.fromkeys(run.get_input_details(), x)).values()"
    ),
}


def every_kind_of_layer():
    inputs = keras.Input((12, 10, 3))
    x = klc.MaxMin()(klc.COCKConv2D(4, k=9)(inputs))
    x = layers.ConvexResidual()(
        [x, layers.Householder()(klc.PSDConv2D(rank=1, compute="factored", lipschitz=True)(x))]
    )
    x = layers.GroupSort()(klc.COCKConv2D(8, strides=2, mode="compact")(layers.BatchCentering()(x)))
    x = layers.L2NormPooling2D()(klc.COCKConv2D(8, padding="same", k=7)(x))
    return keras.Model(inputs, klc.OrthogonalDense(3)(keras.layers.Flatten()(x)))


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.slow
def test_export_runs_without_the_library(name, tmp_path):
    for module in {
        "model.onnx": ("tf2onnx", "onnxruntime"),
        "model.tflite": ("ai_edge_litert",),
    }.get(name, ()):
        pytest.importorskip(module)
    model, x, path = every_kind_of_layer(), normal(5, 12, 10, 3), tmp_path / name
    assert klc.export_model(model, path) < 1e-4
    np.save(tmp_path / "x.npy", x)
    setup = f"import numpy as np; path = {name!r}; x = np.load('x.npy')"
    script = f"{setup}; {RUNNERS[name]}; np.save('y.npy', y)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), array(model(x)), atol=1e-4)
    graph = (path / "saved_model.pb" if path.is_dir() else path).read_bytes()
    assert b"SelfAdjointEig" not in graph and b"proxy" not in graph and b"Flex" not in graph


def test_nothing_is_lost(tmp_path, monkeypatch):
    model = model_of((2,), keras.layers.Dense(2))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="exists"):
        klc.export_model(model, tmp_path / "notes.txt", "saved_model")
    with pytest.raises(ValueError, match="no earlier export"):
        klc.export_model(model, tmp_path, "saved_model", overwrite=True)
    wrong = dataclasses.replace(
        formats.FORMATS["saved_model"], run=lambda path, x: {"y": np.full((3, 2), 9.0)}
    )
    monkeypatch.setitem(formats.FORMATS, "saved_model", wrong)
    with pytest.raises(ValueError, match="off by"):
        klc.export_model(model, tmp_path / "wrong")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("dims", [1, 2])
def test_groups_reach_onnx(dims, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("tf2onnx")
    make, x = getattr(klc, f"COCKConv{dims}D"), normal(3, *[6] * dims, 4)
    model = model_of(x.shape[1:], make(4, 2, 2, groups=2, mode="compact"), make(8, groups=2))
    klc.export_model(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (y,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(y, array(model(x)), atol=1e-5)


def test_gelu_and_hand_written_code_reach_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("tf2onnx")
    inputs, x = keras.Input((3, 4)), normal(5, 3, 4)
    first, second = keras.ops.split(keras.layers.Dense(4, "gelu")(inputs / 2), 2, -1)
    model = keras.Model(inputs, keras.ops.mean(first - keras.ops.gelu(second, False), 1))
    klc.export_model(model, tmp_path / "model.onnx", x=x)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (y,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(y, array(model(x)), atol=1e-5)


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_a_layer_that_a_format_cannot_hold_is_named(name, tmp_path):
    pytest.importorskip("tf2onnx" if name == "model.onnx" else "ai_edge_litert")
    resize = keras.layers.Resizing(3, 3, "bicubic", name="it")
    model = model_of((4, 4, 1), keras.layers.Dense(2), resize, keras.layers.Flatten())
    with pytest.raises(ValueError, match=r"cannot hold layer 'it' \(Resizing\)"):
        klc.export_model(model, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_the_readme_model_exports_under_mixed_precision(tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = model_of((4, 4, 1), klc.COCKConv2D(4, strides=2, activation=klc.MaxMin()))
    assert klc.export_model(model, tmp_path / "saved") < 1e-5


def test_the_reference_is_not_computed_in_tf32(tmp_path, monkeypatch):
    import tensorflow as tf

    multiply = keras.layers.Dense.call

    def as_on_a_gpu(self, inputs, training=None):
        rounds = (
            tf.config.experimental.tensor_float_32_execution_enabled() and tf.executing_eagerly()
        )
        return multiply(self, tf.cast(tf.cast(inputs, "float16"), "float32") if rounds else inputs)

    monkeypatch.setattr(keras.layers.Dense, "call", as_on_a_gpu)
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    model = model_of((8,), keras.layers.Rescaling(9.0), keras.layers.Dense(8))
    assert klc.export_model(model, tmp_path / "saved") < 1e-5


def test_tensorflows_own_converter_takes_the_inference_model():
    import tensorflow as tf

    model = model_of((4,), klc.OrthogonalDense(2))
    with pytest.raises(Exception, match="neither a custom op nor a flex op"):  # As the docs say.
        tf.lite.TFLiteConverter.from_keras_model(model).convert()
    assert tf.lite.TFLiteConverter.from_keras_model(klc.to_inference_model(model)).convert()


def run_named(path, x):
    """Return a file's outputs by name and its metadata, as the manual reads them."""
    x = x if isinstance(x, dict) else {"pixels": x}
    if path.suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        about = session.get_modelmeta().custom_metadata_map["keras_lipconv.json"]
        return dict(zip(names, session.run(None, x), strict=True)), json.loads(about)
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        about = zipfile.ZipFile(path).read("keras_lipconv.json")
        return Interpreter(str(path)).get_signature_runner()(**x), json.loads(about)
    import tensorflow as tf

    loaded, about = (
        tf.saved_model.load(path),
        (path / "assets.extra/keras_lipconv.json").read_text(),
    )
    outputs = loaded.signatures["serving_default"](**x)
    return {name: value.numpy() for name, value in outputs.items()}, json.loads(about)


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.optimized
def test_the_exported_radius_is_certifys_or_a_hair_below(name, tmp_path):
    pytest.importorskip("tf2onnx"), pytest.importorskip("ai_edge_litert")
    network = klc.models.WideLipNet(width=4, input_shape=(6, 6, 3), classes=3, k=2)
    model = klc.models.with_new_head(network, ["cat", "dog", "b\u00e4r"])
    x, fold = np.random.default_rng(1).random((200, 6, 6, 3), "float32"), name == "saved"
    klc.export_model(model, tmp_path / name, radius=True, fold_head=fold)
    outputs, about = run_named(tmp_path / name, x)
    certified = klc.certify(klc.fold_head(model) if fold else model, x).radii
    assert sorted(outputs) == about["outputs"] == ["logits", "radius"]
    np.testing.assert_allclose(outputs["logits"], array(model(x)), atol=1e-5)
    assert (outputs["radius"] <= certified).all() and np.median(certified) > 0.01
    np.testing.assert_allclose(outputs["radius"], certified, atol=5e-5)
    assert about["class_names"] == ["cat", "dog", "b\u00e4r"] and about["input"]["range"] == [0, 1]


@pytest.mark.parametrize(
    ("head", "threshold", "output"),
    [
        (lambda: [keras.layers.Dense(4, "softmax")], None, "probabilities"),
        (lambda: [keras.layers.Dense(1, "sigmoid")], 0.7, "probabilities"),
        (lambda: [keras.layers.Dense(3), keras.layers.ReLU()], None, "outputs"),
    ],
)
def test_the_exported_radius_of_other_heads(head, threshold, output, tmp_path):
    model = keras.Sequential([keras.Input((5,), name="pixels"), *head()])
    x = np.r_[normal(50, 5), np.zeros((1, 5), "float32")]
    klc.export_model(model, tmp_path / "saved", radius=True, threshold=threshold)
    outputs, about = run_named(tmp_path / "saved", x)
    assert (about["threshold"], about["task"]) == (threshold, "classification")
    certified = klc.certify(model, x, threshold=threshold).radii
    np.testing.assert_allclose(outputs[output], array(model(x)), atol=1e-6)
    assert (outputs["radius"] <= certified).all()
    np.testing.assert_allclose(outputs["radius"], certified, atol=2e-4)


def test_no_radius_is_exported_without_a_bound(tmp_path):
    model = model_of((3,), keras.layers.LayerNormalization())
    with pytest.raises(klc.certification.NoBoundError, match="LayerNormalization"):
        klc.export_model(model, tmp_path / "saved", radius=True)


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.parametrize(("form", "radius"), [("dict", True), ("list", False)])
@pytest.mark.sampled(3)
@pytest.mark.sampled(3)
def test_several_inputs_are_exported_by_name(form, radius, name, tmp_path):
    if name.endswith((".onnx", ".tflite")):
        pytest.importorskip("tf2onnx" if name.endswith(".onnx") else "ai_edge_litert")
    model, _, x, _ = two_inputs(form)
    named = x if form == "dict" else {"z": x[0], "a": x[1]}
    klc.export_model(model, tmp_path / name, x=x, radius=radius)
    outputs, about = run_named(tmp_path / name, named)
    assert about["inputs"]["a"]["shape"] == [2, 2]
    if radius:
        radii, certified = outputs.pop("radius"), klc.certify(model, x).radii
        assert (radii <= certified).all()
        np.testing.assert_allclose(radii, certified, atol=5e-4)
    (logits,) = outputs.values()
    np.testing.assert_allclose(logits, model.predict(x, verbose=0), atol=1e-5)


def test_a_signal_of_open_length_is_exported_at_the_length_given(tmp_path, capsys):
    model = model_of((None, 2), klc.COCKConv1D(2), keras.layers.GlobalAveragePooling1D())
    with pytest.raises(ValueError, match=r"one size.*`input_shape`, or --image-size"):
        klc.export_model(model, tmp_path / "saved")
    model.save(tmp_path / "model.keras")
    commands.call(
        "export", tmp_path / "model.keras", "--image-size", 12, "--out", tmp_path / "saved"
    )
    assert "Quantising it voids" in capsys.readouterr().out
    about = json.loads((tmp_path / "saved/assets.extra/keras_lipconv.json").read_text())
    assert about["input"]["shape"] == [12, 2]
