"""The key by which a sample is known again: 48 bits of a hash of its content."""

import base64
import hashlib
from collections.abc import Iterable

import numpy as np

from keras_lipconv.data.images import decoding
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import Encoded

_BYTES = 6
_BATCH = 128
# A file with a longer side is known by its bytes, since a second decoding would be slow.
_LARGEST_DECODED = 160


def of_store(store: ImageStore) -> np.ndarray:
    """Return each sample's key. Images are compared at 8 bits, whatever their type in the file."""
    keys = []
    for start in range(0, store.count, _BATCH):
        samples = store.stamps(np.arange(start, min(start + _BATCH, store.count)))
        if len(store.shape) == 3:
            samples = (255 * samples).round().astype("uint8")
        keys += [_key(sample.tobytes()) for sample in samples]
    return np.array(keys, "int64")


def of_files(files: Iterable[Encoded]) -> np.ndarray:
    """Return keys that do not depend on the size or the channels at which the files are read."""
    return np.array([_key(_own_content(file)) for file in files], "int64")


def _own_content(file: Encoded) -> bytes:
    if isinstance(file, str):
        with open(file, "rb") as opened:
            file = opened.read()
    (size,) = decoding.sizes([file], 1)
    if max(size) > _LARGEST_DECODED:
        return file
    try:
        pixels = decoding.decode(file, size)
    except decoding.UnreadableError:  # Its pixels are floats, which need a value of white.
        return file
    is_grey = (pixels == pixels[..., :1]).all()
    return pixels[..., 0].tobytes() if is_grey else pixels.tobytes()


def salted(keys: np.ndarray, salts: Iterable[object]) -> np.ndarray:
    """Return a new key for each pair of a key and its salt."""
    pairs = zip(keys.tolist(), salts, strict=False)
    return np.array([_key(f"{key} {salt}".encode()) for key, salt in pairs], "int64")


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


def _key(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:_BYTES])
