"""The one image decoder. JPEG decoders differ by more than a certified radius."""

import collections
import contextlib
import io
import itertools
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps

from keras_lipconv.data.limits import MAX_FILE_PIXELS
from keras_lipconv.data.source import Encoded
from keras_lipconv.utils.aliases import Pair

_ENDINGS = "avif bmp gif jfif jpe jpeg jpg pbm pgm png ppm tif tiff webp"
SUFFIXES = tuple(f".{name}" for name in _ENDINGS.split())
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


def is_image_name(name: str) -> bool:
    """Whether a file name has an image's extension, in any letter case."""
    return name.lower().endswith(SUFFIXES)


def decode(encoded: Encoded, size: Pair, grey: bool = False) -> np.ndarray:
    """Return an upright 8-bit image of this (height, width), with 3 channels or, if `grey`, 1."""
    with _opened(encoded) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        image = _eight_bit(image).convert("L" if grey else "RGB")
        if image.size != size[::-1]:
            image = ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)
        return np.asarray(image).reshape(*size, -1)


def commonest_size(images: Iterable[Encoded], count: int) -> Pair:
    """Return the commonest upright (height, width) among up to 256 evenly spread images."""
    sizes: collections.Counter[Pair] = collections.Counter()
    for encoded in itertools.islice(images, 0, None, -(-count // 256)):
        with _opened(encoded) as image:
            on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            # Pillow already reports a TIFF's size upright.
            sizes[image.size if on_its_side and image.format != "TIFF" else image.size[::-1]] += 1
    most = max(sizes.values())
    tied = sorted((size for size in sizes if sizes[size] == most), key=lambda s: (s[0] * s[1], s))
    return tied[len(tied) // 2]


@contextlib.contextmanager
def _opened(encoded: Encoded) -> Iterator[Image.Image]:
    is_path = isinstance(encoded, str)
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
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    else:
        return
    raise ValueError(
        f"Cannot read the image {encoded if is_path else 'in the data set'!s}: {reason}."
    )


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers of unknown range")
    if image.mode.startswith("I"):
        # Pillow's own conversion would clip 16-bit values at 255.
        values = np.asarray(image).astype("int64")
        if values.min() < 0 or values.max() > 65535:
            raise ValueError("its pixels have more than 16 bits")
        return Image.fromarray(((values + 128) // 257).astype("uint8"))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
