"""Images with a class for each pixel, from a pair of folders."""

import dataclasses
import glob
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_lipconv.data.folders import naming, walking
from keras_lipconv.data.images import decoding, image_sets
from keras_lipconv.data.limits import MAX_MASKED_PIXELS
from keras_lipconv.data.masks import layouts, mask_values
from keras_lipconv.data.reading import MaskValue, Reading
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair


@dataclasses.dataclass(frozen=True, eq=False)
class MaskedImages:
    """What `load_masks` returns.

    Attributes:
        images: Float32 in [0, 1], of shape (count, height, width, channels).
        masks: Each pixel's class, of shape (count, height, width). A void pixel has 255, so give
            `ignore_class=255` to the loss and to `certify_segmentation`.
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
    values: tuple[MaskValue, ...]

    def hold_out(self, fraction: float, seed: int = 0) -> tuple["MaskedImages", "MaskedImages"]:
        """Return (rest, held out).

        If some of the images lie in a folder called `test`, or else `validation`, those are held
        out, whatever their number. Otherwise `fraction` of them are drawn at random.
        """
        count = round(arguments.number("fraction", fraction) * len(self.files))
        splits = _splits_of_folders(self.files)
        for split in ("test", "validation"):
            held = np.array([split in own for own in splits])
            if held.any() and not held.all():
                return self._subset(~held), self._subset(held)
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
    values: Sequence[MaskValue] | None = None,
    pixel_max: float | None = None,
) -> MaskedImages:
    """Read images and their masks into memory, for `fit` and `certify_segmentation`.

    Args:
        images: A folder, or a pattern like `"cells/*.bmp"`.
        masks: Another. A mask has its image's name, with any extension and perhaps a `_mask`.
        image_size: As in `load`. Masks are scaled and cropped alike, and never blended.
        values: Each class's number or (R, G, B) in the masks, in order. The default is all that
            occur, sorted. A palette mask's numbers are its indices. Beside class numbers such as
            0, 1, 2, the value 255 is void unless it is listed. Among greys or colours, each pixel
            takes the nearest, which mends soft edges.
        pixel_max: As in `load`.

    Returns:
        `MaskedImages`, with the arrays `images` and `masks`.

    Raises:
        ValueError: An image has no mask or one of another size, or the classes are not clear.

    Example:
        >>> data = load_masks("cells/images", "cells/masks")  # doctest: +SKIP
        >>> model.fit(data.images, data.masks)  # doctest: +SKIP
    """
    pairs = _pairs(images, masks)
    files = list(pairs)
    if image_size is None:
        image_size = image_sets.for_loading(decoding.sizes(files, len(files)), len(files))
    size = arguments.pair("image_size", image_size)
    if len(files) * size[0] * size[1] > MAX_MASKED_PIXELS:
        raise ValueError(
            f"{len(files):,} images of {size[0]}x{size[1]} are past the limit of "
            f"{MAX_MASKED_PIXELS:,} pixels in all. Give a smaller `image_size`."
        )
    image_set = image_sets.ImageSet(size, Reading(pixel_max), files, offers_skipping=False)
    store = image_set.decode(files, channels=None).store
    image_set.finish()
    for image, mask in pairs.items():
        require_same_shape(image, mask)
    classes, values = mask_values.read(list(pairs.values()), size, values)
    return MaskedImages(store.read(np.arange(store.count)), classes, tuple(files), values)


def _splits_of_folders(files: Sequence[str]) -> list[set[str | None]]:
    """Return the splits that each file's folders name, below those that all of them share."""
    folders = [Path(os.path.abspath(file)).parent for file in files]
    root = os.path.commonpath(folders)
    return [set(map(naming.split_of, folder.relative_to(root).parts)) for folder in folders]


def require_same_shape(image: str, mask: str) -> Pair:
    """Return an image's size. Its mask may be larger or smaller, but must have its proportions."""
    ((height, width),) = decoding.sizes([image], 1)
    ((mask_height, mask_width),) = decoding.sizes([mask], 1)
    is_readable = (mask_height, mask_width) != (1, 1)  # If not, decoding it will say so.
    skew = abs(height * mask_width - width * mask_height)
    if is_readable and skew > max(height, width, mask_height, mask_width):
        raise ValueError(f"{image} is {height}x{width}, but its mask {mask_height}x{mask_width}.")
    return height, width


def _pairs(images: str | os.PathLike, masks: str | os.PathLike) -> dict[str, str]:
    image_files = _by_name(images)
    mask_files = _by_name(masks)
    _require_partners(image_files, mask_files, "mask")
    _require_partners(mask_files, image_files, "image")
    both = sorted(set(image_files.values()) & set(mask_files.values()))
    if both:
        raise ValueError(f"{both[0]} cannot be its own mask. Give two folders or two patterns.")
    return {file: mask_files[name] for name, file in image_files.items()}


def _require_partners(files: dict[str, str], partners: dict[str, str], partner: str) -> None:
    alone = [file for name, file in files.items() if name not in partners]
    if alone:
        raise ValueError(f"{len(alone):,} file(s) have no {partner}, such as {alone[0]}.")


def _by_name(source: str | os.PathLike) -> dict[str, str]:
    path = Path(source).expanduser()
    found: dict[str, str] = {}
    if path.is_dir():
        files = walking.image_files(path)
    else:
        files = sorted(filter(decoding.is_image_name, glob.glob(str(path), recursive=True)))
    if not files:
        raise ValueError(f"There are no images in {source}.")
    root = os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in files])
    for file in files:
        stem = layouts.name_of(file)
        name = os.path.join(os.path.relpath(os.path.dirname(file) or ".", root), stem)
        if found.setdefault(name, file) != file:
            raise ValueError(
                f"{found[name]} and {file} have one name. If images and masks share a folder, give "
                "patterns like 'cells/*.bmp' and 'cells/*.png'."
            )
    return found
