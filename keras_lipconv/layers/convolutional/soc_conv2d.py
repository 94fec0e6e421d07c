"""The skew orthogonal convolution, a baseline of the COCK paper."""

from typing import Any

from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_conv import to_channels_last
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.ops.norms import ROUNDED, conv_norm
from keras_lipconv.ops.orthogonal import skew
from keras_lipconv.ops.padding import kernel_spans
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

    def _default_initializer(self) -> Any:
        return "lecun_normal"

    def _build_proxy(self, channels: int) -> None:
        side = max(channels, self.filters or 0)
        self.proxy = self._add_declared("proxy", (*self.kernel_size, side, side))

    @property
    def skew_kernel(self) -> Tensor:
        """The kernel of the convolution whose exponential the layer applies."""
        self._require_built()
        kernel = skew.skew_part(ops.convert_to_tensor(self.proxy))
        return skew.scaled_to_converge(kernel) if self.normalize else kernel

    def bound(self, input_shape: Shape) -> float:
        error = skew.truncation_error(self.skew_norm(input_shape), self.terms)
        return (1 + error) * ROUNDED  # The series' coefficients are float32.

    def skew_norm(self, input_shape: Shape) -> float:
        """Bound the convolution whose exponential the layer applies, at stride 1."""
        sizes = to_channels_last(input_shape, self.data_format)[1:3]
        padding = "circular" if self.padding == "circular" else "same"
        return conv_norm(to_float64(self.skew_kernel), sizes, padding, (1, 1), self.dilation_rate)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        terms = self.training_terms if training else self.terms
        return self._finish(lambda images: self._series(self._folded(images), terms), inputs)

    def _series(self, images: Tensor, terms: int) -> Tensor:
        if missing := self.proxy.shape[-1] - images.shape[-1]:
            images = ops.pad(images, [[0, 0], [0, 0], [0, 0], [0, missing]])
        kernel = ops.cast(self.skew_kernel, self.compute_dtype)
        padding = "circular" if self.padding == "circular" else "same"
        images = skew.exponential_conv(images, kernel, terms, padding, self.dilation_rate)
        if self.padding == "valid":
            rows, columns = (
                span // 2 for span in kernel_spans(self.kernel_size, self.dilation_rate)
            )
            images = images[:, rows : -rows or None, columns : -columns or None]
        return images[..., : self.filters]

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Any:
        options.update(terms=self.terms, training_terms=self.terms, normalize=False)
        return self._frozen(SOCConv2D, [self.skew_kernel], proxy_initializer="zeros", **options)
