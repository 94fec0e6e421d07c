"""The PSD paper's symmetric control, as a dense layer."""

from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import (
    ActivationLike,
    ConstraintLike,
    InitializerLike,
    RegularizerLike,
    register,
)
from keras_lipconv.layers.dense.base_dense import BaseDense
from keras_lipconv.ops.tensors import mirror_upper
from keras_lipconv.utils.aliases import Tensor


@register
class SymmetricDense(BaseDense):
    """A square `Dense` whose kernel is the upper triangle of the weight `proxy`, mirrored.

    Example:
        >>> SymmetricDense()(keras.Input((16,))).shape
        (None, 16)
    """

    _to_kernel = staticmethod(mirror_upper)

    def __init__(
        self,
        units: int | None = None,
        *,
        activation: ActivationLike = None,
        use_bias: bool = False,
        proxy_initializer: InitializerLike = "he_normal",
        proxy_regularizer: RegularizerLike = None,
        proxy_constraint: ConstraintLike = None,
        kernel_regularizer: RegularizerLike = None,
        **kwargs: Any,
    ):
        super().__init__(units, activation=activation, use_bias=use_bias, **kwargs)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self._declare("proxy", proxy_initializer, proxy_regularizer, proxy_constraint)

    @property
    def kernel(self) -> Tensor:
        """The symmetric matrix, computed from the present proxy."""
        self._require_built()
        return mirror_upper(ops.convert_to_tensor(self.proxy))

    def _build_weights(self, features: int) -> None:
        self._require_square("units", self.units, features)
        self.proxy = self._add_kernel_source("proxy", (features, features))
