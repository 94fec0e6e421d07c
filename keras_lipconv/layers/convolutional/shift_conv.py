"""The orthogonal convolution that shifts channels, in one, two or three dimensions."""

import functools
from typing import Any, ClassVar

from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_conv import of_dims
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.layers.convolutional.options import Initializer
from keras_lipconv.layers.frozen.fixed_shift_conv import FixedShiftConv, convolve_shifted
from keras_lipconv.ops.orthogonal.newton import check_steps, orthogonalize
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseShiftConv(BaseOrthogonalConv):
    """All of a shift layer but its number of dimensions."""

    filters: int
    _saved: ClassVar[tuple[str, ...]] = ("t",)
    _needs_odd_sides = False

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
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
        self.first_proxy = None
        if max(self.kernel_size) > 1:  # With no shift between them, one mix does the work of two.
            shape = (channels, max(channels, self.filters))
            self.first_proxy = self._add_declared("proxy", shape, name="first_proxy")
            channels = shape[1]
        self.proxy = self._add_declared("proxy", (channels, self.filters))

    @property
    def mixes(self) -> tuple[Tensor | None, Tensor]:
        """The matrices before and after the shift, computed from the present proxies."""
        self._require_built()
        return self._mixes(training=False)

    def _mixes(self, training: bool) -> tuple[Tensor | None, Tensor]:
        second = orthogonalize(self.proxy, self.t, training=training)
        if self.first_proxy is None:
            return None, second
        return orthogonalize(self.first_proxy, self.t, training=training), second

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        convolve = functools.partial(self._convolve_folded, training=bool(training))
        return self._finish(functools.partial(self._with_strides, convolve), inputs)

    def _convolve_folded(self, images: Tensor, training: bool = False) -> Tensor:
        return convolve_shifted(self, images, *self._mixes(training), training=training)

    def _add_bias(self, outputs: Tensor) -> Tensor:
        return outputs  # The second mix has added it.

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Step:
        fixed = of_dims(FixedShiftConv, self.dims)
        first, second = self.mixes
        if first is None:
            return self._frozen(fixed, [second], **options)
        return self._frozen(fixed, [first, second], inner_filters=first.shape[1], **options)


@register
class ShiftConv2D(BaseShiftConv):
    """An orthogonal 1x1 mix, a shift of half the channels, and a second orthogonal mix.

    In a 3x3 layer, an eighth of the channels each move one pixel up, down, left and right. The
    layer is local, takes any image size, and needs 2/9 of `Conv2D`'s multiplications and weights.
    The weights `first_proxy` and `proxy` give the mixes. Between them lie as many channels as the
    wider side has.

    Args:
        filters: Number of output channels.
        kernel_size: Integer or pair. The channels that move are shared among the taps in the
            kernel's middle row and column. A 1x1 layer has one mix.
        strides: Integer or pair. A stride is space-to-depth, then the stride-1 layer.
        padding: `"circular"` is orthogonal. With `"same"`, zeros enter at the borders, and the
            norm is at most 1. `"valid"` is as in `COCKConv2D`.
        t: Newton steps. Every t is sound; `None` is enough to converge from the default start.
        **kwargs: `proxy_initializer` (by default `"orthogonal"`), `proxy_regularizer` and
            `proxy_constraint`, which are for both mixes, and `Conv2D`'s `activation`, `use_bias`,
            `data_format`, `dilation_rate`, `bias_*` and `activity_regularizer`.

    Example:
        >>> import keras
        >>> layer = ShiftConv2D(16, strides=2)
        >>> layer(keras.Input((16, 16, 8))).shape, [tuple(mix.shape) for mix in layer.mixes]
        ((None, 8, 8, 16), [(32, 32), (32, 16)])
    """


@register
class ShiftConv1D(BaseShiftConv):
    """`ShiftConv2D` for sequences. `padding` may also be `"causal"`, with a norm of at most 1.

    Example:
        >>> import keras
        >>> ShiftConv1D(16, 9, strides=4)(keras.Input((None, 2))).shape
        (None, None, 16)
    """

    dims = 1


@register
class ShiftConv3D(BaseShiftConv):
    """`ShiftConv2D` for volumes. For 3x3x3, a twelfth of the channels move in each direction.

    Example:
        >>> import keras
        >>> ShiftConv3D(8, strides=2)(keras.Input((8, 8, 8, 1))).shape
        (None, 4, 4, 4, 8)
    """

    dims = 3
