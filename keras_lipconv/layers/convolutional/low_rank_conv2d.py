"""The PSD paper's low-rank control."""

from typing import Any

from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_factored import BaseFactoredConv
from keras_lipconv.layers.structure import resolve_rank
from keras_lipconv.ops.tensors import transposed
from keras_lipconv.utils.aliases import Tensor


@register
class LowRankConv2D(BaseFactoredConv):
    """A square convolution in which each tap is U V': low rank like `PSDConv2D`, but not PSD.

    It takes `PSDConv2D`'s keywords, without `lipschitz` and `t`. The weight `factors` has
    shape `(2, *kernel_size, N, rank)`: U, then V, which start independently.

    Example:
        >>> import keras
        >>> layer = LowRankConv2D(rank=4)
        >>> layer(keras.Input((8, 8, 16))).shape, tuple(layer.factors.shape)
        ((None, 8, 8, 16), (2, 3, 3, 16, 4))
    """

    _for_groups = "PSDConv2D"

    def __init__(self, filters: int | None = None, *args: Any, **kwargs: Any):
        super().__init__(filters, *args, **kwargs)

    def _build_weights(self, channels: int) -> None:
        self._require_square("filters", self.filters, channels)
        self.widths = (channels, channels)
        rank = resolve_rank(self.rank, self.rank_ratio, channels)
        self.factors = self._add_kernel_source("factors", (2, *self.kernel_size, channels, rank))

    def _left_and_right(self) -> tuple[Tensor, Tensor]:
        left, right = ops.unstack(self._applied_factors())
        return left, right

    def _to_kernel(self, factors: Tensor) -> Tensor:
        left, right = ops.unstack(factors)
        return left @ transposed(right)
