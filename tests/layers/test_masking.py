"""Padding that a Keras mask hides changes no output."""

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from tests.oracles import array, model_of, normal

STEPS = normal(2, 3, 4)
PADDED = np.concatenate([STEPS, np.zeros((2, 2, 4), "float32")], axis=1)


def split_and_join(x):
    first, second = layers.ChannelSplit((1, 3))(x)
    return keras.layers.Concatenate()([second, first])


def residual(x):
    return layers.ConvexResidual(0.3)([x, layers.MaxMin()(x)])


BLOCKS = {
    "MaxMin": lambda x: layers.MaxMin()(x),
    "GroupSort": lambda x: layers.GroupSort(axis=2)(x),
    "Householder": lambda x: layers.Householder()(x),
    "PairNorm": lambda x: layers.PairNorm(2)(x),
    "RadialReLU": lambda x: layers.RadialReLU(0.1)(x),
    "BatchCentering": lambda x: layers.BatchCentering()(x),
    "DataInfo": lambda x: layers.DataInfo("abcd")(x),
    "activation": lambda x: keras.layers.Dense(4, layers.MaxMin())(x),
    "ChannelSplit": split_and_join,
    "ConvexResidual": residual,
}


def pooled(block):
    inputs = keras.Input((None, 4))
    masked = keras.layers.Masking()(inputs)
    return keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(block(masked)))


@pytest.mark.filterwarnings("error:.*of type (?!TracedOp).*mask")
@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_padding_changes_nothing(block):
    model = pooled(block)
    for training in (True, False):
        expected = array(model(STEPS, training=training))
        np.testing.assert_allclose(array(model(PADDED, training=training)), expected, atol=1e-6)
    np.testing.assert_allclose(array(klc.to_inference_model(model)(PADDED)), expected, atol=1e-6)


DENSE_LAYERS = {
    "AOLDense": lambda: layers.AOLDense(3),
    "OrthogonalDense": lambda: layers.OrthogonalDense(3, activation=layers.GroupSort(3)),
    "PSDDense": lambda: layers.PSDDense(rank=2),
    "SLLDense": lambda: layers.SLLDense(6),
    "SmoothHead": lambda: layers.SmoothHead(3, 5),
    "SymmetricDense": layers.SymmetricDense,
    "UnitRowDense": lambda: layers.UnitRowDense(3),
}


@pytest.mark.filterwarnings("error:.*mask")
@pytest.mark.parametrize("make", DENSE_LAYERS.values(), ids=DENSE_LAYERS)
def test_a_dense_layer_passes_the_mask_on_as_dense_does(make):
    layer = make()
    model = pooled(layer)
    mask = np.arange(5) < [[3], [3]]
    stock = keras.layers.Dense(3)
    np.testing.assert_array_equal(
        layer.compute_mask(PADDED, mask), stock.compute_mask(PADDED, mask)
    )
    for training in (True, False):
        expected = array(layer(STEPS, training=training)).mean(1)
        np.testing.assert_allclose(array(model(PADDED, training=training)), expected, atol=1e-5)
    np.testing.assert_allclose(array(klc.to_inference_model(model)(PADDED)), expected, atol=1e-5)


def test_masks_survive_saving_and_get_no_certificate(tmp_path):
    model = pooled(lambda x: layers.BatchCentering()(residual(split_and_join(x))))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    frozen = klc.to_inference_model(loaded)
    np.testing.assert_allclose(array(frozen(PADDED)), array(model(STEPS)), atol=1e-6)
    with pytest.raises(klc.certification.NoBoundError, match=r"Masking|not_equal"):
        klc.certify(loaded, PADDED)


def test_batch_centering_leaves_masked_steps_out_of_its_mean():
    centering = layers.BatchCentering(momentum=0.5)
    model = model_of((None, 4), keras.layers.Masking(), centering)
    mean = STEPS.mean((0, 1))
    np.testing.assert_allclose(array(model(PADDED, training=True))[:, :3], STEPS - mean, atol=1e-6)
    np.testing.assert_allclose(array(centering.moving_mean), mean / 2, atol=1e-6)
    model(np.zeros_like(PADDED), training=True)
    np.testing.assert_allclose(array(centering.moving_mean), mean / 2, atol=1e-6)


def test_a_split_of_the_steps_splits_the_mask():
    inputs = keras.Input((5, 4))
    _, later = layers.ChannelSplit((2, 3), axis=1)(keras.layers.Masking()(inputs))
    model = keras.Model(inputs, keras.layers.GlobalAveragePooling1D()(later))
    np.testing.assert_allclose(array(model(PADDED)), STEPS[:, 2], atol=1e-6)


def test_an_activation_that_mixes_steps_warns_that_the_mask_is_lost():
    masked = keras.layers.Masking()(PADDED)
    with pytest.warns(UserWarning, match="mask"):
        layers.RadialReLU(axis=1)(masked)
