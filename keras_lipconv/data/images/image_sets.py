"""Decoding many files: the size to give them, and what can be wrong with them as a set."""

import array
import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from keras_lipconv.data.images import blocks, decoding
from keras_lipconv.data.images.blocks import Block, File, Fitting
from keras_lipconv.data.images.pictures import Picture, looks_grey
from keras_lipconv.data.limits import check_input_size
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import FileStore
from keras_lipconv.data.samples.unreadable import Unreadable
from keras_lipconv.data.source import Encoded
from keras_lipconv.utils.aliases import Pair
from keras_lipconv.utils.cache import Cache

# From the sizes of some images, and the number of all, to the size to give them.
Sizing = Callable[[collections.Counter[Pair], int], Pair]
# Photographs are scaled down to this longer side unless a size is given.
MAX_DEFAULT_SIDE = 160
# 14 bits reach this share of white, if they are taken for 16.
_DARK = 64.5 / 255


def usual_size(sizes: collections.Counter[Pair]) -> Pair:
    """Return the commonest size if over a quarter have it, and else the median area and shape."""
    if max(sizes.values()) > max(sizes.total() / 4, 1):
        return decoding.commonest(sizes)
    heights, widths = np.array(list(sizes.elements()), float).T
    area = np.median(heights * widths)
    shape = np.exp(np.median(np.log(widths / heights)))
    return _in_pixels(math.sqrt(area / shape), math.sqrt(area * shape))


def at_most(size: Pair, side: int) -> Pair:
    """Scale a size down to this longer side."""
    factor = min(side / max(size), 1)
    return _in_pixels(size[0] * factor, size[1] * factor)


def _in_pixels(height: float, width: float) -> Pair:
    return max(round(height), 1), max(round(width), 1)


def for_loading(sizes: collections.Counter[Pair], count: int) -> Pair:
    """Return the size that `load` gives images."""
    return at_most(usual_size(sizes), MAX_DEFAULT_SIDE)


class FileReader:
    """Decodes files one by one, and remembers those that cannot be read.

    Attributes:
        white: That of files of more than 8 bits, if an argument or the model gives it.
        keeps_whole: Whether its pictures are stretched to another shape, and not cropped.
        count: How many files could be read.
    """

    def __init__(self, reading: Reading, offers_skipping: bool):
        """`offers_skipping` says that the user's call has the argument `skip_corrupt`."""
        self.white = reading.pixel_max
        if self.white is None and reading._white is not None and reading._white > 255:
            self.white = reading._white
        self._unreadable = Unreadable("image", reading.skip_corrupt, offers_skipping)
        self.keeps_whole = reading._keeps_whole
        self.count = 0

    def read(self, encoded: Encoded, origin: Encoded | None = None) -> Picture | None:
        """Return a file's picture, or `None` if it cannot be read."""
        try:
            picture = decoding.read(encoded, self.white, origin)
        except decoding.UnreadableError as error:
            self._unreadable.add(error)
            return None
        self.count += 1
        picture.keeps_whole = self.keeps_whole
        return picture

    def left_out(self) -> str | None:
        """Name the files that could not be read, if any. Raises unless they may be left out."""
        return self._unreadable.left_out(self.count)


@dataclasses.dataclass(frozen=True)
class Decoded:
    """The files of one split.

    Attributes:
        store: Those that could be read.
        kept: For each file, whether it could.
        own_keys: For each in the store, its `identity.of_file`, if that was asked for.
    """

    store: FileStore
    kept: np.ndarray
    own_keys: np.ndarray | None


class ImageSet:
    """Stores the files of a data set at one size, and reports on all of them at the end.

    Attributes:
        scale: The value of white that was given for its deep files, or else 255.
    """

    def __init__(
        self, size: Pair, reading: Reading, images: Iterable[Encoded], offers_skipping: bool = True
    ):
        """`images` are all that will be stored. They are looked at only if a white is known."""
        check_input_size(size)
        self._size = size
        self._reader = FileReader(reading, offers_skipping)
        self._white = None
        if self._reader.white and decoding.any_deep(images):
            self._white = self._reader.white
        self.scale = float(self._white or 255)
        self._deep_peak: float | None = None
        self._first: np.ndarray | None = None
        self._differ = False
        self._cache = Cache("decoded-images")

    def decode(
        self, files: Iterable[Encoded], channels: int | None, with_own_keys: bool = False
    ) -> Decoded:
        """Store files. With `channels` open, they have one channel if every pixel is grey."""
        reader = self._reader
        is_grey = channels == 1
        fitting = Fitting(
            self._size, is_grey, reader.white, self._white, reader.keeps_whole, with_own_keys
        )
        store = FileStore(self._size, self._white, is_grey)
        kept = []
        own_keys = array.array("q")
        are_grey = channels in (None, 1)
        for run in blocks.in_runs(files, fitting):
            block, are_readable = self._block_of(run, fitting)
            kept += are_readable
            if not any(are_readable):
                continue
            are_grey = are_grey and looks_grey(block.stamps)
            store.add(block.stamps, block.are_exact, block.unrounded, block.forms())
            own_keys.extend(block.own_keys.tolist())
            self._observe(block)
        self._cache.trim()
        if are_grey:
            store.channels = 1
        return Decoded(store, np.array(kept, bool), np.array(own_keys) if with_own_keys else None)

    def finish(self, must_differ: bool = False) -> list[str]:
        """Raise if the files were misread or some are corrupt. Returns notes on the rest."""
        notes = []
        count = self._reader.count
        left_out = self._reader.left_out()
        if left_out:
            notes.append(left_out)
        if self._deep_peak is not None and self._deep_peak < _DARK:
            raise ValueError(
                f"The 16-bit images reach only about {65535 * self._deep_peak:,.0f} of 65,535, so "
                "they would be nearly black. Give their white with `pixel_max`: 4095 for 12 bits."
            )
        if self._first is not None and count > 1 and not self._differ:
            if must_differ and np.ptp(self._first, (0, 1)).max() == 0:
                raise ValueError(
                    f"All {count:,} images are alike, and blank. Transparency is read as "
                    "white, so put white strokes on a dark ground first."
                )
            notes.append(f"All {count:,} images are alike.")
        return notes

    def _block_of(self, run: list[File], fitting: Fitting) -> tuple[Block, list[bool]]:
        """Return the block of those files that can be read, and for each whether it can."""
        key = blocks.key_of(run, fitting)
        arrays = self._cache.get(key) if key else None
        if arrays:
            self._reader.count += len(run)
            return Block(*arrays), [True] * len(run)
        are_readable = []

        def pictures() -> Iterator[tuple[Encoded, Picture]]:
            for file in run:
                picture = self._reader.read(file.encoded, file.given)
                are_readable.append(picture is not None)
                if picture is not None:
                    yield file.encoded, picture

        block = Block.of(pictures(), fitting)
        if key and all(are_readable):  # A failure may pass, as when memory was short.
            self._cache.put(key, block)
        return block, are_readable

    def _observe(self, block: Block) -> None:
        if len(block.deep_peaks) and self._white is None:
            self._deep_peak = max(self._deep_peak or 0.0, float(block.deep_peaks.max()))
        if self._first is None:
            self._first = block.stamps[0].copy()
        self._differ = self._differ or bool((block.stamps != self._first).any())
