"""The Cayley transform of a convolution, frequency by frequency, in real arithmetic."""

import numpy as np
from keras import ops

from keras_lipconv.ops.bands.fourier import half_spectrum_stages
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
    """Return the transform of [U; V], for a square U, by way of A = U - U' + V'V."""
    rows, side = tall[0].shape[-2:]
    top = tuple(part[:, :side] for part in tall)
    rest = tuple(part[:, side:] for part in tall)
    matrix = [a - b for a, b in zip(top, _adjoint(top), strict=True)]
    if rows > side:
        matrix = [a + b for a, b in zip(matrix, _product(_adjoint(rest), rest), strict=True)]
    identity = constant_like(np.eye(side), tall[0])
    inverse = _inverse((matrix[0] + identity, *matrix[1:]))
    # (I + A)^-1 (I - A) is 2 (I + A)^-1 - I.
    upper = (2.0 * inverse[0] - identity, *(2.0 * part for part in inverse[1:]))
    if rows == side:
        return upper
    lower = _product(rest, inverse)
    return tuple(ops.concatenate([a, -2.0 * b], -2) for a, b in zip(upper, lower, strict=True))


def _adjoint(parts: Parts) -> Parts:
    return transposed(parts[0]), *(-transposed(part) for part in parts[1:])


def _product(left: Parts, right: Parts) -> Parts:
    """Return the matrix product."""
    if len(right) == 1:
        return tuple(part @ right[0] for part in left)
    real = left[0] @ right[0] - left[1] @ right[1]
    imag = left[0] @ right[1] + left[1] @ right[0]
    return real, imag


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
    filters = matrices[0].shape[-1]
    half_height = height // 2 + 1
    row_stage, column_stage = half_spectrum_stages((height, width))
    rows = constant_like(row_stage, x)
    columns = constant_like(column_stage, x)

    x = rows @ ops.reshape(x, (-1, height, width * channels))
    x = columns @ ops.reshape(x, (-1, 2 * width, channels))
    x = ops.reshape(x, (-1, half_height, 2, width, channels))
    x = ops.transpose(x, (2, 1, 3, 0, 4))  # To (cosine or sine, u, v, batch, channels).
    cosines, sines = ops.unstack(ops.reshape(x, (2, half_height * width, -1, channels)))

    if len(matrices) == 1:
        real = cosines @ matrices[0]
        imag = ops.zeros_like(real)
    else:
        real, imag = _product((cosines, -sines), matrices)

    y = ops.reshape(ops.stack([real, -imag]), (2, half_height, width, -1, filters))
    inverse_columns = transposed(columns)
    y = ops.transpose(y, (3, 1, 0, 2, 4))
    y = inverse_columns @ ops.reshape(y, (-1, 2 * width, filters))
    y = transposed(rows) @ ops.reshape(y, (-1, 2 * half_height, width * filters))
    return ops.reshape(y, (-1, height, width, filters))
