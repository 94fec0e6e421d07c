"""A table's cells in memory, and the numbers that a preparation makes of them on disk."""

import functools
import hashlib

import numpy as np
import pandas as pd

from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.models.preparation import CategoryColumn, Preparation

_VALUES_AT_ONCE = 2**20


class RowStore(ImageStore):
    """Rows that are known again by their cells, so their splits do not depend on what is fitted.

    Attributes:
        cells: As `Preparation.encode` takes them.
        preparation: The columns. Until it `is_fitted`, it gives only their names and kinds, and
            there are no numbers to `read`.
    """

    def __init__(self, cells: pd.DataFrame, preparation: Preparation, is_fitted: bool = False):
        width = len(preparation.titles if is_fitted else preparation.columns)
        super().__init__((width,), "float32")
        self.cells = cells
        self.preparation = preparation
        self.is_fitted = is_fitted
        self.scale = 1.0
        if is_fitted:
            self.columns = preparation.titles
            step = max(_VALUES_AT_ONCE // width, 1)
            for start in range(0, len(cells), step):
                self._append_unhashed(preparation.encode(cells.iloc[start : start + step]))
        self.count = len(cells)

    def prepared(self, preparation: Preparation) -> "RowStore":
        """Return the same rows under a fitted preparation."""
        if self.is_fitted and preparation == self.preparation:
            return self
        return RowStore(self.cells, preparation, is_fitted=True)

    def read(self, rows: np.ndarray) -> np.ndarray:
        assert self.is_fitted, "Rows become numbers once their training split is known."
        return self._stored(rows)

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        return self._stamps[rows]

    def digest(self) -> bytes:
        kinds = " ".join(column.kind for column in self.preparation.columns)
        return hashlib.sha256(kinds.encode() + self._stamps.tobytes()).digest()

    def reordered(self, rows: np.ndarray) -> "RowStore":
        return RowStore(self.cells.iloc[rows], self.preparation)

    @functools.cached_property
    def _stamps(self) -> np.ndarray:
        """32 bits for each cell. Stored models know their rows by these, so they never change."""
        stamps = np.empty((self.count, len(self.preparation.columns)), "<u4")
        for index, column in enumerate(self.preparation.columns):
            own = self.cells[column.name]
            if isinstance(column, CategoryColumn):
                codes, categories = pd.factorize(own)
                stamps[:, index] = np.array([_hash(text) for text in categories], "<u4")[codes]
            else:
                # Programs differ in a number's last digits, in the sign of 0 and in their NaN.
                numbers = own.fillna(np.inf).to_numpy("<f4") + np.float32(0)
                stamps[:, index] = numbers.view("<u4")
        return stamps


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])
