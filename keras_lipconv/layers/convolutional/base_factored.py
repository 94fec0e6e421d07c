"""What the convolutions with factored taps share: a rank and two ways to compute."""

from typing import Any

import keras
from keras import ops

from keras_lipconv.initializers import OrthonormalFactors
from keras_lipconv.layers.convolutional.base_conv import BaseConv
from keras_lipconv.layers.frozen.circular_conv2d import frozen_conv
from keras_lipconv.layers.structure import check_rank
from keras_lipconv.ops.psd.factored import factored_conv, factoring_pays
from keras_lipconv.ops.psd.winograd import winograd_conv, winograd_pays
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseFactoredConv(BaseConv):
    """A convolution with taps L_i R_i'. Subclasses create `factors` and read L and R from it.

    Attributes:
        widths: Once it is built, the rows of L and of R: a group's inputs and outputs.
    """

    widths: tuple[int, int]
    _saved = ("rank", "rank_ratio", "compute")
    _SOURCE = "factors"

    def __init__(
        self,
        filters: int | None,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "same",
        *,
        rank: int | None = None,
        rank_ratio: float | None = None,
        compute: str = "auto",
        activation: Any = None,
        use_bias: bool = False,
        factors_initializer: Any = None,
        factors_regularizer: Any = None,
        factors_constraint: Any = None,
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ):
        kwargs.update(activation=activation, use_bias=use_bias)
        super().__init__(filters, kernel_size, strides, padding, **kwargs)
        self.rank, self.rank_ratio = check_rank(rank, rank_ratio)
        self.compute = arguments.choice("compute", compute, ("auto", "direct", "factored"))
        if compute == "factored" and self.groups > 1:
            raise arguments.invalid("compute", "'auto' or 'direct' with groups", compute)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        initializer = OrthonormalFactors() if factors_initializer is None else factors_initializer
        self._declare("factors", initializer, factors_regularizer, factors_constraint)

    def _to_kernel(self, factors: Tensor) -> Tensor:
        raise NotImplementedError

    def _left_and_right(self) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    @property
    def kernel(self) -> Tensor:
        """The kernel in `Conv2D`'s layout, computed from the present factors."""
        self._require_built()
        return self._to_kernel(ops.convert_to_tensor(self.factors))

    @property
    def is_factored(self) -> bool:
        """Whether the built layer applies the factors, and not the kernel."""
        self._require_built()
        if self.compute == "auto":
            (inputs, outputs), rank = self.widths, self.factors.shape[-1]
            is_plain = self.dims == 2 and self.groups == 1
            return is_plain and factoring_pays(
                inputs, rank, self.kernel_size, self.strides, outputs
            )
        return self.compute == "factored"

    def _convolve(self, images: Tensor) -> Tensor:
        if not self.is_factored:
            return super()._convolve(images)
        left, right = (ops.cast(factor, self.compute_dtype) for factor in self._left_and_right())
        return factored_conv(images, left, right, self.strides, self.padding, self.dilation_rate)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        # Only in training: it rounds otherwise than the frozen layer, of which certificates speak.
        return self._finish(self._in_training if training else self._convolve, inputs)

    def _in_training(self, images: Tensor) -> Tensor:
        steps = (*self.strides, *self.dilation_rate, self.groups)
        is_plain = max(steps) == 1 and self.padding == "same" and not self.is_factored
        if is_plain and winograd_pays(images, (*self.kernel_size, *self.widths)):
            return winograd_conv(images, ops.cast(self.kernel, self.compute_dtype))
        return self._convolve(images)

    def _applied_factors(self) -> Tensor:
        return ops.convert_to_tensor(self.factors)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Any]:
        if not self.is_factored:
            return [frozen_conv(self, self.kernel, **options)]
        options = {**options, **self._geometry(), "filters": self.widths[1]}
        options.update(rank=self.factors.shape[-1], compute="factored", factors_initializer="zeros")
        return [self._frozen(type(self), [self._applied_factors()], **options)]
