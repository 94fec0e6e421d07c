import numpy as np

from keras_lipconv.data import load
from tests.pets import TEST, TRAIN, assert_same


def arrays(split, samples):
    x, y = np.stack([s.image for s in samples]), np.array([s.label for s in samples])
    return {f"x_{split}": x, f"y_{split}": y}


def test_dev_is_a_split(tmp_path, clean):
    np.savez(tmp_path / "a.npz", **arrays("train", TRAIN), **arrays("dev", TEST))
    assert_same(load(tmp_path / "a.npz"), clean)
    assert_same(load(tmp_path), clean)


def test_test_images_without_labels_are_left_out(tmp_path, clean_training):
    np.savez(tmp_path / "a.npz", **arrays("train", TRAIN), x_test=arrays("test", TEST)["x_test"])
    assert_same(load(tmp_path / "a.npz"), clean_training)
