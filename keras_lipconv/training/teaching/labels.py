"""The file of a teacher's labels. It only grows, so a killed run goes on from its end."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from keras_lipconv.data.teaching.views import Views
from keras_lipconv.utils import files, progress

_DTYPE = np.dtype("<f2")


class LabelFile:
    """The logits of every view of every sample, view by view."""

    def __init__(self, path: Path, views: Views):
        self._path = path
        self._views = views
        self._shape = (views.count, len(views.pool), views.pool.classes)
        self._row_bytes = views.pool.classes * _DTYPE.itemsize
        self._rows = views.count * len(views.pool)

    @property
    def missing(self) -> int:
        """The number of labels that are still to be made."""
        size = self._path.stat().st_size if self._path.exists() else 0
        return max(self._rows - size // self._row_bytes, 0)

    def fill(
        self, logits_of: Callable[[np.ndarray], np.ndarray], batch_size: int, show_progress: bool
    ) -> None:
        """Make the missing labels, in the same batches as a run that was never stopped."""
        samples = len(self._views.pool)
        number, start = divmod(self._rows - self.missing, samples)
        done = number * samples + start - start % batch_size
        self._write(done, b"")
        with progress.bar("Labelling", self._rows, show_progress, done) as bar:
            while done < self._rows:
                number, start = divmod(done, samples)
                positions = np.arange(start, min(start + batch_size, samples))
                logits = logits_of(self._views.images(number, positions))
                self._write(done, logits.astype(_DTYPE).tobytes())
                done += len(positions)
                bar.update(len(positions))
        with open(self._path, "rb+") as file:
            os.fsync(file.fileno())

    def _write(self, row: int, content: bytes) -> None:
        try:
            with open(self._path, "ab") as file:
                file.truncate(row * self._row_bytes)
                file.write(content)
        except OSError as error:
            raise files.cannot_write(self._path, error) from error

    def mapped(self) -> np.ndarray:
        """Return the logits, of shape (views, samples, classes), without reading them."""
        return np.memmap(self._path, _DTYPE, "r", shape=self._shape)


def size_of_view(samples: int, classes: int) -> int:
    """Return the bytes that one view of each sample takes."""
    return samples * classes * _DTYPE.itemsize
