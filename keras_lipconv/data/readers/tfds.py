"""Data sets from TensorFlow Datasets, with the splits that the two papers use."""

import difflib
import functools
import os
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.source import Part, Source

PAPER_SETS = ("cifar10", "cifar100", "svhn", "small_imagenet")
_TFDS_NAMES = {"svhn": "svhn_cropped", "small_imagenet": "imagenet2012"}
_DIGIT_SETS = ("svhn_cropped", "mnist", "emnist", "kmnist")


def small_imagenet_classes() -> np.ndarray:
    """Return Small-ImageNet's 100 labels. The paper's own are not published, so ours are seeded."""
    # NumPy keeps this legacy generator's stream the same in every release.
    return np.sort(np.random.RandomState(0).permutation(1000)[:100])


def read(name: str) -> Source:
    """Load a supervised image data set, preparing it first if need be."""
    import tensorflow_datasets as tfds

    small = name == "small_imagenet"
    name = _TFDS_NAMES.get(name, name)
    folder = os.path.expanduser(tfds.core.constants.get_default_data_dir())
    builder = _prepared(tfds, name, folder)
    image_key, label_key = _supervised_keys(tfds, builder)
    # Left encoded, because every image goes through the one decoder.
    decoders = {image_key: tfds.decode.SkipDecoding()}
    wanted = [
        split for split in ("train", "extra", "validation", "test") if split in builder.info.splits
    ]
    if not wanted:
        raise ValueError(
            f"tfds:{name} has no train, validation or test split. "
            f"It has: {', '.join(builder.info.splits)}"
        )
    loaded = tfds.load(name, split=wanted, decoders=decoders, data_dir=folder, download=False)
    datasets = dict(zip(wanted, loaded, strict=True))
    if "extra" in datasets and builder.name == "svhn_cropped":
        datasets["train"] = datasets["train"].concatenate(datasets["extra"])
    datasets.pop("extra", None)

    names = builder.info.features[label_key].names
    check_class_count(len(names))
    kept = small_imagenet_classes() if small else np.arange(len(names))
    source = Source(
        {}, [names[i] for i in kept], (160, 160) if small else None, builder.name not in _DIGIT_SETS
    )
    for split, dataset in datasets.items():
        labels = np.concatenate(list(_column(dataset, label_key)))
        chosen = np.isin(labels, kept)  # Also drops a test split without labels, which has -1.
        if chosen.any():
            images = functools.partial(_images, dataset, image_key, chosen)
            source.parts[split] = Part([names[label] for label in labels[chosen]], images)
    if not source.parts:
        raise ValueError(f"The images of tfds:{name} have no labels.")
    return source


def _column(dataset: Any, key: str) -> Iterator[np.ndarray]:
    return dataset.map(lambda example: example[key]).batch(256).as_numpy_iterator()


def _images(dataset: Any, key: str, chosen: np.ndarray) -> Iterator[bytes]:
    images = (image for batch in _column(dataset, key) for image in batch)
    return (image for image, keep in zip(images, chosen, strict=True) if keep)


def _prepared(tfds: Any, name: str, folder: str) -> Any:
    base = name.replace(":", "/").split("/")[0]
    if not base or not os.path.isdir(os.path.join(folder, base)):
        known = tfds.list_builders(with_community_datasets=False)
        if base not in known:
            close = difflib.get_close_matches(base, [*known, *PAPER_SETS])
            hint = f" Did you mean {' or '.join(dict.fromkeys(close))}?" if close else ""
            raise ValueError(f"TensorFlow Datasets has no data set {base!r}.{hint}")
    builder = tfds.builder(name, data_dir=folder)
    _supervised_keys(tfds, builder)
    if builder.is_prepared():
        return builder
    try:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except Exception as error:  # A wrong checksum has a class that TFDS does not export.
        manual = os.path.join(folder, "downloads", "manual")
        files = [f"  {url}" for url in builder.url_infos or ()][:8]
        if builder.name == "imagenet2012":
            files = [
                f"  ILSVRC2012_img_{part}.tar from https://image-net.org"
                for part in ("train", "val")
            ]
        what = (
            "\n".join(files) or builder.MANUAL_DOWNLOAD_INSTRUCTIONS or f"  {builder.info.homepage}"
        )
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 300, placeholder=" ...")
        raise ValueError(
            f"Could not fetch tfds:{name} ({cause}).\n"
            f"Download\n{what}\ninto {manual}, in place of any damaged copy, "
            "and run the command again."
        ) from None
    return builder


def _supervised_keys(tfds: Any, builder: Any) -> tuple[str, str]:
    features = builder.info.features
    image, label = (builder.info.supervised_keys or ("image", "label"))[:2]
    kinds = ((image, tfds.features.Image), (label, tfds.features.ClassLabel))
    if not all(
        isinstance(key, str) and key in features and isinstance(features[key], kind)
        for key, kind in kinds
    ):
        raise ValueError(f"tfds:{builder.name} is not a set of images with one class each.")
    return image, label
