"""A depthwise convolution and then a pointwise one, as in `SeparableConv2D`."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.conversion.forms.base import (
    Factors,
    Form,
    balanced_svd,
    convolution_work,
    descend,
    moving_work,
)
from keras_lipconv.conversion.linear import Linear, with_weights
from keras_lipconv.conversion.regression import Problem
from keras_lipconv.utils.aliases import Shape

_KINDS = {1: keras.layers.SeparableConv1D, 2: keras.layers.SeparableConv2D}


class Separable(Form):
    """Each input channel's (taps, outputs) matrix has a low rank, which is `depth_multiplier`."""

    name = "separable"

    @classmethod
    def of(cls, linear: Linear) -> Sequence[Form]:
        if len(linear.taps) not in _KINDS or linear.layer.padding == "causal":
            return []
        # TensorFlow's depthwise convolution takes equal strides only.
        return [cls(linear)] if len(set(linear.layer.strides)) == 1 else []

    @property
    def weights_per_rank(self) -> int:
        return self.linear.features + self.linear.inputs * self.linear.outputs

    def work(self, rank: int) -> float:
        between = rank * self.linear.inputs
        depthwise = moving_work(math.prod(self.linear.taps) * between)
        return depthwise + convolution_work((), between, self.linear.outputs)

    def _by_channel(self, kernel: np.ndarray) -> np.ndarray:
        return kernel.reshape(-1, self.linear.inputs, self.linear.outputs).swapaxes(0, 1)

    def starts(self, problem: Problem, ranks: Sequence[int]) -> list[Factors]:
        return balanced_svd(self._by_channel(problem.ideal), ranks)

    def kernel(self, factors: Factors) -> np.ndarray:
        depthwise, pointwise = factors
        by_channel = depthwise @ pointwise.swapaxes(1, 2)
        return by_channel.swapaxes(0, 1).reshape(-1, self.linear.outputs)

    def _pull_back(self, factors: Factors, gradient: np.ndarray) -> Factors:
        depthwise, pointwise = factors
        by_channel = self._by_channel(gradient)
        return [by_channel @ pointwise, by_channel.swapaxes(1, 2) @ depthwise]

    def improved(self, problem: Problem, factors: Factors, steps: int) -> Factors:
        return descend(problem, factors, self.kernel, self._pull_back, steps)

    def layers(self, factors: Factors, bias: np.ndarray, input_shape: Shape) -> list[keras.Layer]:
        depthwise, pointwise = factors
        options = {
            **self.linear.geometry,
            **self.linear.as_last,
            "depth_multiplier": depthwise.shape[-1],
        }
        layer = _KINDS[len(self.linear.taps)](len(bias), **options)
        weights = depthwise.swapaxes(0, 1), pointwise.swapaxes(1, 2), bias
        return [with_weights(layer, input_shape, *weights)]
