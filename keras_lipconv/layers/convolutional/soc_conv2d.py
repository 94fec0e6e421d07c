"""The skew orthogonal convolution, a baseline of the COCK paper."""

import functools
from typing import Any

from keras import ops

from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.layers.convolutional.options import (
    Initializer,
)
from keras_lipconv.ops.norms import ROUNDED, conv_norm
from keras_lipconv.ops.orthogonal import skew
from keras_lipconv.ops.padding import crop_sides, halves
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


@register
class SOCConv2D(BaseOrthogonalConv):
    """The exponential of a skew-symmetric convolution, from "Skew Orthogonal Convolutions".

    It is orthogonal with zero padding too, up to the series' truncation, which its bound
    includes. The weight `proxy` is a square kernel over the larger of the two channel counts:
    the layer pads channels with zeros to widen, and drops them to narrow.

    Args:
        filters: As in `COCKConv2D`, like the arguments not listed here.
        terms: Convolutions in the series at inference.
        training_terms: Convolutions in the series during training.
        normalize: Whether to scale the kernel so that the series converges.

    Example:
        >>> import keras
        >>> SOCConv2D(16, strides=2)(keras.Input((8, 8, 3))).shape
        (None, 4, 4, 16)
    """

    _saved = ("terms", "training_terms", "normalize")

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "same",
        *,
        terms: int = 12,
        training_terms: int = 5,
        normalize: bool = True,
        **kwargs: Any,
    ):
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        self.terms = arguments.integer("terms", terms, 1, 100)
        self.training_terms = arguments.integer("training_terms", training_terms, 1, 100)
        self.normalize = bool(normalize)

    def _default_initializer(self) -> Initializer:
        return "lecun_normal"

    def _build_proxy(self, channels: int) -> None:
        side = max(channels, self.filters or 0)
        self.proxy = self._add_declared("proxy", (*self.kernel_size, side, side))

    @property
    def skew_kernel(self) -> Tensor:
        """The kernel of the convolution whose exponential the layer applies."""
        self._require_built()
        kernel = skew.skew_part(ops.convert_to_tensor(self.proxy))
        if self.normalize:
            return skew.scaled_to_converge(kernel)
        return kernel

    @property
    def _has_two_valid_forms(self) -> bool:
        # Without strides, "valid" adds no zeros to the input, so the two forms are one.
        return super()._has_two_valid_forms and max(self.strides) > 1

    @property
    def _inner_padding(self) -> str:
        return "same" if self._is_orthogonal_valid else self.padding

    @property
    def _series_padding(self) -> str:
        """The padding of each convolution in the series, which must keep the size."""
        return "circular" if self.padding == "circular" else "same"

    def bound(self, input_shape: Shape) -> float:
        return self.bound_for_norm(self.skew_norm(input_shape))

    def bound_for_norm(self, norm: float) -> float:
        """Return the layer's bound, given its `skew_norm`."""
        error = skew.truncation_error(norm, self.terms)
        return (1 + error) * ROUNDED  # The series' coefficients are float32.

    def skew_norm(self, input_shape: Shape) -> float:
        """Bound the convolution whose exponential the layer applies, at stride 1."""
        kernel = to_float64(self.skew_kernel)
        sizes = self._sizes(input_shape)
        return conv_norm(kernel, sizes, self._series_padding, (1, 1), self.dilation_rate)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        terms = self.training_terms if training else self.terms
        series = functools.partial(self._series, terms=terms)
        return self._finish(functools.partial(self._with_strides, series), inputs)

    def _series(self, images: Tensor, terms: int) -> Tensor:
        missing_channels = self.proxy.shape[-1] - images.shape[-1]
        if missing_channels:
            images = ops.pad(images, [[0, 0], [0, 0], [0, 0], [0, missing_channels]])
        kernel = ops.cast(self.skew_kernel, self.compute_dtype)
        images = skew.exponential_conv(
            images, kernel, terms, self._series_padding, self.dilation_rate
        )
        if self._inner_padding == "valid":
            images = crop_sides(images, tuple(halves(span - 1) for span in self._spans))
        return images[..., : self.filters]

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Step:
        options.update(terms=self.terms, training_terms=self.terms, normalize=False)
        return self._frozen(SOCConv2D, [self.skew_kernel], proxy_initializer="zeros", **options)
