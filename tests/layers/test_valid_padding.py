"""Which "valid" layers are orthogonal, by the SVD of their matrices, and how they are stored."""

from pathlib import Path

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from tests import oracles
from tests.oracles import array, explicit_matrix, model_of, normal, randomized, singular_values

STORED = Path(__file__).parent.parent / "stored"

# The class, (filters, kernel size, strides), other arguments, and the shape of a sample.
ORTHOGONAL = {
    "patches": (layers.COCKConv2D, (8, 2, 2), {}, (4, 4, 2)),
    "patches_widening": (layers.COCKConv2D, (9, 2, 2), {}, (4, 6, 2)),
    "patches_with_a_remainder": (layers.COCKConv2D, (3, 3, 3), {"k": 9}, (7, 8, 1)),
    "patches_1d": (layers.COCKConv1D, (8, 4, 4), {"groups": 2}, (12, 2)),
    "patches_3d": (layers.COCKConv3D, (8, 2, 2), {}, (4, 2, 4, 1)),
    "dilated_patches": (layers.COCKConv1D, (3, 2, 3), {"dilation_rate": 2}, (9, 1)),
    "kernel_below_stride": (layers.COCKConv2D, (7, (2, 1), (3, 2)), {}, (6, 4, 1)),
    "overlap": (layers.COCKConv2D, (2, 3, 1), {}, (5, 6, 2)),
    "overlap_of_whole_blocks": (layers.COCKConv2D, (3, (4, 6), 2), {}, (9, 8, 1)),
    "channels_first": (
        layers.COCKConv1D,
        (2, 4, 2),
        {"data_format": "channels_first"},
        (2, 9),
    ),
    "transposed_patches": (layers.COCKConv2DTranspose, (2, 2, 2), {}, (2, 3, 8)),
    "transposed_narrowing": (layers.COCKConv1DTranspose, (1, 2, 3), {}, (4, 5)),
    "transposed_overlap": (layers.COCKConv2DTranspose, (1, (4, 3), (2, 1)), {}, (3, 3, 2)),
    "transposed_3d": (layers.COCKConv3DTranspose, (1, 2, 2), {}, (2, 2, 2, 3)),
    "bcop_patches": (layers.BCOPConv2D, (10, 3, 3), {}, (6, 9, 1)),
    "bcop_overlap": (layers.BCOPConv2D, (2, 3, 1), {}, (5, 4, 2)),
    "bcop_one_stride": (layers.BCOPConv2D, (2, 3, (3, 1)), {}, (6, 4, 1)),
    "soc_patches": (layers.SOCConv2D, (9, 3, 3), {}, (6, 6, 1)),
    "soc_overlap": (layers.SOCConv2D, (2, 3, 1), {}, (5, 4, 2)),
    "cayley_patches": (layers.CayleyConv2D, (9, 3, 3), {}, (6, 9, 1)),
    "cayley_overlap": (layers.CayleyConv2D, (2, 3, 1), {}, (5, 4, 2)),
}


@pytest.mark.parametrize("case", ORTHOGONAL)
@pytest.mark.sampled(10, cover=[])
def test_every_singular_value_and_the_bound_are_one(case):
    kind, geometry, options, shape = ORTHOGONAL[case]
    if kind not in (layers.SOCConv2D, layers.CayleyConv2D):
        options = {**options, "t": 25}  # Enough for Gaussian weights.
    layer = randomized(kind(*geometry, padding="valid", **options), shape)
    values = singular_values(layer, shape)
    np.testing.assert_allclose(values, 1, atol=1e-4)

    model = model_of(shape, layer)
    assert values[0] <= klc.lipschitz_bound(model) * (1 + 1e-5) < 1.001
    x = normal(2, *shape)
    expected = array(layer(x))
    assert expected.shape == layer.compute_output_shape(x.shape)
    np.testing.assert_allclose(array(klc.to_inference_model(model)(x)), expected, atol=1e-4)


def test_patches_are_orthogonal_from_the_default_start():
    layer = klc.COCKConv2D(8, 2, 2, padding="valid")
    np.testing.assert_allclose(singular_values(layer, (4, 4, 2)), 1, atol=1e-5)


@pytest.mark.parametrize(("side", "stride"), [(2, 2), (2, 4), (3, 3), (4, 2), (3, 1), (3, 2)])
def test_it_has_the_shape_of_keras_and_reads_all_that_keras_reads(side, stride):
    layer = randomized(klc.COCKConv1D(2, side, stride, "valid", use_bias=False), (8, 1))
    stock = keras.layers.Conv1D(2, side, stride, kernel_initializer="ones")
    for size in range(side, side + stride + 1):
        ours = explicit_matrix(layer, (size, 1))
        theirs = explicit_matrix(stock, (size, 1))
        assert ours.shape == theirs.shape
        assert np.abs(ours).max(1)[theirs.any(1)].min() > 1e-3


def test_a_frozen_layer_takes_any_size_and_crops_before_its_activation():
    options = {"activation": "softmax", "data_format": "channels_first"}
    layer = randomized(klc.COCKConv1D(2, 4, 2, "valid", **options), (1, 8))
    frozen = klc.to_inference_model(model_of((1, None), layer))
    for size in (8, 11):
        x = normal(2, 1, size)
        np.testing.assert_allclose(array(frozen(x)), array(layer(x)), atol=1e-5)


def stored_architecture():
    """Return the model of the `valid_padding` files, whose layers all had a border of zeros."""
    x = keras.Input((6, 6, 1))
    branches = [
        layers.COCKConv2D(2, 2, 2, "valid"),
        layers.COCKConv2D(2, 3, 1, "valid", k=2),
        layers.COCKConv2DTranspose(1, 2, 2, "valid"),
        layers.BCOPConv2D(2, 3, 3, "valid"),
        layers.SOCConv2D(2, 3, 3, "valid"),
        layers.CayleyConv2D(2, 3, 1, "valid"),
    ]
    flat = [keras.layers.Flatten()(branch(x)) for branch in branches]
    return keras.Model(x, keras.layers.Concatenate()(flat))


def assert_stored_outputs(model):
    stored = np.load(STORED / "valid_padding.npz")
    np.testing.assert_allclose(array(model(stored["x"])), stored["y"], atol=1e-4)


def test_a_stored_model_keeps_its_border_when_loaded_cloned_and_frozen():
    model = keras.saving.load_model(STORED / "valid_padding.keras")
    assert_stored_outputs(model)
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    assert_stored_outputs(clone)
    assert_stored_outputs(klc.to_inference_model(model))


def test_stored_weights_bring_their_border_and_keep_it_when_saved_again(tmp_path):
    model = stored_architecture()
    model(normal(1, 6, 6, 1))
    model.load_weights(STORED / "valid_padding.weights.h5")
    assert_stored_outputs(model)
    model.save_weights(tmp_path / "again.weights.h5")
    again = stored_architecture()
    again.load_weights(tmp_path / "again.weights.h5")
    assert_stored_outputs(again)


def patch_model(padding="valid", **options):
    return model_of((4, 4, 2), klc.COCKConv2D(8, 2, 2, padding, **options))


def test_a_config_without_the_choice_means_a_border_of_zeros():
    config = patch_model().layers[0].get_config()
    assert not klc.COCKConv2D.from_config(config).zero_border
    del config["zero_border"]
    assert klc.COCKConv2D.from_config(config).zero_border


@pytest.mark.parametrize("options", [{}, {"zero_border": True}, {"padding": "circular"}])
def test_the_weights_of_an_orthogonal_layer_stay_orthogonal(options, tmp_path):
    source = patch_model()
    source.save_weights(tmp_path / "model.weights.h5")
    target = patch_model(**options)
    target.load_weights(tmp_path / "model.weights.h5")
    x = normal(2, 4, 4, 2)
    np.testing.assert_allclose(array(target(x)), array(source(x)), atol=1e-6)


@pytest.mark.skipif(oracles.BACKEND == "torch", reason="PyTorch keeps no graph that could go stale")
def test_weights_cannot_change_the_border_under_a_compiled_predict(tmp_path):
    patch_model(zero_border=True).save_weights(tmp_path / "model.weights.h5")
    model = patch_model()
    model.predict_on_batch(normal(1, 4, 4, 2))
    with pytest.raises(ValueError, match="zero_border=True"):
        model.load_weights(tmp_path / "model.weights.h5")


def test_only_valid_padding_takes_zero_border():
    with pytest.raises(ValueError, match="unless `padding='valid'`"):
        klc.COCKConv2D(2, zero_border=True)


@oracles.tensorflow_only
def test_an_export_gives_the_layers_outputs(tmp_path):
    import tensorflow as tf

    model = model_of((9, 8, 1), randomized(klc.COCKConv2D(3, (4, 2), 2, "valid"), (9, 8, 1)))
    klc.export_model(model, tmp_path / "saved")
    x = normal(2, 9, 8, 1)
    exported = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(exported.serve(x), array(model(x)), atol=1e-5)
