"""Where the windows of convolutions and poolings lie, and the operators of poolings.

A table has a row for each output, with the places that its window holds, and -1 for padding.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from keras_lipconv.certification.local.operators.base import Operator
from keras_lipconv.certification.local.operators.gather import Gather
from keras_lipconv.certification.local.operators.products import Sparse
from keras_lipconv.ops.padding import same_padding
from keras_lipconv.utils.aliases import Shape


def axis_table(size: int, taps: int, stride: int, padding: str, dilation: int = 1) -> np.ndarray:
    """Return the table of one axis, for any of the paddings."""
    span = (taps - 1) * dilation + 1
    if padding == "valid":
        starts = np.arange(0, size - span + 1, stride)
    elif padding == "causal":
        starts = np.arange(0, size, stride) - (span - 1)
    else:
        starts = np.arange(0, size, stride) - same_padding(size, span, stride)[0]
    places = starts[:, None] + dilation * np.arange(taps)
    if padding == "circular":
        return places % size
    return inside(places, size)


def inside(places: np.ndarray, size: int) -> np.ndarray:
    """Return the places with -1 for those that lie outside an axis."""
    return np.where((places >= 0) & (places < size), places, -1)


def each_alone(size: int) -> np.ndarray:
    """Return the table of an axis that is left as it is."""
    return np.arange(size)[:, None]


def joint_table(tables: Sequence[np.ndarray], sizes: Shape) -> np.ndarray:
    """Return the table of a flattened tensor, from those of its axes."""
    joint = np.zeros((1, 1), np.intp)
    for table, size in zip(tables, sizes, strict=True):
        earlier = joint[:, None, :, None]
        own = table[None, :, None, :]
        places = np.where((earlier < 0) | (own < 0), -1, earlier * size + own)
        joint = places.reshape(len(joint) * len(table), -1)
    return joint


class Windows(Gather):
    """Lays out each output's window as consecutive values, with zeros for padding.

    Attributes:
        table: The indices, of shape (outputs, values in a window).
    """

    def __init__(self, table: np.ndarray, size: int):
        super().__init__(table, size)
        self.table = table

    @staticmethod
    def of_images(tables: Sequence[np.ndarray], shape: Shape, channel_axis: int) -> "Windows":
        """Return the windows of each channel of a batch, from the tables of its spatial axes."""
        with_channels = list(tables)
        with_channels.insert(channel_axis - 1, each_alone(shape[channel_axis]))
        return Windows(joint_table(with_channels, shape[1:]), math.prod(shape[1:]))

    @staticmethod
    def along(axes: Sequence[int], shape: Shape) -> "Windows":
        """Return the windows that hold all the values along these axes of a batch."""
        tables = [each_alone(size) for size in shape[1:]]
        for axis in axes:
            place = axis % len(shape) - 1
            tables[place] = tables[place].T
        return Windows(joint_table(tables, shape[1:]), math.prod(shape[1:]))

    def filled(self) -> "Windows":
        """Return the windows with one of their own values in place of any padding."""
        own = self.table.max(1, keepdims=True)
        return Windows(np.where(self.table < 0, own, self.table), self.size)

    def sums(self, factor: float | np.ndarray = 1.0) -> Operator:
        """Return the sum of each window times a factor, which may be one for each."""
        outputs, taps = np.nonzero(self.table >= 0)
        weights = np.broadcast_to(factor, len(self.table))[outputs]
        places = (outputs, self.table[outputs, taps])
        return Sparse(sparse.csr_array((weights, places), shape=(len(self.table), self.size)))

    def means(self) -> Operator:
        """Return the mean of each window, without its padding."""
        return self.sums(1 / (self.table >= 0).sum(1))
