"""Small labelled image folders for the tests to read."""

import numpy as np
from PIL import Image

from keras_lipconv.data.images import decoding


def pixels(seed, shape=(8, 6, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype="uint8")


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def stamp_of(file, size):
    """A file as 8-bit RGB of this size, which is what fingerprints are made of."""
    return decoding.read(file).stamp(size, is_grey=False, white=None)


def class_folders(root, classes=("cat", "dog"), count=5, seed=0):
    """Write `count` images per class; the first class is the darker one."""
    for label, name in enumerate(classes):
        for index in range(count):
            image = pixels(1000 * seed + 100 * label + index) // (1 if label else 3)
            save(root / name / f"{index}.png", image)
    return root


def contents(data):
    """Everything that training sees of a data set, in a form that compares with ==."""
    splits = {
        name: [part.tolist() for part in split.arrays()] for name, split in data.splits.items()
    }
    return data.class_names, splits
