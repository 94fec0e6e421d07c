"""The classification head with last-layer normalisation."""

from typing import Any

from keras_lipconv.layers.base import (
    ActivationLike,
    ConstraintLike,
    InitializerLike,
    RegularizerLike,
    register,
)
from keras_lipconv.layers.dense.base_dense import BaseDense
from keras_lipconv.ops.tensors import at_least_float32, inverse_norm
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor


@register
class UnitRowDense(BaseDense):
    """`Dense` in which each output's weight vector has length 1.

    Each logit is 1-Lipschitz, but the layer as a whole is not. As the last layer it costs
    nothing, because `certify` uses the distance between each two class vectors. Prefer it to
    `OrthogonalDense` when there are about as many classes as features, or more.

    Args:
        units: Number of classes.
        **kwargs: `Dense`'s `bias_*` and `activity_regularizer`.

    Example:
        >>> import keras
        >>> UnitRowDense(100)(keras.Input((64,))).shape
        (None, 100)
    """

    def __init__(
        self,
        units: int,
        *,
        activation: ActivationLike = None,
        use_bias: bool = True,
        proxy_initializer: InitializerLike = "orthogonal",
        proxy_regularizer: RegularizerLike = None,
        proxy_constraint: ConstraintLike = None,
        **kwargs: Any,
    ):
        units = arguments.integer("units", units)
        super().__init__(units, activation=activation, use_bias=use_bias, **kwargs)
        self._declare("proxy", proxy_initializer, proxy_regularizer, proxy_constraint)

    @property
    def kernel(self) -> Tensor:
        """The matrix of shape (features, units), computed from the present proxy."""
        self._require_built()
        proxy = at_least_float32(self.proxy)
        return proxy * inverse_norm(proxy, axis=0)

    def _build_weights(self, features: int) -> None:
        self.proxy = self._add_declared("proxy", (features, self.units))
