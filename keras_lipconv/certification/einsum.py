"""An einsum of an input and a constant, as a stack of matrices."""

import math
import string
from typing import Any

import numpy as np
from keras import layers

from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape
from keras_lipconv.utils.errors import refuse


def einsum_matrices(layer: Any, shape: Shape) -> tuple[np.ndarray, int]:
    """Return the (blocks, inputs, outputs) matrices, and how many inputs are summed beforehand."""
    if type(layer) is layers.EinsumDense:
        equation, kernel, first = layer.equation, to_float64(layer.kernel), False
    else:
        equation, kernel = layer.options["subscripts"], to_float64(layer.constant)
        first = layer.constant_first
    operands, result = equation.split("->")
    source, weight = operands.split(",")[:: -1 if first else 1]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    dots = spare[: len(shape) - len(source.replace("...", ""))]
    source, result = source.replace("...", dots), result.replace("...", dots)
    if source[0] != result[:1] or source[0] in weight:
        raise refuse(layer, "it mixes the samples of a batch.")
    sizes = dict(zip(source, shape, strict=True))
    summed = [sizes[letter] for letter in source if letter not in weight + result]
    plain = len(sizes) == len(source) and len(set(weight)) == len(weight) == kernel.ndim
    if not plain or "." in weight or None in summed:
        raise refuse(layer, f"no rule covers the equation {equation!r} on shape {shape}.")
    if any(sizes.get(letter, n) != n for letter, n in zip(weight, kernel.shape, strict=True)):
        raise refuse(layer, f"no rule covers broadcasting in the equation {equation!r}.")
    sizes.update(zip(weight, kernel.shape, strict=True))
    roles = [(True, True), (True, False), (False, True), (False, False)]
    groups = [[c for c in weight if (c in source, c in result) == role] for role in roles]
    kernel = kernel.transpose([weight.index(letter) for group in groups for letter in group])
    kernel = kernel.reshape([math.prod(sizes[letter] for letter in group) for group in groups])
    if kernel.shape[-1] > 1:
        raise refuse(layer, f"the equation {equation!r} sums the constant alone. Sum it first.")
    return kernel[..., 0], math.prod(summed)
