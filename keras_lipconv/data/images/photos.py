"""Which data are photographs, and the size at which a few of them train well and quickly."""

import collections

from keras_lipconv.data.dataset import ImageData
from keras_lipconv.data.images import image_sets
from keras_lipconv.utils.aliases import Pair

SIDE = 64
FEW = 5000
VALIDATION = 0.1


def are_photos(data: ImageData) -> bool:
    """Whether the images came from files that are larger than thumbnails."""
    return max(data.original_size or (0,)) > SIDE


def are_few(data: ImageData, unlabelled: int = 0) -> bool:
    """Whether they are a small set of photographs, even with so many unlabelled ones."""
    return are_photos(data) and sum(map(len, data.splits.values())) + unlabelled < FEW


def for_training(sizes: collections.Counter[Pair], count: int) -> Pair:
    """Return the size that `train` and `tune` give images."""
    if count < FEW:
        return image_sets.at_most(image_sets.usual_size(sizes), SIDE)
    return image_sets.for_loading(sizes, count)
