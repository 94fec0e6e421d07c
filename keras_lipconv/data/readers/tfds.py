"""Data sets from TensorFlow Datasets, with the splits that the two papers use."""

import difflib
import functools
import itertools
import os
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import FilePart, Source

if TYPE_CHECKING:
    import tensorflow as tf
    from tensorflow_datasets.core import DatasetBuilder

PAPER_SETS = ("cifar10", "cifar100", "svhn", "small_imagenet")
_PREFIX = "tfds:"
_TFDS_NAMES = {"svhn": "svhn_cropped", "small_imagenet": "imagenet2012"}
_DIGIT_SETS = ("svhn_cropped", "mnist", "emnist", "kmnist")
_IMAGENET_FILES = [
    "ILSVRC2012_img_train.tar from https://image-net.org",
    "ILSVRC2012_img_val.tar from https://image-net.org",
]


def matches(request: Request) -> bool:
    """Whether the name starts with `tfds:`, or is that of a paper's set and of no file."""
    if request.name.startswith(_PREFIX):
        return True
    return _name_of(request) in PAPER_SETS and not request.path.exists()


def read(request: Request) -> Source:
    """Load a supervised image data set, preparing it first if need be."""
    import tensorflow_datasets as tfds

    name = _name_of(request)
    is_small_imagenet = name == "small_imagenet"
    name = _TFDS_NAMES.get(name, name)
    folder = os.path.expanduser(tfds.core.constants.get_default_data_dir())
    builder = _builder(name, folder)
    image_key, label_key = _supervised_keys(builder)
    if not builder.is_prepared():
        _prepare(builder, name, folder)

    names = builder.info.features[label_key].names
    check_class_count(len(names))
    kept = np.arange(len(names))
    source = Source({}, can_flip=builder.name not in _DIGIT_SETS)
    if is_small_imagenet:
        kept = small_imagenet_classes()
        source.image_size = (160, 160)
    source.class_names = [names[label] for label in kept]
    for split, dataset in _splits(builder, name, folder, image_key).items():
        labels = np.concatenate(list(_column(dataset, label_key)))
        chosen = np.isin(labels, kept)  # Also drops a test split without labels, which has -1.
        if chosen.any():
            files = functools.partial(_images, dataset, image_key, chosen)
            source.parts[split] = FilePart([names[label] for label in labels[chosen]], files)
    if not source.parts:
        raise ValueError(f"The images of tfds:{name} have no labels.")
    return source


def small_imagenet_classes() -> np.ndarray:
    """Return Small-ImageNet's 100 labels. The paper's own are not published, so ours are seeded."""
    # NumPy keeps this legacy generator's stream the same in every release.
    return np.sort(np.random.RandomState(0).permutation(1000)[:100])


def _name_of(request: Request) -> str:
    """Return the name without `tfds:`. A paper's set may be spelt like `CIFAR-10`."""
    name = request.name.removeprefix(_PREFIX)
    plain = name.lower().replace("-", "_").replace("cifar_", "cifar")
    return plain if plain in PAPER_SETS else name


def _builder(name: str, folder: str) -> "DatasetBuilder":
    import tensorflow_datasets as tfds

    base = name.replace(":", "/").split("/")[0]
    if not base or not os.path.isdir(os.path.join(folder, base)):
        known = tfds.list_builders(with_community_datasets=False)
        if base not in known:
            message = f"TensorFlow Datasets has no data set {base!r}."
            close = difflib.get_close_matches(base, [*known, *PAPER_SETS])
            if close:
                message += f" Did you mean {' or '.join(dict.fromkeys(close))}?"
            raise ValueError(message)
    return tfds.builder(name, data_dir=folder)


def _supervised_keys(builder: "DatasetBuilder") -> tuple[str, str]:
    import tensorflow_datasets as tfds

    features = builder.info.features
    image, label = (builder.info.supervised_keys or ("image", "label"))[:2]
    for key, kind in ((image, tfds.features.Image), (label, tfds.features.ClassLabel)):
        if not isinstance(key, str) or key not in features or not isinstance(features[key], kind):
            raise ValueError(f"tfds:{builder.name} is not a set of images with one class each.")
    return image, label


def _prepare(builder: "DatasetBuilder", name: str, folder: str) -> None:
    import tensorflow_datasets as tfds

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        builder.download_and_prepare(download_config=config)
    except Exception as error:  # A wrong checksum has a class that TFDS does not export.
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 300, placeholder=" ...")
        manual = os.path.join(folder, "downloads", "manual")
        raise ValueError(
            f"Could not fetch tfds:{name} ({cause}).\n"
            f"Download\n{_what_to_download(builder)}\ninto {manual}, in place of any damaged copy, "
            "and try again."
        ) from None


def _what_to_download(builder: "DatasetBuilder") -> str:
    files = list(builder.url_infos or ())[:8]
    if builder.name == "imagenet2012":
        files = _IMAGENET_FILES
    if files:
        return "\n".join(f"  {file}" for file in files)
    return builder.MANUAL_DOWNLOAD_INSTRUCTIONS or f"  {builder.info.homepage}"


def _splits(
    builder: "DatasetBuilder", name: str, folder: str, image_key: str
) -> dict[str, "tf.data.Dataset"]:
    import tensorflow_datasets as tfds

    usual = ["train", "validation", "test"]
    if builder.name == "svhn_cropped":
        usual.append("extra")
    wanted = [split for split in usual if split in builder.info.splits]
    if not wanted:
        raise ValueError(
            f"tfds:{name} has no train, validation or test split. "
            f"It has: {', '.join(builder.info.splits)}"
        )
    # Left encoded, because every image goes through the one decoder.
    decoders = {image_key: tfds.decode.SkipDecoding()}
    loaded = tfds.load(name, split=wanted, decoders=decoders, data_dir=folder, download=False)
    datasets = dict(zip(wanted, loaded, strict=True))
    if "extra" in datasets:
        datasets["train"] = datasets["train"].concatenate(datasets.pop("extra"))
    return datasets


def _column(dataset: "tf.data.Dataset", key: str) -> Iterator[np.ndarray]:
    return dataset.map(lambda example: example[key]).batch(256).as_numpy_iterator()


def _images(dataset: "tf.data.Dataset", key: str, chosen: np.ndarray) -> Iterator[bytes]:
    return itertools.compress(itertools.chain.from_iterable(_column(dataset, key)), chosen)
