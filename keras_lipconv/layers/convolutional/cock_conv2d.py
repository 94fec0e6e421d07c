"""The controllable orthogonal convolution."""

import functools
import warnings
from typing import Any

from keras import ops

from keras_lipconv.initializers import SharedOrthogonal
from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv2D
from keras_lipconv.layers.frozen.band_conv2d import BandConv2D
from keras_lipconv.ops import frequencies
from keras_lipconv.ops.band_plan import BandPlan, band_plan
from keras_lipconv.ops.bands import band_conv, band_matrices, training_band_conv
from keras_lipconv.ops.kernels import compact_kernel, paper_kernel
from keras_lipconv.ops.orthogonalize import check_steps
from keras_lipconv.ops.padding import conv2d, on_torus, space_to_depth, torus_size
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor

MODES = ("orthogonal", "compact", "paper")


@register
class COCKConv2D(BaseOrthogonalConv2D):
    """A convolution built from k orthogonalised matrices in the frequency domain.

    From "Bridging the Gap Between Training and Testing for Certified Robustness". The weight
    `proxy` has shape `(k, input channels * stride height * stride width, filters)`.

    Args:
        filters: Number of output channels.
        kernel_size: Odd integer or pair: the frequency samples along each axis.
        strides: Integer or pair. A stride is space-to-depth, then the stride-1 layer.
        padding: `"circular"`, `"same"` (zeros) or `"valid"`. Only the first keeps orthogonality;
            the others keep the norm at most 1.
        k: Number of distinct matrices, from 1 to the number of samples (9 for 3x3). `None`
            gives each conjugate class one real matrix (5 for 3x3).
        t: Newton steps. Every t is sound; `None` is enough to converge from the default start.
        mode: How the response is filled in between the samples. `"orthogonal"` takes the
            nearest sample and needs a known image size. `"compact"` is an ordinary kernel of
            norm at most 1. `"paper"` is the paper's Algorithm 1 and is **not** 1-Lipschitz.
        **kwargs: `proxy_initializer` (by default `SharedOrthogonal`), `proxy_regularizer`,
            `proxy_constraint`, and `Conv2D`'s `activation`, `use_bias`, `data_format`,
            `dilation_rate` (not in orthogonal mode), `bias_*` and `activity_regularizer`.

    Example:
        >>> import keras
        >>> layer = COCKConv2D(32, strides=2, k=5)
        >>> layer(keras.Input((16, 16, 8))).shape, tuple(layer.proxy.shape)
        ((None, 8, 8, 32), (5, 32, 32))
    """

    _saved = "k t mode"

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "circular",
        *,
        k: int | None = None,
        t: int | None = None,
        mode: str = "orthogonal",
        **kwargs: Any,
    ):
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        rows, columns = self.kernel_size
        self.k = arguments.optional_integer("k", k, 1, rows * columns) or (rows * columns + 1) // 2
        self.t = check_steps(t)
        self.mode = arguments.choice("mode", mode, MODES)
        if mode == "orthogonal" and max(self.dilation_rate) > 1:
            rule = "1 in orthogonal mode (mode='compact' can dilate)"
            raise arguments.invalid("dilation_rate", rule, self.dilation_rate)
        if mode == "paper":
            _warn_about_paper_mode()

    def _default_initializer(self) -> Any:
        return SharedOrthogonal()

    @property
    def kernel(self) -> Tensor:
        """The kernel of compact or paper mode, applied after any space-to-depth."""
        self._require_built()
        if self.mode == "orthogonal":
            raise AttributeError("An orthogonal-mode filter spans the image and has no `kernel`.")
        make = compact_kernel if self.mode == "compact" else paper_kernel
        return make(ops.convert_to_tensor(self.proxy), self.kernel_size, self.t)

    def build(self, input_shape: Shape) -> None:
        if self.mode == "orthogonal":
            self._folded_size(input_shape)
        super().build(input_shape)

    def _build_proxy(self, channels: int) -> None:
        initializer = self.proxy_initializer
        has_imaginary_parts = self.mode != "paper"
        if type(initializer) is SharedOrthogonal and not initializer.shared and has_imaginary_parts:
            real = len(frequencies.classes(self.kernel_size))
            initializer = SharedOrthogonal(**{**initializer.get_config(), "shared": real})
        shape = (self.k, channels, self.filters)
        self.proxy = self._add_declared("proxy", shape, initializer=initializer)

    def _plan(self, size: Pair) -> BandPlan:
        return band_plan(torus_size(size, self.kernel_size, self.padding), self.kernel_size, self.k)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self._finish(
            lambda images: self._convolve_folded(space_to_depth(images, self.strides), training),
            inputs,
        )

    def _convolve_folded(self, images: Tensor, training: bool = False) -> Tensor:
        if self.mode != "orthogonal":
            kernel = ops.cast(self.kernel, self.compute_dtype)
            return conv2d(images, kernel, (1, 1), self.padding, self.dilation_rate)
        plan = self._plan(self._known_size(tuple(images.shape[1:3])))
        proxy = ops.convert_to_tensor(self.proxy)

        def circular(x: Tensor) -> Tensor:
            if training:
                return training_band_conv(x, proxy, plan, self.t)
            return band_conv(x, band_matrices(proxy, plan, self.t), plan)

        return on_torus(circular, images, self.kernel_size, self.padding)

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Any:
        if self.mode != "orthogonal":
            return self._frozen_kernel(input_shape, **options)
        plan = self._plan(self._folded_size(input_shape))
        matrices = band_matrices(ops.convert_to_tensor(self.proxy), plan, self.t)
        return self._frozen(BandConv2D, matrices, k=self.k, **options)


@functools.cache
def _warn_about_paper_mode() -> None:
    warnings.warn(
        "COCKConv2D(mode='paper') is not 1-Lipschitz: between its frequency samples a 3x3 layer "
        "can reach a norm of 2.78. `certify` uses the true bound, which is usually far above 1.",
        stacklevel=3,
    )
