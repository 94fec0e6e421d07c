"""Reordering an axis."""

from keras_lipconv.ops.autodiff.custom_gradient import ValueAndGradient, with_gradient
from keras_lipconv.ops.tensors import gather
from keras_lipconv.utils.aliases import Tensor


def permute(x: Tensor, order: Tensor, inverse: Tensor, axis: int = 1) -> Tensor:
    """Reorder an axis. The gradient is the inverse gather, not autodiff's slow scatter."""

    def gradient(upstream: Tensor) -> Tensor:
        return gather(upstream, inverse, axis)

    def forward(x: Tensor) -> ValueAndGradient:
        return gather(x, order, axis), gradient

    return with_gradient(forward, x)
