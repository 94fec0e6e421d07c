"""What must hold for each exported layer. A new one is found here without an edit."""

import functools
import inspect
import typing

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from tests import oracles
from tests.oracles import array, normal

SHAPES = {1: (70, 4), 2: (9, 8, 4), 3: (3, 4, 3, 8)}
# Values for the arguments that have no default, by their names.
REQUIRED = {"filters": 4, "units": 3, "k": 3, "class_names": "abcd", "function": "absolute"}
REQUIRED["sample_rate"] = 8000


def with_defaults(kind, **options):
    parameters = inspect.signature(kind.__init__).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.name in REQUIRED]
    return kind(**{name: REQUIRED[name] for name in needed}, **options)


LAYERS = {name: functools.partial(with_defaults, getattr(layers, name)) for name in layers.__all__}
# Settings that take other paths than the defaults.
LAYERS |= {
    "orthogonal": lambda **kw: layers.COCKConv2D(4, k=7, t=9, **kw),
    "compact": lambda **kw: layers.COCKConv2D(4, strides=2, k=7, mode="compact", **kw),
    "paper": lambda **kw: layers.COCKConv2D(4, padding="same", mode="paper", **kw),
    "orthogonal_dense": lambda **kw: layers.OrthogonalDense(3, t=5, **kw),
    "unit_row": lambda **kw: layers.UnitRowDense(3, use_bias=False, **kw),
    "psd": lambda **kw: layers.PSDConv2D(kernel_regularizer="l2", use_bias=True, **kw),
    "psd_factored": lambda **kw: layers.PSDConv2D(
        strides=2, padding="circular", rank=2, compute="factored", lipschitz=True, **kw
    ),
    "low_rank": lambda **kw: layers.LowRankConv2D(rank=1, compute="factored", **kw),
    "symmetric": lambda **kw: layers.SymmetricConv2D(padding="valid", **kw),
    "psd_dense": lambda **kw: layers.PSDDense(rank=2, **kw),
    "soc": lambda **kw: layers.SOCConv2D(6, **kw),
    "bcop": lambda **kw: layers.BCOPConv2D(4, strides=2, **kw),
    "grouped": lambda **kw: layers.COCKConv2D(
        4, (2, 3), 2, "valid", groups=2, k=5, dilation_rate=2, **kw
    ),
    "transposed": lambda **kw: layers.COCKConv2DTranspose(
        2, 3, 2, "valid", groups=2, activation="tanh", **kw
    ),
    "causal": lambda **kw: layers.COCKConv1D(4, 4, 2, "causal", mode="compact", groups=2, **kw),
    "psd_grouped": lambda **kw: layers.PSDConv2D(
        None, 2, 2, groups=2, dilation_rate=2, lipschitz=True, **kw
    ),
    "psd_corner": lambda **kw: layers.PSDConv2D(
        6, rank=2, compute="factored", activation="tanh", **kw
    ),
    "psd_factored_3d": lambda **kw: layers.PSDConv3D(rank=1, compute="factored", **kw),
    "sll": lambda **kw: layers.SLLConv2D(6, padding="circular", dilation_rate=2, **kw),
    "spectrogram": lambda **kw: layers.MelSpectrogram(100, window=10, bands=3, **kw),
    "shift": lambda **kw: layers.ShiftConv2D(6, (5, 2), 2, "same", t=5, activation="tanh", **kw),
    "shift_valid": lambda **kw: layers.ShiftConv2D(3, 4, 2, "valid", use_bias=False, **kw),
    "cayley": lambda **kw: layers.CayleyConv2D(3, padding="same", **kw),
}
pytestmark = [
    pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS),
    pytest.mark.filterwarnings("ignore:.*not 1-Lipschitz"),
]


def model_with(layer, random=True):
    """Return a model of one layer. One that needs a list gets the input and its mirror image."""
    x = keras.Input(SHAPES[getattr(layer, "dims", 2)])
    takes = inspect.signature(layer.call).parameters["inputs"].annotation
    merges = typing.get_origin(takes) is list
    y = layer([x, keras.ops.flip(x, 1)] if merges else x)
    if isinstance(y, list):
        y = keras.layers.Concatenate(dtype=layer.dtype_policy)(y[::-1])
    model = keras.Model(x, y)
    for index, weight in enumerate(model.weights if random else []):
        weight.assign(normal(*weight.shape, seed=index))
    return model


def sample(make, count):
    return normal(count, *SHAPES[getattr(make(), "dims", 2)])


def test_saves_loads_and_freezes(make, tmp_path):
    model = model_with(make())
    x = sample(make, 3)
    expected = array(model(x))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    klc.to_inference_model(loaded).save(tmp_path / "frozen.keras")  # Before any forward pass.
    frozen = keras.saving.load_model(tmp_path / "frozen.keras")
    np.testing.assert_array_equal(array(loaded(x)), expected)
    np.testing.assert_allclose(array(frozen(x)), expected, rtol=1e-5, atol=1e-4)
    assert not any(
        getattr(layer, "t", None)
        or getattr(layer, "lipschitz", False)
        or getattr(layer, "normalize", False)
        for layer in frozen.layers
    )
    assert model.output_shape[1:] == expected.shape[1:]


def test_later_formats_are_refused(make):
    layer = make()
    assert layer.get_config()["format"] == 1
    with pytest.raises(ValueError, match="Upgrade keras-lipconv"):
        type(layer).from_config({**layer.get_config(), "format": 2})


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=oracles.tensorflow_only)])
@pytest.mark.sampled(16, cover=["xla"])
def test_nothing_goes_stale_when_weights_change(make, xla):
    model, x = model_with(make(), False), sample(make, 3)
    model.compile(jit_compile=xla)
    before, snapshot = model.predict_on_batch(x), klc.to_inference_model(model)
    fresh = model_with(make())
    model.set_weights(fresh.get_weights())
    np.testing.assert_allclose(model.predict_on_batch(x), array(fresh(x)), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(array(snapshot(x)), before, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "policy",
    ["mixed_float16", "mixed_bfloat16", pytest.param("float64", marks=oracles.needs_float64)],
)
@pytest.mark.slow
@pytest.mark.sampled(5, cover=[])
def test_one_step_in_other_precisions(make, policy):
    model = model_with(make(dtype=policy), False)
    x = sample(make, 4)
    before = model.get_weights()
    if model.trainable_weights:
        model.compile(keras.optimizers.SGD(0.1), "mse")
        assert np.isfinite(model.train_on_batch(x, normal(4, *model.output_shape[1:], seed=1)))
        assert not np.array_equal(model.get_weights()[0], before[0])
    assert keras.backend.standardize_dtype(model(x).dtype) == policy.removeprefix("mixed_")
    exact = model_with(make(), False)
    exact.set_weights(model.get_weights())
    # Equal to 1e-5 only if orthogonalisation ran in float32 or better.
    bound = klc.lipschitz_bound(model)
    assert bound == pytest.approx(klc.lipschitz_bound(exact), rel=1e-5)
    assert oracles.jacobian_norm(exact, x[0]) <= bound * (1 + 1e-5)


def test_the_bound_covers_the_explicit_jacobian(make):
    model = model_with(make())
    slope, bound = oracles.jacobian_norm(model, sample(make, 1)[0]), klc.lipschitz_bound(model)
    assert 0 < slope <= bound * (1 + 1e-5)


@pytest.mark.slow
@oracles.tensorflow_only
@pytest.mark.sampled(10, cover=[])
def test_exports(make, tmp_path):
    import tensorflow as tf

    model, x = model_with(make()), sample(make, 3)
    klc.export_model(model, tmp_path / "saved")
    loaded = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(loaded.serve(x), array(model(x)), rtol=1e-4, atol=1e-4)
