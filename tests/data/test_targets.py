"""Targets other than a class, from arrays to training batches."""

import numpy as np
import pandas as pd
import pytest

from keras_lipconv.data import load
from keras_lipconv.data.batches import TrainingBatches
from tests import oracles

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(60, 3)).astype("float32")
IMAGES = RANDOM.random((20, 16, 16, 1), "float32")
MASKS = (3 * IMAGES[..., 0]).astype(int)


@pytest.mark.parametrize(
    ("x", "target_of", "task", "outputs"),
    [
        (ROWS, lambda x: 2 * x[:, :1], "regression", 1),
        (ROWS, lambda x: x[:, :2] - 1, "regression", 2),
        (ROWS, lambda x: x > 0, "multilabel", 3),
        (IMAGES, lambda x: (3 * x[..., 0]).astype(int), "segmentation", 3),
        (IMAGES, lambda x: 1 - x, "regression", 1),
    ],
)
def test_targets_show_their_job_and_stay_with_their_samples(x, target_of, task, outputs):
    data = load((x, target_of(x)), validation=0.2, dims=x.ndim - 2)
    assert (data.task, len(data.class_names)) == (task, outputs)
    assert sum(map(len, data.splits.values())) == len(x)
    for split in data.splits.values():
        samples, targets = split.arrays()
        np.testing.assert_array_equal(targets, target_of(samples))


@pytest.mark.parametrize(
    "y", [np.arange(60) * 7 + 25, RANDOM.random((60, 2)), RANDOM.integers(5, size=(60, 2))]
)
def test_doubtful_targets_get_a_question(y):
    with pytest.raises(ValueError, match='`task="regression"` if'):
        load((ROWS, y), dims=0)
    assert load((ROWS, y), dims=0, task="regression").task == "regression"


def test_other_targets_are_other_data():
    prints = {load((ROWS, ROWS[:, column]), dims=0).fingerprint for column in (0, 1)}
    assert len(prints) == 2


def test_a_frame_names_its_targets():
    frame = pd.DataFrame(ROWS, columns=["a", "b", "price"])
    assert load((frame[["a", "b"]], frame.price)).class_names == ("price",)


def test_a_one_hot_mask_has_void_where_no_class_is_marked():
    one_hot = np.eye(3)[MASKS]
    one_hot[:, 0] = 0
    x, masks = load((IMAGES, one_hot)).train.arrays()
    assert (masks[:, 0] == 255).all()
    np.testing.assert_array_equal(masks[:, 1:], (3 * x[:, 1:, :, 0]).astype(int))


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        (255 * (MASKS > 0), "segmentation", "255 is a pixel of no class"),
        (MASKS[:, 1:], "segmentation", "must have the samples' size"),
        (MASKS - 1, "segmentation", "classes from 0 to 254"),
        (np.where(np.arange(20) == 7, np.nan, 0.5), "regression", "Target 7 "),
        (np.full((20, 2), 2), "multilabel", "rows of 0 and 1"),
    ],
)
def test_wrong_targets_are_refused(y, task, message):
    with pytest.raises(ValueError, match=message):
        load((IMAGES, y), task=task)


@pytest.mark.parametrize("kind", ["shift_flip", "crop_flip"])
def test_augmentation_moves_a_mask_with_its_image(kind):
    train = load(((MASKS[..., None] + 1) / 4 + IMAGES / 100, MASKS)).train
    batches = TrainingBatches(train, 8, seed=0, augment=kind)
    images, masks = batches(0)
    shown = (4 * images[..., 0]).round().astype(int) - 1
    np.testing.assert_array_equal(masks, np.where(shown < 0, 255, shown))
    assert (masks == 255).any() == (kind == "crop_flip")
    assert (masks != TrainingBatches(train, 8, 0, "none")(0)[1]).any()


@oracles.tensorflow_only
def test_a_split_takes_other_targets_and_moves_them_in_a_data_set():
    train = load((IMAGES, np.arange(20) % 2)).train
    taught = train.with_targets(2 * x for x, _ in train.batches(5))
    dataset = TrainingBatches(taught, 8, 0, "shift_flip").dataset(range(1))
    images, targets = next(dataset.as_numpy_iterator())
    np.testing.assert_array_equal(targets, 2 * images)
