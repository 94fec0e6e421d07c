"""Bounds for Keras's linear layers, scalings and activations."""

import math
from typing import Any

import numpy as np
from keras import layers

from keras_lipconv.certification import linear
from keras_lipconv.certification.activations import activation_bound
from keras_lipconv.certification.einsum import einsum_matrices
from keras_lipconv.certification.linear import spatial_sizes as spatial_sizes
from keras_lipconv.certification.registry import refuse, rule_for
from keras_lipconv.ops.norms import ROUNDED as ROUNDED
from keras_lipconv.ops.norms import spectral_norm
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Shape


def require_sample_axes(layer: Any, axes: Any, rank: int) -> None:
    """Refuse a layer that works along the batch axis."""
    if axes is None or any(axis % rank == 0 for axis in np.ravel(axes)):
        raise refuse(layer, "it mixes the samples of a batch.")


@rule_for(layers.Dense, *linear.BANDED)
def _matrices(layer: Any, input_shape: Shape) -> float:
    operator = linear.linear_of(layer, input_shape)
    assert operator
    return operator.norm() * activation_bound(layer, input_shape)


@rule_for(layers.EinsumDense)
def _einsum_dense(layer: Any, input_shape: Shape) -> float:
    matrices, summed = einsum_matrices(layer, input_shape)
    return spectral_norm(matrices) * math.sqrt(summed) * activation_bound(layer, input_shape)


def conv_bound(layer: Any, input_shape: Shape, kernel: np.ndarray, groups: int) -> float:
    """Bound a convolution layer that applies this kernel."""
    norm = linear.kernel_norm(layer, input_shape, kernel, groups)
    return norm * activation_bound(layer, input_shape)


@rule_for(*linear.CONVS, *linear.DEPTHWISE, *linear.SEPARABLE, *linear.TRANSPOSED, *linear.FACTORED)
def _conv(layer: Any, input_shape: Shape) -> float:
    return conv_bound(layer, input_shape, *linear.kernel_of(layer))


@rule_for(layers.Rescaling, layers.Normalization, layers.BatchNormalization)
def scaling_bound(layer: Any, input_shape: Shape) -> float:
    """Bound a layer that computes a * x + b."""
    affine = linear.scale_and_shift(layer, input_shape)
    assert affine
    if any(
        part.shape[: max(part.ndim - len(input_shape) + 1, 0)] not in ((), (1,)) for part in affine
    ):
        raise refuse(layer, "its scale and offset must have no more axes than one sample.")
    normalizes = type(layer) in (layers.Normalization, layers.BatchNormalization)
    # Broadcasting, as from one channel to three, copies a value, and each copy has its own factor.
    sample = (1, *(size or 1 for size in input_shape[1:]))
    squares = np.broadcast_to(affine[0] ** 2, np.broadcast_shapes(sample, *map(np.shape, affine)))
    copied = tuple(axis for axis, size in enumerate(sample) if size < squares.shape[axis])
    bound = math.sqrt(squares.sum(copied).max()) if copied else np.abs(affine[0]).max()
    return bound * (ROUNDED if normalizes else 1.0)


rule_for(layers.Activation)(activation_bound)


@rule_for(layers.ReLU, layers.LeakyReLU)
def _relu(layer: Any, input_shape: Shape) -> float:
    if getattr(layer, "threshold", 0) != 0:
        raise refuse(layer, "with a threshold it jumps, so it is not Lipschitz.")
    return max(1.0, abs(layer.negative_slope) * ROUNDED)


@rule_for(layers.ELU, layers.PReLU)
def _scaled_negative_side(layer: Any, input_shape: Shape) -> float:
    alpha = to_float64(layer.alpha)
    return max(1.0, np.abs(alpha).max()) * math.sqrt(linear.copies(input_shape, alpha))


@rule_for(layers.Softmax)
def _softmax(layer: Any, input_shape: Shape) -> float:
    require_sample_axes(layer, layer.axis, len(input_shape))
    return 0.5
