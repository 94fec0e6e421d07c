"""The rule for a shift of channels between two matrices."""

import functools
import math

import numpy as np

from keras_lipconv import layers as own
from keras_lipconv.certification.local.operators import Chain, Gather, Matrix, Operator
from keras_lipconv.certification.local.operators.composition import in_data_format
from keras_lipconv.certification.rounding_sums import in_a_row, matrix_product
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import WeightsRule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.lookup import covers
from keras_lipconv.layers.frozen.fixed_shift_conv import shift_between
from keras_lipconv.ops.norms import spectral_norm
from keras_lipconv.ops.shifts import shift_channels
from keras_lipconv.ops.tensors import to_float64


@covers(own.FixedShiftConv1D, own.FixedShiftConv2D, own.FixedShiftConv3D)
class ShiftRule(WeightsRule):
    """The shift uses no value twice and rounds none, so only the mixes count."""

    @functools.cached_property
    def mixes(self) -> list[np.ndarray]:
        """The one or two matrices, in the order in which they apply."""
        stored = (self.layer.first_mix, self.layer.second_mix)
        return [to_float64(mix) for mix in stored if mix is not None]

    @functools.cached_property
    def norms(self) -> list[float]:
        return [spectral_norm(mix) for mix in self.mixes]

    def bound(self) -> float:
        return math.prod(self.norms)

    def operator(self) -> Operator:
        layer = self.layer
        *first, second = self.mixes
        shift = functools.partial(shift_channels, shift=shift_between(layer, second))
        moving = Gather.of(shift, (1, *self.spatial_sizes(), len(second)))
        chain = Chain(*map(Matrix, first), moving, Matrix(second))
        return in_data_format(chain, layer.data_format, len(self.mixes[0]), layer.filters)

    def rounding(self, site: Site) -> Cost:
        pairs = zip(self.mixes, self.norms, strict=True)
        products = [matrix_product(mix, site.worst_case, norm) for mix, norm in pairs]
        return costs.with_bias(site, in_a_row(products), self.bias)

    def sample_matrices(self) -> list[np.ndarray]:
        return [functools.reduce(np.matmul, self.mixes)]  # The response to a constant image.
