"""Taps that share their factors: two plain layers in a row, with few channels between them."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.conversion.forms.base import Factors, Form, convolution_work, descend
from keras_lipconv.conversion.linear import Linear, with_weights
from keras_lipconv.conversion.regression import Problem
from keras_lipconv.utils.aliases import Config, Shape


class Split(Form):
    """The first layer moves along some axes and the second along the others, as 3x1 then 1x3 do.

    Unfolded to (first taps x inputs, second taps x outputs), the kernel is the product of the two
    layers' matrices, and the rank is the number of channels between them.

    Args:
        linear: The layer.
        axes: Those along which the first layer moves.
    """

    starts_well = True

    def __init__(self, linear: Linear, axes: Sequence[int]):
        super().__init__(linear)
        self._axes = tuple(axes)
        self._other_axes = tuple(axis for axis in range(len(linear.taps)) if axis not in axes)
        self._first_taps = _only(linear.taps, self._axes)
        self._second_taps = _only(linear.taps, self._other_axes)
        self._rows = math.prod(self._first_taps) * linear.inputs
        self._second_count = math.prod(self._second_taps)
        # Where each feature of a patch lies, by first tap and input, and by second tap.
        features = np.arange(linear.features).reshape(*linear.taps, linear.inputs)
        order = (*self._axes, len(linear.taps), *self._other_axes)
        self._places = features.transpose(order).reshape(self._rows, self._second_count)
        self.name = "two dense"
        if linear.taps:
            self.name = f"{_text(self._first_taps)} then {_text(self._second_taps)}"

    @classmethod
    def of(cls, linear: Linear) -> Sequence[Form]:
        axes = range(len(linear.taps))
        choices = [axes[:cut] for cut in range(len(axes), -1, -1)] + [axes[-1:]]
        forms: dict[str, Form] = {}
        for first in choices:  # Along an axis of one tap, several choices are the same.
            form = cls(linear, first)
            forms.setdefault(form.name, form)
        return list(forms.values())

    @property
    def weights_per_rank(self) -> int:
        return self._rows + self._second_count * self.linear.outputs

    def work(self, rank: int) -> float:
        strides = self.linear.geometry.get("strides", ())
        places = math.prod(_only(strides, self._other_axes))  # They are thinned only later.
        first = convolution_work(self._first_taps, self.linear.inputs, rank)
        return places * first + convolution_work(self._second_taps, rank, self.linear.outputs)

    def _unfolded(self, kernel: np.ndarray) -> np.ndarray:
        return kernel[self._places].reshape(self._rows, -1)

    def kernel(self, factors: Factors) -> np.ndarray:
        first, second = factors
        kernel = np.empty((self.linear.features, self.linear.outputs), "float32")
        kernel[self._places] = (first @ second).reshape(*self._places.shape, -1)
        return kernel

    def _covariances(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """Return two matrices whose Kronecker product is near the patches' covariance."""
        places = self._places.T
        blocks = problem.covariance()[places[:, None, :, None], places[None, :, None, :]]
        of_rows = np.einsum("aaij->ij", blocks, dtype="float64") / self._second_count
        of_taps = np.tensordot(blocks, np.linalg.inv(of_rows)) / self._rows
        return of_rows, of_taps

    def starts(self, problem: Problem, ranks: Sequence[int]) -> list[Factors]:
        """Reduced-rank regression. It is exact if the second layer has one tap."""
        ideal = self._unfolded(problem.ideal)
        if self._second_count == 1:
            weighed = self._unfolded(problem.covariance_times(problem.ideal))
            of_taps = np.ones((1, 1))
        else:
            of_rows, of_taps = self._covariances(problem)
            weighed = of_rows @ ideal
        root, inverse_root = _roots(of_taps, problem.sensitivity)
        _, vectors = np.linalg.eigh(root @ (ideal.T @ weighed) @ root)
        kept = vectors[:, ::-1][:, : max(ranks)]
        first = (ideal @ root @ kept).astype("float32")
        second = (kept.T @ inverse_root).astype("float32")
        return [[first[:, :rank], second[:rank]] for rank in ranks]

    def improved(self, problem: Problem, factors: Factors, steps: int) -> Factors:
        if self._second_count == 1 or not steps:
            return factors
        # Descent is fast where the loss curves alike in all directions, so it runs in such a basis.
        first, second = factors
        of_rows, of_taps = self._covariances(problem)
        left, inverse_left = _roots(of_rows)
        right, inverse_right = _roots(of_taps, problem.sensitivity)
        first = left @ first
        second = second @ right
        first_sizes = _sizes(first, 0)
        second_sizes = _sizes(second, 1)

        def plain(white: Factors) -> Factors:
            return [
                inverse_left @ white[0] / second_sizes.T,
                white[1] @ inverse_right / first_sizes.T,
            ]

        def pull_back(white: Factors, gradient: np.ndarray) -> Factors:
            first, second = plain(white)
            unfolded = self._unfolded(gradient)
            return [
                inverse_left @ (unfolded @ second.T) / second_sizes.T,
                first.T @ unfolded @ inverse_right / first_sizes.T,
            ]

        start = [first * second_sizes.T, second * first_sizes.T]
        found = descend(problem, start, lambda white: self.kernel(plain(white)), pull_back, steps)
        return plain(found)

    def layers(self, factors: Factors, bias: np.ndarray, input_shape: Shape) -> list[keras.Layer]:
        first, second = factors
        # Factors of one size train at one pace.
        balance = np.sqrt(_sizes(second, 1).T / _sizes(first, 0))
        rank = len(second)
        by_tap = (second / balance.T).reshape(rank, self._second_count, -1).swapaxes(0, 1)

        # It has no bias, so the zeros that pad the second layer's input are the right ones.
        name = f"{self.linear.name}_factor"
        narrow = self.linear.new_layer(rank, use_bias=False, name=name, **self._along(self._axes))
        wide = self.linear.new_layer(
            len(bias), **self.linear.as_last, **self._along(self._other_axes)
        )
        with_weights(narrow, input_shape, first * balance)
        with_weights(wide, narrow.compute_output_shape(input_shape), by_tap, bias)
        return [narrow, wide]

    def _along(self, axes: Sequence[int]) -> Config:
        """Return the geometry of a layer that moves along these axes alone."""
        geometry = self.linear.geometry
        names = geometry.keys() & {"kernel_size", "strides", "dilation_rate"}
        return {name: _only(geometry[name], axes) for name in names}


def _only(sizes: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size if axis in axes else 1 for axis, size in enumerate(sizes))


def _text(taps: Shape) -> str:
    return "x".join(map(str, taps))


def _sizes(matrix: np.ndarray, axis: int) -> np.ndarray:
    """Return the norms along an axis, kept away from 0."""
    norms = np.linalg.norm(matrix, axis=axis, keepdims=True)
    return np.maximum(norms, 1e-3 * (norms.max() or 1.0))


def _roots(*matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the square root of the matrices' Kronecker product, and its inverse."""
    root = inverse = np.ones((1, 1))
    for matrix in matrices:
        values, vectors = np.linalg.eigh(matrix.astype("float64"))
        roots = np.sqrt(np.maximum(values, 1e-8 * values[-1]))
        root = np.kron(root, (vectors * roots) @ vectors.T)
        inverse = np.kron(inverse, (vectors / roots) @ vectors.T)
    return root.astype("float32"), inverse.astype("float32")
