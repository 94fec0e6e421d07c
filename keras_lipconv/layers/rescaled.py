"""What the dense and the convolutional forms of AOL and of SLL share."""

from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_lipconv.layers.base import (
    AffineLayer,
    ConstraintLike,
    InitializerLike,
    RegularizerLike,
    Step,
)
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.ops.rescaling import gram_sizes, inverse_root
from keras_lipconv.ops.tensors import at_least_float32, to_float64, transposed
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


def _one_tap(shape: Shape, dtype: str | None = None) -> Tensor:
    """Start with the identity, or else an orthogonal matrix, as the central tap."""
    *taps, rows, columns = shape
    start = keras.initializers.Identity() if rows == columns else keras.initializers.Orthogonal()
    center = tuple((side - 1) // 2 for side in taps)
    kernel = np.zeros(shape)
    kernel[center] = to_float64(start((rows, columns), "float32"))
    return ops.convert_to_tensor(kernel, dtype)


class AOL(AffineLayer):
    """A kernel whose input channels are scaled until its norm is at most 1."""

    def __init__(
        self,
        *args: Any,
        proxy_initializer: InitializerLike = None,
        proxy_regularizer: RegularizerLike = None,
        proxy_constraint: ConstraintLike = None,
        **kwargs: Any,
    ):
        super().__init__(*args, **kwargs)
        self._declare("proxy", proxy_initializer, proxy_regularizer, proxy_constraint)

    def _build_proxy(self, shape: Shape) -> None:
        start = self.proxy_initializer or _one_tap
        self.proxy = self._add_declared("proxy", shape, initializer=start)

    @property
    def kernel(self) -> Tensor:
        """The rescaled kernel, computed from the present proxy."""
        self._require_built()
        proxy = at_least_float32(self.proxy)
        return proxy * inverse_root(ops.sum(gram_sizes(proxy), 1, keepdims=True))


class SLL(AffineLayer):
    """x - 2 V' relu(V x + b), with V scaled until its norm is at most 1."""

    _saved: ClassVar[tuple[str, ...]] = ("normalize",)
    # The arguments that give the frozen copy the same shapes.
    _shape_arguments: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        *args: Any,
        normalize: bool = True,
        proxy_initializer: InitializerLike = "glorot_normal",
        proxy_regularizer: RegularizerLike = None,
        proxy_constraint: ConstraintLike = None,
        **kwargs: Any,
    ):
        super().__init__(*args, **kwargs)
        if self.activation is not keras.activations.linear:
            rule = "left out: the block has its own ReLU. Put another after it as a layer"
            raise arguments.invalid("activation", rule, kwargs["activation"])
        self.normalize = bool(normalize)
        self._declare("proxy", proxy_initializer, proxy_regularizer, proxy_constraint)

    def _build_proxy(self, shape: Shape) -> None:
        self.proxy = self._add_declared("proxy", shape)
        if self.normalize:
            self.log_q = self.add_weight(shape[-1:], "zeros", name="log_q", autocast=False)

    def _apply(self, x: Tensor, kernel: Tensor) -> Tensor:
        raise NotImplementedError

    def kernel_norm(self, input_shape: Shape) -> float:
        """Bound the norm of the map V."""
        raise NotImplementedError

    def _scaled(self) -> tuple[Tensor, Tensor | None]:
        """Return V and b."""
        self._require_built()
        proxy = at_least_float32(self.proxy)
        scale = 1.0
        if self.normalize:
            log_q = at_least_float32(self.log_q)
            ratios = ops.exp(log_q[None] - log_q[:, None])
            scale = inverse_root(ops.sum(gram_sizes(transposed(proxy)) * ratios, 1))
        if not self.use_bias:
            return proxy * scale, None
        return proxy * scale, at_least_float32(self.bias) * scale

    @property
    def kernel(self) -> Tensor:
        """V, computed from the present weights."""
        return self._scaled()[0]

    def _block(self, x: Tensor) -> Tensor:
        kernel, bias = self._scaled()
        kernel = ops.cast(kernel, self.compute_dtype)
        hidden = self._apply(x, kernel)
        if bias is not None:
            hidden = hidden + ops.cast(bias, self.compute_dtype)
        reversed_taps = tuple(slice(None, None, -1) for _ in kernel.shape[:-2])
        adjoint = transposed(kernel)[reversed_taps]
        return x - 2.0 * self._apply(ops.relu(hidden), adjoint)

    def bound(self, input_shape: Shape) -> float:
        return self.bound_for_norm(self.kernel_norm(input_shape))

    def bound_for_norm(self, norm: float) -> float:
        """Return the layer's bound, given its `kernel_norm`."""
        # The Jacobian I - 2 V'SV, with S diagonal in [0, 1], is symmetric.
        return max(1.0, 2 * norm**2 - 1) * SLACK

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step] | None:
        if not self.normalize:
            return None
        config = {name: getattr(self, name) for name in self._shape_arguments}
        config.update(options, use_bias=self.use_bias, normalize=False, proxy_initializer="zeros")
        weights = [weight for weight in self._scaled() if weight is not None]
        return [(type(self)(**config), weights)]
