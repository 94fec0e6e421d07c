"""What the convolutions with factored taps share: a rank and two ways to compute."""

from typing import Any, ClassVar

import keras
from keras import ops

from keras_lipconv.initializers import OrthonormalFactors
from keras_lipconv.layers.base import Step
from keras_lipconv.layers.convolutional.base_conv import BaseConv
from keras_lipconv.layers.convolutional.options import (
    Activation,
    Constraint,
    Initializer,
    Regularizer,
)
from keras_lipconv.layers.factored import FactoredLayer
from keras_lipconv.layers.frozen.circular_conv2d import frozen_conv
from keras_lipconv.layers.structure import check_rank
from keras_lipconv.ops.psd.factored import factored_conv, factoring_pays
from keras_lipconv.ops.psd.winograd import winograd_conv, winograd_pays
from keras_lipconv.ops.tensors import side_by_side_groups
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseFactoredConv(FactoredLayer, BaseConv):
    """A convolution with taps L_i R_i'. Subclasses create `factors` and read L and R from it.

    Attributes:
        widths: Once it is built, the rows of L and of R: a group's inputs and outputs.
    """

    widths: tuple[int, int]
    _saved: ClassVar[tuple[str, ...]] = ("rank", "rank_ratio", "compute")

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
        activation: Activation = None,
        use_bias: bool = False,
        factors_initializer: Initializer = None,
        factors_regularizer: Regularizer = None,
        factors_constraint: Constraint = None,
        kernel_regularizer: Regularizer = None,
        **kwargs: Any,
    ):
        super().__init__(
            filters,
            kernel_size,
            strides,
            padding,
            activation=activation,
            use_bias=use_bias,
            **kwargs,
        )
        self.rank, self.rank_ratio = check_rank(rank, rank_ratio)
        self.compute = arguments.choice("compute", compute, ("auto", "direct", "factored"))
        if compute == "factored" and self.groups > 1:
            raise arguments.invalid("compute", "'auto' or 'direct' with groups", compute)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        if factors_initializer is None:
            factors_initializer = OrthonormalFactors()
        self._declare("factors", factors_initializer, factors_regularizer, factors_constraint)

    def _to_kernel(self, factors: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def kernel(self) -> Tensor:
        """The kernel in `Conv2D`'s layout, computed from the present factors."""
        self._require_built()
        return self._to_kernel(self._adapted_factors())

    @property
    def is_factored(self) -> bool:
        """Whether the built layer applies the factors, and not the kernel."""
        self._require_built()
        if self.compute != "auto":
            return self.compute == "factored"
        if self.dims != 2 or self.groups > 1:
            return False
        inputs, outputs = self.widths
        rank = self.factors.shape[-1]
        return factoring_pays(inputs, rank, self.kernel_size, self.strides, outputs)

    def _convolve(self, images: Tensor) -> Tensor:
        if not self.is_factored:
            return super()._convolve(images)
        left, right = self._left_and_right()
        left = ops.cast(left, self.compute_dtype)
        right = ops.cast(right, self.compute_dtype)
        return factored_conv(images, left, right, self.strides, self.padding, self.dilation_rate)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if training:
            return self._finish(self._convolve_in_training, inputs)
        return self._finish(self._convolve, inputs)

    def _convolve_in_training(self, images: Tensor) -> Tensor:
        """Use Winograd's method where it is faster.

        It rounds differently from the frozen layer that is certified, so inference never uses it.
        """
        is_plain = self.padding == "same" and max(*self.strides, *self.dilation_rate) == 1
        forms_one_kernel = self.groups == 1 and not self.is_factored
        kernel_shape = (*self.kernel_size, *self.widths)
        if is_plain and forms_one_kernel and winograd_pays(images, kernel_shape):
            return winograd_conv(images, ops.cast(self.kernel, self.compute_dtype))
        return self._convolve(images)

    def _applied_factors(self) -> Tensor:
        return self._adapted_factors()

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        if not self.is_factored:
            taps = self._exact_taps()
            kernel = side_by_side_groups(taps) if self.groups > 1 else taps
            return [frozen_conv(self, kernel, **options)]
        options = {
            **options,
            **self._geometry(),
            "filters": self.widths[1],
            "rank": self.factors.shape[-1],
            "compute": "factored",
            "factors_initializer": "zeros",
        }
        return [self._frozen(type(self), [self._applied_factors()], **options)]
