"""Rules for products with a matrix of weights: `Dense`, and einsums."""

import functools
import math
import string
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification.linear import Linear
from keras_lipconv.certification.local.operators import Matrix, Operator
from keras_lipconv.certification.local.operators.products import Einsum
from keras_lipconv.certification.rounding_sums import in_a_row, matrix_product
from keras_lipconv.certification.rules import costs
from keras_lipconv.certification.rules.base import MIXES_SAMPLES, Role, Rule, WeightsRule
from keras_lipconv.certification.rules.costs import Cost, Site
from keras_lipconv.certification.rules.lookup import covers, covers_ops
from keras_lipconv.ops.norms import spectral_norm
from keras_lipconv.ops.tensors import to_float64


@covers(layers.Dense)
class DenseRule(WeightsRule):
    """One matrix, along the last axis."""

    @functools.cached_property
    def kernel(self) -> np.ndarray:
        return to_float64(self.layer.kernel)

    def bound(self) -> float:
        return spectral_norm(self.kernel)

    def linear(self) -> Linear:
        return Linear(self.kernel, len(self.shape) - 1)

    def operator(self) -> Operator:
        return Matrix(self.kernel)

    def rounding(self, site: Site) -> Cost:
        product = matrix_product(self.kernel, site.worst_case, site.bound)
        return costs.with_bias(site, product, self.bias)

    def class_vectors(self) -> np.ndarray | None:
        if self.activation is keras.activations.linear:
            return self.kernel.T
        return None

    def sample_matrices(self) -> list[np.ndarray]:
        return [self.kernel]


@covers(own.PSDDense)
class FactoredDenseRule(DenseRule):
    """The matrix U U', applied as a product with U and then one with U'."""

    @functools.cached_property
    def kernel(self) -> np.ndarray:
        return self.layer._exact_taps()

    def rounding(self, site: Site) -> Cost:
        left, right = self.layer._exact_left_and_right()
        first = matrix_product(left, site.worst_case)
        second = matrix_product(right.T, site.worst_case)
        return costs.with_bias(site, in_a_row([first, second]), self.bias)


class _Blocks(NamedTuple):
    """An einsum of an input and a constant, as matrices.

    Attributes:
        matrices: Of shape (blocks, inputs, outputs). The blocks read separate inputs.
        summed: How many values are summed into each input beforehand.
    """

    matrices: np.ndarray
    summed: int


@covers_ops("einsum", constant=True)
class EinsumRule(Rule):
    """An einsum of the input and a constant."""

    role = Role.KEEPS_LOGITS

    def letters(self) -> tuple[str, str, str]:
        """Return the letters of the input, the kernel and the result."""
        return _letters(self.equation(), len(self.shape), self.layer.constant_first)

    def equation(self) -> str:
        return self.layer.options["subscripts"]

    def kernel(self) -> np.ndarray:
        return to_float64(self.layer.constant)

    @functools.cached_property
    def blocks(self) -> _Blocks:
        return _as_blocks(self)

    def operator(self) -> Operator:
        return Einsum(self.letters(), self.kernel(), self.shape)

    def bound(self) -> float:
        return spectral_norm(self.blocks.matrices) * math.sqrt(self.blocks.summed)

    def rounding(self, site: Site) -> Cost:
        kernel = np.tile(self.blocks.matrices, (1, self.blocks.summed, 1))
        return costs.with_bias(site, matrix_product(kernel, site.worst_case, site.bound), self.bias)


@covers(layers.EinsumDense)
class EinsumDenseRule(WeightsRule, EinsumRule):
    """An einsum of the input and a kernel."""

    def letters(self) -> tuple[str, str, str]:
        return _letters(self.equation(), len(self.shape), kernel_first=False)

    def equation(self) -> str:
        return self.layer.equation

    def kernel(self) -> np.ndarray:
        return to_float64(self.layer.kernel)


def _letters(equation: str, rank: int, kernel_first: bool) -> tuple[str, str, str]:
    """Return the letters of the input, the kernel and the result, with the input's dots named."""
    operands, result = equation.split("->")
    if kernel_first:
        weight, source = operands.split(",")
    else:
        source, weight = operands.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    dots = spare[: rank - len(source.replace("...", ""))]
    return source.replace("...", dots), weight, result.replace("...", dots)


def _as_blocks(rule: EinsumRule) -> _Blocks:
    equation = rule.equation()
    kernel = rule.kernel()
    source, weight, result = rule.letters()
    if source[0] != result[:1] or source[0] in weight:
        raise rule.refusal(MIXES_SAMPLES)
    sizes = dict(zip(source, rule.shape, strict=True))
    summed = [sizes[letter] for letter in source if letter not in weight + result]
    repeats = len(set(source)) < len(source) or len(set(weight)) < len(weight)
    if repeats or "." in weight or len(weight) != kernel.ndim or None in summed:
        raise rule.refusal(f"no rule covers the equation {equation!r} on shape {rule.shape}.")
    for letter, size in zip(weight, kernel.shape, strict=True):
        if sizes.get(letter, size) != size:
            raise rule.refusal(f"no rule covers broadcasting in the equation {equation!r}.")

    def axes(in_source: bool, in_result: bool) -> list[int]:
        return [
            axis
            for axis, letter in enumerate(weight)
            if (letter in source) == in_source and (letter in result) == in_result
        ]

    def size_of(group: list[int]) -> int:
        return math.prod(kernel.shape[axis] for axis in group)

    blocks = axes(in_source=True, in_result=True)
    inputs = axes(in_source=True, in_result=False)
    outputs = axes(in_source=False, in_result=True)
    alone = axes(in_source=False, in_result=False)
    if size_of(alone) > 1:
        raise rule.refusal(f"the equation {equation!r} sums the constant alone. Sum it first.")
    ordered = kernel.transpose(blocks + inputs + outputs + alone)
    matrices = ordered.reshape(size_of(blocks), size_of(inputs), size_of(outputs))
    return _Blocks(matrices, math.prod(summed))
