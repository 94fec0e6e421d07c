"""`PSDConv2D` in the place of any `Conv2D`: its arguments, its corner and its starts."""

import inspect

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_lipconv as klc
from keras_lipconv.initializers import CenteredFactors, OrthonormalFactors
from tests import oracles
from tests.oracles import array, model_of, normal, randomized, singular_values


def built(layer, channels):
    layer.build((None, *[6] * layer.dims, channels))
    return layer


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_positional_arguments_are_those_of_the_stock_layer(dims):
    kinds = getattr(keras.layers, f"Conv{dims}D"), getattr(klc, f"PSDConv{dims}D")
    stock, ours = (
        [
            p.name
            for p in inspect.signature(kind.__init__).parameters.values()
            if p.kind is p.POSITIONAL_OR_KEYWORD
        ]
        for kind in kinds
    )
    assert ours == stock
    given = (6, 3, 1, "valid", "channels_first", 2, 2, "relu", True, "glorot_uniform", "ones", "l2")
    stock, ours = (kind(*given).get_config() for kind in kinds)
    shared = stock.keys() & ours.keys() - {"name"}
    assert len(shared) > 14 and all(stock[name] == ours[name] for name in shared)


@pytest.mark.parametrize("compute", ["direct", "factored"])
@settings(max_examples=12)
@given(
    widths=st.sampled_from([(1, 4), (3, 5), (5, 2), (4, 1)]),
    rank=st.integers(1, 4),
    strides=st.integers(1, 2),
    padding=st.sampled_from(["same", "valid", "circular"]),
)
def test_an_unequal_tap_is_a_corner_of_a_psd_matrix(compute, widths, rank, strides, padding):
    (inputs, outputs), x = widths, normal(2, 5, 6, widths[0])
    layer = klc.PSDConv2D(outputs, 3, strides, padding, rank=rank, compute=compute)
    factors = array(randomized(layer, x.shape[1:]).factors)
    assert factors.shape == (3, 3, max(widths), rank)
    kernel = (factors @ factors.swapaxes(2, 3))[..., :inputs, :outputs]
    expected = oracles.conv_by_loop(x, kernel, (strides, strides), padding)
    np.testing.assert_allclose(array(layer(x)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("taps", "strides", "padding"),
    [((3, 3), (1, 1), "same"), ((2, 3), (2, 1), "circular"), ((4, 2), (2, 2), "valid")],
)
def test_factors_much_wider_than_the_input_give_the_same_convolution(taps, strides, padding):
    layer, x = klc.PSDConv2D(50, taps, strides, padding, compute="factored"), normal(2, 5, 6, 4)
    factors = array(randomized(layer, x.shape[1:]).factors)
    kernel = (factors @ factors.swapaxes(2, 3))[..., :4, :]
    expected = oracles.conv_by_loop(x, kernel, strides, padding)
    np.testing.assert_allclose(array(layer(x)), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(2, 6, 1), (6, 2, 1), (4, 6, 2)])
@pytest.mark.parametrize("lipschitz", [False, True])
def test_a_corners_bound_is_its_norm(inputs, outputs, groups, lipschitz):
    options = {"compute": "factored"} if groups == 1 else {"groups": groups}
    layer = klc.PSDConv2D(outputs, padding="circular", rank=2, lipschitz=lipschitz, **options)
    shape = (4, 5, inputs)
    norm = singular_values(randomized(layer, shape), shape)[0]
    assert klc.lipschitz_bound(model_of(shape, layer)) == pytest.approx(norm, rel=1e-5)
    assert not lipschitz or norm <= 1 + 1e-5


@pytest.mark.parametrize(
    ("filters", "options", "start"),
    [
        (4, {}, OrthonormalFactors),
        (4, {"activation": "linear"}, OrthonormalFactors),
        (4, {"activation": "relu"}, CenteredFactors),
        (4, {"factors_initializer": "centered"}, CenteredFactors),
        (4, {"activation": "relu", "factors_initializer": "paper"}, OrthonormalFactors),
        (8, {}, CenteredFactors),
        (8, {"factors_initializer": OrthonormalFactors()}, OrthonormalFactors),
    ],
)
def test_the_start_follows_the_rule_also_in_a_copy_of_an_unbuilt_layer(filters, options, start):
    layer = klc.PSDConv2D(filters, **options)
    for each in (klc.PSDConv2D.from_config(layer.get_config()), layer):
        assert type(built(each, 4).factors_initializer) is start
        is_blur = np.allclose(array(each.kernel), np.eye(4, filters), atol=1e-5)
        assert is_blur == (start is OrthonormalFactors)


@pytest.mark.parametrize("rank", [1, 4, 5, 8, 16])
@pytest.mark.parametrize("kernel_size", [1, 3, (2, 5)])
def test_the_centred_start_keeps_the_signals_size_with_every_factor_alive(rank, kernel_size):
    layer = built(klc.PSDConv2D(None, kernel_size, activation="relu", rank=rank), 16)
    assert 0.7 < np.sum(array(layer.kernel) ** 2) / 16 < 1.3  # The gain on white noise.
    assert np.linalg.norm(array(layer.factors), axis=-2).min() > 0.05


@pytest.mark.parametrize(("filters", "rank"), [(16, 16), (16, 4), (16, 3), (18, 18), (32, 8)])
def test_the_centred_start_passes_on_every_channel_from_one_tap(filters, rank):
    kernel = array(built(klc.PSDConv2D(filters, activation="relu", rank=rank), 16).kernel)
    gains = np.einsum("ijcc->ijc", kernel[..., :16]).reshape(9, 16)
    np.testing.assert_allclose(np.sort(gains, 0), np.eye(9)[:, [-1] * 16], atol=0.1)
    assert gains[4].max() > 0.9


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 64), (64, 32), (32, 64)])
@pytest.mark.parametrize("rank_ratio", [None, 0.25])
def test_outside_its_square_a_corner_starts_as_a_glorot_kernel(inputs, outputs, rank_ratio):
    kernel = array(built(klc.PSDConv2D(outputs, rank_ratio=rank_ratio), inputs).kernel)
    outside = kernel[..., inputs:] if outputs > inputs else kernel[..., outputs:, :]
    assert outside.var() == pytest.approx(2 / (9 * (inputs + outputs)), rel=0.15)
    assert abs(outside.mean()) < 0.15 * outside.std()


def test_a_seed_repeats_the_centred_start():
    first, again, other = (array(CenteredFactors(seed=n)((3, 8, 2), square=3)) for n in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("rank_ratio", [None, 0.25])
def test_a_plain_network_starts_at_the_loss_of_chance(rank_ratio):
    widths = (16, 16, 16, 16, 32, 32, 34, 16)
    convolutions = [klc.PSDConv2D(n, 3, activation="relu", rank_ratio=rank_ratio) for n in widths]
    model = keras.Sequential([keras.Input((8, 8, 3)), *convolutions, keras.layers.Flatten()])
    features = array(model(np.random.default_rng(0).random((16, 8, 8, 3))))
    assert 0.02 < features.std() < 2  # The paper's start gives thousands.
