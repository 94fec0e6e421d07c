"""Decoding many files: the size to give them, and what can be wrong with them as a set."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from keras_lipconv.data import decoding
from keras_lipconv.data.limits import check_input_size
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Encoded
from keras_lipconv.data.store import ImageStore
from keras_lipconv.utils.aliases import Pair

# From the sizes of some images, and the number of all, to the size to give them.
Sizing = Callable[[collections.Counter[Pair], int], Pair]
# Photographs are scaled down to this longer side unless a size is given.
MAX_DEFAULT_SIDE = 160
_NAMED = 20
# 14 bits reach this byte, if they are taken for 16.
_DARK = 64


def usual_size(sizes: collections.Counter[Pair]) -> Pair:
    """Return the commonest size if over a quarter have it, and else the median area and shape."""
    if max(sizes.values()) > max(sizes.total() / 4, 1):
        return decoding.commonest(sizes)
    heights, widths = np.array(list(sizes.elements()), float).T
    area, shape = np.median(heights * widths), np.exp(np.median(np.log(widths / heights)))
    return max(round(math.sqrt(area / shape)), 1), max(round(math.sqrt(area * shape)), 1)


def at_most(size: Pair, side: int) -> Pair:
    """Scale a size down to this longer side."""
    factor = min(side / max(size), 1)
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def for_loading(sizes: collections.Counter[Pair], count: int) -> Pair:
    """Return the size that `load` gives images."""
    return at_most(usual_size(sizes), MAX_DEFAULT_SIDE)


class ImageSet:
    """Decodes files, and reports on all of them at the end.

    Attributes:
        scale: The value of white in what it yields.
        kept: Of the last files that were decoded, whether each could be.
    """

    def __init__(self, size: Pair, reading: Reading, images: Iterable[Encoded]):
        """`images` are all that will be decoded. They are looked at only if a white is known."""
        check_input_size(size)
        white = reading.pixel_max or (reading._white if (reading._white or 0) > 255 else None)
        white = white if white and decoding.any_deep(images) else None
        self._decoder, self._skips = decoding.Decoder(size, white=white), reading.skip_corrupt
        self.scale, self.kept = float(white or 255), np.zeros(0, bool)
        self._errors: list[str] = []
        self._first: np.ndarray | None = None
        self._count, self._differ = 0, False

    def decode(self, images: Iterable[Encoded], grey: bool) -> Iterator[np.ndarray]:
        """Yield the images that can be read."""
        self._decoder.grey, kept = grey, []
        for encoded in images:
            try:
                pixels = self._decoder(encoded)
            except decoding.UnreadableError as error:
                self._errors.append(str(error))
                kept.append(False)
                continue
            self._first = pixels if self._first is None else self._first
            self._differ = self._differ or bool((pixels != self._first).any())
            self._count += 1
            kept.append(True)
            yield pixels
        self.kept = np.array(kept, bool)

    def store(self, images: Iterable[Encoded], channels: int | None) -> ImageStore:
        """Store files. With `channels` open, they have one channel if every pixel is grey."""
        size, dtype = self._decoder.size, "float32" if self._decoder.white else "uint8"
        # Grey is kept three times too, so that the fingerprint is the same however it was chosen.
        store, all_grey = ImageStore((*size, 3), dtype), True
        for pixels in self.decode(images, channels == 1):
            all_grey = all_grey and bool((pixels == pixels[..., :1]).all())
            store.append(np.broadcast_to(pixels, (1, *size, 3)))
        store.scale, store.channels = self.scale, 1 if all_grey and channels in (None, 1) else 3
        return store

    def corrupt(self) -> str:
        """Name the files that could not be read. Raises unless they may be left out."""
        count = len(self._errors)
        lines = self._errors[:_NAMED] + [f"... and {count - _NAMED:,} more."] * (count > _NAMED)
        if not (self._skips and self._count):
            advice = ["--skip-corrupt leaves out the images that cannot be read."]
            raise ValueError("\n".join(lines + advice * (self._count > 0)))
        return "\n".join([f"Left out {count:,} corrupt image(s).", *lines])

    def finish(self, must_differ: bool = False) -> list[str]:
        """Raise if the files were misread or some are corrupt. Returns notes on the rest."""
        peak, notes = self._decoder.deep_peak, [self.corrupt()] if self._errors else []
        if peak is not None and peak <= _DARK:
            raise ValueError(
                f"The 16-bit images reach only about {257 * peak:,} of 65,535, so they would be "
                "nearly black. Give their white with --pixel-max (`pixel_max`): 4095 for 12 bits."
            )
        if peak is not None:
            notes.append("16-bit images are rounded to 8 bits; --pixel-max 65535 keeps all 16.")
        if self._first is not None and self._count > 1 and not self._differ:
            if must_differ and np.ptp(self._first, (0, 1)).max() == 0:
                raise ValueError(
                    f"All {self._count:,} images are alike, and blank. Transparency is read as "
                    "white, so put white strokes on a dark ground first."
                )
            notes.append(f"All {self._count:,} images are alike.")
        return notes
