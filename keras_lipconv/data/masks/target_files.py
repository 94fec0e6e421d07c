"""The masks or target images of a data set, each read at the size of its image."""

import abc
import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from keras_lipconv.data.images import decoding
from keras_lipconv.data.images.pictures import looks_grey, with_channels
from keras_lipconv.data.masks import mask_values, options
from keras_lipconv.data.masks.mask_values import Legend
from keras_lipconv.data.masks.pairs import require_same_shape
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.unreadable import Unreadable
from keras_lipconv.data.targets.jobs import VOID
from keras_lipconv.data.targets.maps import nearest
from keras_lipconv.utils.aliases import Config

# With more values than this, those that fill no block of pixels are taken for soft edges.
_FEW_VALUES = 8


class TargetFiles(abc.ABC):
    """What a first pass over all files has found.

    Attributes:
        names: The name of each class or channel.
        legend: For masks, what stands for each class.
        unreadable: The files that are left out.
        notes: What the user should know.
    """

    def __init__(self, reading: Reading):
        self.names: Sequence[str] = ()
        self.legend: Config | None = None
        self.unreadable: set[str] = set()
        self.notes: list[str] = []
        self._reading = reading
        self._errors = Unreadable("target", reading.skip_corrupt, offers_skipping=True)

    @abc.abstractmethod
    def read(self, image: str, file: str) -> np.ndarray:
        """Return the target of an image."""

    @contextlib.contextmanager
    def _noting_damage(self, file: str) -> Iterator[None]:
        try:
            yield
        except decoding.UnreadableError as error:
            self._errors.add(error)
            self.unreadable.add(file)

    def _report_damage(self, count: int) -> None:
        left_out = self._errors.left_out(count - len(self.unreadable))
        if left_out:
            self.notes.append(left_out)


class MaskFiles(TargetFiles):
    """Masks, whose classes are the user's, or else the model's, or else all that occur."""

    def __init__(self, files: Sequence[str], reading: Reading):
        super().__init__(reading)
        masks = []
        solid: set[tuple[int, ...]] = set()
        for file in files:
            with self._noting_damage(file):
                mask, pixels = mask_values.decode(file, None)
                masks.append(mask)
                solid.update(map(tuple, mask.colours[_solid_levels(pixels)].tolist()))
        self._report_damage(len(files))

        stored = reading._legend or {}
        named = None if reading.mask_values is None else options.named_values(reading.mask_values)
        listed = stored.get("values") if named is None else list(named.values())
        void = stored.get("void")
        if reading.void_value is not None:
            void = options.value_of("void_value", reading.void_value)
        is_exact = named is None and listed is not None
        self._legend = Legend.of(masks, listed, "mask_values", void, is_exact)
        values = self._legend.values
        if listed is None:
            _require_sharp_edges(len(values), len(solid))
        if reading._classes and len(values) != len(reading._classes):
            raise mask_values.miscounted(len(values), len(reading._classes))
        self.names = list(named or map(options.name_of, values))
        if len(self.names) != len(values):
            raise ValueError("`void_value` is a class in `mask_values` too. Leave it out there.")
        self.legend = {"values": list(values), "void": void}
        voided = sum(VOID in self._legend.classes(mask) for mask in masks)
        if voided:
            self.notes.append(f"{voided:,} mask(s) have void pixels, which count for no class.")

    def read(self, image: str, file: str) -> np.ndarray:
        size = require_same_shape(image, file)
        mask, pixels = mask_values.decode(file, None)
        return nearest(self._legend.classes(mask).astype("uint8")[pixels], size)


class TargetImages(TargetFiles):
    """Images to predict, with white as 1. They have one channel if all are grey."""

    def __init__(self, files: Sequence[str], reading: Reading):
        super().__init__(reading)
        are_grey = True
        for file in files:
            with self._noting_damage(file):
                are_grey &= looks_grey(decoding.read(file, reading.pixel_max).values)
        self._report_damage(len(files))
        self.names = reading._classes or (["grey"] if are_grey else ["red", "green", "blue"])

    def read(self, image: str, file: str) -> np.ndarray:
        (size,) = decoding.sizes([image], 1)
        picture = decoding.read(file, self._reading.pixel_max)
        if picture.size != size:
            raise ValueError(
                f"{image} is {size[0]}x{size[1]}, but its target {picture.size[0]}x"
                f"{picture.size[1]}. Scale each image to the size of its target."
            )
        return with_channels(picture.values / picture.white, len(self.names)).astype("float32")


def _solid_levels(pixels: np.ndarray) -> np.ndarray:
    """Return the levels that fill a block of 2x2 pixels somewhere."""
    corner = pixels[:-1, :-1]
    is_block = corner == pixels[1:, 1:]
    is_block &= (corner == pixels[1:, :-1]) & (corner == pixels[:-1, 1:])
    return np.flatnonzero(np.bincount(corner[is_block]))


def _require_sharp_edges(values: int, solid: int) -> None:
    if values > _FEW_VALUES and solid < 0.75 * values:
        raise ValueError(
            f"The masks hold {values} values, many of them only along thin lines, as soft edges "
            f"do. {mask_values.advice('mask_values')}"
        )
