"""From the numbers or colours in mask files to classes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_lipconv.data.images import decoding
from keras_lipconv.data.limits import MAX_MASK_CLASSES
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair

# What stands for a class in the files: a number or an (R, G, B).
Value = int | tuple[int, ...]
VOID = 255
# Greys that are meant to be seen are brighter than this, and class numbers mostly are not.
_DARKEST_GREY = 34


@dataclasses.dataclass(frozen=True)
class _Mask:
    """A mask as its few different levels, and the level of each pixel.

    Attributes:
        colours: Each level's (R, G, B). A plain number stands three times.
        indices: Each level's index, if the file has a palette.
    """

    file: str
    pixels: np.ndarray
    colours: np.ndarray
    indices: np.ndarray | None

    def levels(self, by_index: bool) -> np.ndarray:
        if by_index and self.indices is not None:
            return np.repeat(self.indices[:, None], 3, axis=1)
        return self.colours


def read(
    files: list[str], size: Pair, values: Sequence[Value] | None
) -> tuple[np.ndarray, tuple[Value, ...]]:
    """Return each pixel's class or `VOID`, and each class's value."""
    listed = None if values is None else _checked(values)
    masks = [_decode(file, size) for file in files]
    by_index = _indices_are_labels(masks, listed)
    wanted = _all_that_occur(masks, by_index) if listed is None else listed
    has_numbers = _are_class_numbers(wanted)
    if by_index and any(mask.indices is not None for mask in masks):
        has_numbers = _are_grey(wanted)
    if listed is None and has_numbers and len(wanted) > 2:
        wanted = wanted[wanted[:, 0] != VOID]
    classes = np.stack([_classes(mask, by_index, wanted, has_numbers) for mask in masks])
    if (classes == VOID).any() and len(np.unique(classes)) <= 2:
        raise ValueError(
            "The masks hold 255, which is void since `values` lacks it, and at most one class. "
            "If 255 is a class, list it, as in `values=[0, 255]`."
        )
    lists_colours = values is not None and np.ndim(values[0]) > 0
    if _are_grey(wanted) and not lists_colours:
        return classes, tuple(wanted[:, 0].tolist())
    return classes, tuple(map(tuple, wanted.tolist()))


def _checked(values: Sequence[Value]) -> np.ndarray:
    """Return the user's values as rows of three."""
    shapes = {np.shape(value) for value in values}
    if shapes in ({()}, {(3,)}) and 2 <= len(values) <= VOID:
        rows = np.reshape(values, (len(values), -1)).astype("int64")
        if len(np.unique(rows, axis=0)) == len(rows):
            return np.broadcast_to(rows, (len(rows), 3))
    raise arguments.invalid("values", f"2 to {VOID} different numbers or (R, G, B)", values)


def _decode(file: str, size: Pair) -> _Mask:
    pixels, palette = decoding.mask(file, size)
    channels = np.broadcast_to(np.atleast_3d(pixels), (*size, 3)).reshape(-1, 3).astype("int64")
    keys = channels @ [2**40, 2**20, 1]  # One number for a colour, since sorting rows is slow.
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    places = places.reshape(size).astype("int32")
    if not palette:
        return _Mask(file, places, channels[first], None)
    indices = channels[first, 0]
    colours = np.frombuffer(palette.ljust(3 * 256, b"\0"), "uint8").reshape(-1, 3)
    return _Mask(file, places, colours[indices].astype("int64"), indices)


def _are_grey(colours: np.ndarray) -> bool:
    return not np.ptp(colours, axis=1).any()


def _are_class_numbers(levels: np.ndarray) -> bool:
    """Whether levels are like 0, 1, 2 and not like the greys 0, 128, 255."""
    numbers = np.sort(levels[levels[:, 0] != VOID, 0])
    if not _are_grey(levels) or len(numbers) < 2:
        return False
    return bool(numbers[-1] < _DARKEST_GREY or np.median(np.diff(numbers)) == 1)


def _indices_are_labels(masks: list[_Mask], listed: np.ndarray | None) -> bool:
    """Whether palette masks go by their indices.

    They do, unless a program has shrunk masks of greys or colours, and made up the indices.
    """
    paletted = [mask for mask in masks if mask.indices is not None]
    plain = [mask for mask in masks if mask.indices is None]
    if not paletted or not all(_are_grey(mask.colours) for mask in plain):
        return False
    pairs = np.concatenate([np.column_stack([m.levels(True)[:, 0], m.colours]) for m in paletted])
    pairs = np.unique(pairs, axis=0)
    indices = pairs[:, 0]
    colours = pairs[:, 1:]
    if listed is not None and not _are_grey(listed):
        return False
    if any(len(np.unique(mask.colours, axis=0)) < len(mask.colours) for mask in paletted):
        return True  # Only the indices tell these levels apart.
    if listed is not None:
        if not _are_grey(colours):
            return True
        known = [*listed[:, 0], VOID]
        return bool(np.isin(indices, known).all() and not np.isin(colours, listed).all())
    index_has_two_colours = len(np.unique(indices)) < len(pairs)
    colour_has_two_indices = len(np.unique(colours, axis=0)) < len(pairs)
    if _are_grey(colours):
        is_void = (indices == VOID) & (colours[:, 0] != VOID)
        return bool(is_void.any() or (index_has_two_colours and not colour_has_two_indices))
    if index_has_two_colours and colour_has_two_indices:
        raise ValueError(
            "The masks' palettes differ, so that indices and colours give different classes. List "
            "the classes in `values`: as numbers to go by the indices, or as (R, G, B)."
        )
    return True


def _all_that_occur(masks: list[_Mask], by_index: bool) -> np.ndarray:
    for mask in masks:
        if len(mask.colours) > MAX_MASK_CLASSES or decoding.is_lossy(mask.file):
            raise ValueError(
                f"{mask.file} is a JPEG or has soft edges: it holds {len(mask.colours):,} values. "
                "List those of the classes, as in `values=[0, 255]`."
            )
    levels = np.unique(np.concatenate([mask.levels(by_index) for mask in masks]), axis=0)
    if len(levels) > MAX_MASK_CLASSES:
        raise ValueError(f"The masks hold {len(levels):,} values. List the classes' `values`.")
    return levels


def _classes(mask: _Mask, by_index: bool, wanted: np.ndarray, has_numbers: bool) -> np.ndarray:
    """Return each pixel's class. Greys and colours take the nearest, but numbers must be listed."""
    levels = mask.levels(by_index)
    distances = ((levels[:, None] - wanted) ** 2).sum(axis=2)
    classes = distances.argmin(axis=1).astype("int32")
    if has_numbers:
        is_unlisted = distances.min(axis=1) > 0
        is_void = is_unlisted & (levels == VOID).all(axis=1)
        classes[is_void] = VOID
        strays = levels[is_unlisted & ~is_void, 0]
        if len(strays):
            raise ValueError(f"{mask.file} holds the value {strays[0]}, which `values` lacks.")
    return classes[mask.pixels]
