"""Models on which a certificate, or the copy that it is about, could easily be false."""

import math
import tracemalloc

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_lipconv as klc
from keras_lipconv import tasks
from keras_lipconv.certification import Certifier, NoBoundError
from keras_lipconv.certification.node import Node
from keras_lipconv.certification.rounding import Allowance
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.walk import Walk
from keras_lipconv.ops.norms import conv_norm
from keras_lipconv.training.blueprint import Blueprint
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.data_facts import DataFacts
from tests import oracles
from tests.oracles import array, model_of, normal
from tests.random_graphs.code import Custom

POINTS = np.array([[0.1], [-0.1], [-5.0]], "float32")


def unit(activation=None):
    return layers.Dense(1, activation, kernel_initializer="ones")


@pytest.mark.parametrize(
    "make",
    [
        lambda: [unit("sigmoid"), layers.Flatten()],
        lambda: [unit("tanh"), layers.Dropout(0.5)],
        lambda: [unit(layers.Activation("sigmoid")), layers.Reshape((1, 1)), layers.Flatten()],
        lambda: [unit(), layers.Lambda(lambda x: x[:, 0] * 1)],
        lambda: [unit(), layers.Lambda(lambda x: ops.squeeze(ops.sigmoid(x), -1))],
        lambda: [
            layers.Reshape((1, 1)),
            layers.Conv1D(1, 1, activation="sigmoid", kernel_initializer="ones"),
            layers.Flatten(),
        ],
        lambda: [layers.RepeatVector(1), layers.TimeDistributed(unit()), layers.Flatten()],
    ],
)
def test_a_logit_is_found_behind_its_squash(make):
    certificate = klc.certify(model_of((1,), *make()), POINTS)
    assert certificate.predictions.tolist() == [1, 0, 0]
    np.testing.assert_allclose(certificate.radii, [0.1, 0.1, 5], rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "threshold"),
    [
        (lambda: [unit("sigmoid"), layers.Rescaling(100.0)], 50),
        (lambda: [unit("sigmoid"), layers.RepeatVector(2), layers.GlobalAveragePooling1D()], 0.5),
        (
            lambda: [
                layers.RepeatVector(1),
                layers.TimeDistributed(unit("sigmoid")),
                layers.Flatten(),
            ],
            0.5,
        ),
        (lambda: [unit("hard_sigmoid")], 0.5),
        (lambda: [unit("softplus")], math.log(2)),
    ],
)
def test_any_other_single_output_needs_its_threshold(make, threshold):
    model = model_of((1,), *make())
    for job in (klc.certify, klc.attacks.audit):
        with pytest.raises(ValueError, match=r"need not be a logit\. Pass `threshold`"):
            job(model, POINTS)
    found = klc.attacks.audit(model, POINTS, threshold=threshold, steps=5, restarts=1)
    assert klc.certify(model, POINTS, threshold=threshold).predictions.tolist() == [1, 0, 0]
    assert (
        not found.broken.size and (found.radii <= [0.1, 0.1, 5]).all() and found.radii.min() > 0.04
    )


def test_a_threshold_on_a_sigmoid_moves_the_boundary():
    model = model_of((1,), unit("sigmoid"))
    certificate = klc.certify(model, POINTS, threshold=1 / (1 + math.e))
    assert certificate.predictions.tolist() == [1, 1, 0]
    np.testing.assert_allclose(certificate.radii, [1.1, 0.9, 4], rtol=1e-4)
    with pytest.raises(ValueError, match="between 0 and 1"):
        klc.certify(model, POINTS, threshold=0)
    with pytest.raises(ValueError, match="one output"):
        klc.certify(model_of((1,), layers.Dense(2)), POINTS, threshold=0.5)


def test_an_output_layer_that_is_used_twice_keeps_its_first_sigmoid():
    x, layer = keras.Input((1,)), unit("sigmoid")
    certificate = klc.certify(keras.Model(x, layer(layer(x) - 0.5)), POINTS)
    assert certificate.predictions.tolist() == [1, 0, 0]
    assert certificate.lipschitz_bound == pytest.approx(0.25)


class Untraceable(keras.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.scale = inner, self.add_weight((), "ones")

    def call(self, x):
        return self.scale * self.inner(x) ** 1


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "bfloat16"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: layers.Dense(2, layer, kernel_initializer="identity"),
        lambda layer: Custom(lambda x, part: ops.cast(part(x), part.compute_dtype), layer),
        lambda layer: Untraceable(keras.Sequential([layer])),
    ],
)
def test_no_part_of_an_inference_model_has_16_bits(policy, wrap):
    keras.config.set_dtype_policy(policy)
    model = model_of((2,), wrap(klc.MaxMin()))
    x = np.array([[0.0, 1.00390725]], "float32")
    frozen = klc.to_inference_model(model)
    np.testing.assert_array_equal(array(frozen(x)), x[:, ::-1])
    assert {layer.compute_dtype for layer in [frozen, *frozen.layers]} == {"float32"}


def test_a_radius_under_mixed_precision_is_true_of_the_inference_model():
    keras.config.set_dtype_policy("mixed_bfloat16")
    first = layers.Dense(2, klc.MaxMin(), kernel_initializer="identity")
    model = model_of((2,), first, layers.Dense(2, kernel_initializer="identity"))
    model.layers[-1].bias.assign([0, 1.003])
    x = np.array([[1.00390725, 0]], "float32")
    (radius,) = klc.certify(model, x).radii
    assert radius == pytest.approx(0.00090725 / math.sqrt(2), rel=0.02)
    assert array(klc.to_inference_model(model)(x - [radius, 0])).argmax() == 0


def test_a_layer_as_an_activation_is_frozen_like_any_other():
    inner = klc.PSDConv2D(lipschitz=True)
    model, x = model_of((3, 3, 4), layers.Conv2D(4, 1, activation=inner)), normal(1, 3, 3, 4)
    model(x)
    inner.factors.assign(0.01 * array(inner.factors))
    slope = oracles.jacobian_norm(model, x[0])
    assert slope <= klc.lipschitz_bound(model) * (1 + 1e-5) < 1.1 * slope


class Vouched(Untraceable):
    pass


klc.register_bound(Vouched, lambda layer: abs(float(array(layer.scale))) * 30)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: layers.Dense(4, inner),
        lambda inner: klc.OrthogonalDense(4, activation=inner),
        lambda inner: Vouched(inner),
        lambda inner: layers.Lambda(lambda x: x + inner.alpha),
    ],
)
def test_a_snapshot_shares_nothing(wrap):
    inner, x = layers.PReLU(), normal(8, 4)
    inner.build((None, 4))
    model = model_of((4,), wrap(inner))
    frozen, certifier = klc.to_inference_model(model), Certifier(model)
    outputs, radii = array(frozen(x)), certifier(x).radii
    for weight in [inner.alpha, *model.weights]:
        weight.assign(array(weight) + 20)
    np.testing.assert_array_equal(array(frozen(x)), outputs)
    np.testing.assert_array_equal(certifier(x).radii, radii)


def test_a_weight_that_cannot_be_copied_is_refused():
    dense = layers.Dense(2)
    model = model_of((2,), dense, layers.Lambda(lambda x: x * x * dense.kernel[0]))
    with pytest.raises(NoBoundError, match="from outside its layer"):
        klc.to_inference_model(model)


class Squared(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2)

    def call(self, x):
        return self.dense(x) ** 2


def test_a_compiled_subclass_without_a_bound_is_still_copied_and_attacked():
    model, x = Squared(), normal(4, 3)
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(x, normal(4, 2), verbose=0)
    assert np.abs(klc.attacks.fgsm(model, x, None, 0.1, clip=None) - x).max() == pytest.approx(0.1)


def test_a_copy_that_differs_from_its_source_is_refused():
    def otherwise_on_real_tensors(x):
        return x if isinstance(x, keras.KerasTensor) else ops.where(x > 50, 100.0, 1.0) * x

    model = model_of((2,), layers.Lambda(otherwise_on_real_tensors))
    with pytest.raises(NoBoundError, match="off by"):
        klc.certify(model, 100 + normal(4, 2))  # Only the real samples show it.


def test_training_mode_is_refused_and_changes_nothing(tmp_path):
    x = keras.Input((3,))
    model = keras.Model(x, layers.BatchNormalization(name="it")(x, training=True))
    jobs = [klc.to_inference_model, klc.fold_head, lambda model: klc.certify(model, normal(4, 3))]
    if oracles.BACKEND == "tensorflow":
        jobs.append(lambda model: klc.export_model(model, tmp_path / "saved"))
    for job in jobs:
        with pytest.raises(ValueError, match=r"'it'.*training=True"):
            job(model)
    assert not array(model.layers[1].moving_mean).any()


def from_bytes(*parts):
    return keras.Sequential([keras.Input((4, 4, 1), dtype="uint8"), *parts])


PIXELS = np.random.default_rng(0).integers(256, size=(4, 4, 4, 1)).astype("uint8")


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Resizing(2, 2, name="it"),
        lambda: layers.UpSampling2D(interpolation="bilinear", name="it"),
        lambda: layers.Lambda(lambda x: x + x, name="it"),
    ],
)
def test_arithmetic_on_integers_has_no_bound_but_is_copied_as_it_is(make):
    model = from_bytes(layers.Permute((2, 1, 3)), make(), layers.Rescaling(1 / 255))
    with pytest.raises(NoBoundError, match=r"'it'.*integers.*Rescaling"):
        klc.lipschitz_bound(model)
    frozen = klc.to_inference_model(model)
    np.testing.assert_array_equal(array(frozen(PIXELS)), array(model(PIXELS)))


def test_a_dropped_augmentation_leaves_its_cast():
    model = from_bytes(layers.RandomFlip(), layers.Resizing(2, 2), layers.Rescaling(1 / 255))
    expected = PIXELS.reshape(4, 2, 2, 2, 2, 1).mean((2, 4)) / 255
    np.testing.assert_allclose(array(klc.to_inference_model(model)(PIXELS)), expected, atol=1e-6)
    assert klc.lipschitz_bound(model) == pytest.approx(0.5 / 255, rel=1e-4)


def even_dense():
    dense = layers.Dense(2)
    dense.build((None, 224 * 224 * 2))
    dense.kernel.assign(np.tile(np.eye(2), (224 * 224, 1)) / 224**2)
    return keras.Sequential([layers.Flatten(), dense])


@pytest.mark.parametrize(
    "make",
    [
        layers.GlobalAveragePooling2D,
        lambda: layers.Lambda(lambda x: ops.mean(x, (1, 2))),
        lambda: keras.Sequential([layers.AveragePooling2D(224), layers.Flatten()]),
        even_dense,
    ],
)
def test_the_allowance_covers_long_sums_of_equal_terms(make):
    model = model_of((224, 224, 2), make())
    pixels = np.array([[0.779298, 0.779296], [0.1, 0.7], [1.0, 0.3]], "float32")
    x = np.broadcast_to(pixels[:, None, None], (3, 224, 224, 2)).copy()
    certificate = klc.certify(model, x)
    assert certificate.radii[0] < 0.00064  # Swapping the channels, at that distance, flips it.
    assert certificate.radii[1] > 0.9 * 0.6 * 224 / math.sqrt(2)
    allowed = Allowance(Walk(klc.to_inference_model(model)))(x)
    assert (np.linalg.norm(array(model(x)) - pixels, axis=1) <= allowed).all()


@oracles.needs_float64
def test_an_allowance_that_a_float64_pass_exceeds_is_refused(monkeypatch):
    monkeypatch.setattr(Node, "rounding", lambda *args: costs.EXACT)
    # A scaling at the very start would be charged apart from the rules.
    up, down = layers.Rescaling(1.0, 1e6), layers.Rescaling(1.0, -1e6)
    model = model_of((2,), layers.Identity(), up, layers.ReLU(), down)
    with pytest.raises(NoBoundError, match="float64 pass"):
        klc.certify(model, normal(2, 2))


def test_a_trained_model_warns_of_pixels_up_to_255(recwarn):

    model = Blueprint.of(TrainConfig(width=2), tasks.find(), DataFacts((2, 2, 1), "ab")).build(1)
    x = np.linspace(0, 255, 8, dtype="float32").reshape(2, 2, 2, 1)
    with pytest.warns(UserWarning, match=r"pixels in \[0, 1\].*from 0 to 255"):
        klc.certify(model, x)
    klc.certify(model, x / 255)
    klc.certify(model_of((2, 2, 1), layers.Rescaling(1 / 255), model), x)
    assert not [warning for warning in recwarn if "pixels" in str(warning.message)]


def test_classes_keep_their_order_when_a_softmax_is_looked_through():
    shuffle = [layers.Reshape((2, 3)), layers.Permute((2, 1)), layers.Flatten()]
    model, x = model_of((6,), layers.Softmax(), *shuffle), np.eye(6)
    certificate = klc.certify(model, x)
    np.testing.assert_array_equal(certificate.predictions, array(model(x)).argmax(1))
    np.testing.assert_allclose(certificate.radii, 0.5**0.5, rtol=1e-5)


@oracles.needs_float64
def test_a_cast_down_to_float32_is_kept_and_allowed_for():
    x = keras.Input((1,), dtype="float64")
    model = keras.Model(x, ops.cast(ops.cast(x, "float32"), "float64") - (1 + 2**-30))
    near = np.array([[1 + 2**-29]])  # Above the boundary, but it rounds to below.
    certificate = klc.certify(model, near)
    assert array(model(near)) < 0 and certificate.predictions == 0 and certificate.radii == 0


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_resize_that_reads_little_but_its_padding(interpolation):
    resize = layers.Resizing(4, 1, interpolation, pad_to_aspect_ratio=True)
    model = keras.Sequential([keras.Input((1, 3, 1)), resize])
    steps = array(model(np.eye(4, 3, dtype="float32").reshape(4, 1, 3, 1))).reshape(4, -1)
    slope = np.linalg.norm(steps[:3] - steps[3], 2)
    assert slope <= klc.lipschitz_bound(model) <= slope * 1.001


@pytest.mark.parametrize("taps", [(160, 160), (17, 16, 15), (2100,)])
def test_a_kernel_as_large_as_its_image_is_bounded_in_little_memory(taps):
    kernel, ones = np.random.default_rng(0).normal(size=(*taps, 2, 3)), [1] * len(taps)
    spectrum = np.fft.fftn(kernel, axes=range(len(taps)))
    tracemalloc.start()
    bound = conv_norm(kernel, taps, "circular", ones, ones)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert bound == pytest.approx(np.linalg.svd(spectrum, compute_uv=False).max(), rel=1e-8)
    assert peak < 20 * kernel.nbytes
