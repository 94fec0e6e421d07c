"""Where targets are kept: on disk, like the samples."""

import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.utils.aliases import Shape

_ROWS_AT_ONCE = 64


class TargetStore(ImageStore):
    """A target of one shape for each sample. It is read back as it was stored."""

    @classmethod
    def of(cls, chunks: Iterable[np.ndarray]) -> "TargetStore":
        """Store batches of targets, in the dtype of the first."""
        store = None
        for chunk in chunks:
            store = store or cls(chunk.shape[1:], chunk.dtype.name)
            if chunk.shape[1:] != store.shape:
                raise ValueError(f"The targets differ in shape: {store.shape}, {chunk.shape[1:]}.")
            store.append(chunk)
        assert store is not None, "There is at least one batch."
        return store

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self._stored(rows)

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield all targets in order, a few at a time."""
        for start in range(0, self.count, _ROWS_AT_ONCE):
            yield self.read(np.arange(start, min(start + _ROWS_AT_ONCE, self.count)))

    def reordered(self, rows: np.ndarray) -> "TargetStore":
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        return TargetStore.of(map(self.read, parts))


class PackedArrays:
    """Arrays of any shapes, compressed in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives with the arrays)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._ends = [0]
        self._forms: list[tuple[Shape, np.dtype]] = []

    def __len__(self) -> int:
        return len(self._forms)

    def append(self, array: np.ndarray) -> None:
        """Add one array."""
        packed = zlib.compress(array.tobytes(), level=1)
        with self._lock:
            self._file.seek(self._ends[-1])
            self._file.write(packed)
        self._ends.append(self._ends[-1] + len(packed))
        self._forms.append((array.shape, array.dtype))

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        shape, dtype = self._forms[index]
        with self._lock:
            self._file.seek(self._ends[index])
            packed = self._file.read(self._ends[index + 1] - self._ends[index])
        return np.frombuffer(zlib.decompress(packed), dtype).reshape(shape)
