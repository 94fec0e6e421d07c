"""The rule for a Fourier transform, a matrix for each band of frequencies, and the way back."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv import layers as own
from keras_lipconv.certification.linear import Linear
from keras_lipconv.certification.local.operators import Operator
from keras_lipconv.certification.local.operators.bands import Bands, Frequencies, on_torus
from keras_lipconv.certification.local.operators.composition import in_data_format
from keras_lipconv.certification.local.operators.products import GroupedMatrix
from keras_lipconv.certification.rounding_sums import FLOAT32_UNIT, in_a_row, matrix_product
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import WeightsRule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.lookup import covers
from keras_lipconv.layers.frozen.band_conv2d import plan_of
from keras_lipconv.ops.norms import spectral_norm
from keras_lipconv.ops.padding import kernel_spans, torus_size
from keras_lipconv.utils.aliases import Shape

# Rounding a stage of side n lifts its norm by at most sqrt(n) units. This covers n to 16,384.
_OPEN_STAGE = 1 + FLOAT32_UNIT * 2**7


@covers(own.BandConv1D, own.BandConv2D, own.BandConv3D)
class BandRule(WeightsRule):
    """The frozen form of orthogonal mode."""

    @functools.cached_property
    def matrices(self) -> np.ndarray:
        """Of shape (bands * groups, inputs / groups, outputs / groups), real or complex."""
        return np.array(self.layer.applied_matrices())

    @functools.cached_property
    def _transform_gain(self) -> float:
        """Bound the product of the norms of the transform and of the transform back."""
        layer = self.layer
        takes_any_size = hasattr(layer, "plan") and layer.plan is None
        if takes_any_size:  # There are then one or two stages for each axis.
            return _OPEN_STAGE ** (4 * layer.dims)
        gain = 1.0
        for stage in self._as_applied(layer.stages()):
            gain *= spectral_norm(stage) ** 2
        return gain

    def _as_applied(self, stages: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [stage.astype(self.layer.compute_dtype).astype("float64") for stage in stages]

    def _norm_of(self, matrices: np.ndarray) -> float:
        return max(map(_matrix_norm, matrices)) * self._transform_gain

    def bound(self) -> float:
        return self._norm_of(self.matrices)

    def linear(self) -> Linear:
        groups = self.layer.groups
        rows, columns = self.matrices.shape[-2:]

        def norm_of(kernel: np.ndarray) -> float:
            apart = kernel.reshape(-1, rows, groups, columns).swapaxes(1, 2)
            return self._norm_of(apart.reshape(-1, rows, columns))

        # `Linear` takes each band's groups side by side.
        by_band = self.matrices.reshape(-1, groups, rows, columns).swapaxes(1, 2)
        kernel = by_band.reshape(-1, rows, groups * columns)
        return Linear(kernel, self.channel_axis(), groups, norm_of)

    def operator(self) -> Operator:
        layer = self.layer
        sizes = self.spatial_sizes()
        channels = self.shape[self.channel_axis()]
        spans = kernel_spans(layer.kernel_size, layer.dilation_rate)
        circular = self._circular(torus_size(sizes, spans, layer.padding))
        padded = on_torus(circular, sizes, spans, layer.padding, channels, layer.filters)
        return in_data_format(padded, layer.data_format, channels, layer.filters)

    def _circular(self, torus: Shape) -> Operator:
        layer = self.layer
        plan = plan_of(layer, self.spatial_sizes())
        assert plan is not None
        stored = self.matrices.reshape(-1, layer.groups, *self.matrices.shape[-2:])
        matrices = [stored[layer.bands.index(band)] for band in plan.bands]
        if not plan.stages:
            return GroupedMatrix(matrices[0].real)
        return Bands(plan, self._as_applied(plan.stages), matrices, math.prod(torus))

    def rounding(self, site: Site) -> Cost:
        bands = self.matrices
        if np.iscomplexobj(bands):
            bands = np.block([[bands.real, bands.imag], [-bands.imag, bands.real]])
        stages = self.layer.stages()
        there = [matrix_product(stage.swapaxes(-1, -2), site.worst_case, 1.0) for stage in stages]
        mixed = matrix_product(bands, site.worst_case, site.bound)
        back = [matrix_product(stage, site.worst_case, 1.0) for stage in reversed(stages)]
        product = in_a_row([*there, mixed, *back])
        if not stages:
            return costs.with_bias(site, product, self.bias)
        # The values are rearranged after the last product, so the bias takes its own addition.
        addition = product.norm + FLOAT32_UNIT * product.units
        return Cost(product.units + addition, site.spread(self.bias))

    def sample_matrices(self) -> list[np.ndarray]:
        return self.layer.applied_matrices()


@covers(own.FrequencyConv2D)
class FrequencyRule(BandRule):
    """The frozen form of Cayley convolutions, in which each frequency is a band."""

    def _circular(self, torus: Shape) -> Operator:
        return Frequencies(self._as_applied(self.layer.stages()), self.matrices, torus)


def _matrix_norm(matrix: np.ndarray) -> float:
    if matrix.imag.any():
        return spectral_norm(matrix)
    return spectral_norm(matrix.real)  # Several times quicker.
