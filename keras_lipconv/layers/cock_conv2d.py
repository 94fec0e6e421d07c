"""The controllable orthogonal convolution."""

import functools
import warnings
from typing import Any

from keras import ops

from keras_lipconv import arguments
from keras_lipconv.aliases import Config, Pair, Shape, Tensor
from keras_lipconv.initializers import SharedOrthogonal
from keras_lipconv.layers.band_conv2d import BandConv2D
from keras_lipconv.layers.base import register
from keras_lipconv.layers.base_conv import BaseConv2D, to_channels_last
from keras_lipconv.layers.circular_conv2d import plain_conv_class
from keras_lipconv.layers.space_to_depth import SpaceToDepth
from keras_lipconv.ops import frequencies
from keras_lipconv.ops.band_plan import BandPlan
from keras_lipconv.ops.bands import band_conv, band_matrices, padded_plan
from keras_lipconv.ops.kernels import compact_kernel, paper_kernel
from keras_lipconv.ops.orthogonalize import check_steps
from keras_lipconv.ops.padding import conv2d, space_to_depth

MODES = ("orthogonal", "compact", "paper")


@register
class COCKConv2D(BaseConv2D):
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
        proxy_initializer: Defaults to `SharedOrthogonal`.
        proxy_regularizer: Regularizer of the stored proxy.
        proxy_constraint: Constraint of the stored proxy.
        **kwargs: `Conv2D`'s `data_format`, `dilation_rate` (not in orthogonal mode), `bias_*`
            and `activity_regularizer`.

    Example:
        >>> import keras
        >>> layer = COCKConv2D(32, strides=2, k=5)
        >>> layer(keras.Input((16, 16, 8))).shape, tuple(layer.proxy.shape)
        ((None, 8, 8, 32), (5, 32, 32))
    """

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
        activation: Any = None,
        use_bias: bool = True,
        proxy_initializer: Any = None,
        proxy_regularizer: Any = None,
        proxy_constraint: Any = None,
        **kwargs: Any,
    ):
        super().__init__(
            arguments.integer("filters", filters),
            kernel_size,
            strides,
            padding,
            activation=activation,
            use_bias=use_bias,
            **kwargs,
        )
        rows, columns = self.kernel_size
        if rows % 2 == 0 or columns % 2 == 0:
            raise arguments.invalid("kernel_size", "odd", kernel_size)
        self.k = arguments.optional_integer("k", k, 1, rows * columns) or (rows * columns + 1) // 2
        self.t = check_steps(t)
        self.mode = arguments.choice("mode", mode, MODES)
        if self.padding == "valid" and max(self.strides) > 1:
            raise arguments.invalid("strides", "1 with padding='valid'", strides)
        if mode == "orthogonal" and max(self.dilation_rate) > 1:
            rule = "1 in orthogonal mode (mode='compact' can dilate)"
            raise arguments.invalid("dilation_rate", rule, self.dilation_rate)
        if mode == "paper":
            _warn_about_paper_mode()
        initializer = SharedOrthogonal() if proxy_initializer is None else proxy_initializer
        self._declare("proxy", initializer, proxy_regularizer, proxy_constraint)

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
            self._plan(to_channels_last(input_shape, self.data_format))
        super().build(input_shape)

    def _build_weights(self, channels: int) -> None:
        initializer = self.proxy_initializer
        has_imaginary_parts = self.mode != "paper"
        if type(initializer) is SharedOrthogonal and not initializer.shared and has_imaginary_parts:
            real = len(frequencies.classes(self.kernel_size))
            initializer = SharedOrthogonal(initializer.noise, real, initializer.seed)
        shape = (self.k, channels * self.strides[0] * self.strides[1], self.filters)
        self.proxy = self._add_declared("proxy", shape, initializer=initializer)

    def _plan(self, shape: Shape) -> BandPlan:
        if not all(isinstance(size, int) for size in shape[1:3]):
            raise ValueError(
                f"Layer {self.name!r} needs a known image size in orthogonal mode. Give the input "
                f"a height and width, or use mode='compact'. Received: size={tuple(shape[1:3])}"
            )
        size = (-(-shape[1] // self.strides[0]), -(-shape[2] // self.strides[1]))
        return padded_plan(size, self.kernel_size, self.k, self.padding)

    def _convolve(self, images: Tensor) -> Tensor:
        folded = space_to_depth(images, self.strides)
        if self.mode != "orthogonal":
            kernel = ops.cast(self.kernel, self.compute_dtype)
            return conv2d(folded, kernel, (1, 1), self.padding, self.dilation_rate)
        plan = self._plan(tuple(images.shape))
        matrices = band_matrices(ops.convert_to_tensor(self.proxy), plan, self.t)
        return band_conv(folded, matrices, plan, self.kernel_size, self.padding)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Any]:
        """Return the (layer, weights) pairs that stand for this layer in an inference model."""
        steps: list[Any] = []
        if self.strides != (1, 1):
            named = {**options, "name": f"{options['name']}_space_to_depth"}
            steps.append((SpaceToDepth(self.strides, self.data_format, **named), []))
        options = {**options, **self._geometry(), "strides": 1}
        if self.mode != "orthogonal":
            return [*steps, self._frozen(plain_conv_class(self.padding), [self.kernel], **options)]
        plan = self._plan(to_channels_last(input_shape, self.data_format))
        matrices = band_matrices(ops.convert_to_tensor(self.proxy), plan, self.t)
        return [*steps, self._frozen(BandConv2D, matrices, k=self.k, **options)]

    def get_config(self) -> Config:
        return {**super().get_config(), "k": self.k, "t": self.t, "mode": self.mode}


@functools.cache
def _warn_about_paper_mode() -> None:
    warnings.warn(
        "COCKConv2D(mode='paper') is not 1-Lipschitz: between its frequency samples a 3x3 layer "
        "can reach a norm of 2.78. `certify` uses the true bound, which is usually far above 1.",
        stacklevel=3,
    )
