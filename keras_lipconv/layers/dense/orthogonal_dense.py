"""The orthogonal dense layer."""

from typing import Any

from keras import ops

from keras_lipconv.layers.base import (
    ActivationLike,
    ConstraintLike,
    InitializerLike,
    RegularizerLike,
    register,
)
from keras_lipconv.layers.dense.base_dense import BaseDense
from keras_lipconv.ops.orthogonal.newton import check_steps, orthogonalize
from keras_lipconv.ops.orthogonal.product import orthogonal_product, product_pays
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor


@register
class OrthogonalDense(BaseDense):
    """`Dense` whose kernel is the weight `proxy` after t Newton steps: of norm at most 1.

    Args:
        units: Size of the output.
        t: Newton steps. Every t is sound; `None` is enough to converge from the default start.
        **kwargs: `Dense`'s `bias_*` and `activity_regularizer`.

    Example:
        >>> import keras
        >>> OrthogonalDense(10)(keras.Input((64,))).shape
        (None, 10)
    """

    _saved = ("t",)

    def __init__(
        self,
        units: int,
        *,
        t: int | None = None,
        activation: ActivationLike = None,
        use_bias: bool = True,
        proxy_initializer: InitializerLike = "orthogonal",
        proxy_regularizer: RegularizerLike = None,
        proxy_constraint: ConstraintLike = None,
        **kwargs: Any,
    ):
        units = arguments.integer("units", units)
        super().__init__(units, activation=activation, use_bias=use_bias, **kwargs)
        self.t = check_steps(t)
        self._declare("proxy", proxy_initializer, proxy_regularizer, proxy_constraint)

    @property
    def kernel(self) -> Tensor:
        """The orthogonalised matrix, computed from the present proxy."""
        self._require_built()
        return orthogonalize(self.proxy, self.t)

    def _build_weights(self, features: int) -> None:
        self.proxy = self._add_declared("proxy", (features, self.units))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        is_flat = len(inputs.shape) == 2
        if training and is_flat and product_pays(inputs.shape[0], 1, self.proxy.shape, self.t):
            product = orthogonal_product(inputs, ops.convert_to_tensor(self.proxy), self.t)
            return self._finish(product)
        return super().call(inputs)
