"""Decoded images in a temporary file, so that memory does not grow with the data."""

import hashlib
import math
import os
import tempfile
import threading
import weakref

import numpy as np

from keras_lipconv.data.images.pictures import Form, with_channels
from keras_lipconv.data.images.units import Stretch
from keras_lipconv.utils.aliases import Pair, Shape

_ROWS_AT_ONCE = 256
_BYTES_AT_ONCE = 2**18


class ImageStore:
    """Equal-sized images that are appended once and then read in any order.

    Attributes:
        scale: The stored value of a white pixel.
        channels: How many of the stored channels `read` returns.
        columns: The titles of a row's numbers, if it has any.
        inherited: The stretch of each image, if they were copied from a store of files.
    """

    def __init__(self, shape: Shape, dtype: str):
        self._shape = tuple(shape)
        self._dtype = np.dtype(dtype)
        self._bytes = math.prod(shape) * self._dtype.itemsize
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives with the store)
        weakref.finalize(self, self._file.close)
        self._unwritten = bytearray()
        self._lock = threading.Lock()
        self._digest = hashlib.sha256(str(self._shape).encode())
        self.count = 0
        self.scale = 255.0
        self.channels = shape[-1]
        self.columns: tuple[str, ...] = ()
        self.inherited: list[Stretch] = []

    @property
    def shape(self) -> Shape:
        """The shape of one image as `read` returns it."""
        return (*self._shape[:-1], self.channels)

    def stretches(self, rows: np.ndarray) -> list[Stretch]:
        """Return what reading each of these samples did to distances in its source."""
        if self.inherited:
            return [self.inherited[row] for row in rows]
        return [Stretch()] * len(rows)

    def digest(self) -> bytes:
        """Return a hash of the pixels."""
        return self._digest.digest() + str(self.scale).encode()

    def append(self, images: np.ndarray) -> None:
        """Add a batch of images."""
        images = np.ascontiguousarray(images, self._dtype)
        self._digest.update(images.reshape(-1).data)
        self._append_unhashed(images)

    def _append_unhashed(self, images: np.ndarray) -> None:
        self._unwritten += np.ascontiguousarray(images, self._dtype).reshape(-1).data
        self.count += len(images)
        if len(self._unwritten) >= _BYTES_AT_ONCE:
            self._write()

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return these images as float32 in [0, 1]."""
        return self.stamps(rows)

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        """Return these images in the form by which stored models know them again."""
        stored = self._stored(rows)[..., : self.channels]
        return np.divide(stored, np.float32(self.scale), dtype="float32")

    def as_bytes(self, rows: np.ndarray) -> np.ndarray:
        """Return `stamps` in 8 bits."""
        if self._dtype == np.uint8 and self.scale == 255:
            return self._stored(rows)[..., : self.channels]
        return (255 * self.stamps(rows)).round().astype("uint8")

    def reordered(self, rows: np.ndarray) -> "ImageStore":
        """Return a store of these images, in this order."""
        store = ImageStore(self._shape, self._dtype.name)
        store.scale = self.scale
        store.channels = self.channels
        store.columns = self.columns
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            store.append(self._stored(rows[start : start + _ROWS_AT_ONCE]))
        return store

    def _stored(self, rows: np.ndarray) -> np.ndarray:
        is_one_run = bool((np.diff(rows) == 1).all())
        images = np.empty((len(rows), *self._shape), self._dtype)
        with self._lock:
            self._write()
            if len(rows) > 1 and is_one_run:
                self._read_into(images, int(rows[0]))
            else:
                for image, row in zip(images, rows.tolist(), strict=True):
                    self._read_into(image, row)
        return images

    def _write(self) -> None:
        try:
            while self._unwritten:
                self._file.seek(0, os.SEEK_END)
                del self._unwritten[: self._file.write(self._unwritten)]
        except OSError as error:
            raise OSError(
                f"Cannot keep the decoded images in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error

    def _read_into(self, images: np.ndarray, first_row: int) -> None:
        self._file.seek(first_row * self._bytes)
        pending = images.data.cast("B")
        while pending:  # One call reads at most 2 GiB.
            count = self._file.readinto(pending)
            if not count:
                raise IndexError(f"The store holds only {self.count} images.")
            pending = pending[count:]


class FileStore(ImageStore):
    """Image files at one size: their stamps, and the unrounded pixels of any converted."""

    def __init__(self, size: Pair, white: float | None, is_grey: bool):
        # Grey is kept three times too, so that the fingerprint is the same however it was chosen.
        super().__init__((*size, 3), "float32" if white else "uint8")
        self.scale = float(white or 255)
        self._size = size
        self._unrounded = ImageStore((*size, 1 if is_grey else 3), "float32")
        self._unrounded_rows: dict[int, int] = {}
        self._forms: list[Form] = []
        self._distinct_forms: dict[Form, Form] = {}
        self._stretches: dict[Form, Stretch] = {}

    def add(
        self, stamps: np.ndarray, are_exact: np.ndarray, unrounded: np.ndarray, forms: list[Form]
    ) -> None:
        """Add files: their stamps in three channels, and the pixels of those that are not exact."""
        rows = self.count + np.flatnonzero(~are_exact)
        for place, row in enumerate(rows.tolist(), self._unrounded.count):
            self._unrounded_rows[row] = place
        self._unrounded._append_unhashed(unrounded)
        self.append(stamps)
        self._forms += [self._distinct_forms.setdefault(form, form) for form in forms]

    def stretches(self, rows: np.ndarray) -> list[Stretch]:
        forms = [self._forms[row] for row in rows]
        # Not in `add`: the channels are known only after the last file, and norms take time.
        for form in set(forms).difference(self._stretches):
            self._stretches[form] = form.stretch(self._size, self.channels)
        return [self._stretches[form] for form in forms]

    def read(self, rows: np.ndarray) -> np.ndarray:
        places = np.array([self._unrounded_rows.get(row, -1) for row in rows.tolist()], "int64")
        are_exact = places < 0
        if are_exact.all():
            return self.stamps(rows)
        images = np.empty((len(rows), *self.shape), "float32")
        images[are_exact] = self.stamps(rows[are_exact])
        unrounded = self._unrounded._stored(places[~are_exact])
        images[~are_exact] = with_channels(unrounded, self.channels)
        return images


def require_shape(found: Shape, needed: Shape) -> None:
    """Raise unless samples have the needed shape, in which `None` is any size."""
    if len(needed) == len(found) == 1 and needed[0] not in (None, found[0]):
        raise ValueError(f"The rows have {found[0]} numbers where {needed[0]} are needed.")
    pairs = zip(needed, found, strict=False)
    if len(needed) != len(found) or any(size not in (None, own) for size, own in pairs):
        raise ValueError(
            f"The images have shape {found} where {needed} is needed. "
            "Image files are resized, but arrays are not."
        )
