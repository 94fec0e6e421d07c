"""The fixed form of an orthogonal-mode COCK layer."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_conv import BaseConv, from_channels_last
from keras_lipconv.ops.bands.convolution import band_conv
from keras_lipconv.ops.bands.groups import Band, all_bands
from keras_lipconv.ops.bands.open_size import open_band_conv
from keras_lipconv.ops.bands.plan import BandPlan, band_plan
from keras_lipconv.ops.padding import on_torus, torus_size
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


def plan_of(layer: BaseConv, size: Shape) -> BandPlan | None:
    """Return a COCK or band layer's plan for an input of this size, if that is known."""
    if None in size:
        return None
    torus = torus_size(tuple(size), layer._spans, layer._inner_padding)
    return band_plan(torus, layer.kernel_size, layer.k, layer.dilation_rate)


def convolve_bands(
    layer: BaseConv, x: Tensor, matrices: Callable[[Sequence[Band]], list[Tensor]]
) -> Tensor:
    """Apply a COCK or band layer at any size. `matrices` gives those of the bands in use."""
    plan = plan_of(layer, tuple(x.shape[1:-1]))

    def circular(x: Tensor) -> Tensor:
        if plan:
            return band_conv(x, matrices(plan.bands), plan)
        every = matrices(all_bands(layer.kernel_size, layer.k))
        return open_band_conv(x, every, layer.kernel_size, layer.k, layer.dilation_rate)

    return on_torus(circular, x, layer._spans, layer._inner_padding)


def _matrix_count(band: Band) -> int:
    """A complex band stores its real part, and then its imaginary part."""
    if band.imag is None:
        return 1
    return 2


class BandConv(BaseConv):
    """A stored matrix for each frequency band, in any number of dimensions.

    Attributes:
        plan: That of its one size, or `None` if it was built for any size.
        bands: Those that `matrices` stand for.
    """

    filters: int
    _saved = ("k",)
    _must_be_one = ("strides",)

    def __init__(self, filters: int, *args: Any, k: int, **kwargs: Any):
        super().__init__(filters, *args, **kwargs)
        self.k = arguments.integer("k", k, 1, math.prod(self.kernel_size))
        if self.padding == "causal":
            raise arguments.invalid("padding", "another, as a band filter has no end", "causal")

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        size = self._sizes(input_shape)
        self.plan = plan_of(self, size)
        super().build(input_shape)
        if self.plan:
            self.transform_size = torus_size(size, self._spans, self.padding)
            shape = (None, *size, self.matrices[0].shape[-2] * self.groups)
            self.input_spec = keras.InputSpec(shape=from_channels_last(shape, self.data_format))

    @property
    def bands(self) -> tuple[Band, ...]:
        if self.plan:
            return self.plan.bands
        return all_bands(self.kernel_size, self.k)

    def _build_weights(self, channels: int) -> None:
        shape: Shape = (channels // self.groups, self.filters // self.groups)
        if self.groups > 1:
            shape = (self.groups, *shape)
        count = sum(map(_matrix_count, self.bands))
        self.matrices = [
            self.add_weight(shape=shape, initializer="zeros", name=f"matrix_{index}")
            for index in range(count)
        ]

    def _by_band(self) -> dict[Band, list[keras.Variable]]:
        """Return the one or two stored matrices of each band."""
        stored = iter(self.matrices)
        return {band: list(itertools.islice(stored, _matrix_count(band))) for band in self.bands}

    def _of_bands(self, bands: Sequence[Band]) -> list[Tensor]:
        by_band = self._by_band()
        matrices: list[Tensor] = []
        for band in bands:
            matrices.extend(map(ops.convert_to_tensor, by_band[band]))
        return matrices

    def applied_matrices(self) -> list[np.ndarray]:
        """Return each band's real or complex matrix, group by group, in double precision."""
        matrices: list[np.ndarray] = []
        for band, parts in self._by_band().items():
            matrix = to_float64(parts[0])
            if band.imag is not None:
                matrix = matrix + 1j * to_float64(parts[1])
            matrices.extend(matrix.reshape(self.groups, *matrix.shape[-2:]))
        return matrices

    def stages(self) -> tuple[np.ndarray, ...]:
        """Return the matrices of the transform, if it has one size."""
        if self.plan:
            return self.plan.stages
        return ()

    def _convolve(self, images: Tensor) -> Tensor:
        return convolve_bands(self, images, self._of_bands)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step] | None:
        """A layer of any size becomes one of this size. In other cases it is fixed already."""
        if self.plan:
            return None
        plan = plan_of(self, self._sizes(input_shape))
        if plan is None:
            return None
        options = {**options, **self._geometry(), "k": self.k}
        return [self._frozen(type(self), self._of_bands(plan.bands), **options)]


@register
class BandConv2D(BandConv):
    """Multiplies each frequency band of an image by a stored matrix.

    `to_inference_model` makes this layer from a `COCKConv2D`, whose arguments it shares. It
    holds no orthogonalisation, and its bound is computed from `matrices` as they are. Built for
    one size, it holds only that size's bands.

    Example:
        >>> layer = BandConv2D(8, k=5)
        >>> layer(keras.Input((6, 6, 4))).shape, len(layer.matrices)
        ((None, 6, 6, 8), 5)
    """


@register
class BandConv1D(BandConv):
    """`BandConv2D` for sequences.

    Example:
        >>> BandConv1D(8, k=2)(keras.Input((6, 4))).shape
        (None, 6, 8)
    """

    dims = 1


@register
class BandConv3D(BandConv):
    """`BandConv2D` for volumes.

    Example:
        >>> BandConv3D(8, k=2)(keras.Input((6, 6, 6, 4))).shape
        (None, 6, 6, 6, 8)
    """

    dims = 3
