"""Rules for convolutions with a kernel of taps."""

import abc
import functools
import math

import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification.linear import Linear
from keras_lipconv.certification.local.operators import Operator, convolutions
from keras_lipconv.certification.local.operators.composition import in_data_format
from keras_lipconv.certification.rounding_sums import (
    Product,
    convolution,
    in_a_row,
    matrix_product,
)
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import WeightsRule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.lookup import covers, in_all_ranks
from keras_lipconv.layers.convolutional.base_conv import to_channels_last
from keras_lipconv.ops.frequency_grid import grid_phases
from keras_lipconv.ops.norms import conv_norm
from keras_lipconv.ops.tensors import to_float64


class KernelRule(WeightsRule):
    """All that follows from a kernel, which a subclass reads from its layer."""

    @abc.abstractmethod
    def read(self) -> np.ndarray:
        """Return the kernel, of shape (*taps, inputs / groups, outputs)."""

    @functools.cached_property
    def kernel(self) -> np.ndarray:
        return self.read()

    @property
    def groups(self) -> int:
        return 1

    def norm_of(self, kernel: np.ndarray, groups: int) -> float:
        """Bound a convolution with this layer's geometry and any kernel."""
        layer = self.layer
        sizes = self.spatial_sizes()
        return conv_norm(kernel, sizes, layer.padding, layer.strides, layer.dilation_rate, groups)

    def bound(self) -> float:
        return self.norm_of(self.kernel, self.groups)

    def linear(self) -> Linear:
        taps = math.prod(self.kernel.shape[:-2])
        if taps == 1 and math.prod(self.layer.strides) == 1 and self.groups == 1:
            return Linear(self.kernel.reshape(self.kernel.shape[-2:]), self.channel_axis())
        norm_of = functools.partial(self.norm_of, groups=self.groups)
        return Linear(self.kernel, self.channel_axis(), self.groups, norm_of)

    def operator(self) -> Operator:
        channels = self.shape[self.channel_axis()]
        filters = self.kernel.shape[-1]
        return in_data_format(self._channels_last(), self.layer.data_format, channels, filters)

    def _channels_last(self) -> Operator:
        layer = self.layer
        sizes = self.spatial_sizes()
        return convolutions.convolution(
            self.kernel, sizes, layer.padding, layer.strides, layer.dilation_rate, self.groups
        )

    def overlap(self) -> int:
        """Return the most windows that hold one input value."""
        layer = self.layer
        if layer.padding == "circular" or max(layer.dilation_rate) > 1:
            return math.prod(layer.kernel_size)
        axes = zip(layer.kernel_size, layer.strides, strict=True)
        return math.prod(math.ceil(side / stride) for side, stride in axes)

    def product(self, site: Site) -> Product:
        """Bound the rounding of the convolution, in the steps in which the layer computes it."""
        return convolution(self.kernel, site.bound, site.worst_case, self.groups, self.overlap())

    def rounding(self, site: Site) -> Cost:
        return costs.with_bias(site, self.product(site), self.bias)


@covers(*in_all_ranks("Conv{}D"), own.CircularConv1D, own.CircularConv2D, own.CircularConv3D)
class ConvolutionRule(KernelRule):
    """A plain or grouped convolution, with any padding."""

    def read(self) -> np.ndarray:
        return to_float64(self.layer.kernel)

    @property
    def groups(self) -> int:
        return self.layer.groups

    def sample_matrices(self) -> list[np.ndarray]:
        return _responses(self.kernel, self.groups)


@covers(layers.DepthwiseConv1D, layers.DepthwiseConv2D)
class DepthwiseRule(KernelRule):
    """A convolution with a group for each input channel."""

    def read(self) -> np.ndarray:
        return _one_input_per_group(to_float64(self.layer.kernel))

    @property
    def groups(self) -> int:
        return self.layer.kernel.shape[-2]


@covers(layers.SeparableConv1D, layers.SeparableConv2D)
class SeparableRule(KernelRule):
    """A depthwise convolution and then a matrix, which are bounded as one kernel."""

    @functools.cached_property
    def depthwise(self) -> np.ndarray:
        return to_float64(self.layer.depthwise_kernel)

    @functools.cached_property
    def pointwise(self) -> np.ndarray:
        return to_float64(self.layer.pointwise_kernel)

    def read(self) -> np.ndarray:
        by_channel = self.pointwise.reshape(*self.depthwise.shape[-2:], -1)
        return np.einsum("...cm,cmo->...co", self.depthwise, by_channel)

    def product(self, site: Site) -> Product:
        groups = self.depthwise.shape[-2]
        kernel = _one_input_per_group(self.depthwise)
        norm = self.norm_of(kernel, groups)
        first = convolution(kernel, norm, site.worst_case, groups, self.overlap())
        second = matrix_product(self.pointwise, site.worst_case)
        return in_a_row([first, second])


@covers(*in_all_ranks("Conv{}DTranspose"))
class TransposedRule(KernelRule):
    """A crop of the adjoint of the zero-padded convolution whose output has the input's size."""

    def read(self) -> np.ndarray:
        return to_float64(self.layer.kernel).swapaxes(-1, -2)

    def norm_of(self, kernel: np.ndarray, groups: int) -> float:
        layer = self.layer
        axes = zip(self.spatial_sizes(), layer.strides, strict=True)
        sizes = [None if size is None else size * stride for size, stride in axes]
        adjoint = kernel.swapaxes(-1, -2)
        return conv_norm(adjoint, sizes, "same", layer.strides, layer.dilation_rate, groups)

    def _channels_last(self) -> Operator:
        layer = self.layer
        sizes = self.spatial_sizes()
        output_shape = layer.compute_output_shape(self.shape)
        output_sizes = to_channels_last(output_shape, layer.data_format, len(sizes))[1:-1]
        return convolutions.transposed_convolution(
            self.kernel.swapaxes(-1, -2), sizes, output_sizes, layer.strides, layer.dilation_rate
        )

    def overlap(self) -> int:
        return math.prod(self.layer.kernel_size)


@covers(own.LowRankConv2D, own.PSDConv1D, own.PSDConv2D, own.PSDConv3D)
class FactoredRule(KernelRule):
    """Taps L R', applied as a product with all the L and then one with all the R."""

    def read(self) -> np.ndarray:
        return self.layer._exact_taps()

    def product(self, site: Site) -> Product:
        left, right = self.layer._exact_left_and_right()
        first = matrix_product(_side_by_side(left), site.worst_case)
        second = matrix_product(_side_by_side(right).T, site.worst_case)
        return in_a_row([first, second])

    def sample_matrices(self) -> list[np.ndarray]:
        return _responses(self.kernel, self.groups)


def _one_input_per_group(depthwise: np.ndarray) -> np.ndarray:
    """Turn (*taps, channels, multiplier) into (*taps, 1, channels * multiplier)."""
    return depthwise.reshape(*depthwise.shape[:-2], 1, -1)


def _side_by_side(factor: np.ndarray) -> np.ndarray:
    """Turn (*taps, channels, rank) into (channels, taps * rank)."""
    return np.moveaxis(factor, -2, 0).reshape(factor.shape[-2], -1)


def _responses(kernel: np.ndarray, groups: int) -> list[np.ndarray]:
    """Return each group's frequency response on a grid, which is coarser for large kernels."""
    *taps, rows, columns = kernel.shape
    is_small = min(rows, columns) <= 64 and len(taps) < 3
    side = 8 if is_small else 2
    phases = grid_phases(taps, [side if count > 1 else 1 for count in taps])
    response = np.exp(-1j * phases) @ kernel.reshape(phases.shape[1], -1)
    by_group = response.reshape(len(phases), rows, groups, -1).swapaxes(1, 2)
    return list(by_group.reshape(len(phases) * groups, rows, -1))
