"""Images with a class for each pixel, from a pair of folders."""

import dataclasses
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_lipconv.data import decoding, image_sets, walking
from keras_lipconv.data.limits import MAX_MASK_CLASSES, MAX_MASKED_PIXELS
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import clean_name
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair

_MARK = r"(masks?|labels?|seg(mentation)?|gt|images?|img)"
_MARKS = re.compile(rf"^{_MARK}[\W_]*(?=\d)|[\W_]{_MARK}$")


@dataclasses.dataclass(frozen=True, eq=False)
class MaskedImages:
    """What `load_masks` returns.

    Attributes:
        images: Float32 in [0, 1], of shape (count, height, width, channels).
        masks: Each pixel's class, of shape (count, height, width).
        files: The images' paths.
        values: For each class, what stands for it in the files: a number or an (R, G, B).

    Example:
        >>> data = MaskedImages(np.ones((5, 2, 2, 1)), np.ones((5, 2, 2)), tuple("abcde"), (0, 255))
        >>> [len(part.files) for part in data.hold_out(0.2)]
        [4, 1]
    """

    images: np.ndarray = dataclasses.field(repr=False)
    masks: np.ndarray = dataclasses.field(repr=False)
    files: tuple[str, ...] = dataclasses.field(repr=False)
    values: tuple[Any, ...]

    def hold_out(self, fraction: float, seed: int = 0) -> tuple["MaskedImages", "MaskedImages"]:
        """Return (rest, held out), drawn at random."""
        count = round(arguments.number("fraction", fraction) * len(self.files))
        if not 0 < count < len(self.files):
            raise arguments.invalid("fraction", "one that leaves images on both sides", fraction)
        held = np.random.default_rng(seed).permutation(len(self.files)) < count
        return self._subset(~held), self._subset(held)

    def _subset(self, kept: np.ndarray) -> "MaskedImages":
        files = tuple(self.files[index] for index in np.flatnonzero(kept))
        return MaskedImages(self.images[kept], self.masks[kept], files, self.values)


def load_masks(
    images: str | os.PathLike,
    masks: str | os.PathLike,
    *,
    image_size: int | Pair | None = None,
    values: Sequence[Any] | None = None,
    pixel_max: float | None = None,
) -> MaskedImages:
    """Read images and their masks into memory, for `fit` and `certify_segmentation`.

    Args:
        images: A folder, or a pattern like `"cells/*.bmp"`.
        masks: Another. A mask has its image's name, with any extension and perhaps a `_mask`.
        image_size: As in `load`. Masks are scaled and cropped alike, and never blended.
        values: Each class's number or (R, G, B) in the masks, in order. Each pixel then takes the
            nearest, which mends soft edges. The default is all that occur, sorted.
        pixel_max: As in `load`.

    Returns:
        `MaskedImages`, with the arrays `images` and `masks`.

    Raises:
        ValueError: An image has no mask, or a mask of another size.

    Example:
        >>> data = load_masks("cells/images", "cells/masks")  # doctest: +SKIP
        >>> model.fit(data.images, data.masks)  # doctest: +SKIP
    """
    pairs = _pairs(images, masks)
    files = list(pairs)
    found = image_size or image_sets.for_loading(decoding.sizes(files, len(files)), len(files))
    size = arguments.pair("image_size", found)
    if len(files) * size[0] * size[1] > MAX_MASKED_PIXELS:
        raise ValueError(
            f"{len(files):,} images of {size[0]}x{size[1]} are past the limit of "
            f"{MAX_MASKED_PIXELS:,} pixels in all. Give a smaller `image_size`."
        )
    decoded = image_sets.ImageSet(size, Reading(pixel_max), files)
    store = decoded.store(files, None)
    decoded.finish()
    for image, mask in pairs.items():
        (own,), (other,) = decoding.sizes([image], 1), decoding.sizes([mask], 1)
        if other != (1, 1) and abs(own[0] * other[1] - own[1] * other[0]) > max(*own, *other):
            raise ValueError(f"{image} is {own[0]}x{own[1]}, but its mask {other[0]}x{other[1]}.")
    classes, values = _classes(list(pairs.values()), size, values)
    return MaskedImages(store.read(np.arange(store.count)), classes, tuple(files), values)


def _pairs(images: str | os.PathLike, masks: str | os.PathLike) -> dict[str, str]:
    first, second = _by_name(images), _by_name(masks)
    for own, other, lack in ((first, second, "mask"), (second, first, "image")):
        if alone := [file for name, file in own.items() if name not in other]:
            raise ValueError(f"{len(alone):,} file(s) have no {lack}, such as {alone[0]}.")
    for file in set(first.values()) & set(second.values()):
        raise ValueError(f"{file} cannot be its own mask. Give two folders or two patterns.")
    return {file: second[name] for name, file in first.items()}


def _by_name(source: str | os.PathLike) -> dict[str, str]:
    path = Path(source).expanduser()
    found: dict[str, str] = {}
    matches = filter(decoding.is_image_name, sorted(glob.glob(str(path), recursive=True)))
    files = walking.image_files(path) if path.is_dir() else list(matches)
    if not files:
        raise ValueError(f"There are no images in {source}.")
    root = os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in files])
    for file in files:
        stem = _MARKS.sub("", clean_name(Path(file).stem).casefold())
        name = os.path.join(os.path.relpath(os.path.dirname(file) or ".", root), stem)
        if found.setdefault(name, file) != file:
            raise ValueError(
                f"{found[name]} and {file} have one name. If images and masks share a folder, give "
                "patterns like 'cells/*.bmp' and 'cells/*.png'."
            )
    return found


def _classes(files: list[str], size: Pair, values: Any) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Return the masks as class indices, and each class's value."""
    masks = [decoding.mask(file, size) for file in files]
    # An index means something only under one palette: programs that shrink files make their own.
    palettes = {palette for _, palette in masks}
    is_coloured = any(palette[::3] != palette[1::3] for palette in palettes)
    by_index = len(palettes) == 1 and is_coloured and (values is None or np.ndim(values) == 1)
    levels = []
    for (pixels, palette), file in zip(masks, files, strict=True):
        if palette and not by_index:
            pixels = np.frombuffer(palette, "uint8").reshape(-1, 3)[pixels]
        # One number for a colour, since sorting rows is slow.
        channels = np.broadcast_to(np.atleast_3d(pixels), (*size, 3)).astype("int64")
        keys, where = np.unique(channels @ [2**40, 2**20, 1], return_inverse=True)
        if values is None and (len(keys) > MAX_MASK_CLASSES or decoding.is_lossy(file)):
            raise ValueError(
                f"{file} is a JPEG or has soft edges: it holds {len(keys):,} values. List those of "
                "the classes, as in `values=[0, 255]`."
            )
        levels.append(
            (keys[:, None] >> [40, 20, 0] & 2**20 - 1, where.reshape(size).astype("int32"))
        )
    if values is None:
        wanted = np.unique(np.concatenate([own for own, _ in levels]), axis=0)
        values = (wanted if np.ptp(wanted, 1).any() else wanted[:, 0]).tolist()
        if len(values) > MAX_MASK_CLASSES:
            raise ValueError(f"The masks hold {len(values):,} values. List the classes' `values`.")
    elif np.shape(values)[1:] not in ((), (3,)) or len(np.unique(values, axis=0)) < max(
        len(values), 2
    ):
        raise arguments.invalid("values", "two or more different numbers or (R, G, B)", values)
    wanted = np.reshape(values, (len(values), -1)).astype("int64")
    nearest = [((own[:, None] - wanted) ** 2).sum(2).argmin(1)[where] for own, where in levels]
    return np.stack(nearest, dtype="int32"), tuple(tuple(v) if np.ndim(v) else v for v in values)
