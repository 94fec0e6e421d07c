"""The positive semi-definite dense layer."""

from typing import Any

import keras
from keras import ops

from keras_lipconv.initializers import OrthonormalFactors
from keras_lipconv.layers.base import (
    ActivationLike,
    ConstraintLike,
    InitializerLike,
    RegularizerLike,
    register,
)
from keras_lipconv.layers.dense.base_dense import BaseDense
from keras_lipconv.layers.structure import check_rank, named_start, resolve_rank
from keras_lipconv.ops.psd.factored import gram_taps
from keras_lipconv.ops.tensors import mix_channels, transposed
from keras_lipconv.utils.aliases import Tensor


@register
class PSDDense(BaseDense):
    """A square `Dense` whose kernel is U U'. The weight `factors` has shape `(N, rank)`.

    Its arguments mean what they do in `PSDConv2D`; `units` is N, or `None` to take the input's.

    Example:
        >>> layer = PSDDense(rank=4)
        >>> layer(keras.Input((16,))).shape, tuple(layer.kernel.shape)
        ((None, 16), (16, 16))
    """

    _saved = ("rank", "rank_ratio")
    _SOURCE = "factors"
    _to_kernel = staticmethod(gram_taps)

    def __init__(
        self,
        units: int | None = None,
        *,
        rank: int | None = None,
        rank_ratio: float | None = None,
        activation: ActivationLike = None,
        use_bias: bool = False,
        factors_initializer: InitializerLike = None,
        factors_regularizer: RegularizerLike = None,
        factors_constraint: ConstraintLike = None,
        kernel_regularizer: RegularizerLike = None,
        **kwargs: Any,
    ):
        super().__init__(units, activation=activation, use_bias=use_bias, **kwargs)
        self.rank, self.rank_ratio = check_rank(rank, rank_ratio)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        if factors_initializer is None:
            factors_initializer = OrthonormalFactors()
        initializer = named_start(factors_initializer)
        self._declare("factors", initializer, factors_regularizer, factors_constraint)

    @property
    def kernel(self) -> Tensor:
        """U U', computed from the present factors."""
        self._require_built()
        return gram_taps(ops.convert_to_tensor(self.factors))

    def _build_weights(self, features: int) -> None:
        self._require_square("units", self.units, features)
        rank = resolve_rank(self.rank, self.rank_ratio, features)
        self.factors = self._add_kernel_source("factors", (features, rank))

    def _multiply(self, inputs: Tensor) -> Tensor:
        # A batch seldom has more rows than N, so two thin products beat forming the kernel.
        factors = ops.cast(self.factors, self.compute_dtype)
        narrow = mix_channels(inputs, factors)
        return mix_channels(narrow, transposed(factors))
