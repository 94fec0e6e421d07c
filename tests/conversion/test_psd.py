import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.initializers import CenteredFactors
from tests.oracles import array, normal, randomized

X = normal(4, 6, 6, 3)


@pytest.fixture
def model():
    normalization = layers.Normalization()
    normalization.adapt(3 * X + 1)
    shared = randomized(
        layers.Conv2D(4, 3, padding="same", activation=lambda x: x / 2, name="shared"), (6, 6, 4)
    )
    inner = keras.Sequential(
        [randomized(layers.Conv2D(4, 1, name="nested"), (6, 6, 4)), layers.BatchNormalization()]
    )
    inputs = keras.Input((6, 6, 3))
    x = layers.Conv2D(4, 3, padding="same", activation=lambda x: x * 2, name="widen")(
        normalization(inputs)
    )
    x = inner(shared(shared(x)) + x)
    return keras.Model(inputs, layers.Dense(2)(layers.Flatten()(x)))


def test_psd_taps_convert_to_the_same_function(model):
    for layer in (model.get_layer("shared"), model.layers[-3].get_layer("nested")):
        factors = 0.3 * normal(*layer.kernel.shape)
        layer.kernel.assign(factors @ factors.swapaxes(2, 3))
    converted, summary = klc.convert_to_psd(model)
    expected = array(model(X))
    np.testing.assert_allclose(array(converted(X)), expected, atol=1e-4 * np.abs(expected).max())
    assert sorted(row.name for row in summary.layers) == ["nested", "shared"]
    assert not {id(w) for w in converted.weights} & {id(w) for w in model.weights}


def test_nearest_taps_and_the_summary(model):
    converted, summary = klc.convert_to_psd(model, ["shared"], rank=1)
    old, new = array(model.get_layer("shared").kernel), array(converted.get_layer("shared").kernel)
    values, vectors = np.linalg.eigh((old + old.swapaxes(2, 3)) / 2)
    top = vectors[..., -1:]
    np.testing.assert_allclose(
        new, np.maximum(values[..., -1:, None], 0) * top @ top.swapaxes(2, 3), atol=1e-4
    )
    assert summary.weights_saved == 9 * 4 * 3 == model.count_params() - converted.count_params()
    assert "shared" in str(summary) and "108 saved" in str(summary)


def test_no_factor_starts_dead(model):
    converted, _ = klc.convert_to_psd(model, "shared")
    assert np.linalg.norm(array(converted.get_layer("shared").factors), axis=2).min() > 0


def test_fresh_start_and_a_chooser(model):
    converted, summary = klc.convert_to_psd(
        model, lambda layer: layer.kernel_size == (3, 3), start="fresh"
    )
    assert type(converted.get_layer("shared").factors_initializer) is CenteredFactors
    assert len(summary.layers) == 1


@pytest.mark.parametrize(
    ("start", "blurs"),
    [("fresh", [False, True]), ("paper", [True, True]), ("centered", [False, False])],
)
def test_a_fresh_layer_starts_centred_unless_a_normalisation_follows(start, blurs):
    inner = keras.Sequential([keras.Input((6, 6, 3)), layers.Conv2D(3, 3, padding="same")])
    parts = [layers.Conv2D(3, 3, padding="same"), layers.ReLU(), inner, layers.BatchNormalization()]
    converted, _ = klc.convert_to_psd(
        keras.Sequential([keras.Input((6, 6, 3)), *parts]), start=start
    )
    kernels = (
        array(layer.kernel) for layer in (converted.layers[0], converted.layers[2].layers[0])
    )
    assert [np.allclose(kernel, np.eye(3), atol=1e-5) for kernel in kernels] == blurs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": ["absent"]}, "These are: widen, shared, nested"),
        ({"layers": ["widen"], "square_only": True}, "These are: shared, nested"),
        ({"layers": lambda layer: False}, "nothing to convert"),
        ({"rank": 2, "max_weights": 0.5}, "`rank` or `max_weights`, not both"),
        ({"max_weights": 0.1}, "at rank 1 the model still has"),
        ({"max_weights": 10**6}, "less than the"),
        ({"max_multiplications": -1}, "`max_multiplications`"),
        ({"x": X[..., :2]}, "`x` must be"),
        ({"x": (X, np.zeros(4))}, "without labels"),
        ({"x": X[:1]}, "2 or more"),
        ({"x": X * np.nan}, "NaN"),
        ({"x": X, "start": "fresh"}, "`start`"),
    ],
)
def test_bad_choices_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        klc.convert_to_psd(model, **options)


def test_a_layer_used_as_an_activation_is_copied_too():
    parts = [keras.layers.Conv2D(n, 1, activation=keras.layers.PReLU("ones")) for n in (2, 3)]
    model = keras.Sequential([keras.Input((2, 2, 2)), *parts])
    model(np.ones((1, 2, 2, 2)))
    for part in parts:
        part.activation.alpha.assign(np.full(part.activation.alpha.shape, 0.25))
    converted, _ = klc.convert_to_psd(model)
    assert not {*map(id, model.weights)} & {*map(id, converted.weights)}
    assert all((array(layer.activation.alpha) == 0.25).all() for layer in converted.layers)


def plain(*widths, shape=(6, 6, 3), **options):
    options = {"padding": "same", "activation": "relu", **options}
    convolutions = [layers.Conv2D(n, 3, name=f"c{i}", **options) for i, n in enumerate(widths)]
    return keras.Sequential([keras.Input(shape), *convolutions])


def test_layers_that_change_the_width_are_converted_where_none_is_square_or_on_request(model):
    def names(model, **options):
        return [row.name for row in klc.convert_to_psd(model, **options)[1].layers]

    assert names(plain(8, 4)) == ["c0", "c1"]
    assert names(model, square_only=False) == ["widen", "shared", "nested"]
    assert "Not converted: widen." in str(klc.convert_to_psd(model)[1])
    summary = klc.convert_to_psd(model, rank={"widen": 4, "shared": 2})[1]
    assert [(row.name, row.rank) for row in summary.layers] == [("widen", 3), ("shared", 2)]


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(2, 5, 1), (5, 3, 1), (4, 6, 2)])
def test_corners_convert_to_the_same_function(inputs, outputs, groups):
    model, x = plain(outputs, shape=(6, 6, inputs), groups=groups), normal(2, 6, 6, inputs)
    source = klc.PSDConv2D(outputs, groups=groups, rank=2)
    source.build(x.shape)
    source.factors.assign(np.eye(*source.factors.shape[-2:]) + 0.2 * normal(*source.factors.shape))
    model.layers[0].kernel.assign(source.kernel)
    converted, _ = klc.convert_to_psd(model, rank=2)
    np.testing.assert_allclose(array(converted(x)), array(model(x)), atol=1e-4)


def smooth(*shape):
    """Samples whose neighbours are alike, as those of images and signals are."""
    return np.cumsum(np.cumsum(normal(*shape), 1), -2).astype("float32") / 4 + 1


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        (layers.Conv2D, (7, 8, 4), {"strides": (2, 2), "padding": "same"}),
        (layers.Conv2D, (7, 8, 4), {"dilation_rate": (1, 2), "groups": 2, "use_bias": False}),
        (layers.Conv1D, (12, 8), {"padding": "causal", "bias_initializer": "ones"}),
        (layers.Conv3D, (4, 5, 4, 2), {}),
    ],
)
def test_fitting_beats_the_nearest_kernel_and_reports_its_true_error(kind, shape, options):
    model, x = keras.Sequential([keras.Input(shape), kind(6, 3, **options)]), smooth(120, *shape)

    def error(converted, x):
        return np.linalg.norm(array(converted(x) - model(x))) / np.linalg.norm(array(model(x)))

    (fitted, summary), nearest = klc.convert_to_psd(model, x=x), klc.convert_to_psd(model)[0]
    assert summary.layers[0].output_change == pytest.approx(error(fitted, x[1::4]), abs=2e-3)
    assert error(fitted, -x[::-1] + 2) < 0.9 * error(nearest, -x[::-1] + 2)


def test_a_fit_that_does_worse_on_held_out_samples_is_dropped():
    model, x = plain(3, use_bias=False), np.ones((8, 6, 6, 3), "float32")
    x[1::4] = normal(2, 6, 6, 3)
    fitted, nearest = (klc.convert_to_psd(model, x=given)[0] for given in (x, None))
    np.testing.assert_allclose(fitted.get_weights()[0], nearest.get_weights()[0], atol=1e-6)


def test_a_later_layer_makes_up_for_an_earlier_one():
    model, x = plain(3, 8, activation=None), smooth(64, 6, 6, 3)
    both, summary = klc.convert_to_psd(model, x=x, square_only=False)
    wanted = array(model(x[1::4]))
    error = np.linalg.norm(array(both(x[1::4])) - wanted) / np.linalg.norm(wanted)
    assert summary.layers[1].output_change == pytest.approx(error, abs=2e-3)


def test_a_budget_of_weights_is_met_and_goes_where_the_kernel_needs_it():
    model = plain(16, 16, shape=(6, 6, 16))
    model.layers[0].kernel.assign(normal(3, 3, 16, 2) @ normal(3, 3, 2, 16, seed=1))
    converted, summary = klc.convert_to_psd(model, max_weights=0.3)
    assert 0.25 < converted.count_params() / model.count_params() <= 0.3
    assert [row.rank for row in summary.layers] == [2, 7]
    assert klc.convert_to_psd(model, max_weights=2800)[1].left == ("c1",)


def test_a_budget_of_multiplications_counts_each_layers_pixels():
    parts = [layers.Conv2D(8, 3, padding="same"), layers.DepthwiseConv2D(3, padding="same")]
    parts += [layers.Conv2D(16, 3, 2, "same"), layers.GlobalAveragePooling2D(), layers.Dense(5)]
    model = keras.Sequential([keras.Input((None, None, 3)), *parts])
    with pytest.raises(ValueError, match="needs samples `x`"):
        klc.convert_to_psd(model, max_multiplications=0.7)
    converted, summary = klc.convert_to_psd(model, max_multiplications=0.7, x=X)
    ranks = {row.name: row.rank for row in summary.layers}
    first, second = (ranks.get(parts[i].name) for i in (0, 2))
    fixed = 36 * 9 * 8 + 16 * 5
    assert summary.multiplications_before == 36 * 9 * 3 * 8 + 9 * 9 * 8 * 16 + fixed
    expected = 9 * first * 36 * (3 + 8) if first else 36 * 9 * 3 * 8
    expected += fixed + (9 * second * (36 * 8 + 9 * 16) if second else 9 * 9 * 8 * 16)
    assert summary.multiplications_after == expected <= 0.7 * summary.multiplications_before
    assert all(layer.is_factored for layer in converted.layers if layer.name in ranks)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_keras_application_inside_a_classifier(tmp_path):
    base = keras.applications.MobileNetV2((32, 32, 3), 0.35, include_top=False, weights=None)
    base.trainable, inputs = False, keras.Input((32, 32, 3))
    features = layers.GlobalAveragePooling2D()(base(inputs / 2, training=False))
    model, x = keras.Model(inputs, layers.Dense(3)(features)), smooth(4, 32, 32, 3)
    config = model.get_config()
    assert len(klc.convert_to_psd(model)[1].layers) == 35
    converted, _ = klc.convert_to_psd(model, max_weights=0.7, x=x)
    assert converted.count_params() <= 0.7 * model.count_params()
    assert len(converted.trainable_weights) == 2 and model.get_config() == config
    converted.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(loaded(x)), array(converted(x)))
