import numpy as np
import pytest
from keras import ops

from keras_lipconv.data.batches import random_moves
from keras_lipconv.layers import Augmentation
from keras_lipconv.ops.augmentation import augment
from tests.oracles import array


@pytest.mark.parametrize("channels", [1, 3])
def test_colours_change_as_they_would_one_after_another(channels):
    random = np.random.default_rng(0)
    images = random.random((6, 4, 5, channels), "float32")
    moves = random_moves(random, 6, "shift_flip_color", images.shape[1:])

    found = augment(ops.convert_to_tensor(images), ops.convert_to_tensor(moves), "shift_flip_color")

    assert moves[:, 3:].min() < -10 and moves[:, 3:].max() > 10
    for image, move, result in zip(images, moves, array(found), strict=True):
        saturation, contrast, brightness = move[3:] / 100
        grey = image.mean(-1, keepdims=True)
        expected = grey + (1 + saturation) * (image - grey)
        expected = expected.mean() + (1 + contrast) * (expected - expected.mean())
        expected = np.clip(expected + brightness, 0, 1)
        np.testing.assert_allclose(result, expected[:, ::-1] if move[2] else expected, atol=1e-5)


def test_the_layer_gives_each_grey_image_a_brightness_of_its_own():
    images = np.full((32, 4, 4, 3), 0.5, "float32")
    changes = array(Augmentation("shift_flip_color", seed=0)(images, training=True)) - 0.5
    assert np.ptp(changes, (1, 2, 3)).max() < 1e-6
    assert changes.std() > 0.05 and np.abs(changes).max() < 0.151
