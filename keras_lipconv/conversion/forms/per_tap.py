"""A rank for each tap: the PSD layers, and their control without the symmetry."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.conversion.choosing import TWINS
from keras_lipconv.conversion.forms.base import (
    Factors,
    Form,
    Whole,
    balanced_svd,
    convolution_work,
    descend,
    moving_work,
)
from keras_lipconv.conversion.linear import Linear, with_weights
from keras_lipconv.conversion.regression import Problem
from keras_lipconv.layers import LowRankConv2D
from keras_lipconv.ops.psd.fitting import corner_taps, nearest_factors
from keras_lipconv.utils.aliases import Shape


class _PerTap(Form):
    """Each tap is a product of two thin matrices of its own."""

    def _by_tap(self, kernel: np.ndarray) -> np.ndarray:
        return kernel.reshape(-1, self.linear.inputs, self.linear.outputs)

    def work(self, rank: int) -> float:
        """The layer forms its kernel if that is faster."""
        linear = self.linear
        between = math.prod(linear.taps) * rank
        places = math.prod(linear.geometry["strides"])
        projecting = convolution_work((), linear.inputs, between) + moving_work(2 * between)
        factored = places * projecting + convolution_work((), between, linear.outputs)
        return min(factored, Whole(linear).work(rank))

    def _layer(
        self, kind: type, factors: np.ndarray, bias: np.ndarray, input_shape: Shape
    ) -> keras.Layer:
        options = {**self.linear.geometry, **self.linear.as_last, "factors_initializer": "zeros"}
        layer = kind(len(bias), rank=factors.shape[-1], use_bias=True, **options)
        return with_weights(layer, input_shape, factors, bias)


class PSD(_PerTap):
    """Each tap is U[:inputs] U[:outputs]', as in `PSDConv2D`."""

    name = "PSD"

    @classmethod
    def of(cls, linear: Linear) -> Sequence[Form]:
        return [cls(linear)] if linear.taps else []

    @property
    def weights_per_rank(self) -> int:
        return math.prod(self.linear.taps) * max(self.linear.inputs, self.linear.outputs)

    def starts(self, problem: Problem, ranks: Sequence[int]) -> list[Factors]:
        taps = self._by_tap(problem.old).astype("float64")
        return [[nearest_factors(taps, rank)] for rank in ranks]

    def kernel(self, factors: Factors) -> np.ndarray:
        taps = corner_taps(factors[0], self.linear.inputs, self.linear.outputs)
        return taps.reshape(-1, self.linear.outputs)

    def _pull_back(self, factors: Factors, gradient: np.ndarray) -> Factors:
        inputs = self.linear.inputs
        outputs = self.linear.outputs
        by_tap = self._by_tap(gradient)
        pulled = np.zeros_like(factors[0])
        pulled[:, :inputs] += by_tap @ factors[0][:, :outputs]
        pulled[:, :outputs] += by_tap.swapaxes(1, 2) @ factors[0][:, :inputs]
        return [pulled]

    def improved(self, problem: Problem, factors: Factors, steps: int) -> Factors:
        return descend(problem, factors, self.kernel, self._pull_back, steps)

    def layers(self, factors: Factors, bias: np.ndarray, input_shape: Shape) -> list[keras.Layer]:
        return [self._layer(TWINS[type(self.linear.layer)], factors[0], bias, input_shape)]


class LowRank(_PerTap):
    """Each tap is U V', as in `LowRankConv2D`."""

    name = "low rank per tap"

    @classmethod
    def of(cls, linear: Linear) -> Sequence[Form]:
        # With one tap it is a `Split`.
        has_taps = len(linear.taps) == 2 and max(linear.taps) > 1
        return [cls(linear)] if has_taps and linear.inputs == linear.outputs else []

    @property
    def weights_per_rank(self) -> int:
        return 2 * self.linear.features

    def starts(self, problem: Problem, ranks: Sequence[int]) -> list[Factors]:
        return balanced_svd(self._by_tap(problem.old), ranks)

    def kernel(self, factors: Factors) -> np.ndarray:
        left, right = factors
        return (left @ right.swapaxes(1, 2)).reshape(-1, self.linear.outputs)

    def _pull_back(self, factors: Factors, gradient: np.ndarray) -> Factors:
        left, right = factors
        by_tap = self._by_tap(gradient)
        return [by_tap @ right, by_tap.swapaxes(1, 2) @ left]

    def improved(self, problem: Problem, factors: Factors, steps: int) -> Factors:
        return descend(problem, factors, self.kernel, self._pull_back, steps)

    def layers(self, factors: Factors, bias: np.ndarray, input_shape: Shape) -> list[keras.Layer]:
        return [self._layer(LowRankConv2D, np.stack(factors), bias, input_shape)]
