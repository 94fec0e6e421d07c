"""A teacher made of a frozen backbone and a head that is fitted on the user's labels."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from keras import ops

from keras_lipconv.data.dataset import ImageData, Split
from keras_lipconv.models.backbones.backbone import Backbone, load
from keras_lipconv.ops.augmentation import augment, reach
from keras_lipconv.training.linear_head import LinearHead, fit_head
from keras_lipconv.utils import progress

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
HEAD_FILE = "pretrained_head.npz"
# A linear head gains little from more images than this, so their features are not worth the time.
_MOST_IMAGES = 5000
# Up to this many images, the head also sees a moved copy of each.
_FEW_IMAGES = 1000
_BATCH_SIZE = 128


def fit_pretrained(
    data: ImageData, backbone: str | None, folder: Path, show_progress: bool
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from images in [0, 1] to logits, in the data's order of classes.

    Args:
        data: Only its training split is read.
        backbone: A name on the Hugging Face hub, a folder, or None for the default.
        folder: Where the head is stored. One that is there already is used.
        show_progress: Whether to show a bar.
    """
    check_images(data)
    network = load(backbone or DEFAULT_BACKBONE, data.image_shape)
    path = folder / HEAD_FILE
    if not path.exists():
        labelled = _at_most(data.train, _MOST_IMAGES)
        views = _features_of_views(network, labelled, data.can_flip, show_progress)
        fit_head(views, labelled.labels, len(data.class_names)).save(path)
    head = LinearHead.load(path)
    return lambda images: head(network.features(images))


def suits(data: ImageData) -> bool:
    """Whether a backbone can read these data."""
    return data.noun == "image" and data.image_shape[-1] in (1, 3)


def check_images(data: ImageData) -> None:
    """Raise unless a backbone can read these data."""
    if not suits(data):
        shape = "x".join(map(str, data.image_shape))
        raise ValueError(
            f"A pretrained teacher reads grey or colour images, but these are {data.noun}s of "
            f"{shape}. Give `teacher` a model of your own, or the name of one to train first."
        )


def _at_most(split: Split, count: int) -> Split:
    """Return about this many images, with each class at its share, and none left out."""
    order = np.random.default_rng(0).permutation(len(split))
    chosen = []
    for label in np.unique(split.labels):
        members = order[split.labels[order] == label]
        chosen.append(members[: math.ceil(len(members) * count / len(split))])
    return split.subset(np.sort(np.concatenate(chosen)))


def _features_of_views(network: Backbone, split: Split, can_flip: bool, show: bool) -> np.ndarray:
    """Return features of shape (views, samples, width). The first view is the image itself."""
    has_copies = len(split) <= _FEW_IMAGES
    random = np.random.default_rng(0)
    parts = []
    with progress.bar("Fitting the teacher", len(split), show) as bar:
        for images, _ in split.batches(_BATCH_SIZE):
            views = [images, _moved(images, can_flip, random)] if has_copies else [images]
            parts.append(np.stack([network.features(view) for view in views]))
            bar.update(len(images))
    return np.concatenate(parts, axis=1)


def _moved(images: np.ndarray, can_flip: bool, random: np.random.Generator) -> np.ndarray:
    """Return the images shifted as in training, and mirrored if they may be."""
    most = np.array(reach("crop", images.shape[1:]))
    moves = np.full((len(images), 3), can_flip, "int32")
    moves[:, :2] = random.integers(-most, most + 1, (len(images), 2))
    moved = augment(ops.convert_to_tensor(images), ops.convert_to_tensor(moves), "crop")
    return ops.convert_to_numpy(moved)
