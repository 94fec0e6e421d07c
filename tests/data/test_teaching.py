"""Unlabelled samples, soft labels and weights, and the batches that are made of them."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage, special

import keras_lipconv as klc
from keras_lipconv.data import Reading
from keras_lipconv.data.teaching import extra
from keras_lipconv.data.teaching.soft_batches import Lessons, SoftBatches
from keras_lipconv.data.teaching.views import Pool, Views
from keras_lipconv.training.teaching.labels import LabelFile
from tests import oracles


def pictures(count, seed, side=32):
    """Smooth random images, which survive JPEG as photographs do."""
    noise = np.random.default_rng(seed).normal(size=(count, side, side, 3))
    smooth = ndimage.gaussian_filter(noise, (0, side / 10, side / 10, 0))
    return (128 + 45 * smooth / smooth.std()).clip(0, 255).astype("uint8")


def labelled(x):
    return x, np.arange(len(x)) % 2


def contents(split):
    return sorted(sample.tobytes() for sample in split.images(slice(None)))


def as_contents(images):
    return sorted(image.tobytes() for image in images / np.float32(255))


@pytest.fixture(scope="module")
def data():
    sets = [labelled(pictures(count, seed)) for seed, count in enumerate((20, 6, 10))]
    return klc.data.load(tuple(sets))


def test_copies_of_held_out_images_are_left_out_in_any_form(data, tmp_path):
    new = pictures(12, seed=9)
    for number, image in enumerate(new):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    Image.fromarray(pictures(20, 0)[3]).save(tmp_path / "trained.png")
    (tmp_path / "test").mkdir()
    held_out = [*pictures(6, 1), *pictures(10, 2)]
    for number, pixels in enumerate(held_out):
        image = Image.fromarray(pixels)
        image.save(tmp_path / f"test/{number}.png")
        image.save(tmp_path / f"{number}-again.jpg", quality=50)
        image.resize((90, 90)).save(tmp_path / f"{number}-large.jpg")
        image.resize((20, 20)).save(tmp_path / f"{number}-small.png")
        Image.fromarray(pixels[:, ::-1]).save(tmp_path / f"{number}-mirrored.png")

    found = extra.read(tmp_path, data, Reading())
    assert (found.held_out, found.labelled) == (5 * len(held_out), 1)
    assert contents(found.split) == as_contents(new)


def test_rounded_copies_of_test_rows_are_left_out_and_near_rows_stay(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(60, 3)) * [1, 1000, 0.1], columns=["a", "b", "c"])
    data = klc.data.load((labelled(rows[:40]), labelled(rows[40:])), dims=0)
    near = rows[40:] + np.array([0.05, 0, 0])
    pd.concat([rows[40:].round(4), near])[["c", "a", "b"]].to_csv(tmp_path / "u.csv", index=False)
    found = extra.read(tmp_path / "u.csv", data, Reading())
    assert found.held_out == 20
    kept = found.split.images(slice(None))
    np.testing.assert_allclose(np.sort(kept, 0), np.sort(near.to_numpy(), 0), rtol=1e-6)
    assert len(extra.read(rows[40:], data, Reading(keep_copies=True)).split) == 20


@pytest.mark.parametrize("form", ["bytes", "floats", "npy", "npz", "zip"])
def test_every_form_gives_the_same_samples_in_the_same_order(data, tmp_path, form):
    x = pictures(5, seed=9)
    np.save(tmp_path / "u.npy", x)
    np.savez(tmp_path / "u.npz", x=x, y=np.arange(5))
    (tmp_path / "files").mkdir()
    for number, image in enumerate(x):
        Image.fromarray(image).save(tmp_path / f"files/{number}.png")
    shutil.make_archive(str(tmp_path / "u"), "zip", tmp_path / "files")
    source = {"bytes": x[::-1], "floats": x / 255}.get(form, tmp_path / f"u.{form}")
    found = extra.read(source, data, Reading())
    usual = extra.read(x, data, Reading())
    assert found.fingerprint == usual.fingerprint
    np.testing.assert_allclose(found.split.arrays()[0], usual.split.arrays()[0], atol=1e-7)


@oracles.tensorflow_only
@pytest.mark.parametrize("batch", [None, 2])
def test_a_data_set_that_shuffles_gives_the_same_samples(data, batch):
    import tensorflow as tf

    x = pictures(5, seed=9)
    source = tf.data.Dataset.from_tensor_slices(x).shuffle(5)
    found = extra.read(source.batch(batch) if batch else source, data, Reading())
    assert found.fingerprint == extra.read(x, data, Reading()).fingerprint


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (pictures(3, 9, side=16), r"shape \(16, 16, 3\), and the labelled ones \(32, 32, 3\)"),
        (pictures(10, 2), "Every image of `unlabeled` is among the labelled data: 10 in the test"),
        (pictures(3, 9)[:0], "holds no images"),
        (labelled(pictures(3, 9)), "without labels. Received: a tuple"),
    ],
    ids=["size", "copies", "empty", "pair"],
)
def test_unusable_samples_are_refused(data, source, cause):
    with pytest.raises(ValueError, match=cause):
        extra.read(source, data, Reading())


def test_a_corrupt_file_is_named_or_skipped(data, tmp_path):
    content = io.BytesIO()
    Image.fromarray(pictures(1, 9)[0]).save(content, "PNG")
    (tmp_path / "good.png").write_bytes(content.getvalue())
    (tmp_path / "bad.png").write_bytes(content.getvalue()[:60])
    with pytest.raises(ValueError, match=r"bad\.png"):
        extra.read(tmp_path, data, Reading())
    assert len(extra.read(tmp_path, data, Reading(skip_corrupt=True)).split) == 1


def linear_teacher(images):
    weights = np.random.default_rng(1).normal(size=(32 * 32 * 3, 2)) / 10
    return (images.reshape(len(images), -1) - 0.5) @ weights


def lessons(data, path, count, share, temperature=2.0):
    pool = Pool(data.train, 2, extra.read(pictures(12, 9), data, Reading()).split)
    views = Views(pool, count, "crop_flip", 0.5, seed=3)
    file = LabelFile(path, views)
    file.fill(linear_teacher, 5, show_progress=False)
    return Lessons(views, file.mapped(), temperature, share)


def test_each_target_is_the_teachers_answer_to_the_very_image_in_the_batch(data, tmp_path):
    taught = lessons(data, tmp_path / "logits", count=3, share=1.0)
    batches = SoftBatches(taught.views.pool, taught, True, 16, 3, "crop_flip", steps=2)
    seen = set()
    for step in range(8):
        images, targets, _ = batches(step)
        expected = special.softmax(linear_teacher(images) / 2, axis=1)
        np.testing.assert_allclose(targets, expected, atol=1e-3)
        seen.update(image.tobytes() for image in images)
    assert 2 * 32 < len(seen) <= 3 * 32  # Four epochs show three views of 32 samples.


def test_a_label_keeps_its_share_and_the_teacher_fills_the_rest(data, tmp_path):
    taught = lessons(data, tmp_path / "logits", count=1, share=0.25)
    images, targets, _ = SoftBatches(taught.views.pool, taught, True, 32, 0, "none", steps=1)(0)
    labels = {x.tobytes(): y for x, y in zip(*data.train.arrays(), strict=True)}
    expected = special.softmax(linear_teacher(images) / 2, axis=1)
    for image, row in zip(images, expected, strict=True):
        if image.tobytes() in labels:
            row[:] = 0.25 * row + 0.75 * np.eye(2)[labels.pop(image.tobytes())]
    assert not labels
    np.testing.assert_allclose(targets, expected, atol=1e-3)


def test_a_file_of_labels_that_was_cut_anywhere_is_completed(data, tmp_path):
    path = tmp_path / "logits"
    views = lessons(data, path, count=2, share=1.0).views
    whole = path.read_bytes()
    for size in (0, 7, 4 * 32, 4 * 45 + 1):
        asked = []

        def counting(images, asked=asked):
            asked.append(len(images))
            return linear_teacher(images)

        cut = tmp_path / f"cut-{size}"
        cut.write_bytes(whole[:size])
        LabelFile(cut, views).fill(counting, 5, show_progress=False)
        assert cut.read_bytes() == whole
        assert 0 <= sum(asked) - (64 - size // 4) < 5


def soft_data(**options):
    x = np.arange(1.0, 41)[:, None] * [1, 1]
    first = x[:, 0] / 50
    soft = np.stack([first, 0.9 - first, np.full(40, 0.1)], 1)
    return klc.data.load((x, soft, 2 * x[:, 0]), dims=0, **options)


def test_soft_labels_and_weights_stay_with_their_samples_through_splits_and_orders():
    data = soft_data(class_order="2,0,1", validation=0.2)
    assert data.class_names == ("2", "0", "1")
    x, rows, weights = SoftBatches(Pool(data.train, 3), None, True, 16, 0, "none", steps=1)(0)
    first = x[:, 0] / 50
    np.testing.assert_allclose(rows, np.stack([np.full(16, 0.1), first, 0.9 - first], 1), 1e-5)
    np.testing.assert_array_equal(weights, 2 * x[:, 0])


def test_a_loss_of_classes_gets_them_as_often_as_they_are_probable():
    pool = Pool(soft_data().train.subset([0]), 3)
    _, classes, _ = SoftBatches(pool, None, False, 4000, 0, "none", steps=1)(0)
    expected = pool.label_rows(np.array([0]))[0]
    np.testing.assert_allclose(np.bincount(classes, minlength=3) / 4000, expected, atol=0.025)


@oracles.tensorflow_only
def test_a_data_set_may_yield_soft_labels_and_weights():
    import tensorflow as tf

    x = np.arange(1.0, 13)[:, None] * [1, 1]
    soft = np.stack([(x[:, 0] // 4) / 3, 1 - (x[:, 0] // 4) / 3], 1)  # Some batches are one-hot.
    source = tf.data.Dataset.from_tensor_slices((x, soft, x[:, 0])).batch(3)
    split = klc.data.load(source, dims=0).train
    values = split.arrays()[0][:, 0]
    np.testing.assert_allclose(split.label_rows(slice(None), 2)[:, 0], values // 4 / 3, 1e-6)
    np.testing.assert_array_equal(split.weights(slice(None)), values)


def test_other_weights_make_other_data():
    x, y = labelled(pictures(10, 0))
    sources = [(x, y), (x, y, np.ones(10)), (x, y, np.arange(10))]
    assert len({klc.data.load(source).fingerprint for source in sources}) == 3


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (np.ones(9), "one number as the weight"),
        (-np.ones(10), "at least 0"),
        (np.zeros(10), "are 0"),
    ],
)
def test_bad_weights_are_refused(weights, cause):
    with pytest.raises(ValueError, match=cause):
        klc.data.load((*labelled(pictures(10, 0)), weights))
