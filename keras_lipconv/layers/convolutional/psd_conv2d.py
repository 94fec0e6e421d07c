"""The positive semi-definite convolution, in one, two or three dimensions."""

import functools
from typing import Any

import keras
from keras import ops

from keras_lipconv.initializers import CenteredFactors, OrthonormalFactors
from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_factored import BaseFactoredConv
from keras_lipconv.layers.convolutional.options import (
    Activation,
    Constraint,
    Initializer,
    Regularizer,
)
from keras_lipconv.layers.structure import named_start, resolve_rank, with_kernel_penalty
from keras_lipconv.ops.orthogonal.newton import check_steps, orthogonalize
from keras_lipconv.ops.psd.factored import gram_taps
from keras_lipconv.ops.tensors import side_by_side_groups, transposed
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor


class BasePSDConv(BaseFactoredConv):
    """All of a PSD layer but its number of dimensions."""

    _saved = ("lipschitz", "t")

    def __init__(
        self,
        filters: int | None = None,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "same",
        data_format: str | None = None,
        dilation_rate: int | Shape = 1,
        groups: int = 1,
        activation: Activation = None,
        use_bias: bool = False,
        kernel_initializer: Initializer = None,
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        bias_constraint: Constraint = None,
        *,
        rank: int | None = None,
        rank_ratio: float | None = None,
        lipschitz: bool = False,
        t: int | None = None,
        compute: str = "auto",
        factors_initializer: Initializer = None,
        **kwargs: Any,
    ):
        # These two hold their places in `Conv2D`'s order. The base class refuses a real choice.
        if kernel_initializer not in (None, "glorot_uniform"):
            kwargs["kernel_initializer"] = kernel_initializer
        if kernel_constraint is not None:
            kwargs["kernel_constraint"] = kernel_constraint
        super().__init__(
            filters,
            kernel_size,
            strides,
            padding,
            data_format=data_format,
            dilation_rate=dilation_rate,
            groups=groups,
            activation=activation,
            use_bias=use_bias,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            activity_regularizer=activity_regularizer,
            bias_constraint=bias_constraint,
            rank=rank,
            rank_ratio=rank_ratio,
            compute=compute,
            factors_initializer=named_start(factors_initializer),
            **kwargs,
        )
        self.lipschitz = bool(lipschitz)
        self.t = check_steps(t)
        if t is not None and not lipschitz:
            raise arguments.invalid("t", "left out unless `lipschitz=True`", t)
        self._chooses_start = factors_initializer is None
        if self._chooses_start and lipschitz:
            self.factors_initializer: keras.Initializer = OrthonormalFactors(off_center=0.1)
        elif self._chooses_start and self.activation is not keras.activations.linear:
            self.factors_initializer = CenteredFactors()

    def _build_weights(self, channels: int) -> None:
        self.widths = (channels // self.groups, (self.filters or channels) // self.groups)
        square, rows = sorted(self.widths)
        if self._chooses_start and square < rows:
            self.factors_initializer = CenteredFactors()
        start = self.factors_initializer
        if isinstance(start, CenteredFactors):
            start = functools.partial(start, square=square)
        shape = (*self.kernel_size, rows, resolve_rank(self.rank, self.rank_ratio, rows))
        regularizer = with_kernel_penalty(
            self.factors_regularizer, self.kernel_regularizer, self._to_kernel
        )
        self.factors = self._add_grouped(
            "factors", shape, axis=self.dims, initializer=start, regularizer=regularizer
        )

    def _constrained(self, factors: Tensor) -> Tensor:
        """With `lipschitz`, orthogonalise each group's matrix [U_1 ... U_taps]."""
        if not self.lipschitz:
            return factors
        *groups_and_rows, rank = factors.shape[self.dims :]
        by_tap = ops.reshape(factors, (-1, *groups_and_rows, rank))
        by_row = ops.moveaxis(by_tap, 0, -2)
        orthogonal = orthogonalize(ops.reshape(by_row, (*groups_and_rows, -1)), self.t)
        by_tap = ops.moveaxis(ops.reshape(orthogonal, by_row.shape), -2, 0)
        return ops.reshape(by_tap, tuple(factors.shape))

    def _applied_factors(self) -> Tensor:
        return self._constrained(super()._applied_factors())

    def _corner(self, factors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows of the factors for the inputs, and those for the outputs."""
        inputs, outputs = self.widths
        if inputs < outputs:
            return factors[..., :inputs, :], factors
        if outputs < inputs:
            return factors, factors[..., :outputs, :]
        return factors, factors

    def _left_and_right(self) -> tuple[Tensor, Tensor]:
        return self._corner(self._applied_factors())

    def _to_kernel(self, factors: Tensor) -> Tensor:
        left, right = self._corner(self._constrained(factors))
        taps = gram_taps(left) if left is right else left @ transposed(right)
        if self.groups > 1:
            return side_by_side_groups(taps)
        return taps

    def get_config(self) -> Config:
        config = super().get_config()
        if self._chooses_start:  # That depends on the input's width, which a copy may not share.
            config["factors_initializer"] = None
        return config


@register
class PSDConv2D(BasePSDConv):
    """A `Conv2D` in which each tap is U U': symmetric, PSD, and of at most the given rank.

    From "Positive Semi-Definite Convolution: A Novel Structural Regularization Technique for
    Deep Convolutional Networks". It takes `Conv2D`'s arguments in their order, but by default
    pads with `"same"` and has no bias. Where no normalisation follows, it needs the `"centered"`
    start: give it its `activation`, or else `factors_initializer="centered"`.

    For N inputs and M outputs, the weight `factors` has shape `(*kernel_size, max(N, M), rank)`,
    and each tap of `kernel` is U[:N] U[:M]'. If N and M differ, that is a corner of a PSD matrix,
    and only its square part is PSD. With `groups`, N and M are a group's channels, and `factors`
    has an axis for the groups before its last two.

    `enable_lora`, `lora_rank` and `lora_alpha` are as in `Conv2D`, and adapt U.

    Args:
        filters: M, or `None` for as many as the input has.
        kernel_size: Integer or pair.
        strides: Integer or pair.
        padding: `"same"`, `"valid"` or `"circular"`.
        use_bias: Off by default, as in the paper.
        kernel_regularizer: Sees the computed kernel. `factors_regularizer` sees U.
        rank: From 1 to max(N, M), which is the default. At min(N, M) the layer has as many
            weights as a `Conv2D`.
        rank_ratio: The rank as a fraction of max(N, M).
        lipschitz: Orthogonalise the factors together, so that the layer's norm is at most 1.
        t: Newton steps for `lipschitz=True`.
        compute: `"direct"` forms the kernel, `"factored"` applies the factors, and `"auto"` takes
            the faster. They compute one function.
        factors_initializer: `"centered"` for `CenteredFactors`, `"paper"` for
            `OrthonormalFactors`, or any initializer. The default is the paper's in a square layer
            without an `activation`, and otherwise centred. It stands for `kernel_initializer`, as
            `factors_constraint` does for `kernel_constraint`.

    Example:
        >>> layer = PSDConv2D(64, 3, padding="same", activation="relu", rank_ratio=0.25)
        >>> layer(keras.Input((16, 16, 32))).shape, tuple(layer.factors.shape)
        ((None, 16, 16, 64), (3, 3, 64, 16))
    """


@register
class PSDConv1D(BasePSDConv):
    """`PSDConv2D` for sequences. `padding` may also be `"causal"`.

    Example:
        >>> PSDConv1D(rank=2)(keras.Input((6, 8))).shape
        (None, 6, 8)
    """

    dims = 1


@register
class PSDConv3D(BasePSDConv):
    """`PSDConv2D` for volumes.

    Example:
        >>> PSDConv3D(rank=2)(keras.Input((6, 6, 6, 8))).shape
        (None, 6, 6, 6, 8)
    """

    dims = 3
