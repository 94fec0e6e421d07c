"""Upper bounds on operator norms, in NumPy float64, by methods that can only err upward."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from keras_lipconv.ops.frequency_grid import grid_excess, grid_phases

# Far above the backward error of a float64 eigensolver, which is about side * 1e-16.
SLACK = 1 + 1e-9
# Covers a factor that Keras works out, or stores, in float32.
ROUNDED = 1 + 5e-7
# The multiplications allowed for an exact grid.
_GRID_BUDGET = 3e9
# The numbers held at once.
_CHUNK = 2**22
# Up to here the bound from the autocorrelation is cheap enough to try.
_FEW_TAPS = 125


def spectral_norm(matrices: np.ndarray) -> float:
    """Return the largest singular value in a stack of real or complex matrices."""
    adjoint = matrices.conj().swapaxes(-1, -2)
    wide = matrices.shape[-2] <= matrices.shape[-1]
    gram = matrices @ adjoint if wide else adjoint @ matrices
    return math.sqrt(max(np.linalg.eigvalsh(gram).max(), 0.0)) * SLACK


def conv_norm(
    kernel: np.ndarray,
    sizes: Sequence[int | None],
    padding: str,
    strides: Sequence[int],
    dilation_rate: Sequence[int],
    groups: int = 1,
) -> float:
    """Bound the norm of a convolution in any number of dimensions.

    Args:
        kernel: Shape `(*taps, input channels / groups, output channels)`.
        sizes: The input's spatial sizes; `None` where unknown.
        padding: `"circular"`, `"valid"`, or any other name for zeros that keep the size.
        strides: One per spatial axis.
        dilation_rate: One per spatial axis.
        groups: As in `Conv2D`.

    Example:
        >>> round(conv_norm(np.full((3, 3, 1, 1), 1 / 3), (8, 8), "circular", (1, 1), (1, 1)), 6)
        3.0
    """
    psd = _psd_bound(kernel) if groups == 1 else math.inf
    if psd < math.inf and max(strides) == 1 and padding == "circular":
        return psd
    *taps, inputs, outputs = kernel.shape
    kernel = kernel.reshape(*taps, inputs, groups, outputs // groups)
    kernel = np.moveaxis(kernel, -2, -3)  # To (*taps, groups, inputs, outputs).
    grid = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        if padding == "circular" and (size is None or size % stride):
            stride = 1  # Dropping outputs cannot raise the norm.
        kernel = _fold_stride(_dilate(kernel, axis, dilation_rate[axis]), axis, stride)
        grid.append(_exact_grid(size, kernel.shape[axis], stride, padding))
    return min(psd, _response_bound(kernel, grid))


def _psd_bound(kernel: np.ndarray) -> float:
    """Return the closed form for PSD taps, widened by what rounding took from them; else inf."""
    taps = kernel.reshape(-1, *kernel.shape[-2:])
    if taps.shape[1] != taps.shape[2]:
        return math.inf
    symmetric = (taps + taps.swapaxes(1, 2)) / 2
    skew = np.linalg.norm(taps - symmetric, axis=(1, 2)).sum()
    if skew > 1e-6 * np.linalg.norm(taps):
        return math.inf
    # Each tap is (tap + deficit * I) - deficit * I, and both parts are PSD.
    deficit = np.maximum(-np.linalg.eigvalsh(symmetric)[:, 0], 0).sum()
    top = np.linalg.eigvalsh(symmetric.sum(0))[-1]
    if deficit <= 1e-5 * top:
        return float(top + 2 * deficit + skew) * SLACK
    return math.inf


def _dilate(kernel: np.ndarray, axis: int, rate: int) -> np.ndarray:
    kernel = np.moveaxis(kernel, axis, 0)
    spread = np.zeros(((len(kernel) - 1) * rate + 1, *kernel.shape[1:]))
    spread[::rate] = kernel
    return np.moveaxis(spread, 0, axis)


def _fold_stride(kernel: np.ndarray, axis: int, stride: int) -> np.ndarray:
    """Return the stride-1 kernel that does the same to the space-to-depth of the input."""
    kernel = np.moveaxis(kernel, axis, 0)
    kernel = np.pad(kernel, [(0, -len(kernel) % stride)] + [(0, 0)] * (kernel.ndim - 1))
    phases = [kernel[phase::stride] for phase in range(stride)]
    return np.moveaxis(np.concatenate(phases, -2), 0, axis)


def _exact_grid(size: int | None, taps: int, stride: int, padding: str) -> int | None:
    """Return the side of a circulant that holds this convolution's matrix as a block."""
    if taps == 1:
        return 1
    if size is None:
        return None
    outputs = -(-size // stride)
    unpadded = padding == "circular" or (padding == "valid" and stride == 1)
    if unpadded:
        return outputs
    return outputs + taps - 1


def _response_bound(kernel: np.ndarray, grid: list[int | None]) -> float:
    """Return the largest norm of the frequency response, on the grid or off it."""
    *taps, groups, rows, columns = kernel.shape
    points = math.prod(side or 1 for side in grid)
    cost = points * groups * rows * columns * min(rows, columns)
    sides = []
    excess = 1.0
    for side, count in zip(grid, taps, strict=True):
        fine = 24 * max(count - 1, 1)
        if side is None or (side > fine and cost > _GRID_BUDGET):
            sides.append(fine)
            excess *= grid_excess(count, fine)  # Holds for every image size.
        else:
            sides.append(side)
    at_most = math.inf
    if excess > 1 and math.prod(taps) <= _FEW_TAPS:
        at_least, at_most = _autocorrelation_bounds(kernel)
        if at_most <= at_least * (1 + 1e-5):
            return at_most
    return min(at_most, excess * _largest_response(kernel, sides))


def _autocorrelation_bounds(kernel: np.ndarray) -> tuple[float, float]:
    """Bound the response's largest norm from both sides. They meet for an orthogonal kernel.

    The response's Gram matrix is a Fourier series of the kernel's autocorrelation. So it is
    somewhere as large as the term of lag 0, and nowhere above the sum of all the terms' norms.
    """
    taps = kernel.shape[:-3]
    axes = range(len(taps))
    lags = [2 * count - 1 for count in taps]
    wide = kernel if kernel.shape[-2] <= kernel.shape[-1] else kernel.swapaxes(-1, -2)
    response = np.fft.rfftn(wide.astype(float), lags, axes)
    terms = np.fft.irfftn(response @ response.conj().swapaxes(-1, -2), lags, axes)
    norms = [spectral_norm(term) for term in terms.reshape(-1, *terms.shape[-3:])]
    return math.sqrt(norms[0]), math.sqrt(sum(norms)) * SLACK


def _largest_response(kernel: np.ndarray, sides: list[int]) -> float:
    *taps, _, rows, columns = kernel.shape
    if math.prod(sides) * math.prod(taps) > _CHUNK:  # A large kernel's phases would not fit.
        chunks = _responses_by_axis(kernel, sides)
    else:
        chunks = _responses_by_phases(kernel, sides)
    return max(spectral_norm(chunk.reshape(-1, rows, columns)) for chunk in chunks)


def _responses_by_phases(kernel: np.ndarray, sides: list[int]) -> Iterator[np.ndarray]:
    """Yield the response on the grid, for as many frequencies at a time as memory allows."""
    phases = grid_phases(kernel.shape[:-3], sides)
    flat = kernel.reshape(phases.shape[1], -1)
    step = max(_CHUNK // flat.shape[1], 1)
    for start in range(0, len(phases), step):
        yield np.exp(-1j * phases[start : start + step]) @ flat


def _responses_by_axis(kernel: np.ndarray, sides: list[int]) -> Iterator[np.ndarray]:
    """Yield the response at each of half the first axis's frequencies, which mirror the rest."""

    def waves(frequencies: np.ndarray | int, axis: int) -> np.ndarray:
        turns = np.multiply.outer(frequencies, np.arange(kernel.shape[axis])) % sides[axis]
        return np.exp(-2j * np.pi * turns / sides[axis])

    later = [waves(np.arange(sides[axis]), axis) for axis in range(1, len(sides))]
    for frequency in range(sides[0] // 2 + 1):
        response = np.tensordot(waves(frequency, 0), kernel, 1)
        for axis, wave in enumerate(later):
            response = np.moveaxis(np.tensordot(wave, response, (1, axis)), 0, axis)
        yield response
