import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.data.samples import store
from keras_lipconv.data.teaching.soft_batches import Lessons, SoftBatches
from keras_lipconv.data.teaching.views import Pool, Views
from tests import oracles
from tests.oracles import array

KINDS = pytest.mark.parametrize("kind", ["flip", "crop", "shift_flip", "crop_flip"])
X = np.random.default_rng(0).random((40, 16, 33, 2), "float32")


def all_moves(image, kind):
    """Every image that this kind can make, by padding and cropping."""
    rows, columns = (n // (8 if "crop" in kind else 16) * (kind != "flip") for n in image.shape[:2])
    fill = "constant" if "crop" in kind else "reflect"
    padded = np.pad(image, [(rows, rows), (columns, columns), (0, 0)], fill)
    corners = np.ndindex(2 * rows + 1, 2 * columns + 1)
    crops = [padded[top : top + 16, left : left + 33] for top, left in corners]
    return [c.tobytes() for c in crops + [crop[:, ::-1] for crop in crops] * ("flip" in kind)]


@KINDS
def test_the_layer_makes_every_move_and_no_other(kind):
    layer, x = klc.layers.Augmentation(kind), np.repeat(X[:1], 1200, 0)
    moved = array(layer(x, training=True)).astype("float32")
    assert {image.tobytes() for image in moved} == set(all_moves(X[0], kind))
    np.testing.assert_array_equal(array(layer(X)), X)


@oracles.tensorflow_only
@KINDS
def test_batches_depend_on_the_step_alone(kind):
    split = klc.data.load(
        {"train": (X, np.arange(40)), "test": (X[:1], [0])}, keep_copies=True
    ).train
    batches = TrainingBatches(split, 16, 3, kind)
    whole, resumed = (list(batches.dataset(range(n, 3)).as_numpy_iterator()) for n in (0, 1))
    np.testing.assert_equal(whole[3:], resumed)
    np.testing.assert_equal(whole[4], batches(4))
    assert all(x.tobytes() in all_moves(X[y], kind) for x, y in zip(*whole[4], strict=True))
    assert not np.array_equal(whole[4][0], X[whole[4][1]])
    halves = list(batches.dataset(range(1), range(2), 2).as_numpy_iterator())
    np.testing.assert_equal(np.concatenate([x for x, _ in halves[:2]]), whole[0][0])


def test_a_model_trains_through_it_and_is_certified_without_it():
    parts = [klc.layers.Augmentation("crop_flip"), keras.layers.Flatten(), klc.OrthogonalDense(2)]
    model = oracles.model_of(X.shape[1:], *parts)
    model.compile("adam", klc.losses.OffsetCrossEntropy(), jit_compile=True)
    assert np.isfinite(model.train_on_batch(X, np.arange(40) % 2))
    assert klc.lipschitz_bound(model) == pytest.approx(1, abs=1e-4)
    assert len(klc.to_inference_model(model).layers) == 3


@oracles.tensorflow_only
@pytest.mark.parametrize("as_rows", [None, True, False], ids=["labels", "rows", "drawn"])
def test_steps_that_are_made_together_are_those_made_alone(monkeypatch, as_rows):
    monkeypatch.setattr("keras_lipconv.data.batches._VALUES_AT_ONCE", 3 * X[:6].size)
    splits = {"train": (X, np.arange(40)), "test": (X[:1], [0])}
    split = klc.data.load(splits, keep_copies=True).train
    batches = TrainingBatches(split, 6, 3, "crop_flip")
    if as_rows is not None:
        pool = Pool(split, 40)
        lessons = Lessons(Views(pool, 2, "crop_flip", 0.5, 3), oracles.normal(2, 40, 40), 1, 0.5)
        batches = SoftBatches(pool, lessons, as_rows, 6, 3, "crop_flip", steps=7)
    alone = [batches(step) for step in range(7, 21)]
    whole = batches.dataset(range(1, 3))
    assert len(whole) == 14 and whole.element_spec[0].shape == (6, 16, 33, 2)
    np.testing.assert_equal(list(whole.as_numpy_iterator()), alone)
    last_thirds = [
        tuple(part[start : start + 2] for part in each) for each in alone for start in (2, 4)
    ]
    shares = batches.dataset(range(1, 3), range(1, 3), of=3)
    np.testing.assert_equal(list(shares.as_numpy_iterator()), last_thirds)
    if as_rows is None:  # A stored run goes on in this order.
        order = np.random.default_rng([3, 1]).permutation(40)
        np.testing.assert_equal(np.concatenate([y for _, y in alone[:7]])[:40], order)


def test_a_store_gives_its_images_in_any_order_also_after_it_grows():
    images = store.ImageStore(X.shape[1:], "float32")
    images.scale = 1.0
    for start, rows in ((0, [7, 2, 2, 19]), (20, [39, 0, 21])):
        images.append(X[start : start + 20])
        found = images.read(np.array(rows))
        np.testing.assert_array_equal(found, X[rows])
        assert found.flags.writeable
    with pytest.raises(IndexError):
        images.read(np.array([3, 40]))
