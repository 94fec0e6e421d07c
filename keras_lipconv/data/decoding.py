"""The one image decoder. JPEG decoders differ by more than a certified radius."""

import collections
import contextlib
import dataclasses
import io
import itertools
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from keras_lipconv.data.limits import MAX_FILE_PIXELS, MAX_METADATA_BYTES
from keras_lipconv.data.source import Encoded
from keras_lipconv.utils.aliases import Pair

_ENDINGS = "avif bmp gif jfif jpe jpeg jpg pbm pgm png ppm tif tiff webp"
SUFFIXES = tuple(f".{name}" for name in _ENDINGS.split())
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_TURNS = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
# By EXIF orientation, from 2 to 8.
_UPRIGHT = {str(tag): Image.Transpose[name] for tag, name in enumerate(_TURNS.split(), 2)}
# Photo editors write more than the megabyte of XMP that Pillow allows.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_METADATA_BYTES)


class UnreadableError(ValueError):
    """An image file cannot be decoded."""


def is_image_name(name: str) -> bool:
    """Whether a file name has an image's extension, in any letter case."""
    return name.lower().endswith(SUFFIXES)


def decode(encoded: Encoded, size: Pair, grey: bool = False) -> np.ndarray:
    """Return an upright 8-bit image of this (height, width), with 3 channels or, if `grey`, 1."""
    return Decoder(size, grey)(encoded)


@dataclasses.dataclass
class Decoder:
    """Decodes files to one size.

    Attributes:
        white: Of images of more than 8 bits. With it, pixels are floats up to that value. Without
            it they are bytes, and 16 bits are taken to be all in use.
        deep_peak: The brightest byte that such an image has given.
    """

    size: Pair
    grey: bool = False
    white: float | None = None
    deep_peak: int | None = None

    def __call__(self, encoded: Encoded) -> np.ndarray:
        with _opened(encoded) as image:
            is_deep = _is_deep(image)
            if is_deep and self.white:
                return self._deep(image, encoded, self.white)
            image.load()
            planes = _eight_bit(_upright(image, image)).convert("L" if self.grey else "RGB")
            pixels = np.asarray(self._fitted(planes)).reshape(*self.size, -1)
        if is_deep:
            self.deep_peak = max(self.deep_peak or 0, int(pixels.max()))
        return pixels * np.float32(self.white / 255) if self.white else pixels

    def _fitted(self, image: Image.Image) -> Image.Image:
        if image.size == self.size[::-1]:
            return image
        return ImageOps.fit(image, self.size[::-1], Image.Resampling.BICUBIC)

    def _deep(self, image: Image.Image, encoded: Encoded, white: float) -> np.ndarray:
        if len(image.getbands()) == 1:
            values = np.asarray(image, "float32")[..., None]
        elif image.format == "PNG":  # Pillow keeps only the high byte of colours.
            import tensorflow as tf

            content = Path(encoded).read_bytes() if isinstance(encoded, str) else encoded
            image.load()
            values = tf.io.decode_png(content, 3, tf.uint16).numpy().astype("float32")
        else:
            raise ValueError("of colour images, only PNG keeps more than 8 bits here")
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(
                f"its pixels run from {values.min():g} to {values.max():g}, and --pixel-max is "
                f"{white:g}"
            )
        if self.grey and values.shape[-1] == 3:
            values = values @ np.array([[0.299], [0.587], [0.114]], "float32")
        planes = (Image.fromarray(plane.copy()) for plane in np.moveaxis(values, -1, 0))
        pixels = np.dstack([np.asarray(self._fitted(_upright(plane, image))) for plane in planes])
        return np.broadcast_to(pixels.clip(0, white), (*self.size, 1 if self.grey else 3))


def mask(file: str, size: Pair) -> tuple[np.ndarray, bytes]:
    """Return a mask's own values, fitted as its image is, and its palette if they are indices."""
    with _opened(file) as image:
        image.load()
        values = ImageOps.fit(_upright(image, image), size[::-1], Image.Resampling.NEAREST)
        if values.mode not in ("P", "L", "F") and values.mode[0] != "I":
            values = _on(values, "black").convert("RGB")
        return np.asarray(values), bytes(values.getpalette() or ())


def is_lossy(file: str) -> bool:
    """Whether a file is a JPEG."""
    with _opened(file) as image:
        return image.format == "JPEG"


def any_deep(images: Iterable[Encoded]) -> bool:
    """Whether one of these has more than 8 bits."""
    for encoded in images:
        with contextlib.suppress(UnreadableError), _opened(encoded) as image:
            if _is_deep(image):
                return True
    return False


def sizes(images: Iterable[Encoded], count: int) -> collections.Counter[Pair]:
    """Count the upright (height, width) of up to 256 evenly spread images."""
    found: collections.Counter[Pair] = collections.Counter()
    for encoded in itertools.islice(images, 0, None, -(-count // 256)):
        with contextlib.suppress(UnreadableError), _opened(encoded) as image:
            # Pillow already reports a TIFF's size upright.
            on_its_side = image.format != "TIFF" and _orientation(image) in ("5", "6", "7", "8")
            found[image.size if on_its_side else image.size[::-1]] += 1
    return found or collections.Counter([(1, 1)])  # Decoding will name them.


def commonest_size(images: Iterable[Encoded], count: int) -> Pair:
    """Return the commonest of `sizes`."""
    return commonest(sizes(images, count))


def commonest(found: collections.Counter[Pair]) -> Pair:
    """Return the commonest size, or the middle one of several."""
    most = max(found.values())
    tied = sorted((size for size in found if found[size] == most), key=lambda s: (s[0] * s[1], s))
    return tied[len(tied) // 2]


@contextlib.contextmanager
def _opened(encoded: Encoded) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Odd metadata, and a size that we check ourselves.
            Image.init()
            formats = [name for name in _FORMATS if name in Image.OPEN]
            file = encoded if isinstance(encoded, str) else io.BytesIO(encoded)
            with Image.open(file, formats=formats) as image:
                if image.width * image.height > MAX_FILE_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        reason = f"it is past the limit of {MAX_FILE_PIXELS:,} pixels"
    except Image.UnidentifiedImageError:
        reason = "it is empty, corrupt or of an unknown format"
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or str(error)
    else:
        return
    name = encoded if isinstance(encoded, str) else "in the data set"
    raise UnreadableError(f"Cannot read the image {name}: {reason}.")


def _orientation(image: Image.Image) -> str:
    # Only this tag: `exif_transpose` rewrites them all, and fails on any that is mistyped.
    return str(image.getexif().get(ExifTags.Base.Orientation)).removesuffix(".0")


def _upright(pixels: Image.Image, loaded: Image.Image) -> Image.Image:
    turn = _UPRIGHT.get(_orientation(loaded))
    return pixels if turn is None else pixels.transpose(turn)


def _is_deep(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet has more than 8 bits."""
    return image.mode[0] in "IF" or bool(re.search(";16[BLN]", str(getattr(image, "tile", ""))))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range. Give their white as --pixel-max")
    if image.mode.startswith("I"):
        # Pillow's own conversion would clip 16-bit values at 255.
        values = np.asarray(image).astype("int64")
        if values.min() < 0 or values.max() > 65535:
            raise ValueError("its pixels have more than 16 bits. Give their white as --pixel-max")
        return Image.fromarray(((values + 128) // 257).astype("uint8"))
    return _on(image, "white")


def _on(image: Image.Image, ground: str) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
    return image
