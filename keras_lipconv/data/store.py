"""Decoded images in a temporary file, so that memory does not grow with the data."""

import hashlib
import math
import tempfile
import threading
import weakref

import numpy as np

from keras_lipconv.utils.aliases import Shape


class ImageStore:
    """Equal-sized images that are appended once and then read in any order.

    Attributes:
        scale: The stored value of a white pixel.
        channels: How many of the stored channels `read` returns.
        columns: The titles of a row's numbers, if it has any.
    """

    columns: tuple[str, ...] = ()

    def __init__(self, shape: Shape, dtype: str):
        self._shape, self._dtype = tuple(shape), np.dtype(dtype)
        self._bytes = math.prod(shape) * self._dtype.itemsize
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives with the store)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._digest = hashlib.sha256(str(self._shape).encode())
        self.count, self.scale, self.channels = 0, 255.0, shape[-1]

    @property
    def shape(self) -> Shape:
        """The shape of one image as `read` returns it."""
        return (*self._shape[:-1], self.channels)

    def require_shape(self, shape: Shape) -> None:
        """Raise unless the images have this shape, in which `None` is any size."""
        pairs = zip(shape, self.shape, strict=False)
        if len(shape) == len(self.shape) == 1 and shape[0] not in (None, self.channels):
            raise ValueError(f"The rows have {self.channels} numbers where {shape[0]} are needed.")
        if len(shape) != len(self.shape) or any(size not in (None, own) for size, own in pairs):
            raise ValueError(
                f"The images have shape {self.shape} where {shape} is needed. "
                "Image files are resized, but arrays are not."
            )

    def stretches(self, rows: np.ndarray) -> np.ndarray:
        """Return the most by which reading each of these samples enlarged a distance."""
        return np.ones(len(rows))

    def digest(self) -> bytes:
        """Return a hash of the pixels."""
        return self._digest.digest() + str(self.scale).encode()

    def append(self, images: np.ndarray) -> None:
        """Add a batch of images."""
        pending = memoryview(np.ascontiguousarray(images, self._dtype).tobytes())
        self._digest.update(pending)
        try:
            while pending:
                pending = pending[self._file.write(pending) :]
        except OSError as error:
            raise OSError(
                f"Cannot keep the decoded images in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        self.count += len(images)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return these images as float32 in [0, 1]."""
        return self._stored(rows)[..., : self.channels].astype("float32") / np.float32(self.scale)

    def reordered(self, rows: np.ndarray) -> "ImageStore":
        """Return a store of these images, in this order."""
        store = ImageStore(self._shape, self._dtype.name)
        store.scale, store.channels, store.columns = self.scale, self.channels, self.columns
        for start in range(0, len(rows), 256):
            store.append(self._stored(rows[start : start + 256]))
        return store

    def _stored(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self._shape), self._dtype)
        with self._lock:
            for image, row in zip(images, rows.tolist(), strict=True):
                self._file.seek(row * self._bytes)
                self._file.readinto(image.data.cast("B"))
        return images
