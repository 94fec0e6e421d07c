"""From the numbers or colours in mask files to classes."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_lipconv.data.images import decoding
from keras_lipconv.data.limits import MAX_MASK_CLASSES
from keras_lipconv.data.reading import MaskValue
from keras_lipconv.data.targets.jobs import VOID
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair

# Greys that are meant to be seen are brighter than this, and class numbers mostly are not.
_DARKEST_GREY = 34


@dataclasses.dataclass(frozen=True)
class Mask:
    """A mask as its few different levels.

    Attributes:
        colours: Each level's (R, G, B). A plain number stands three times.
        indices: Each level's index, if the file has a palette.
    """

    file: str
    colours: np.ndarray
    indices: np.ndarray | None

    def levels(self, by_index: bool) -> np.ndarray:
        if by_index and self.indices is not None:
            return np.repeat(self.indices[:, None], 3, axis=1)
        return self.colours


@dataclasses.dataclass(frozen=True, eq=False)
class Legend:
    """What stands for each class in some masks.

    Attributes:
        values: For each class, a number or an (R, G, B).
    """

    values: tuple[MaskValue, ...]
    # The levels of the classes, and after them that of the void, if the user named one.
    _levels: np.ndarray
    _by_index: bool
    _has_numbers: bool
    _is_exact: bool
    _argument: str

    @classmethod
    def of(
        cls,
        masks: list[Mask],
        values: Sequence[MaskValue] | None,
        argument: str,
        void: MaskValue | None = None,
        is_exact: bool = False,
    ) -> "Legend":
        """Work it out.

        Args:
            masks: All of them.
            values: Those of the classes, or `None` for all that occur.
            argument: The name by which the user lists those.
            void: The value of no class, if the user named one.
            is_exact: Whether a grey or a colour that is not listed is refused.
        """
        listed = None if values is None else _checked(values, argument)
        by_index = _indices_are_labels(masks, listed, argument)
        wanted = _all_that_occur(masks, by_index, argument) if listed is None else listed
        has_numbers = _are_class_numbers(wanted)
        if by_index and any(mask.indices is not None for mask in masks):
            has_numbers = _are_grey(wanted)
        if listed is None and has_numbers and len(wanted) > 2:
            wanted = wanted[wanted[:, 0] != VOID]
        voids = np.zeros((0, 3), "int64")
        if void is not None:
            voids = np.broadcast_to(void, (1, 3))
            wanted = wanted[(wanted != voids).any(axis=1)]
        found: tuple[MaskValue, ...] = tuple(map(tuple, wanted.tolist()))
        if _are_grey(wanted) and (values is None or np.ndim(values[0]) == 0):
            found = tuple(wanted[:, 0].tolist())
        legend = cls(found, np.r_[wanted, voids], by_index, has_numbers, is_exact, argument)
        classes = np.unique(np.concatenate([legend.classes(mask) for mask in masks]))
        if VOID in classes and len(classes) <= 2 and void is None and not is_exact:
            raise ValueError(
                f"The masks hold 255, which is void since `{argument}` lacks it, and at most one "
                f"class. If 255 is a class, list it, as in {_example(argument)}."
            )
        return legend

    def classes(self, mask: Mask) -> np.ndarray:
        """Return each level's class. Greys and colours take the nearest, but numbers must fit."""
        levels = mask.levels(self._by_index)
        distances = ((levels[:, None] - self._levels) ** 2).sum(axis=2)
        classes = distances.argmin(axis=1).astype("int32")
        classes[classes == len(self.values)] = VOID
        is_stray = distances.min(axis=1) > 0
        if self._has_numbers:
            is_void = is_stray & (levels == VOID).all(axis=1)
            classes[is_void] = VOID
            is_stray &= ~is_void
        if is_stray.any() and (self._has_numbers or self._is_exact):
            raise self._stray(mask.file, levels[is_stray][:1])
        return classes

    def _stray(self, file: str, level: np.ndarray) -> ValueError:
        value = level[0, 0] if _are_grey(level) else tuple(level[0].tolist())
        if not self._is_exact:
            return ValueError(f"{file} holds the value {value}, which `{self._argument}` lacks.")
        return ValueError(
            f"{file} holds the value {value}, and the model's classes have {list(self.values)}. "
            f"List what stands for each of them in `{self._argument}`. Other greys and colours "
            "then take the nearest."
        )


def read(
    files: list[str], size: Pair, values: Sequence[MaskValue] | None
) -> tuple[np.ndarray, tuple[MaskValue, ...]]:
    """Return each pixel's class or `VOID`, and each class's value."""
    decoded = [decode(file, size) for file in files]
    legend = Legend.of([mask for mask, _ in decoded], values, "values")
    return np.stack([legend.classes(mask)[pixels] for mask, pixels in decoded]), legend.values


def decode(file: str, size: Pair | None) -> tuple[Mask, np.ndarray]:
    """Return a mask's levels, and the level of each pixel. `None` keeps the file's size."""
    pixels, palette = decoding.mask(file, size)
    keys = pixels.astype("int64")
    if keys.ndim == 3:
        keys = keys @ [2**16, 2**8, 1]  # One number for a colour, since comparing rows is slow.
    places, levels = pd.factorize(keys.ravel(), sort=True)
    places = places.reshape(keys.shape).astype("int32")
    if pixels.ndim == 3:
        return Mask(file, (levels[:, None] >> np.array([16, 8, 0])) & 255, None), places
    if not palette:
        return Mask(file, levels[:, None].repeat(3, axis=1), None), places
    colours = np.frombuffer(palette.ljust(3 * 256, b"\0"), "uint8").reshape(-1, 3)
    return Mask(file, colours[levels].astype("int64"), levels), places


def advice(argument: str) -> str:
    """Say what to do about masks with too many values."""
    text = f"List those of the classes, as in {_example(argument)}."
    if argument == "values":
        return text
    return f'{text} If they are images to predict, give `task="regression"`.'


def miscounted(found: int, classes: int) -> ValueError:
    """Return the error for masks that do not show which of a model's classes they hold."""
    return ValueError(
        f"The masks have {found} classes and the model has {classes}. List what stands for each of "
        "its classes in `mask_values`."
    )


def _example(argument: str) -> str:
    return "`values=[0, 255]`" if argument == "values" else f'`{argument}="0,255"`'


def _checked(values: Sequence[MaskValue], argument: str) -> np.ndarray:
    """Return the user's values as rows of three."""
    shapes = {np.shape(value) for value in values}
    if shapes in ({()}, {(3,)}) and 2 <= len(values) <= VOID:
        rows = np.reshape(values, (len(values), -1)).astype("int64")
        if len(np.unique(rows, axis=0)) == len(rows):
            return np.broadcast_to(rows, (len(rows), 3))
    raise arguments.invalid(argument, f"2 to {VOID} different numbers or (R, G, B)", values)


def _are_grey(colours: np.ndarray) -> bool:
    return not np.ptp(colours, axis=1).any()


def _are_class_numbers(levels: np.ndarray) -> bool:
    """Whether levels are like 0, 1, 2 and not like the greys 0, 128, 255."""
    numbers = np.sort(levels[levels[:, 0] != VOID, 0])
    if not _are_grey(levels) or len(numbers) < 2:
        return False
    return bool(numbers[-1] < _DARKEST_GREY or np.median(np.diff(numbers)) == 1)


def _indices_are_labels(masks: list[Mask], listed: np.ndarray | None, argument: str) -> bool:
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
            f"the classes in `{argument}`: as numbers to go by the indices, or as (R, G, B)."
        )
    return True


def _all_that_occur(masks: list[Mask], by_index: bool, argument: str) -> np.ndarray:
    for mask in masks:
        if len(mask.colours) > MAX_MASK_CLASSES or decoding.is_lossy(mask.file):
            raise ValueError(
                f"{mask.file} is a JPEG or has soft edges: it holds {len(mask.colours):,} values. "
                + advice(argument)
            )
    levels = np.unique(np.concatenate([mask.levels(by_index) for mask in masks]), axis=0)
    if len(levels) > MAX_MASK_CLASSES:
        raise ValueError(f"The masks hold {len(levels):,} values. {advice(argument)}")
    return levels
