"""The positive semi-definite convolution, in one, two or three dimensions."""

from typing import Any

from keras import ops

from keras_lipconv.initializers import OrthonormalFactors
from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_factored import BaseFactoredConv
from keras_lipconv.layers.structure import resolve_rank, with_kernel_penalty
from keras_lipconv.ops.factored import gram_taps
from keras_lipconv.ops.orthogonalize import check_steps, orthogonalize
from keras_lipconv.ops.tensors import side_by_side_groups
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class BasePSDConv(BaseFactoredConv):
    """All of a PSD layer but its number of dimensions."""

    _saved = "lipschitz t"

    def __init__(
        self,
        filters: int | None = None,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "same",
        *,
        rank: int | None = None,
        rank_ratio: float | None = None,
        lipschitz: bool = False,
        t: int | None = None,
        compute: str = "auto",
        use_bias: bool = False,
        factors_initializer: Any = None,
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ):
        if factors_initializer is None and lipschitz:
            factors_initializer = OrthonormalFactors(off_center=0.1)
        kwargs.update(rank=rank, rank_ratio=rank_ratio, compute=compute, use_bias=use_bias)
        kwargs.update(
            factors_initializer=factors_initializer, kernel_regularizer=kernel_regularizer
        )
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        self.lipschitz, self.t = bool(lipschitz), check_steps(t)
        if t is not None and not lipschitz:
            raise arguments.invalid("t", "left out unless `lipschitz=True`", t)

    def _build_weights(self, channels: int) -> None:
        self._require_square("filters", self.filters, channels)
        channels //= self.groups
        shape = (*self.kernel_size, channels, resolve_rank(self.rank, self.rank_ratio, channels))
        own = with_kernel_penalty(
            self.factors_regularizer, self.kernel_regularizer, self._to_kernel
        )
        self.factors = self._add_grouped("factors", shape, self.dims, regularizer=own)

    def _constrained(self, factors: Tensor) -> Tensor:
        if not self.lipschitz:
            return factors
        *sides, rank = factors.shape
        taps, rest = sides[: self.dims], sides[self.dims :]
        # Each group's [U_1 ... U_taps], and back.
        moved = ops.moveaxis(ops.reshape(factors, (-1, *rest, rank)), 0, -2)
        stacked = orthogonalize(ops.reshape(moved, (*rest, -1)), self.t)
        return ops.reshape(
            ops.moveaxis(ops.reshape(stacked, moved.shape), -2, 0), (*taps, *rest, rank)
        )

    def _applied_factors(self) -> Tensor:
        return self._constrained(super()._applied_factors())

    def _left_and_right(self) -> tuple[Tensor, Tensor]:
        factors = self._applied_factors()
        return factors, factors

    def _to_kernel(self, factors: Tensor) -> Tensor:
        taps = gram_taps(self._constrained(factors))
        return side_by_side_groups(taps) if self.groups > 1 else taps


@register
class PSDConv2D(BasePSDConv):
    """A convolution in which each tap is U U': symmetric, PSD, and of at most the given rank.

    From "Positive Semi-Definite Convolution: A Novel Structural Regularization Technique for
    Deep Convolutional Networks". It replaces a `Conv2D` with as many outputs as inputs, N. The
    weight `factors` has shape `(*kernel_size, N, rank)`, and `kernel` is computed from it. With
    `groups`, N is a group's channels, and `factors` has an axis for the groups before it.

    Args:
        filters: N, or `None` to take it from the input.
        kernel_size: Integer or pair.
        strides: Integer or pair.
        padding: `"same"`, `"valid"` or `"circular"`.
        rank: From 1 to N. With neither this nor `rank_ratio` it is N.
        rank_ratio: The rank as a fraction of N.
        lipschitz: Orthogonalise the factors together, so that the taps sum to at most the
            identity and the layer's norm is at most 1.
        t: Newton steps for `lipschitz=True`.
        compute: `"direct"` forms the kernel, `"factored"` applies the factors, and `"auto"` takes
            the faster. They compute one function.
        use_bias: Off by default, as in the paper.
        factors_initializer: Defaults to `OrthonormalFactors`.
        kernel_regularizer: Sees the kernel U U'. `factors_regularizer` sees U.
        **kwargs: `factors_regularizer`, `factors_constraint`, and `Conv2D`'s `activation`,
            `data_format`, `dilation_rate`, `groups`, `bias_*` and `activity_regularizer`.

    Example:
        >>> import keras
        >>> layer = PSDConv2D(rank_ratio=0.25)
        >>> layer(keras.Input((16, 16, 32))).shape, tuple(layer.factors.shape)
        ((None, 16, 16, 32), (3, 3, 32, 8))
    """


@register
class PSDConv1D(BasePSDConv):
    """`PSDConv2D` for sequences. `padding` may also be `"causal"`.

    Example:
        >>> import keras
        >>> PSDConv1D(rank=2)(keras.Input((6, 8))).shape
        (None, 6, 8)
    """

    dims = 1


@register
class PSDConv3D(BasePSDConv):
    """`PSDConv2D` for volumes.

    Example:
        >>> import keras
        >>> PSDConv3D(rank=2)(keras.Input((6, 6, 6, 8))).shape
        (None, 6, 6, 6, 8)
    """

    dims = 3
