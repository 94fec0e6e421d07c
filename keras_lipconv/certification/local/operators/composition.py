"""Operators that are made of other operators."""

import numpy as np

from keras_lipconv.certification.local.operators.base import Operator


class Identity(Operator):
    """The same values in the same order."""

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return rows


class Chain(Operator):
    """Operators that are applied one after the other, from the first."""

    def __init__(self, *parts: Operator):
        self.parts = parts

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        for part in self.parts:
            rows = part(rows)
        return rows

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        for part in reversed(self.parts):
            rows = part.transposed(rows)
        return rows


class Transpose(Operator):
    """An operator with its two directions exchanged."""

    def __init__(self, operator: Operator):
        self._operator = operator

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._operator.transposed(rows)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return self._operator(rows)


class EachFrame(Operator):
    """One operator on each of the equal parts of a row."""

    def __init__(self, operator: Operator, frames: int):
        self._operator = operator
        self._frames = frames

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        frames = rows.reshape(len(rows) * self._frames, -1)
        return self._operator(frames).reshape(len(rows), -1)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        frames = rows.reshape(len(rows) * self._frames, -1)
        return self._operator.transposed(frames).reshape(len(rows), -1)


class Exponential(Operator):
    """x + A x + ... + A^terms x / terms!."""

    def __init__(self, operator: Operator, terms: int):
        self._operator = operator
        self._terms = terms

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._series(self._operator, rows)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return self._series(Transpose(self._operator), rows)

    def _series(self, operator: Operator, rows: np.ndarray) -> np.ndarray:
        term = rows
        total = rows.copy()
        for power in range(1, self._terms + 1):
            term = operator(term) / power
            total += term
        return total


class _ChannelsToEnd(Operator):
    """From (channels, pixels) to (pixels, channels)."""

    def __init__(self, channels: int):
        self._channels = channels

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), self._channels, -1).swapaxes(1, 2).reshape(rows.shape)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), -1, self._channels).swapaxes(1, 2).reshape(rows.shape)


def in_data_format(operator: Operator, data_format: str, channels: int, filters: int) -> Operator:
    """Return an operator from `channels` to `filters`, which lie last, for either data format."""
    if data_format == "channels_last":
        return operator
    return Chain(_ChannelsToEnd(channels), operator, Transpose(_ChannelsToEnd(filters)))
