"""The Cayley transform of a convolution, frequency by frequency, in real arithmetic."""

import numpy as np
from keras import ops

from keras_lipconv.ops.bands.plan import half_spectrum_stages
from keras_lipconv.ops.tensors import constant_like, inverse_norm, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Pair, Tensor

# A complex tensor as (real part, imaginary part), or (real part,) where it is real.
Parts = tuple[Tensor, ...]


@fused_on_jax(2)
def cayley_matrices(kernel: Tensor, scale: Tensor, image_size: Pair) -> Parts:
    """Return a semi-unitary matrix for each frequency of the image's half spectrum."""
    rows, columns, inputs, outputs = kernel.shape
    height, width = image_size
    u, v, i, j = np.ogrid[: height // 2 + 1, :width, :rows, :columns]
    phases = 2 * np.pi * (u * (i - rows // 2) / height + v * (j - columns // 2) / width)
    phases = phases.reshape(-1, rows * columns)
    flat = ops.reshape(kernel, (rows * columns, -1))
    flat = flat * (scale * inverse_norm(flat))
    # Up to 2x2 every frequency is its own mirror, so its matrix is real.
    waves = (np.cos,) if max(image_size) <= 2 else (np.cos, np.sin)
    response = tuple(
        ops.reshape(constant_like(wave(phases), flat) @ flat, (-1, inputs, outputs))
        for wave in waves
    )
    if inputs >= outputs:
        return _cayley(response)
    return _adjoint(_cayley(_adjoint(response)))


def _cayley(tall: Parts) -> Parts:
    side = tall[0].shape[-1]
    top, rest = (tuple(part[:, rows] for part in tall) for rows in (slice(side), slice(side, None)))
    is_square = tall[0].shape[-2] == side
    matrix = [a - b for a, b in zip(top, _adjoint(top), strict=True)]
    if not is_square:
        matrix = [a + b for a, b in zip(matrix, product(_adjoint(rest), rest), strict=True)]
    identity = constant_like(np.eye(side), tall[0])
    inverse = _inverse((matrix[0] + identity, *matrix[1:]))
    # (I + A)^-1 (I - A) is 2 (I + A)^-1 - I.
    upper = (2.0 * inverse[0] - identity, *(2.0 * part for part in inverse[1:]))
    if is_square:
        return upper
    return tuple(
        ops.concatenate([a, -2.0 * b], -2)
        for a, b in zip(upper, product(rest, inverse), strict=True)
    )


def _adjoint(parts: Parts) -> Parts:
    return transposed(parts[0]), *(-transposed(part) for part in parts[1:])


def product(left: Parts, right: Parts) -> Parts:
    """Return the matrix product."""
    if len(right) == 1:
        return tuple(part @ right[0] for part in left)
    return left[0] @ right[0] - left[1] @ right[1], left[0] @ right[1] + left[1] @ right[0]


def _inverse(parts: Parts) -> Parts:
    if len(parts) == 1:
        return (ops.inv(parts[0]),)
    # A's real part is I plus a skew and a PSD matrix, so it has an inverse, as does the Schur
    # complement. Two small inverses cost a quarter of the real embedding's.
    real, imag = parts
    ratio = ops.inv(real) @ imag
    first = ops.inv(real + imag @ ratio)
    return first, -(ratio @ first)


@fused_on_jax()
def frequency_conv(x: Tensor, matrices: Parts) -> Tensor:
    """Multiply each frequency of the half spectrum by its own matrix."""
    _, height, width, channels = x.shape
    filters, count = matrices[0].shape[-1], (height // 2 + 1) * width
    rows, columns = (constant_like(stage, x) for stage in half_spectrum_stages((height, width)))
    x = rows @ ops.reshape(x, (-1, height, width * channels))
    x = columns @ ops.reshape(x, (-1, 2 * width, channels))
    x = ops.transpose(ops.reshape(x, (-1, height // 2 + 1, 2, width, channels)), (2, 1, 3, 0, 4))
    cosines, sines = ops.unstack(ops.reshape(x, (2, count, -1, channels)))
    if len(matrices) == 1:
        real = cosines @ matrices[0]
        imag = ops.zeros_like(real)
    else:
        real, imag = product((cosines, -sines), matrices)
    y = ops.reshape(ops.stack([real, -imag]), (2, height // 2 + 1, width, -1, filters))
    y = transposed(columns) @ ops.reshape(
        ops.transpose(y, (3, 1, 0, 2, 4)), (-1, 2 * width, filters)
    )
    y = transposed(rows) @ ops.reshape(y, (-1, rows.shape[0], width * filters))
    return ops.reshape(y, (-1, height, width, filters))
