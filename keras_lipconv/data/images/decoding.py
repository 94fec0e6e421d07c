"""The one image decoder. JPEG decoders differ by more than a certified radius."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import math
import os
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from keras_lipconv.data.images import png
from keras_lipconv.data.images.pictures import Picture
from keras_lipconv.data.limits import MAX_FILE_PIXELS, MAX_FILE_SIDE
from keras_lipconv.data.source import Encoded
from keras_lipconv.utils.aliases import Pair

SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# By EXIF orientation.
_UPRIGHT = {
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}
_ON_ITS_SIDE = ("5", "6", "7", "8")
_PACKS_16_BITS = re.compile(";16[BLN]")
_WHITE_OF_16_BITS = 65535
_SIZES_COUNTED = 256


class UnreadableError(ValueError):
    """An image file cannot be decoded."""


def is_image_name(name: str) -> bool:
    """Whether a file name has an image's extension, in any letter case."""
    return name.lower().endswith(SUFFIXES)


def content_of(encoded: Encoded) -> bytes:
    """Return a file's bytes."""
    if isinstance(encoded, bytes):
        return encoded
    with open(encoded, "rb", buffering=0) as file:
        return file.read()


def content_within(encoded: Encoded, most: int) -> bytes | None:
    """Return a file's bytes, unless more than so many would have to be read."""
    if isinstance(encoded, bytes):
        return encoded
    with open(encoded, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size > most:
            return None
        content = file.read(size + 1)  # For a thumbnail, to read to the end takes far longer.
        if len(content) != size:
            content += file.read()
    return content


def read(encoded: Encoded, white: float | None = None, origin: Encoded | None = None) -> Picture:
    """Decode a file.

    Args:
        encoded: Its path or its content.
        white: For files of more than 8 bits, where it is 65,535 by default.
        origin: Where its content was read from, for an error to name.
    """
    if isinstance(encoded, bytes):
        thumbnail = png.bare_thumbnail(encoded)
        if thumbnail is not None:
            return _of_bytes(thumbnail)
    with _opened(encoded, origin) as image:
        is_deep = _is_deep(image)
        image.load()
        upright = _upright(image, image)
        if not is_deep:
            return _of_bytes(upright)
        if len(image.getbands()) == 1:
            return _of_deep_values(np.asarray(upright)[..., None], upright, white)
        if image.format == "PNG":
            return _of_deep_values(_png_colours(encoded, image), upright, white)
        if white is not None:
            raise ValueError("of colour images, only PNG keeps more than 8 bits here")
        # Pillow has kept the high byte of each colour.
        return dataclasses.replace(_of_bytes(upright), is_deep=True, error=1 / 257)


def _of_bytes(image: Image.Image) -> Picture:
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode == "CMYK":
        left = 255 - np.asarray(image, "uint16")
        return Picture(left[..., :3] * left[..., 3:], 255**2, image, is_blended=True)
    if image.has_transparency_data:
        values = np.asarray(image.convert("RGBA"), "uint16")
        colours = values[..., :1] if is_grey else values[..., :3]
        opacity = values[..., 3:]
        blended = colours * opacity + 255 * (255 - opacity)
        return Picture(blended, 255**2, _on(image, "white"), is_blended=True)
    plain = image
    if image.mode not in ("L", "RGB"):
        plain = image.convert("L" if is_grey else "RGB")
    return Picture(np.asarray(plain).reshape(image.height, image.width, -1), 255, image)


def _of_deep_values(values: np.ndarray, image: Image.Image, white: float | None) -> Picture:
    in_bytes = None
    if white is None:
        in_bytes = _eight_bit(image)
        white = _WHITE_OF_16_BITS
    colours = values[..., :3]
    if not 0 <= colours.min() <= colours.max() <= white:
        raise ValueError(
            f"its pixels run from {colours.min():g} to {colours.max():g}, and `pixel_max` is "
            f"{white:g}"
        )
    is_blended = values.shape[-1] == 4
    if is_blended:
        opacity = values[..., 3:].astype("float64") / _WHITE_OF_16_BITS
        colours = colours * opacity + white * (1 - opacity)
    return Picture(colours, white, in_bytes, is_deep=True, is_blended=is_blended)


def _png_colours(encoded: Encoded, loaded: Image.Image) -> np.ndarray:
    """Return all 16 bits of a colour PNG, upright. Pillow keeps only the high bytes."""
    import tensorflow as tf

    content = content_of(encoded)
    try:
        values = tf.io.decode_png(content, len(loaded.getbands()), tf.uint16).numpy()
    except tf.errors.InvalidArgumentError as error:
        raise ValueError("its 16 bits are corrupt, or too many to decode") from error
    planes = [Image.fromarray(plane.copy()) for plane in np.moveaxis(values, -1, 0)]
    return np.dstack([np.asarray(_upright(plane, loaded)) for plane in planes])


def mask(file: str, size: Pair | None) -> tuple[np.ndarray, bytes]:
    """Return a mask's own values, fitted as its image is, and its palette if they are indices."""
    with _opened(file) as image:
        image.load()
        values = _upright(image, image)
        if size:
            values = ImageOps.fit(values, size[::-1], Image.Resampling.NEAREST)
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
    for encoded in itertools.islice(images, 0, None, math.ceil(count / _SIZES_COUNTED)):
        with contextlib.suppress(UnreadableError), _opened(encoded) as image:
            # Pillow already reports a TIFF's size upright.
            if image.format != "TIFF" and _orientation(image) in _ON_ITS_SIDE:
                found[image.width, image.height] += 1
            else:
                found[image.height, image.width] += 1
    return found or collections.Counter([(1, 1)])  # Decoding will name them.


def commonest(found: collections.Counter[Pair]) -> Pair:
    """Return the commonest size, or the middle one of several."""
    most = max(found.values())
    tied = [size for size in found if found[size] == most]
    tied.sort(key=lambda size: (math.prod(size), size))
    return tied[len(tied) // 2]


@contextlib.contextmanager
def _opened(encoded: Encoded, origin: Encoded | None = None) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(), _stream(encoded) as stream:
            warnings.simplefilter("ignore")  # Odd metadata, and a size that we check ourselves.
            with Image.open(stream, formats=available_formats()) as image:
                if image.width * image.height > MAX_FILE_PIXELS:
                    raise Image.DecompressionBombError
                if max(image.size) > MAX_FILE_SIDE:
                    raise ValueError(f"a side is past the limit of {MAX_FILE_SIDE:,} pixels")
                yield image
    except Image.DecompressionBombError:
        reason = f"it is past the limit of {MAX_FILE_PIXELS:,} pixels"
    except MemoryError:
        reason = "it does not fit in memory"
    except Image.UnidentifiedImageError:
        reason = "it is empty, corrupt or of an unknown format"
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or str(error)
    else:
        return
    origin = origin or encoded
    name = origin if isinstance(origin, str) else "in the data set"
    raise UnreadableError(f"Cannot read the image {name}: {reason}.")


@functools.cache
def available_formats() -> tuple[str, ...]:
    """Return Pillow's names for the formats that are read."""
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


@contextlib.contextmanager
def _stream(encoded: Encoded) -> Iterator[BinaryIO]:
    """Given a path, Pillow would map a plain TIFF into memory, and scramble one that is turned."""
    with io.BytesIO(encoded) if isinstance(encoded, bytes) else open(encoded, "rb") as stream:
        is_png = stream.read(len(png.SIGNATURE)) == png.SIGNATURE
        stream.seek(0)
        if is_png:
            yield io.BytesIO(png.without_long_texts(stream.read()))
        else:
            yield stream


def _orientation(image: Image.Image) -> str:
    # Only this tag: `exif_transpose` rewrites them all, and fails on any that is mistyped.
    return str(image.getexif().get(ExifTags.Base.Orientation)).removesuffix(".0")


def _upright(pixels: Image.Image, loaded: Image.Image) -> Image.Image:
    if loaded.format == "PNG" and not loaded.info:  # Asking for its EXIF would only take time.
        return pixels
    turn = _UPRIGHT.get(_orientation(loaded))
    if turn is None:
        return pixels
    return pixels.transpose(turn)


def _is_deep(image: Image.Image) -> bool:
    """Whether an image that is not loaded yet has more than 8 bits."""
    if image.mode.startswith(("I", "F")):
        return True
    # A tile's last field says how the file packs its pixels.
    return any(_PACKS_16_BITS.search(str(tile[-1])) for tile in getattr(image, "tile", None) or ())


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError(
            "its pixels are floats of unknown range. Give their white with `pixel_max`"
        )
    if image.mode.startswith("I"):
        # Pillow's own conversion would clip 16-bit values at 255.
        values = np.asarray(image).astype("int64")
        if values.min() < 0 or values.max() > _WHITE_OF_16_BITS:
            raise ValueError("its pixels have more than 16 bits. Give their white with `pixel_max`")
        return Image.fromarray(((values + 128) // 257).astype("uint8"))
    return _on(image, "white")


def _on(image: Image.Image, ground: str) -> Image.Image:
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
    return image
