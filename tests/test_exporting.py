import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import exporting, layers
from tests import oracles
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
    monkeypatch.setitem(exporting._RUNTIMES, "saved_model", lambda path, x: np.full((3, 2), 9.0))
    with pytest.raises(ValueError, match="off by"):
        klc.export_model(model, tmp_path / "wrong")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
