"""The shift layers against a loop over places, and against the SVD of their matrix."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_lipconv as klc
from keras_lipconv import layers
from keras_lipconv.certification import rounding_sums
from keras_lipconv.certification.rules.lookup import rule_for
from keras_lipconv.ops.autodiff.gradients import pull_back
from keras_lipconv.ops.shifts import shift_of
from tests import oracles
from tests.oracles import array, model_of, normal

CLASSES = {1: klc.ShiftConv1D, 2: klc.ShiftConv2D, 3: klc.ShiftConv3D}
CROSS = [(-1, 0), (0, -1), (1, 0), (0, 1)]
# The shape of a sample, the arguments, and where each channel between the mixes reads from.
LAYOUTS = {
    "eighths": ((5, 4, 16), {}, [(0, 0)] * 8 + [at for at in CROSS for _ in range(2)]),
    "wide": ((3, 2, 128), {}, [(0, 0)] * 64 + [at for at in CROSS for _ in range(16)]),
    "narrow": ((3, 4, 3), {}, [(0, 0), *CROSS[:2]]),
    "one channel": ((3, 4, 1), {}, [(0, 0)]),
    "even": ((3, 4, 4), {"kernel_size": (1, 2)}, [(0, 0)] * 2 + [(0, 1)] * 2),
    "long": ((7, 9), {"kernel_size": 5}, [(0,)] * 5 + [(-1,), (1,), (-2,), (2,)]),
    "past the end": ((2, 4), {"dilation_rate": 3}, [(0,), (0,), (-3,), (3,)]),
    "volume": (
        (2, 3, 4, 7),
        {},
        [(0, 0, 0), (-1, 0, 0), (0, -1, 0), (0, 0, -1), (1, 0, 0), (0, 1, 0), (0, 0, 1)],
    ),
}


def by_loop(x, layer, offsets):
    first, second = (oracles.oni_by_svd(array(w), layer.t) for w in layer.weights[:2])
    mixed = x @ first
    shifted = np.zeros_like(mixed)
    sizes = x.shape[1:-1]
    for place in np.ndindex(sizes):
        for channel, offset in enumerate(offsets):
            source = np.add(place, offset)
            if layer.padding == "circular" or np.array_equal(source, source % sizes):
                shifted[:, *place, channel] = mixed[:, *(source % sizes), channel]
    return shifted @ second + array(layer.bias)


@pytest.mark.parametrize("padding", ["circular", "same"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_outputs_match_a_loop(name, padding):
    shape, options, offsets = LAYOUTS[name]
    layer = CLASSES[len(shape) - 1](min(shape[-1], 5), padding=padding, t=7, **options)
    oracles.randomized(layer, shape)
    x = normal(2, *shape)
    np.testing.assert_allclose(array(layer(x)), by_loop(x, layer, offsets), atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "options", "offsets"),
    [
        LAYOUTS["wide"],
        ((5, 16), {"dilation_rate": 7}, [(0,)] * 8 + [(-7,)] * 4 + [(7,)] * 4),
    ],
)
def test_a_training_pass_and_its_gradient_match_the_loop(shape, options, offsets):
    layer = oracles.randomized(CLASSES[len(shape) - 1](5, t=7, **options), shape)
    x, change = normal(2, 3, *shape)
    expected = by_loop(x, layer, offsets)
    np.testing.assert_allclose(array(layer(x, training=True)), expected, atol=2e-5)

    upstream = normal(*expected.shape, seed=1)
    tensor = keras.ops.convert_to_tensor
    (gradient,) = pull_back(lambda x: layer(x, training=True), [tensor(x)], tensor(upstream))
    moved = by_loop(x + change, layer, offsets) - expected
    assert np.vdot(array(gradient), change) == pytest.approx(np.vdot(upstream, moved), abs=1e-3)


def test_a_batch_that_is_cut_into_slices_matches_the_loop(monkeypatch):
    monkeypatch.setattr("keras_lipconv.ops.batch_slices._MAX_REUSED_VALUES", 1000)
    shape, _, offsets = LAYOUTS["eighths"]
    layer = oracles.randomized(klc.ShiftConv2D(5, t=7), shape)
    x = normal(7, *shape)
    np.testing.assert_allclose(array(layer(x)), by_loop(x, layer, offsets), atol=2e-5)


def test_valid_and_causal_outputs_match_the_loop():
    x = normal(2, 6, 4)
    valid = oracles.randomized(klc.ShiftConv1D(3, padding="valid", t=7), x.shape[1:])
    expected = by_loop(x, valid, [(0,), (0,), (-1,), (1,)])[:, 1:-1]
    np.testing.assert_allclose(array(valid(x)), expected, atol=1e-5)
    causal = oracles.randomized(klc.ShiftConv1D(3, padding="causal", t=7), x.shape[1:])
    expected = by_loop(x, causal, [(0,), (0,), (-1,), (-2,)])
    np.testing.assert_allclose(array(causal(x)), expected, atol=1e-5)


def test_a_strided_causal_layer_never_sees_ahead():
    matrix = oracles.explicit_matrix(klc.ShiftConv1D(4, 3, 2, "causal"), (9, 2))
    reads = np.abs(matrix.reshape(9, 2, 5, 4)).max((1, 3)) > 0
    assert [np.flatnonzero(column).max() for column in reads.T] == [0, 2, 4, 6, 8]


@settings(max_examples=8)
@given(
    blocks=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    stride=st.integers(1, 2),
    side=st.integers(1, 5),
    channels=st.integers(1, 4),
    filters=st.integers(1, 9),
)
def test_every_singular_value_is_one(blocks, stride, side, channels, filters):
    shape = (*(stride * count for count in blocks), channels)
    layer = CLASSES[len(blocks)](filters, side, stride)
    np.testing.assert_allclose(oracles.singular_values(layer, shape), 1, atol=1e-5)


@settings(max_examples=6)
@given(
    sizes=st.lists(st.integers(3, 4), min_size=1, max_size=3),
    stride=st.integers(1, 3),
    side=st.integers(1, 3),
    padding=st.sampled_from(["circular", "same", "valid"]),
    t=st.integers(1, 20),
)
def test_any_weights_give_keras_shape_and_a_true_bound_of_at_most_one(
    sizes, stride, side, padding, t
):
    shape = (*sizes, 2)
    layer = oracles.randomized(CLASSES[len(sizes)](6, side, stride, padding, t=t), shape)
    stock = getattr(keras.layers, f"Conv{len(sizes)}D")
    stock = stock(6, side, stride, padding.replace("circular", "same"))
    assert layer(normal(1, *shape)).shape == stock.compute_output_shape((1, *shape))
    bound = klc.lipschitz_bound(model_of(shape, layer))
    assert oracles.singular_values(layer, shape)[0] <= bound * (1 + 1e-5)
    assert bound <= 1 + 1e-5


def test_the_bound_follows_the_stored_mixes():
    layer = layers.FixedShiftConv2D(4, inner_filters=4, use_bias=False)
    model = model_of((3, 3, 4), layer)
    layer.set_weights([2 * np.eye(4), 3 * np.eye(4)])
    assert klc.lipschitz_bound(model) == pytest.approx(6)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize(("padding", "inner"), [("circular", 6), ("same", None), ("valid", 9)])
def test_the_local_operator_is_the_layers_matrix(padding, inner, data_format):
    shape = (4, 3, 5)
    layer = layers.FixedShiftConv2D(2, 3, 1, padding, inner_filters=inner, data_format=data_format)
    matrix = oracles.explicit_matrix(oracles.randomized(layer, shape), shape)
    operator = rule_for(layer, (None, *shape)).operator()
    np.testing.assert_allclose(operator(np.eye(len(matrix))), matrix, atol=1e-5)
    np.testing.assert_allclose(operator.transposed(np.eye(len(matrix.T))), matrix.T, atol=1e-5)


@pytest.mark.parametrize(("places", "outputs"), [(1, 7), (3, 127), (33, 23), (70, 127)])
def test_both_mixes_sum_their_outputs_in_few_orders(places, outputs):
    # As in test_rounding: equal columns give equal outputs, unless their orders differ.
    layer = layers.FixedShiftConv1D(outputs, 1, inner_filters=outputs)
    layer.build((None, places, 1000))
    first = np.repeat(normal(1000, 1), outputs, 1)
    second = np.repeat(normal(outputs, 1), outputs, 1)
    for mixes in ([first, np.eye(outputs)], [normal(1000, outputs), second]):
        layer.set_weights([*mixes, np.ones(outputs)])
        draws = [array(layer(normal(1, places, 1000, seed=seed)))[0] for seed in range(1, 5)]
        for place in np.stack(draws, 1):
            assert np.unique(place, axis=1).shape[1] <= rounding_sums.ORDERS


@oracles.tensorflow_only
@pytest.mark.parametrize(("padding", "filters"), [("circular", 8), ("same", 8)])
def test_a_graph_without_a_size_gives_the_same_values_and_gradients(padding, filters):
    import tensorflow as tf

    layer = klc.ShiftConv2D(filters, (5, 3), 2, padding, t=2)
    layer(keras.Input((None, None, 2)))

    def run(x):
        with tf.GradientTape() as tape:
            y = tf.sin(layer(x))
        return [y, *tape.gradient(y, layer.trainable_weights)]

    traced = tf.function(run, [tf.TensorSpec((None, None, None, 2))], autograph=False)
    for x in (normal(2, 7, 6, 2), normal(1, 2, 1, 2)):
        for found, expected in zip(traced(x), run(x), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_training_pass_of_a_wide_layer_gives_the_same_outputs():
    layer = oracles.randomized(klc.ShiftConv1D(128), (3, 128))
    x = normal(2, 3, 128)
    np.testing.assert_allclose(array(layer(x, training=True)), array(layer(x)), atol=1e-4)


def test_a_1x1_layer_has_one_mix_and_groups_are_refused():
    model = model_of((2, 2, 3), klc.ShiftConv2D(4, 1, 2))
    assert [tuple(weight.shape) for weight in model.weights] == [(12, 4), (4,)]
    assert shift_of(12, (1, 1), (1, 1), "same").sizes == (12,)
    with pytest.raises(ValueError, match="COCKConv2D has groups"):
        klc.ShiftConv2D(4, groups=2)


def mixes_after_merging(x, y):
    """Return how many matrices the inference model has, once it is seen to give the same."""
    model = keras.Model(x, y)
    for seed, weight in enumerate(model.weights):
        weight.assign(normal(*weight.shape, seed=seed))
    merged = klc.to_inference_model(model)
    samples = normal(2, *x.shape[1:])
    np.testing.assert_allclose(array(merged(samples)), array(model(samples)), atol=1e-5)
    assert oracles.jacobian_norm(model, samples[0]) <= klc.lipschitz_bound(merged) * (1 + 1e-5)
    return sum(weight.ndim == 2 for weight in merged.weights)


def test_the_mixes_of_neighbours_are_merged():
    x = keras.Input((4, 3, 2))
    y = klc.ShiftConv2D(6, strides=2, padding="same")(x)
    y = klc.ShiftConv2D(8, padding="same", use_bias=False)(y)
    y = klc.ShiftConv2D(5, activation="tanh")(y)
    assert mixes_after_merging(x, y) == 4
    # A certificate is about the user's model, whose every product rounds.
    assert len(klc.layer_bounds(keras.Model(x, y))) == 4


def test_mixes_stay_apart_where_merging_would_be_wrong_or_larger():
    x = keras.Input((4, 4))
    bent = klc.ShiftConv1D(4, activation="tanh")(x)
    read_twice = klc.ShiftConv1D(4)(bent)
    y = klc.ShiftConv1D(4)(read_twice) + read_twice
    bottleneck = klc.ShiftConv1D(1)(y)
    y = klc.ShiftConv1D(4)(bottleneck)
    turned = klc.ShiftConv1D(4, data_format="channels_first")
    assert mixes_after_merging(x, turned(turned(turned(y)))) == 12


@pytest.mark.slow
@oracles.tensorflow_only
@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize(
    "dims", [2, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (1, 3))]
)
def test_exports_give_the_same_outputs(dims, suffix, tmp_path):
    pytest.importorskip({"onnx": "tf2onnx", "tflite": "ai_edge_litert"}[suffix])
    shift = CLASSES[dims]
    model = model_of(
        (*[4] * dims, 3),
        shift(8, padding="same", bias_initializer="ones"),
        shift(8, activation="tanh", bias_initializer="ones"),
        shift(8, 5, 2),
    )
    # It compares the file's outputs, in the format's own runtime, with those of Keras.
    assert klc.export_model(model, tmp_path / f"model.{suffix}") < 1e-5
