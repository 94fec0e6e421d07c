"""The GPU's code path: on a GPU if there is one, and under XLA on the CPU."""

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.ops import devices
from keras_lipconv.ops.orthogonal import newton
from tests import oracles
from tests.oracles import array, normal
from tests.sampling import exhaustive

needs_gpu = pytest.mark.skipif(not devices.gpu_count(), reason="needs a GPU")
pytestmark = pytest.mark.skipif(oracles.BACKEND == "torch", reason="XLA is not torch's compiler")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=needs_gpu)])
def matrix_products_only(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(newton, "gpu_count", lambda: 1)
    monkeypatch.setattr(newton, "_steps_through_eigh", None)
    with keras.device(f"{request.param}:0"):
        yield


@pytest.mark.parametrize("policy", [exhaustive("float32"), "mixed_float16"])
@pytest.mark.slow
def test_trains_under_xla_and_certifies(matrix_products_only, policy):
    keras.config.set_dtype_policy(policy)
    layers = [
        klc.COCKConv2D(4, k=7),
        klc.MaxMin(),
        klc.PSDConv2D(lipschitz=True, rank=1, compute="factored"),
        klc.COCKConv2D(4, strides=2, mode="compact"),
    ]
    model = oracles.model_of((10, 8, 2), *layers, keras.layers.Flatten(), klc.OrthogonalDense(2))
    x, y = normal(16, 10, 8, 2), np.arange(16) % 2
    model.compile(keras.optimizers.Adam(0.02), klc.losses.OffsetCrossEntropy(), jit_compile=True)
    losses = model.fit(x, y, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0]
    certificate = klc.certify(model, x)
    assert certificate.lipschitz_bound < 1.001
    assert klc.attacks.audit(model, x, certificate.radii, steps=5, restarts=1).broken.size == 0


@needs_gpu
def test_certificates_are_computed_without_tf32():
    layer = oracles.randomized(keras.layers.Dense(1), (4096,))
    x = normal(256, 4096)
    exact = np.abs(array(x) @ array(layer.kernel) + array(layer.bias))[:, 0] / np.linalg.norm(
        array(layer.kernel)
    )
    shortfall = exact - klc.certify(oracles.model_of((4096,), layer), x).radii
    assert shortfall.min() > 0 and shortfall.max() < 1e-4  # TF32 would be off by about 1e-3.


@needs_gpu
def test_a_certificate_is_float32_after_a_convolution_of_its_shape_ran_in_tf32():
    layers = keras.layers.Conv2D(64, 3, use_bias=False), keras.layers.Flatten()
    model = oracles.model_of((3, 3, 256), *layers)
    x = normal(128, 3, 3, 256)
    model(x)
    model.predict(x, batch_size=128, verbose=0)
    exact = np.einsum("bhwc,hwcf->bf", array(x), array(layers[0].kernel))
    found = klc.certification.certify_regression(model, x, epsilon=0.1).outputs
    np.testing.assert_allclose(found, exact, atol=3e-5)  # TF32 would be off by about 1e-3.


@needs_gpu
def test_orthogonalisation_is_float32_accurate_in_an_inference_model():
    model = oracles.model_of((4, 4, 256), klc.COCKConv2D(256, k=9))
    assert klc.lipschitz_bound(model) == pytest.approx(1, abs=1e-5)


@oracles.tensorflow_only
def test_tf32_is_off_while_certifying_and_back_on_after():
    import tensorflow as tf

    enabled, seen = tf.config.experimental.tensor_float_32_execution_enabled, []

    def batches():
        seen.append(enabled())
        yield normal(2, 3)

    klc.certify(oracles.model_of((3,), keras.layers.Dense(2)), batches())
    assert (seen, enabled()) == ([False], True)
