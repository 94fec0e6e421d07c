import itertools
import warnings

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_lipconv as klc
from keras_lipconv.layers.convolutional import cock_conv2d
from keras_lipconv.ops import batch_slices
from keras_lipconv.ops.bands import mixing
from keras_lipconv.ops.bands.plan import band_plan
from tests import oracles
from tests.oracles import array, model_of, normal, randomized, singular_values

pytestmark = pytest.mark.filterwarnings("ignore:.*not 1-Lipschitz")
MODES = ["orthogonal", "compact", "paper"]


@pytest.mark.parametrize("k", range(1, 10))
@pytest.mark.parametrize(
    "size", [(1, 1), (2, 2), (1, 4), (6, 6), (7, 5), (12, 10), (9, 11), (4, 96), (3, 105)]
)
@pytest.mark.sampled(27)
def test_orthogonal_mode_equals_a_loop_over_the_fft(k, size):
    layer = randomized(klc.COCKConv2D(2, k=k, t=4, use_bias=False), (*size, 3))
    x = normal(2, *size, 3)
    expected = oracles.band_conv_by_fft(array(x), array(layer.proxy), 4)
    np.testing.assert_allclose(array(layer(x)), expected, atol=2e-5)


@pytest.mark.sampled(16)
@pytest.mark.parametrize("k", [2, 5, 7, 9])
@pytest.mark.parametrize(
    ("size", "way"),
    [
        *itertools.product([(12, 10), (9, 11)], ["tiles", "sorted", "slices"]),
        *itertools.product([(128, 3), (135, 4), (130, 98)], ["sorted", "slices"]),
    ],
)
def test_every_way_to_mix_the_bands_equals_that_loop(k, size, way, monkeypatch):
    monkeypatch.setattr(mixing, "_MIN_ROWS_PER_CHANNEL", 1e9 if way == "sorted" else 1e-9)
    if way == "slices":
        per_sample = 3 * sum(band_plan(size, (3, 3), k).sizes)
        monkeypatch.setattr(batch_slices, "_MAX_REUSED_VALUES", 2 * per_sample)
    layer = randomized(klc.COCKConv2D(2, k=k, t=4, use_bias=False), (*size, 3))
    x = normal(3, *size, 3)
    expected = oracles.band_conv_by_fft(array(x), array(layer.proxy), 4)
    np.testing.assert_allclose(array(layer(x)), expected, atol=2e-5)


@oracles.tensorflow_only
@pytest.mark.parametrize(("size", "k"), [((12, 10), 7), ((96, 4), 5)])
def test_a_graph_in_slices_has_the_values_and_gradients_of_the_whole_batch(size, k, monkeypatch):
    import tensorflow as tf

    layer = randomized(klc.COCKConv2D(2, k=k, t=4), (*size, 3))
    upstream = normal(5, *size, 2, seed=1)

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return [y, *tape.gradient(y, [x, *layer.trainable_weights], upstream)]

    monkeypatch.setattr(batch_slices, "_CACHED_VALUES_PER_CORE", 1)
    monkeypatch.setattr(batch_slices, "_MAX_SLICES", 3)  # Of two samples, two and one.
    monkeypatch.setattr(mixing, "_MIN_ROWS_PER_CHANNEL", 1e-9)
    x = tf.constant(normal(5, *size, 3))
    traced = tf.function(step, autograph=False).get_concrete_function(x)
    splits = [op for op in traced.graph.get_operations() if op.type == "SplitV"]
    assert [2, 2, 1] in [[part.shape[0] for part in op.outputs] for op in splits]
    for sliced, whole in zip(traced(x), step(x), strict=True):
        np.testing.assert_allclose(sliced, whole, atol=1e-5 * np.abs(whole).max())


@pytest.mark.parametrize(
    ("size", "kernel_size", "k", "channels"),
    [((16, 16), (7, 7), 49, 12), ((112, 112), (7, 7), 49, 12), ((8, 8), (3, 3), 9, 128)],
)
def test_slices_do_not_multiply_the_products_of_many_bands(size, kernel_size, k, channels):
    """A slice with 49 sorted groups takes over a second to trace."""
    plan = band_plan(size, kernel_size, k)
    matrices = [np.zeros((channels, channels))] * len(plan.sizes)
    count = max(mixing.most_slices(matrices, plan, 256), 1)
    assert count == 1 or mixing._tiles_pay(matrices[0], plan, 256 // count)


@pytest.mark.parametrize("k", range(1, 10))
@pytest.mark.parametrize("mode", ["compact", "paper"])
def test_kernel_is_the_inverse_dft(mode, k):
    layer = randomized(klc.COCKConv2D(2, k=k, t=4, mode=mode), (5, 4, 3))
    kernel = oracles.kernel_by_ifft(array(layer.proxy), 4, paper=mode == "paper")
    np.testing.assert_allclose(array(layer.kernel), kernel, atol=1e-5)
    x = normal(2, 5, 4, 3)
    expected = oracles.conv_by_loop(array(x), kernel, padding="circular") + array(layer.bias)
    np.testing.assert_allclose(array(layer(x)), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        *[((6, 6, 4), 4, {"k": k}) for k in range(1, 10)],
        ((7, 5, 3), 6, {"k": 9}),
        ((10, 9, 6), 2, {"k": 7}),
        ((8, 6, 2), 8, {"strides": 2}),
        ((6, 6, 2), 4, {"strides": (1, 3)}),
        ((2, 2, 4), 4, {"kernel_size": 5, "k": 25}),
        ((9, 10, 2), 2, {"kernel_size": 5, "k": 20}),
        ((8, 8, 2), 2, {"kernel_size": (3, 7)}),
        ((2, 98, 2), 2, {"k": 9}),
        ((3, 3, 64), 64, {"k": 9}),
        ((4, 5, 6), 4, {"data_format": "channels_first"}),
    ],
)
def test_fresh_orthogonal_layer_has_all_singular_values_one(shape, filters, options):
    values = singular_values(klc.COCKConv2D(filters, **options), shape)
    np.testing.assert_allclose(values, 1, atol=1e-4)


@pytest.mark.parametrize("size", [(6, 5), (10, 12)])
def test_orthogonal_mode_is_shift_equivariant(size):
    layer = randomized(klc.COCKConv2D(3, 5, k=22), (*size, 3))
    x = normal(2, *size, 3)
    shifted = array(layer(np.roll(x, (1, 3), (1, 2))))
    np.testing.assert_allclose(shifted, np.roll(array(layer(x)), (1, 3), (1, 2)), atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=8)
@given(
    size=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    kernel_size=st.sampled_from([1, 3, 5]),
    strides=st.integers(1, 2),
    padding=st.sampled_from(["circular", "same", "valid"]),
    t=st.sampled_from([1, 3, 9, 30]),
    data=st.data(),
)
def test_any_proxy_stays_under_its_bound(mode, size, kernel_size, strides, padding, t, data):
    if padding == "valid":
        strides, size = 1, tuple(max(n, kernel_size) for n in size)
    k = data.draw(st.integers(1, kernel_size**2))
    shape = (*size, 2)
    layer = randomized(
        klc.COCKConv2D(3, kernel_size, strides, padding, k=k, t=t, mode=mode), shape, k
    )
    layer.bias.assign(np.zeros(3))
    stock = keras.layers.Conv2D(3, kernel_size, strides, "valid" if padding == "valid" else "same")
    expected_shape = stock.compute_output_shape((2, *shape))
    assert tuple(layer(normal(2, *shape)).shape) == expected_shape
    assert layer.compute_output_shape((2, *shape)) == expected_shape
    bound = klc.lipschitz_bound(model_of(shape, layer))
    assert singular_values(layer, shape)[0] <= bound * (1 + 1e-6)  # The responses are float32.
    assert mode == "paper" or bound <= 1 + 1e-4


@pytest.mark.parametrize("k", [5, 9])
def test_paper_mode_exceeds_one_and_its_bound_is_tight(k):
    layer = randomized(klc.COCKConv2D(4, k=k, mode="paper"), (8, 8, 4))
    norm = singular_values(layer, (8, 8, 4))[0]
    assert 1.2 < norm <= klc.lipschitz_bound(model_of((8, 8, 4), layer)) * (1 + 1e-6) <= 1.01 * norm


def test_paper_mode_warns_once():
    cock_conv2d._warn_about_paper_mode.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        klc.COCKConv2D(2, mode="paper"), klc.COCKConv2D(2, mode="paper")
    assert ["not 1-Lipschitz" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize(("padding", "crop"), [("same", 1), ("valid", 2)])
def test_zero_padding_pads_applies_and_crops(padding, crop):
    options = {"zero_border": padding == "valid", "k": 9, "t": 4, "use_bias": False}
    layer = randomized(klc.COCKConv2D(2, padding=padding, **options), (5, 6, 2))
    x = normal(1, 5, 6, 2)
    full = oracles.band_conv_by_fft(
        np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), array(layer.proxy), 4
    )
    np.testing.assert_allclose(array(layer(x)), full[:, crop:-crop, crop:-crop], atol=1e-5)


def test_valid_padding_crops_the_circular_layer():
    layer = randomized(klc.COCKConv2D(2, padding="valid", k=9, t=4, use_bias=False), (5, 6, 2))
    x = normal(1, 5, 6, 2)
    circular = oracles.band_conv_by_fft(x, array(layer.proxy), 4)
    np.testing.assert_allclose(array(layer(x)), circular[:, 1:-1, 1:-1], atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_channels_first_is_the_transpose(mode):
    last = randomized(klc.COCKConv2D(4, strides=2, mode=mode), (7, 6, 3))
    first = randomized(
        klc.COCKConv2D(4, strides=2, mode=mode, data_format="channels_first"), (3, 7, 6)
    )
    x = normal(2, 7, 6, 3)
    actual = array(first(x.transpose(0, 3, 1, 2))).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(actual, array(last(x)), atol=1e-6)


@pytest.mark.parametrize("strides", [1, 2])
def test_compact_mode_takes_unknown_sizes(strides):
    layer = klc.COCKConv2D(3, 5, strides, mode="compact")
    model = model_of((None, None, 2), layer)
    for size in (1, 4, 7):
        x = normal(2, size, size + 1, 2)
        np.testing.assert_allclose(model.predict_on_batch(x), array(layer(x)), atol=1e-5)
    assert singular_values(layer, (9, 9, 2))[0] <= klc.lipschitz_bound(model) < 1.01


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (4, 7)])
def test_a_kernel_larger_than_its_torus_is_folded(size):
    layer = randomized(klc.COCKConv2D(2, 5, k=25, mode="compact", use_bias=False), (*size, 2))
    x, frozen = normal(2, *size, 2), klc.to_inference_model(model_of((*size, 2), layer))
    expected = oracles.conv_by_loop(x, array(layer.kernel), padding="circular")
    assert frozen.layers[-1].kernel_size == (size[0], min(size[1], 5))
    for model in (layer, frozen):
        np.testing.assert_allclose(array(model(x)), expected, atol=1e-5)


def test_compact_mode_dilates():
    layer = klc.COCKConv2D(2, mode="compact", dilation_rate=2)
    x = normal(1, 5, 6, 2)
    actual = array(layer(x))
    expected = oracles.conv_by_loop(x, array(layer.kernel), padding="circular", dilation=(2, 2))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@oracles.needs_float64
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(4, 4), (9, 8)])
def test_gradients_match_finite_differences(mode, size):
    layer = klc.COCKConv2D(2, k=7, mode=mode, dtype="float64", use_bias=False)
    x, weights = array(normal(1, *size, 2)), array(normal(1, *size, 2, seed=1))
    layer(x)
    proxy = array(layer.proxy)

    def loss(proxy, x):
        return keras.ops.sum(layer.stateless_call([proxy], [], x)[0] * weights)

    for function, point in ((lambda p: loss(p, x), proxy), (lambda x: loss(proxy, x), x)):
        direction = array(normal(*point.shape, seed=3))
        slope = (function(point + 1e-6 * direction) - function(point - 1e-6 * direction)) / 2e-6
        assert np.sum(oracles.gradient(function, point) * direction) == pytest.approx(
            float(slope), rel=1e-6
        )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"k": 0}, "`k` must be an integer from 1 to 9"),
        ({"k": 10}, "k=10"),
        ({"k": 2.5}, "k=2.5"),
        ({"t": 0}, "`t`"),
        ({"t": True}, "`t`"),
        ({"kernel_size": -1}, "`kernel_size`"),
        ({"filters": 0}, "`filters`"),
        ({"mode": "fast"}, "`mode`"),
        ({"padding": "reflect"}, "`padding`"),
        ({"padding": "causal"}, "`padding`"),
        ({"dilation_rate": 0}, "`dilation_rate`"),
        ({"groups": 3}, "`groups` must be a divisor of the 4 filters"),
        ({"data_format": "nchw"}, "`data_format`"),
    ],
)
def test_bad_arguments_are_named(options, named):
    with pytest.raises(ValueError, match=named):
        klc.COCKConv2D(**{"filters": 4, **options})


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((8, 3), "4 axes"),
        ((8, 8, None), "channels"),
        ((2, 8, 3), "at least 3x3"),
    ],
)
def test_bad_shapes_are_named(shape, message):
    with pytest.raises(ValueError, match=message):
        klc.COCKConv2D(4, padding="valid")(keras.Input(shape))


def test_imaginary_parts_start_as_noise():
    layer = klc.COCKConv2D(32, k=9)
    layer.build((None, 4, 4, 32))
    norms = np.linalg.norm(array(layer.proxy), axis=(1, 2)) / np.sqrt(32)
    np.testing.assert_allclose(norms, [1.02] * 5 + [0.2] * 4, atol=0.03)
    assert np.linalg.norm(array(layer.proxy[0] - layer.proxy[4])) / np.sqrt(32) < 0.35
