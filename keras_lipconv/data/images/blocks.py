"""Image files in short runs, each of which is decoded, cached and stored as one.

A block is known by the bytes of its files, and is decoded from those very bytes. So no name, size
or date can make the cache give other pixels than the files hold.
"""

import functools
import hashlib
import importlib.metadata
import importlib.resources
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile, features

import keras_lipconv
from keras_lipconv.data.images import decoding
from keras_lipconv.data.images.pictures import Form, Picture, with_channels
from keras_lipconv.data.samples import identity
from keras_lipconv.data.source import Encoded
from keras_lipconv.utils.aliases import Pair

# One file in so many ends its block, by its content. So a new file changes no other block.
_USUAL_FILES = 128
# A block also ends at this many bytes of files and pixels.
_MOST_BYTES = 2**23
# A longer file may be mostly pages that are never decoded, so it is left to the decoder.
_LONGEST_FILE = 2**26
_CODECS = ("jpg", "libjpeg_turbo", "zlib", "libtiff", "webp", "avif")


class Fitting(NamedTuple):
    """All the options that decide what a file is decoded to.

    Attributes:
        size: The (height, width) to give it.
        is_grey: Whether to give it one channel.
        files_white: The white of a file of more than 8 bits, if one is given.
        white: The same, if the data set has such a file.
        keeps_whole: Whether to stretch it to that size, and not to crop it.
        with_own_keys: Whether its `identity.of_file` is wanted.
    """

    size: Pair
    is_grey: bool
    files_white: float | None
    white: float | None
    keeps_whole: bool
    with_own_keys: bool

    @property
    def channels(self) -> int:
        """Those of a model's input."""
        return 1 if self.is_grey else 3


class File(NamedTuple):
    """An image file.

    Attributes:
        given: Its path, or its content if it has none.
        encoded: Its content, or its path if it was not read.
        digest: The SHA-256 of its content, if it was read.
    """

    given: Encoded
    encoded: Encoded
    digest: bytes | None


class Block(NamedTuple):
    """Decoded files.

    Attributes:
        stamps: Each one's `Picture.stamp`, in three channels.
        are_exact: For each, whether its stamp is also the model's input.
        unrounded: The model's input for each of the others.
        form_rows: Each one's `Form`, as a row of numbers.
        deep_peaks: The brightest value of each that has more than 8 bits, as a share of white.
        own_keys: Each one's `identity.of_file`, if those are wanted.
    """

    stamps: np.ndarray
    are_exact: np.ndarray
    unrounded: np.ndarray
    form_rows: np.ndarray
    deep_peaks: np.ndarray
    own_keys: np.ndarray

    @classmethod
    def of(cls, pictures: Iterable[tuple[Encoded, Picture]], fitting: Fitting) -> "Block":
        """Fit pictures, which come with their files, one at a time."""
        stamps = []
        are_exact = []
        unrounded = []
        form_rows = []
        deep_peaks = []
        own_keys = []
        for file, picture in pictures:
            stamp = picture.stamp(fitting.size, fitting.is_grey, fitting.white)
            stamps.append(with_channels(stamp, 3))
            is_exact = stamp.dtype == np.uint8 and picture.is_ready(fitting.size, fitting.channels)
            are_exact.append(is_exact)
            if not is_exact:
                unrounded.append(picture.fitted(fitting.size, fitting.channels).astype("float32"))
            size, *rest = picture.form
            form_rows.append([*size, *rest])
            if picture.is_deep:
                deep_peaks.append(float(picture.values.max()) / picture.white)
            if fitting.with_own_keys:
                own_keys.append(identity.of_file(file, picture))
        return cls(
            np.array(stamps),
            np.array(are_exact, "bool"),
            np.array(unrounded, "float32"),
            np.array(form_rows, "float64"),
            np.array(deep_peaks, "float64"),
            np.array(own_keys, "int64"),
        )

    def forms(self) -> list[Form]:
        """Return each file's form."""
        return [_form_of(*row) for row in self.form_rows.tolist()]


@functools.lru_cache(maxsize=1024)
def _form_of(
    height: float, width: float, channels: float, is_blended: float, error: float, whole: float
) -> Form:
    return Form((int(height), int(width)), int(channels), bool(is_blended), error, bool(whole))


def in_runs(files: Iterable[Encoded], fitting: Fitting) -> Iterator[list[File]]:
    """Read files, and yield those of one block at a time."""
    pixel_bytes = fitting.size[0] * fitting.size[1] * (3 + 4 * fitting.channels)
    run = []
    held = 0
    for file in map(_read, files):
        run.append(file)
        held += len(file.encoded) + pixel_bytes
        if file.digest is None or file.digest[0] % _USUAL_FILES == 0 or held >= _MOST_BYTES:
            yield run
            run = []
            held = 0
    if run:
        yield run


def _read(given: Encoded) -> File:
    try:
        content = decoding.content_within(given, _LONGEST_FILE)
    except (OSError, ValueError):  # The decoder will name the file and the cause.
        content = None
    if content is None:
        return File(given, given, None)
    return File(given, content, hashlib.sha256(content).digest())


def key_of(run: Sequence[File], fitting: Fitting) -> bytes | None:
    """Return a hash of all that the block of these files depends on, if they were all read."""
    key = hashlib.sha256(_decoder())
    # A program can change these, and so what Pillow accepts.
    key.update(repr((fitting, ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS)).encode())
    for file in run:
        if file.digest is None:
            return None
        key.update(file.digest)
    return key.digest()


@functools.cache
def _decoder() -> bytes:
    """Return a hash of the software between a file and its block."""
    versions: list[str | None] = [keras_lipconv.__version__, Image.__version__, np.__version__]
    versions.append(importlib.metadata.version("scipy"))
    supported = features.get_supported()
    versions += [features.version(codec) for codec in _CODECS if codec in supported]
    # A plugin may have taken a format over.
    versions += [Image.OPEN[name][0].__module__ for name in decoding.available_formats()]
    digest = hashlib.sha256(repr(versions).encode())
    # An install from a repository can change while its version stays the same.
    data = importlib.resources.files("keras_lipconv.data")
    sources = [data / "limits.py", data / "samples" / "identity.py"]
    sources += sorted((data / "images").iterdir(), key=lambda source: source.name)
    for source in sources:
        if source.is_file():
            digest.update(source.read_bytes())
    return digest.digest()
