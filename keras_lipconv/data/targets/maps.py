"""Masks and target images, at their files' own size and at the model's."""

from collections.abc import Iterable

import numpy as np

from keras_lipconv.data.images import resizing
from keras_lipconv.data.targets.stores import PackedArrays, TargetStore
from keras_lipconv.utils.aliases import Shape


def stored(maps: Iterable[np.ndarray], size: Shape) -> tuple[TargetStore, PackedArrays]:
    """Return them at this size, to train on, and as they are, to score a model by."""
    own = PackedArrays()

    def fitted(target: np.ndarray) -> np.ndarray:
        own.append(target)
        if target.ndim == 2:
            return nearest(target, size)[None]
        return resizing.fit(target, (size[0], size[1]), whole=True)[None].astype("float32")

    return TargetStore.of(map(fitted, maps)), own


def nearest(mask: np.ndarray, size: Shape) -> np.ndarray:
    """Stretch a mask to a size. Each pixel takes the class that lies under its centre."""
    for axis, count in enumerate(size):
        centres = (2 * np.arange(count) + 1) * mask.shape[axis] // (2 * count)
        mask = mask.take(centres, axis)
    return mask
