"""Certificates on a host whose GPU keeps computing in TF32, whatever it is told."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_lipconv as klc
from keras_lipconv.graph import cpu_pass
from keras_lipconv.ops import devices
from tests import oracles
from tests.oracles import array, normal
from tests.sampling import exhaustive


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "visible_gpus", lambda: [0])


def test_a_kept_tf32_plan_does_not_reach_a_certificate(gpu, monkeypatch):
    plain = layers.Conv2D.convolution_op
    on_gpu = []

    def convolve(layer, inputs, kernel):
        # A plan is kept by shape, so the few samples that check an inference model never meet it.
        if devices.gpu_count() and inputs.shape[0] in (None, 32):
            on_gpu.append(layer)
            inputs = ops.cast(ops.cast(inputs, "float16"), "float32")  # It has TF32's 10 bits.
        return plain(layer, inputs, kernel)

    monkeypatch.setattr(layers.Conv2D, "convolution_op", convolve)
    convolution = layers.Conv2D(2, 3, use_bias=False)
    model = oracles.model_of((3, 3, 4), convolution, layers.Flatten())
    x = normal(32, 3, 3, 4)
    exact = np.einsum("bhwc,hwcf->bf", array(x), array(convolution.kernel))
    assert np.abs(array(model(x)) - exact).max() > 1e-4 and on_gpu

    found = klc.certification.certify_regression(model, x, epsilon=0.0)
    np.testing.assert_allclose(found.outputs, exact, atol=2e-6)
    assert ((found.lower <= exact) & (exact <= found.upper)).all()


def stock():
    first = layers.Conv2D(4, 3, groups=2, data_format="channels_first")
    return first, layers.BatchNormalization(), layers.ReLU(), layers.Flatten(), layers.Dense(3)


def orthogonal():
    return klc.COCKConv2D(4, k=3), klc.MaxMin(), layers.Flatten(), klc.OrthogonalDense(3)


@pytest.mark.parametrize("make", [exhaustive(stock), orthogonal])
def test_the_radii_are_those_of_a_host_without_a_gpu(make, monkeypatch):
    model = oracles.model_of((4, 4, 4), *make())
    x = normal(8, 4, 4, 4)
    alone = klc.certify(model, x)
    monkeypatch.setattr(devices, "visible_gpus", lambda: [0])
    beside = klc.certify(model, x)
    np.testing.assert_array_equal(beside.predictions, alone.predictions)
    np.testing.assert_allclose(beside.radii, alone.radii, atol=1e-4)


@oracles.tensorflow_only
def test_every_op_of_the_compiled_pass_is_pinned_to_the_cpu(gpu):
    model = keras.Model(inputs := keras.Input((4, 4, 1)), layers.Conv2D(2, 3)(inputs))
    operations = cpu_pass.CpuPass(model)._compiled().graph.get_operations()
    (convolution,) = [each for each in operations if each.type == "Conv2D"]
    assert convolution.device == "/device:CPU:0"


def test_outputs_that_were_computed_elsewhere_are_refused(gpu, monkeypatch):
    monkeypatch.setattr(cpu_pass, "_is_on_cpu", lambda tensor: False)
    with pytest.raises(klc.certification.NoBoundError, match="does not run on the CPU"):
        klc.certify(oracles.model_of((3,), layers.Dense(2)), normal(2, 3))
