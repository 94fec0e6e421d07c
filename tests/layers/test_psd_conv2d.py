import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_lipconv as klc
from keras_lipconv import layers
from tests import oracles
from tests.oracles import array, model_of, normal, randomized, singular_values


@pytest.mark.parametrize("compute", ["direct", "factored"])
@settings(max_examples=15)
@given(
    kernel_size=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    steps=st.sampled_from(
        [((1, 1), (1, 1)), ((2, 2), (1, 1)), ((1, 3), (1, 1)), ((1, 1), (2, 2)), ((1, 1), (1, 2))]
    ),
    padding=st.sampled_from(["same", "valid", "circular"]),
    rank=st.integers(1, 4),
    first=st.booleans(),
)
def test_equals_a_loop_over_the_placement_operators(
    compute, kernel_size, steps, padding, rank, first
):
    strides, dilation = steps
    x = normal(2, 7, 8, 4)
    given_x = x.transpose(0, 3, 1, 2) if first else x
    layer = klc.PSDConv2D(
        4,
        kernel_size,
        strides,
        padding,
        rank=rank,
        compute=compute,
        dilation_rate=dilation,
        data_format="channels_first" if first else "channels_last",
    )
    randomized(layer, given_x.shape[1:])
    factors = array(layer.factors)
    expected = oracles.conv_by_loop(x, factors @ factors.swapaxes(2, 3), strides, padding, dilation)
    expected = expected.transpose(0, 3, 1, 2) if first else expected
    np.testing.assert_allclose(array(layer(given_x)), expected, atol=1e-4)
    assert layer.compute_output_shape(given_x.shape) == expected.shape


@pytest.mark.parametrize("kind", [klc.PSDConv2D, layers.LowRankConv2D])
@pytest.mark.parametrize(
    "options", [{}, {"strides": 2, "padding": "circular"}, {"dilation_rate": 2}]
)
def test_both_paths_have_the_same_gradients(kind, options):
    x, results = normal(2, 6, 5, 4), []
    for compute in ("direct", "factored"):
        layer = randomized(kind(rank=2, compute=compute, **options), x.shape[1:])
        factors = layer.get_weights()[0]

        def loss(factors, x, layer=layer):
            return keras.ops.sum(keras.ops.sin(0.1 * layer.stateless_call([factors], [], x)[0]))

        results.append(
            [
                oracles.gradient(lambda f: loss(f, x), factors),
                oracles.gradient(lambda x, f=factors: loss(f, x), x),
            ]
        )
    for direct, factored in zip(*results, strict=True):
        np.testing.assert_allclose(direct, factored, atol=1e-4)


@pytest.mark.parametrize("compute", ["direct", "factored"])
@pytest.mark.parametrize("padding", ["same", "circular"])
def test_unknown_image_sizes(compute, padding):
    layer = klc.PSDConv2D(strides=2, padding=padding, rank=2, compute=compute)
    model = model_of((None, None, 4), layer)
    for size in (1, 4, 7, 10):
        x = normal(1, size, size + 1, 4)
        expected = oracles.conv_by_loop(x, array(layer.kernel), (2, 2), padding)
        np.testing.assert_allclose(model.predict_on_batch(x), expected, atol=1e-4)


@pytest.mark.parametrize("lipschitz", [False, True])
def test_taps_stay_symmetric_psd_and_low_rank_in_training(lipschitz):
    layer = klc.PSDConv2D(rank_ratio=0.5, lipschitz=lipschitz)
    model = model_of((5, 5, 6), layer)
    start, x = array(layer.kernel), normal(32, 5, 5, 6)
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.fit(x, 3 * x[:, ::-1], epochs=5, batch_size=8, verbose=0)
    taps = array(layer.kernel)
    assert np.abs(taps - start).max() > 0.1
    np.testing.assert_allclose(taps, taps.swapaxes(2, 3), atol=1e-6)
    np.testing.assert_allclose(np.linalg.eigvalsh(taps)[..., :3], 0, atol=1e-5)
    assert not lipschitz or singular_values(layer, (5, 5, 6))[0] <= 1 + 1e-4


def test_start_is_the_identity_with_bound_nine():
    layer = klc.PSDConv2D(padding="circular")
    assert klc.lipschitz_bound(model_of((5, 5, 4), layer)) == pytest.approx(9, rel=1e-5)
    np.testing.assert_allclose(
        array(layer.kernel), np.broadcast_to(np.eye(4), (3, 3, 4, 4)), atol=1e-5
    )


@pytest.mark.parametrize("compute", ["direct", "factored"])
def test_closed_form_bound_is_exact_on_a_torus_and_needs_no_size(compute):
    layer = randomized(klc.PSDConv2D(rank=2, padding="circular", compute=compute), (5, 6, 4))
    bound = klc.lipschitz_bound(model_of((None, None, 4), layer))
    assert bound == pytest.approx(singular_values(layer, (5, 6, 4))[0], rel=1e-5)


def test_lipschitz_layer_starts_near_the_identity_with_every_tap_alive():
    layer = klc.PSDConv2D(lipschitz=True)
    layer.build((None, 4, 4, 8))
    taps = array(layer.kernel)
    np.testing.assert_allclose(taps.sum((0, 1)), np.eye(8), atol=1e-4)
    assert np.trace(taps[1, 1]) > 7 and np.trace(taps, axis1=2, axis2=3).min() > 0.01


@pytest.mark.parametrize(
    "kind",
    [
        klc.PSDConv2D,
        layers.LowRankConv2D,
        layers.SymmetricConv2D,
        klc.PSDDense,
        layers.SymmetricDense,
    ],
)
def test_kernel_regularizer_sees_the_kernel(kind):
    layer = randomized(kind(kernel_regularizer=keras.regularizers.L2(0.5)), (4, 4, 3))
    assert float(sum(layer.losses)) == pytest.approx(
        0.5 * np.sum(array(layer.kernel) ** 2), rel=1e-5
    )


def test_factors_take_their_own_regularizer_and_constraint():
    layer = klc.PSDConv2D(
        factors_regularizer=keras.regularizers.L2(1.0),
        kernel_regularizer=keras.regularizers.L2(2.0),
        factors_constraint="non_neg",
    )
    model = model_of((4, 4, 3), layer)
    assert float(sum(model.losses)) == pytest.approx(27 + 2 * 27, rel=1e-5)
    model.compile("sgd", "mse")
    model.train_on_batch(normal(2, 4, 4, 3), normal(2, 4, 4, 3))
    assert array(layer.factors).min() == 0


@pytest.mark.parametrize(
    ("channels", "ratio", "kept"),
    [
        (8, 1, keras.layers.Conv2D),
        (256, 0.5, keras.layers.Conv2D),
        (48, 0.25, keras.layers.Conv2D),
        (64, 0.25, klc.PSDConv2D),
    ],
)
def test_inference_keeps_the_factors_only_where_they_pay(channels, ratio, kept):
    model = model_of((2, 2, channels), klc.PSDConv2D(rank_ratio=ratio))
    assert type(klc.to_inference_model(model).layers[-1]) is kept


@pytest.mark.parametrize(
    ("rank", "activation", "kept"),
    [
        (6, "relu", klc.PSDDense),
        (7, "relu", keras.layers.Dense),
        (2, "softplus", keras.layers.Dense),
    ],
)
def test_a_dense_layer_keeps_its_factors_and_the_bound_of_its_kernel(rank, activation, kept):
    layer = randomized(klc.PSDDense(rank=rank, activation=activation), (16,))
    model = model_of((16,), layer)
    assert type(klc.to_inference_model(model).layers[-1]) is kept
    norm = np.linalg.norm(array(layer.factors), 2) ** 2
    assert klc.lipschitz_bound(model) == pytest.approx(norm, rel=1e-5)


def test_a_head_that_keeps_its_factors_still_folds():
    model = model_of((16,), klc.PSDDense(rank=2), klc.MaxMin(), keras.layers.Dense(2))
    x = normal(3, 16)
    np.testing.assert_allclose(array(klc.fold_head(model)(x)), array(model(x)), atol=1e-5)


def test_controls():
    x = normal(3, 5)
    dense = randomized(klc.PSDDense(rank=2), (5,))
    np.testing.assert_allclose(
        array(dense(x)), x @ array(dense.factors) @ array(dense.factors).T, atol=1e-4
    )
    symmetric = randomized(layers.SymmetricConv2D(), (4, 4, 5))
    proxy = array(symmetric.proxy)
    np.testing.assert_array_equal(
        array(symmetric.kernel), np.triu(proxy) + np.triu(proxy, 1).swapaxes(2, 3)
    )
    low_rank = layers.LowRankConv2D(rank=2)
    low_rank.build((None, 4, 4, 5))
    tap = array(low_rank.kernel)[0, 0]
    assert np.linalg.matrix_rank(tap, 1e-4) == 2 and np.abs(tap - tap.T).max() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filters": 8, "rank": 9}, "from 1 to the 8 channels"),
        ({"kernel_constraint": "non_neg"}, "`factors_constraint`"),
        ({"rank": 5}, "from 1 to the 4 channels"),
        ({"rank": 0}, "`rank`"),
        ({"rank": 0.5}, "use `rank_ratio`"),
        ({"rank_ratio": 2}, "use `rank`"),
        ({"rank_ratio": 0}, "`rank_ratio`"),
        ({"rank": 2, "rank_ratio": 0.5}, "not both"),
        ({"t": 5}, "lipschitz=True"),
        ({"compute": "fast"}, "`compute`"),
        ({"kernel_initializer": "he_normal"}, "`factors_initializer`"),
        ({"dilation_rate": 0}, "`dilation_rate`"),
    ],
)
def test_errors_say_how_to_fix_it(options, message):
    with pytest.raises(ValueError, match=message):
        klc.PSDConv2D(**options)(keras.Input((6, 6, 4)))
