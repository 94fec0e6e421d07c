"""Convolutions with a kernel of taps, on images whose channels lie last."""

import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.certification.local.operators.base import Operator, in_parts
from keras_lipconv.certification.local.operators.composition import Chain, Transpose
from keras_lipconv.certification.local.operators.gather import Gather
from keras_lipconv.certification.local.operators.products import GroupedMatrix
from keras_lipconv.certification.local.operators.windows import (
    axis_table,
    each_alone,
    inside,
    joint_table,
)
from keras_lipconv.utils.aliases import Shape


class Convolution(Operator):
    """Lays out the windows, and multiplies them all by one matrix for each group.

    Args:
        kernel: Of shape (*taps, inputs / groups, outputs).
        tables: For each spatial axis, the places that each output's taps read.
        sizes: The input's spatial sizes.
        groups: As in `Conv2D`.
    """

    def __init__(
        self, kernel: np.ndarray, tables: Sequence[np.ndarray], sizes: Shape, groups: int = 1
    ):
        inputs, outputs = kernel.shape[-2:]
        table = joint_table([*tables, each_alone(groups)], (*sizes, groups))
        matrices = kernel.reshape(-1, groups, outputs // groups).swapaxes(0, 1)
        windows = Gather(table, math.prod(sizes) * groups, width=inputs)
        self._steps = Chain(windows, GroupedMatrix(matrices))
        self._values_per_row = table.size * inputs

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return in_parts(self._steps, rows, self._values_per_row)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        return in_parts(self._steps.transposed, rows, self._values_per_row)


def convolution(
    kernel: np.ndarray, sizes: Shape, padding: str, strides: Shape, dilation: Shape, groups: int = 1
) -> Operator:
    """Return a convolution with Keras's geometry, or with circular padding."""
    axes = zip(sizes, kernel.shape[:-2], strides, dilation, strict=True)
    tables = [axis_table(size, taps, stride, padding, rate) for size, taps, stride, rate in axes]
    return Convolution(kernel, tables, sizes, groups)


def transposed_convolution(
    kernel: np.ndarray, sizes: Shape, output_sizes: Shape, strides: Shape, dilation: Shape
) -> Operator:
    """Return Keras's transposed convolution, for a kernel of shape (*taps, outputs, inputs)."""
    tables = []
    axes = zip(sizes, output_sizes, kernel.shape[:-2], strides, dilation, strict=True)
    for size, output_size, taps, stride, rate in axes:
        reached = stride * np.arange(size)[:, None] + rate * np.arange(taps)
        # What does not fit is cut from both ends, and what is missing is added at the far one.
        cut = max(reached.max() + 1 - output_size, 0)
        tables.append(inside(reached - cut // 2, output_size))
    return Transpose(Convolution(kernel, tables, output_sizes))


def shifted(sizes: Shape, starts: Sequence[int], output_sizes: Shape, width: int = 1) -> Gather:
    """Return the box that has its corner at `starts`. Where it leaves the input, it holds zeros."""
    axes = zip(sizes, starts, output_sizes, strict=True)
    tables = [inside(start + each_alone(count), size) for size, start, count in axes]
    return Gather(joint_table(tables, sizes), math.prod(sizes), width)
