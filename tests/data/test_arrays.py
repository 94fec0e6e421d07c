import gzip
import hashlib
import struct

import numpy as np
import pytest

from keras_lipconv.data import load
from keras_lipconv.data.arrays import streams
from keras_lipconv.data.batches import TrainingBatches, channel_statistics
from tests.image_files import pixels

X, Y = pixels(0, (20, 5, 4, 3)), np.arange(20) % 2


def npz(tmp_path, **arrays):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    return tmp_path / "data.npz"


@pytest.mark.parametrize(
    "x",
    [
        X,
        X / 255,
        X.astype("float32"),
        X.astype("int64"),
        X.transpose(0, 3, 1, 2),
        np.asfortranarray(X),
        X.astype(">f8"),
    ],
)
@pytest.mark.parametrize(
    "y", [Y, np.eye(2)[Y], Y[:, None].astype("float32"), np.array(["0", "1"])[Y]]
)
def test_every_scale_and_layout_gives_the_same_data(tmp_path, monkeypatch, x, y):
    monkeypatch.setattr(streams, "_CHUNK_BYTES", 500)
    data = load(
        npz(tmp_path, x_train=x, y_train=y, testImages=x[:4], test_labels=y[:4]), keep_copies=True
    )
    images, labels = data.train.arrays()
    np.testing.assert_allclose(images, X / 255, atol=1e-7)
    assert labels.tolist() == Y.tolist() and len(data.test) == 4


@pytest.mark.parametrize("x", [X // 16, X // 128, X.astype("uint16") * 257, X / 100])
def test_an_unclear_scale_is_refused_until_it_is_given(tmp_path, x):
    with pytest.raises(ValueError, match="`pixel_max`"):
        load(npz(tmp_path, x=x, y=Y))
    assert load(tmp_path / "data.npz", pixel_max=float(x.max())).train.arrays()[
        0
    ].max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X / 127.5 - 1, "y": Y}, "without normalising"),
        (
            {"x": np.where(np.arange(20)[:, None, None, None] == 7, np.nan, X), "y": Y},
            "Image 7 .*NaN",
        ),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X, "y": Y[:5]}, "one label per image"),
        ({"x": X, "y": Y - 1}, "label -1"),
        ({"x": X, "y": Y / 2}, "label 0.5"),
        ({"x": X.reshape(20, -1), "y": Y}, r"shape \(20, 60\)"),
        ({"pictures": X, "y": Y}, "x_train.*Received: pictures, y"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=message):
        load(npz(tmp_path, **arrays))


def write_idx(folder, compress):
    for name, array in {"images-idx3": X[..., 0], "labels-idx1": Y.astype("uint8")}.items():
        content = (
            struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        )
        for split in ("train", "t10k"):
            path = folder / f"{split}-{name}-ubyte{'.gz' * compress}"
            path.write_bytes(gzip.compress(content) if compress else content)


@pytest.mark.parametrize("compress", [False, True])
def test_idx(tmp_path, compress):
    write_idx(tmp_path, compress)
    images, labels = load(tmp_path, keep_copies=True).test.arrays()
    np.testing.assert_allclose(images, X[..., :1] / 255, atol=1e-7)
    assert labels.tolist() == Y.tolist()
    path = next(tmp_path.glob("train-images*"))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path)


def test_batches_cover_each_epoch_and_depend_only_on_the_step(tmp_path):
    split = load(npz(tmp_path, x_train=X, y_train=np.arange(20), x_test=255 - X, y_test=Y)).train
    batches = TrainingBatches(split, 8, seed=0, augment="flip")
    epochs = [np.concatenate([batches(3 * epoch + i)[1] for i in range(3)]) for epoch in range(2)]
    assert (
        all(set(labels) == set(range(20)) for labels in epochs) and (epochs[0] != epochs[1]).any()
    )
    images, labels = TrainingBatches(split, 8, seed=0, augment="flip")(1)
    np.testing.assert_array_equal(images, batches(1)[0])
    same, mirrored = (
        np.isclose(images, view / 255).all((1, 2, 3)) for view in (X[labels], X[labels, :, ::-1])
    )
    assert (same ^ mirrored).all() and same.any() and mirrored.any()
    np.testing.assert_allclose(
        channel_statistics(split), [(X / 255).mean((0, 1, 2)), (X / 255).std((0, 1, 2))], atol=1e-6
    )


def test_crop_shifts_by_at_most_an_eighth(tmp_path):
    dot = np.zeros((64, 16, 16), "uint8")
    dot[:, 8, 8] = 255
    split = load(npz(tmp_path, x=dot, y=np.arange(64) % 2), keep_copies=True).train
    _, rows, columns, _ = np.nonzero(TrainingBatches(split, 50, 0, "crop")(0)[0])
    assert set(rows) == set(columns) == {6, 7, 8, 9, 10}


def test_shift_moves_by_at_most_a_sixteenth_and_mirrors_the_border(tmp_path):
    ramp = np.broadcast_to(np.arange(1, 33, dtype="uint8")[:, None, None], (20, 32, 32, 1))
    split = load(
        npz(tmp_path, x_train=ramp, y_train=Y, x_test=ramp + 1, y_test=Y), pixel_max=255
    ).train
    batches = TrainingBatches(split, 20, seed=0, augment="shift")
    images = np.concatenate([batches(step)[0] for step in range(3)])
    tops = {tuple(np.round(255 * image[:3, 0, 0]).astype(int).tolist()) for image in images}
    assert tops == {(3, 2, 1), (2, 1, 2), (1, 2, 3), (2, 3, 4), (3, 4, 5)}


def test_a_samples_hash_is_that_of_its_bytes():
    split = load(((X / 255, Y), (255 - X, Y))).train
    expected = [hashlib.sha256(image.tobytes()).hexdigest()[:12] for image in X]
    assert list(split.hashes()) == expected
    assert split.count_among([*expected[:3], "0" * 12]) == 3
