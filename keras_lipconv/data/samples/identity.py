"""The key by which a sample is known again: 48 bits of a hash of its content."""

import base64
import hashlib
from collections.abc import Iterable

import numpy as np

from keras_lipconv.data.images import decoding
from keras_lipconv.data.images.pictures import Picture, looks_grey
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import Encoded

_BYTES = 6
_BATCH = 128
# A file with a longer side is known by its bytes, which are fewer than its pixels.
_LARGEST_DECODED = 160


def of_store(store: ImageStore) -> np.ndarray:
    """Return each sample's key. Images are compared at 8 bits, whatever their type in the file."""
    read = store.as_bytes if len(store.shape) == 3 else store.stamps
    keys = []
    for start in range(0, store.count, _BATCH):
        samples = read(np.arange(start, min(start + _BATCH, store.count)))
        keys += [of_bytes(sample.tobytes()) for sample in samples]
    return np.array(keys, "int64")


def of_file(file: Encoded, picture: Picture) -> int:
    """Return a key that does not depend on the size, channels or white at which a file is read."""
    if max(picture.size) > _LARGEST_DECODED:
        return of_bytes(decoding.content_of(file))
    if picture.in_bytes is None:  # It was read with the user's white.
        try:
            picture = decoding.read(file)
        except decoding.UnreadableError:  # Its pixels are floats, which need a value of white.
            return of_bytes(decoding.content_of(file))
    pixels = picture.stamp(picture.size, is_grey=False, white=None)
    if looks_grey(pixels):
        return of_bytes(pixels[..., 0].tobytes())
    return of_bytes(pixels.tobytes())


def salted(keys: np.ndarray, salts: Iterable[object]) -> np.ndarray:
    """Return a new key for each pair of a key and its salt."""
    pairs = zip(keys.tolist(), salts, strict=False)
    return np.array([of_bytes(f"{key} {salt}".encode()) for key, salt in pairs], "int64")


def as_fractions(keys: np.ndarray) -> np.ndarray:
    """Return keys as numbers that are spread evenly from 0 to 1."""
    return keys / 256**_BYTES


def as_text(keys: np.ndarray) -> str:
    """Return a set of keys as one string, of eight characters for each."""
    content = b"".join(key.to_bytes(_BYTES) for key in np.unique(keys).tolist())
    return base64.b64encode(content).decode()


def from_text(text: str) -> np.ndarray:
    """Return the keys that `as_text` wrote."""
    content = base64.b64decode(text)
    starts = range(0, len(content), _BYTES)
    return np.array([int.from_bytes(content[start : start + _BYTES]) for start in starts], "int64")


def of_bytes(content: bytes) -> int:
    """Return the key of any content."""
    return int.from_bytes(hashlib.sha256(content).digest()[:_BYTES])
