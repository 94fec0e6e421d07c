import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from keras_lipconv.export import formats
from tests import oracles
from tests.oracles import model_of, normal

pytestmark = [oracles.tensorflow_only, pytest.mark.slow]


def constants_at_run_time(path, names):
    """Return these tensors of a file as ONNX Runtime makes them."""
    import onnx
    import onnxruntime

    model = onnx.load(path)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (given,) = session.get_inputs()
    return session.run(names, {given.name: normal(1, *given.shape[1:])})


def test_onnx_holds_the_factors_and_makes_the_very_same_weights(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("tf2onnx")
    model = model_of(
        (4, 4, 32),
        klc.PSDConv2D(rank=16, lora_rank=1),
        keras.layers.BatchNormalization(),
        klc.PSDConv2D(48, strides=2, rank=14, lipschitz=True, activation="relu"),
        klc.PSDConv2D(32, rank=8, groups=2),
        layers.LowRankConv2D(rank=8),
        klc.PSDConv2D(rank=5),
        keras.layers.BatchNormalization(),
        keras.layers.Flatten(),
        klc.PSDDense(rank=64, activation="relu"),
        klc.PSDDense(rank=16, use_bias=True),
    )
    for index, weight in enumerate(model.weights):
        values = 0.2 * normal(*weight.shape, seed=index)
        weight.assign(1 + np.abs(values) if "variance" in weight.name else values)
    small, whole = tmp_path / "small.onnx", tmp_path / "whole.onnx"
    klc.export_model(model, small)
    klc.export_model(klc.to_inference_model(model), whole)

    def weights_of(path):
        nodes = onnx.load(path).graph.node
        products = [node for node in nodes if node.op_type in ("Conv", "MatMul", "Gemm")]
        names = [node.input[1] for node in products]
        arrays = constants_at_run_time(path, names)
        return sorted(each.tobytes() for each in arrays if each.dtype == "float32")

    assert len(weights_of(whole)) == 10 and weights_of(small) == weights_of(whole)
    constants = map(onnx.numpy_helper.to_array, onnx.load(small).graph.initializer)
    assert sum(each.nbytes for each in constants) < 1.1 * 4 * model.count_params()
    assert small.stat().st_size < 0.7 * whole.stat().st_size


@pytest.mark.parametrize(
    "name",
    [
        "model.tflite",
        *(pytest.param(n, marks=pytest.mark.exhaustive) for n in ("model.onnx", "saved")),
    ],
)
def test_factors_that_are_applied_make_a_smaller_file_with_true_radii(name, tmp_path):
    format = {"model.tflite": "litert", "model.onnx": "onnx", "saved": "saved_model"}[name]
    for module in formats.FORMATS[format].modules:
        pytest.importorskip(module)
    parts = [klc.PSDConv2D(rank=7, lipschitz=True), keras.layers.Flatten(), klc.PSDDense(rank=16)]
    model = model_of((2, 2, 64), *parts, klc.OrthogonalDense(3))
    x, path = normal(8, 2, 2, 64), tmp_path / name
    klc.export_model(model, path, radius=True)
    size = sum(each.stat().st_size for each in tmp_path.rglob("*") if each.is_file())
    assert size < 0.6 * 4 * (9 * 64**2 + 256**2)
    found = formats.FORMATS[format].run(path, {"x": x})["radius"]
    radii = klc.certify(model, x).radii
    assert (found <= radii).all() and found.sum() > 0.98 * radii.sum() > 0
