"""The real `tfds.load` on small files in each data set's own format. Only the download is faked."""

import io
import tarfile

import numpy as np
import pytest
import scipy.io
import tensorflow_datasets as tfds
from PIL import Image

from keras_lipconv.data import load, load_for_model
from keras_lipconv.data.readers.tfds import small_imagenet_classes
from keras_lipconv.models import LipConvNet
from tests import oracles
from tests.image_files import pixels

pytestmark = oracles.tensorflow_only


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))

    def refuse(self, urls):
        raise ConnectionError("no network")

    for method in ("download", "download_and_extract"):
        monkeypatch.setattr(tfds.download.DownloadManager, method, refuse)


def by_label(split):
    images, labels = split.arrays()
    return np.round(255 * images[np.argsort(labels)]), sorted(labels)


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar(tmp_path, monkeypatch, classes):
    folder = tmp_path / {10: "cifar-10-batches-bin", 100: "cifar-100-binary"}[classes]
    folder.mkdir()
    images = pixels(0, (6, 32, 32, 3))
    rows = [
        bytes([0, i][classes == 10 :]) + image.transpose(2, 0, 1).tobytes()
        for i, image in enumerate(images)
    ]
    files = {f"data_batch_{i + 1}.bin": rows[i] for i in range(5)}
    files.update({"test_batch.bin": rows[5], "train.bin": b"".join(rows[:5]), "test.bin": rows[5]})
    for name, count in (
        ("batches.meta", 10),
        ("coarse_label_names", 20),
        ("fine_label_names", 100),
    ):
        files[f"{name}.txt"] = "\n".join(f"class{i}" for i in range(count)).encode()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    monkeypatch.setattr(
        tfds.download.DownloadManager, "download_and_extract", lambda self, url: tmp_path
    )
    data = load(f"tfds:cifar{classes}")
    assert (len(data.class_names), data.class_names[3], data.test.labels.tolist()) == (
        classes,
        "class3",
        [5],
    )
    np.testing.assert_array_equal(by_label(data.train)[0], images[:5])


def test_svhn_trains_on_its_extra_split_without_flips(tmp_path, monkeypatch):
    images = pixels(0, (3, 32, 32, 3))
    paths = {name: str(tmp_path / f"{name}.mat") for name in ("train", "extra", "test")}
    for image, label, path in zip(images, (10, 1, 2), paths.values(), strict=True):
        scipy.io.savemat(path, {"X": image[..., None], "y": [[label]]})
    monkeypatch.setattr(tfds.download.DownloadManager, "download", lambda self, urls: paths)
    data = load("svhn")
    np.testing.assert_array_equal(by_label(data.train)[0], images[:2])
    assert (by_label(data.train)[1], data.test.labels.tolist(), data.can_flip) == (
        [0, 1],
        [2],
        False,
    )


def test_a_set_with_only_test_images_can_be_certified_on(tmp_path, monkeypatch):
    paths = {name: str(tmp_path / f"{name}.npy") for name in ("images", "labels")}
    np.save(paths["images"], pixels(0, (3, 32, 32, 3)))
    np.save(paths["labels"], np.array([0, 4, 9]))
    monkeypatch.setattr(
        tfds.download.DownloadManager,
        "download",
        lambda self, urls: tuple(paths.values()),
    )
    data = load_for_model("tfds:cifar10_1", LipConvNet(width=2))
    assert (list(data.splits), by_label(data.test)[1]) == (["test"], [0, 4, 9])
    with pytest.raises(ValueError, match="no train split"):
        load("tfds:cifar10_1")


def test_a_wrong_checksum_names_the_file(monkeypatch):
    def mismatch(self, urls):
        raise Exception("Artifact cifar-10-binary.tar.gz has wrong checksum")

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", mismatch)
    with pytest.raises(ValueError, match=r"(?s)wrong checksum.*in place of any damaged copy"):
        load("cifar10")


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def test_small_imagenet(tmp_path):
    names = tfds.builder("imagenet2012").info.features["label"].names
    kept = small_imagenet_classes()
    assert (len(kept), kept[:4].tolist()) == (100, [1, 14, 27, 31])
    picture, file = np.zeros((200, 400, 3), "uint8"), io.BytesIO()
    picture[:, 90:310] = (255, 255, 248)  # Only this middle survives a centre crop.
    Image.fromarray(picture).save(file, "jpeg")
    manual = tmp_path / "tfds/downloads/manual"
    manual.mkdir(parents=True)
    train = {f"{names[i]}.tar": tar({f"{names[i]}_1.JPEG": file.getvalue()}) for i in (0, 1, 14)}
    (manual / "ILSVRC2012_img_train.tar").write_bytes(tar(train))
    (manual / "ILSVRC2012_img_val.tar").write_bytes(
        tar({f"ILSVRC2012_val_{i + 1:08}.JPEG": file.getvalue() for i in range(40)})
    )
    data = load("tfds:small_imagenet", keep_copies=True)
    images, labels = by_label(data.train)
    assert (images.shape, labels, data.class_names[1]) == ((2, 160, 160, 3), [0, 1], names[14])
    assert images.min() > 240 and 0 < len(data.test) < 40


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tfds:cifar10", r"(?s)cifar-10-binary\.tar\.gz.*downloads/manual"),
        ("small-imagenet", r"(?s)ILSVRC2012_img_train\.tar.*downloads/manual"),
        ("tfds:cifar1O", "Did you mean cifar10"),
        ("tfds:imdb_reviews", "not a set of images"),
    ],
)
def test_errors_are_short_and_say_what_to_do(name, message):
    with pytest.raises(ValueError, match=message) as error:
        load(name)
    assert len(str(error.value).splitlines()) < 8
