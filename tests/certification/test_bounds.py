import math

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification import NoBoundError
from keras_lipconv.certification.rules import activations
from keras_lipconv.layers import CircularConv2D
from keras_lipconv.ops import norms
from tests import oracles
from tests.oracles import array, model_of, normal, randomized, singular_values

# An explicit Jacobian comes from float32 arithmetic, and an exact bound may sit just under it.
ROUNDING = 1 + 1e-5


def with_kernel(layer, shape, kernel):
    model = model_of(shape, layer)
    layer.kernel.assign(np.reshape(kernel, layer.kernel.shape))
    return model


def test_box_kernel_has_norm_three():
    assert klc.lipschitz_bound(
        with_kernel(CircularConv2D(1), (6, 6, 1), [1 / 3] * 9)
    ) == pytest.approx(3)


def test_zero_padding_needs_the_larger_grid():
    model = with_kernel(layers.Conv2D(1, (1, 3), padding="same"), (6, 6, 1), [1, 0, -1])
    assert klc.lipschitz_bound(model) >= singular_values(model, (6, 6, 1))[0] > 1.8019


def test_dilation_wider_than_the_image():
    model = with_kernel(
        layers.Conv2D(1, (1, 3), padding="same", dilation_rate=3), (1, 4, 1), [1, 0, -1]
    )
    assert klc.lipschitz_bound(model) >= 1


@pytest.mark.sampled(10)
@pytest.mark.parametrize("size", [(6, 6), (7, 5)])
@pytest.mark.parametrize("kernel_size", [1, 2, 3])
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("kind", [layers.Conv2D, layers.Conv2DTranspose])
def test_stride_two_is_covered_and_close(size, kernel_size, padding, kind):
    layer = randomized(kind(3, kernel_size, 2, padding), (*size, 2))
    truth = singular_values(layer, (*size, 2))[0]
    assert truth <= klc.lipschitz_bound(model_of((*size, 2), layer)) * ROUNDING < 1.2 * truth


@pytest.mark.parametrize(
    ("make", "excess"),
    [(lambda: CircularConv2D(2), 1.0001), (lambda: layers.Conv2D(2, 3, padding="same"), 1.05)],
)
def test_one_convolution_on_32x32_is_tight(make, excess):
    layer = randomized(make(), (32, 32, 1))
    truth = singular_values(layer, (32, 32, 1))[0]
    assert truth <= klc.lipschitz_bound(model_of((32, 32, 1), layer)) * ROUNDING < excess * truth


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: layers.Conv1D(2, 3, padding="causal", dilation_rate=2), (9, 2)),
        (lambda: layers.Conv3D(2, 2, padding="same"), (3, 4, 3, 2)),
        (lambda: layers.Conv1DTranspose(2, 3, 3, output_padding=2), (4, 2)),
        (lambda: layers.DepthwiseConv1D(3, depth_multiplier=2), (7, 2)),
        (lambda: layers.Conv2D(2, 3, padding="same", data_format="channels_first"), (3, 7, 6)),
        (lambda: layers.AveragePooling1D(3, 1, "same"), (5, 1)),
        (lambda: layers.UpSampling1D(3), (2, 1)),
        (lambda: layers.RepeatVector(3), (2,)),
        (lambda: layers.Rescaling([1.0, 1.0, 1.0]), (2, 2, 1)),
    ],
)
def test_other_linear_layers(make, shape):
    layer = randomized(make(), shape)
    truth = singular_values(layer, shape)[0]
    assert truth <= klc.lipschitz_bound(model_of(shape, layer)) * ROUNDING < 1.4 * truth


def test_dilated_transposed_convolution():
    shape, layer = (11, 10, 2), layers.Conv2DTranspose(2, 3, padding="same", dilation_rate=2)
    model = with_kernel(layer, shape, normal(3, 3, 2, 2))
    # Without oneDNN, TensorFlow runs this layer on a CPU only under XLA.
    model.compile(jit_compile=oracles.BACKEND != "torch")
    truth = singular_values(model.predict_on_batch, shape)[0]
    assert truth <= klc.lipschitz_bound(model) * ROUNDING < 1.4 * truth


def test_overlapping_max_pooling_copies_a_peak():
    model = model_of((3, 3, 1), layers.MaxPooling2D(2, 1))
    peak = np.pad(np.ones((1, 1, 1), "float32"), [(1, 1), (1, 1), (0, 0)])
    assert oracles.jacobian_norm(model, peak) == pytest.approx(klc.lipschitz_bound(model)) == 2


@given(seed=st.integers(0, 999), taps=st.integers(2, 6))
def test_size_free_bound_covers_every_frequency(seed, taps):
    kernel = array(normal(taps, 2, 2, seed=seed))
    peak = np.linalg.norm(np.fft.fft(kernel, 4001, axis=0), 2, axis=(1, 2)).max()
    assert peak <= norms.conv_norm(kernel, [None], "same", [1], [1]) < 1.003 * peak


@given(seed=st.integers(0, 999), noise=st.sampled_from([0, 1e-6, 1e-4, 1e-3]))
def test_size_free_bound_is_exact_for_an_orthogonal_kernel(seed, noise):
    first, second = (np.linalg.qr(array(normal(4, 2, seed=seed + i)))[0] for i in range(2))
    p, q = (np.stack([m @ m.T, np.eye(4) - m @ m.T]) for m in (first, second))
    kernel = np.einsum("iab,jbc->ijac", p, q) + noise * array(normal(2, 2, 4, 4, seed=seed))
    peak = np.linalg.norm(np.fft.fft2(kernel, (41, 41), (0, 1)), 2, axis=(2, 3)).max()
    bound = norms.conv_norm(kernel.astype(float), [None] * 2, "same", [1, 1], [1, 1])
    assert peak * (1 - 1e-12) <= bound <= 1 + 1e-5 + 40 * noise


@pytest.mark.parametrize("name", activations.SLOPES)
def test_activation_slopes_are_true_and_tight(name):
    function = keras.activations.get(name)
    if name == "softmax":
        steepest = oracles.jacobian_norm(layers.Softmax(), np.zeros(2, "float32"))
    else:
        points = np.r_[np.linspace(-12, 12, 48000), -3 + 1e-6, -1e-6, 1e3].astype("float32")
        steepest = np.abs(oracles.gradient(lambda x: keras.ops.sum(function(x)), points)).max()
    assert steepest <= activations.SLOPES[name] * ROUNDING < 1.001 * steepest


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda x: layers.Multiply()([x, x]), "Multiply"),
        (lambda x: layers.LayerNormalization()(x), "LayerNormalization"),
        (lambda x: layers.Dense(4, "exponential")(x), "exponential"),
        (lambda x: layers.Dense(4, lambda x: x * x, name="f")(x), "f_activation.*multiply"),
        (lambda x: layers.ReLU(threshold=1.0)(x), "jumps"),
        (lambda x: layers.Dropout(0.5)(x, training=True), "training=True"),
        (lambda x: keras.Sequential([layers.BatchNormalization()])(x, training=True), "Sequential"),
        (lambda x: layers.Softmax(axis=0)(x), "mixes the samples"),
        (lambda x: layers.Concatenate(axis=0)([x, x]), "mixes the samples"),
    ],
)
def test_anything_without_a_rule_is_refused_by_name(apply, message):
    inputs = keras.Input((4,))
    model = keras.Model(inputs, layers.Dense(2)(apply(inputs)))
    with pytest.raises(NoBoundError, match=message):
        klc.lipschitz_bound(model)
    with pytest.raises(NoBoundError, match=message):
        klc.certify(model, normal(2, 4))


def test_a_model_without_an_input_shape_asks_for_one():
    with pytest.raises(ValueError, match=r"keras\.Input"):
        klc.lipschitz_bound(keras.Sequential([layers.Dense(2)]))


def test_a_merge_of_unknown_sizes_needs_the_shape():
    x = keras.Input((None, None, 1))
    model = keras.Model(x, layers.Add()([x, layers.AveragePooling2D(3, 1)(x)]))
    with pytest.raises(NoBoundError, match="input_shape"):
        klc.lipschitz_bound(model)
    assert klc.lipschitz_bound(model, (3, 3, 1)) >= singular_values(model, (3, 3, 1))[0]


def test_registered_rules_are_used_and_checked():
    class Scale(layers.Layer):
        def call(self, inputs):
            return 3.0 * inputs

    model = model_of((2,), Scale(), layers.Dense(2, Scale()))
    klc.register_bound(Scale, lambda layer: 3.0)
    assert klc.lipschitz_bound(model) == pytest.approx(singular_values(model, (2,))[0])
    for answer in (math.nan, -1, None, [1, 2]):
        klc.register_bound(Scale, lambda layer, shape, answer=answer: answer)
        with pytest.raises(NoBoundError, match="its rule must give"):
            klc.lipschitz_bound(model)


def test_augmentation_layers_do_nothing_at_inference():
    assert klc.lipschitz_bound(model_of((4, 4, 1), layers.RandomFlip(), layers.Rescaling(2.0))) == 2


def test_adapted_normalization():
    layer = layers.Normalization()
    layer.adapt(np.array([[0.0, 0.0], [1.0, 4.0]]))
    assert klc.lipschitz_bound(model_of((2,), layer)) == pytest.approx(2, rel=1e-5)


def test_table_follows_branches_and_nesting():
    x = keras.Input((2,))
    inner = keras.Sequential([layers.Rescaling(3.0, name="triple")], name="inner")
    model = keras.Model(
        x, layers.Rescaling(0.5, name="halve")(layers.Add(name="sum")([x, inner(x)]))
    )
    rows = [(row.name, row.bound, row.running_bound) for row in klc.layer_bounds(model)]
    assert rows == [("inner_triple", 3, 3), ("sum", pytest.approx(4 / 3), 4), ("halve", 0.5, 2)]


def test_nested_inputs_matched_by_name_are_not_read_by_position():
    second, first = keras.Input((2,), name="second"), keras.Input((2,), name="first")
    inner = keras.Model([second, first], layers.Subtract()([second, first]))
    x = keras.Input((2,))
    model = keras.Model(x, inner({"first": x, "second": layers.Rescaling(3.0)(x)}))
    np.testing.assert_allclose(
        array(klc.to_inference_model(model)(normal(1, 2))), array(model(normal(1, 2)))
    )


def test_several_inputs_and_outputs():
    a, b = keras.Input((2,), name="a"), keras.Input((2,), name="b")
    model = keras.Model({"a": a, "b": b}, [layers.Add()([a, b]), layers.Rescaling(2.0)(a)])
    assert klc.lipschitz_bound(model) >= np.linalg.norm([[1, 1], [2, 0]], 2)


def test_lower_bound_reaches_the_jacobian_norm():
    model = model_of((6,), randomized(layers.Dense(5, "tanh"), (6,)), layers.Dense(3))
    x = 0.3 * normal(2, 6)
    truth = max(oracles.jacobian_norm(model, sample) for sample in x)
    assert 0.99 * truth < klc.lipschitz_lower_bound(model, x, steps=20) <= truth * ROUNDING
