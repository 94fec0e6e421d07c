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
    Step,
    register,
)
from keras_lipconv.layers.dense.base_dense import BaseDense
from keras_lipconv.layers.factored import FactoredLayer
from keras_lipconv.layers.structure import check_rank, named_start, resolve_rank
from keras_lipconv.ops.psd.factored import factoring_pays, gram_taps
from keras_lipconv.ops.tensors import mix_channels, transposed
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class PSDDense(FactoredLayer, BaseDense):
    """A square `Dense` whose kernel is U U'. The weight `factors` has shape `(N, rank)`.

    Its arguments mean what they do in `PSDConv2D`; `units` is N, or `None` to take the input's.

    Example:
        >>> layer = PSDDense(rank=4)
        >>> layer(keras.Input((16,))).shape, tuple(layer.kernel.shape)
        ((None, 16), (16, 16))
    """

    _saved = ("rank", "rank_ratio")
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
        return gram_taps(self._adapted_factors())

    def _build_weights(self, features: int) -> None:
        self._require_square("units", self.units, features)
        rank = resolve_rank(self.rank, self.rank_ratio, features)
        self.factors = self._add_kernel_source("factors", (features, rank))

    def _multiply(self, inputs: Tensor) -> Tensor:
        # A batch seldom has more rows than N, so two thin products beat forming the kernel.
        factors = ops.cast(self._adapted_factors(), self.compute_dtype)
        narrow = mix_channels(inputs, factors)
        return mix_channels(narrow, transposed(factors))

    def _left_and_right(self) -> tuple[Tensor, Tensor]:
        factors = self._adapted_factors()
        return factors, factors

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        units, rank = self.factors.shape
        # A smooth head is certified by its curvature only if it is made of `Dense` layers.
        is_smooth = self.activation is keras.activations.softplus
        if is_smooth or not factoring_pays(units, rank, (), (), units):
            return [self._frozen(keras.layers.Dense, [self._exact_taps()], units=units, **options)]
        options.update(units=units, rank=rank, factors_initializer="zeros")
        return [self._frozen(PSDDense, [self._adapted_factors()], **options)]
