"""The block convolution orthogonal parameterisation, a baseline of the COCK paper."""

from typing import Any

from keras import ops

from keras_lipconv.initializers import OrthonormalFactors
from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.layers.convolutional.options import (
    Initializer,
)
from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.orthogonal.kernels import block_kernel
from keras_lipconv.ops.orthogonal.newton import check_steps, orthogonalize
from keras_lipconv.ops.tensors import transposed
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


@register
class BCOPConv2D(BaseOrthogonalConv):
    """An orthogonal matrix composed with two-tap convolutions [P, I - P] of projectors P.

    From "Preventing Gradient Attenuation in Lipschitz Constrained Convolutional Networks". The
    result is an ordinary kernel. The weight `proxy` gives the matrix, and `subspaces` the
    projectors, which act on the larger of the two channel counts.

    Args:
        filters: As in `COCKConv2D`, like the arguments not listed here.
        t: Newton (Björck) steps. Every t is sound.

    Example:
        >>> import keras
        >>> layer = BCOPConv2D(16)
        >>> layer(keras.Input((8, 8, 4))).shape, tuple(layer.kernel.shape)
        ((None, 8, 8, 16), (3, 3, 4, 16))
    """

    _saved = ("t",)

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "circular",
        *,
        t: int | None = None,
        **kwargs: Any,
    ):
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        self.t = check_steps(t)

    def _default_initializer(self) -> Initializer:
        return "orthogonal"

    def _build_proxy(self, channels: int) -> None:
        self.proxy = self._add_declared("proxy", (channels, self.filters))
        self.subspaces = None
        # Each projector makes the kernel one tap longer along one axis.
        projectors = sum(side - 1 for side in self.kernel_size)
        if projectors:
            width = max(self.proxy.shape)
            shape = (projectors, width, max(width // 2, 1))
            self.subspaces = self._add_declared(
                "proxy", shape, name="subspaces", initializer=OrthonormalFactors()
            )

    @property
    def _has_two_valid_forms(self) -> bool:
        # Without strides, a "valid" convolution with this kernel is the orthogonal form already.
        return super()._has_two_valid_forms and max(self.strides) > 1

    @property
    def kernel(self) -> Tensor:
        """The kernel, applied after any space-to-depth."""
        self._require_built()
        matrix = orthogonalize(self.proxy, self.t)
        bases = []
        if self.subspaces is not None:
            bases = ops.unstack(orthogonalize(self.subspaces, self.t))
        if matrix.shape[0] > matrix.shape[1]:
            return transposed(block_kernel(transposed(matrix), bases, self.kernel_size))
        return block_kernel(matrix, bases, self.kernel_size)

    def _convolve_folded(self, images: Tensor) -> Tensor:
        kernel = ops.cast(self.kernel, self.compute_dtype)
        return conv(images, kernel, (1, 1), self._inner_padding, self.dilation_rate)

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Step:
        return self._frozen_kernel(input_shape, **options)
