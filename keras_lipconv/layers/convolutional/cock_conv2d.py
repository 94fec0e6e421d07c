"""The controllable orthogonal convolution, in one, two or three dimensions."""

import functools
import math
import warnings
from typing import Any, ClassVar

from keras import ops

from keras_lipconv.initializers import SharedOrthogonal
from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_conv import of_dims
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.layers.convolutional.options import (
    Initializer,
)
from keras_lipconv.layers.frozen.band_conv2d import BandConv, convolve_bands, plan_of
from keras_lipconv.ops.bands import frequencies
from keras_lipconv.ops.bands.convolution import matrices_of, training_band_conv
from keras_lipconv.ops.bands.groups import all_bands
from keras_lipconv.ops.convolution import conv
from keras_lipconv.ops.orthogonal.kernels import compact_kernel, paper_kernel
from keras_lipconv.ops.orthogonal.newton import check_steps
from keras_lipconv.ops.padding import on_torus
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

MODES = ("orthogonal", "compact", "paper")


class BaseCOCKConv(BaseOrthogonalConv):
    """All of a COCK layer but its number of dimensions."""

    _saved: ClassVar[tuple[str, ...]] = ("k", "t", "mode")
    _for_groups = None
    _needs_odd_sides = False

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "circular",
        *,
        k: int | None = None,
        t: int | None = None,
        mode: str = "orthogonal",
        **kwargs: Any,
    ):
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        k = arguments.optional_integer("k", k, 1, math.prod(self.kernel_size))
        self.k = k or len(frequencies.classes(self.kernel_size))
        self.t = check_steps(t)
        self.mode = arguments.choice("mode", mode, MODES)
        if mode == "orthogonal" and self.padding == "causal":
            rule = "another in orthogonal mode, which sees ahead (mode='compact' can be causal)"
            raise arguments.invalid("padding", rule, padding)
        if mode == "paper":
            _warn_about_paper_mode()

    def _default_initializer(self) -> Initializer:
        return SharedOrthogonal()

    @property
    def _has_two_valid_forms(self) -> bool:
        # The other modes are not orthogonal with any padding.
        return super()._has_two_valid_forms and self.mode == "orthogonal"

    @property
    def kernel(self) -> Tensor:
        """The kernel of compact or paper mode, applied after any space-to-depth."""
        self._require_built()
        if self.mode == "orthogonal":
            raise AttributeError("An orthogonal-mode filter spans the image and has no `kernel`.")
        proxy = ops.convert_to_tensor(self.proxy)
        if self.mode == "compact":
            return compact_kernel(proxy, self.kernel_size, self.t)
        return paper_kernel(proxy, self.kernel_size, self.t)

    @property
    def _inner_filters(self) -> int:
        """The output channels of the stride-1 layer."""
        assert self.filters is not None
        return self.filters

    def _build_proxy(self, channels: int) -> None:
        initializer = self.proxy_initializer
        has_imaginary_parts = self.mode != "paper"
        if type(initializer) is SharedOrthogonal and not initializer.shared and has_imaginary_parts:
            real_parts = len(frequencies.classes(self.kernel_size))
            initializer = SharedOrthogonal(**{**initializer.get_config(), "shared": real_parts})
        shape = (self.k, channels // self.groups, self._inner_filters // self.groups)
        self.proxy = self._add_grouped("proxy", shape, axis=1, initializer=initializer)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        convolve = functools.partial(self._convolve_folded, training=training)
        return self._finish(functools.partial(self._with_strides, convolve), inputs)

    def _convolve_folded(self, images: Tensor, training: bool = False) -> Tensor:
        if self.mode != "orthogonal":
            kernel = ops.cast(self.kernel, self.compute_dtype)
            return conv(images, kernel, (1,) * self.dims, self._inner_padding, self.dilation_rate)
        proxy = ops.convert_to_tensor(self.proxy)
        plan = plan_of(self, tuple(images.shape[1:-1]))
        if training and plan is not None:
            circular = functools.partial(training_band_conv, proxy=proxy, plan=plan, t=self.t)
            return on_torus(circular, images, self._spans, self._inner_padding)
        return convolve_bands(self, images, lambda bands: matrices_of(proxy, bands, self.t))

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Step:
        if self.mode != "orthogonal":
            return self._frozen_kernel(input_shape, **options)
        plan = plan_of(self, self._folded_size(input_shape))
        bands = all_bands(self.kernel_size, self.k) if plan is None else plan.bands
        matrices = matrices_of(ops.convert_to_tensor(self.proxy), bands, self.t)
        return self._frozen(of_dims(BandConv, self.dims), matrices, k=self.k, **options)


@register
class COCKConv2D(BaseCOCKConv):
    """A convolution built from k orthogonalised matrices in the frequency domain.

    From "Bridging the Gap Between Training and Testing for Certified Robustness". The weight
    `proxy` has shape `(k, input channels * stride height * stride width, filters)`. With
    `groups` it has an axis for them after k, and each matrix is for one group.

    Args:
        filters: Number of output channels.
        kernel_size: Integer or pair: the frequency samples along each axis.
        strides: Integer or pair. A stride is space-to-depth, then the stride-1 layer.
        padding: `"circular"` is orthogonal, and `"same"` (zeros) has a norm of at most 1.
            `"valid"` is orthogonal if the patches do not overlap and the strides divide the size,
            and in some other cases; its norm is always at most 1.
        k: Number of distinct matrices, from 1 to the number of samples (9 for 3x3). `None`
            gives each conjugate class one real matrix (5 for 3x3).
        t: Newton steps. Every t is sound; `None` is enough to converge from the default start.
        mode: How the response is filled in between the samples. `"orthogonal"` takes the
            nearest sample, at any image size. `"compact"` is an ordinary kernel of
            norm at most 1. `"paper"` is the paper's Algorithm 1 and is **not** 1-Lipschitz.
        **kwargs: `proxy_initializer` (by default `SharedOrthogonal`), `proxy_regularizer`,
            `proxy_constraint`, and `Conv2D`'s `activation`, `use_bias`, `data_format`,
            `dilation_rate`, `groups`, `bias_*` and `activity_regularizer`. `zero_border=True`
            makes `"valid"` add a border of zeros even where it could be orthogonal.

    Example:
        >>> import keras
        >>> layer = COCKConv2D(32, strides=2, k=5)
        >>> layer(keras.Input((16, 16, 8))).shape, tuple(layer.proxy.shape)
        ((None, 8, 8, 32), (5, 32, 32))
    """


@register
class COCKConv1D(BaseCOCKConv):
    """`COCKConv2D` for sequences. In compact and paper mode, `padding` may be `"causal"`.

    Example:
        >>> import keras
        >>> layer = COCKConv1D(16, 9, strides=4)
        >>> layer(keras.Input((None, 2))).shape, tuple(layer.proxy.shape)
        ((None, None, 16), (5, 8, 16))
    """

    dims = 1


@register
class COCKConv3D(BaseCOCKConv):
    """`COCKConv2D` for volumes. For 3x3x3, k runs to 27 and is 14 by default.

    Example:
        >>> import keras
        >>> COCKConv3D(8, strides=2)(keras.Input((8, 8, 8, 1))).shape
        (None, 4, 4, 4, 8)
    """

    dims = 3


@functools.cache
def _warn_about_paper_mode() -> None:
    warnings.warn(
        "COCKConv2D(mode='paper') is not 1-Lipschitz: between its frequency samples a 3x3 layer "
        "can reach a norm of 2.78. `certify` uses the true bound, which is usually far above 1.",
        stacklevel=3,
    )
