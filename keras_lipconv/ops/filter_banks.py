"""The fixed matrices of a mel spectrogram. Neither has a norm above 1."""

import numpy as np

# The mel scale is about linear below this many hertz, and logarithmic above.
_MEL_KNEE = 700.0


def fourier_taps(window: int) -> np.ndarray:
    """Return (taps, filters): windowed cosines, and then the sines of the same frequencies.

    The waves are an orthonormal basis, and the squares of two windows that overlap by half add up
    to 1. So with a stride of half a window, the filters keep a signal's norm.
    """
    times = np.arange(window) + 0.5
    phases = 2 * np.pi * np.outer(times, _frequencies(window))
    waves = np.hstack([np.cos(phases), np.sin(phases)]) * np.sqrt(2 / window)
    return np.sin(np.pi * times / window)[:, None] * waves


def mel_weights(window: int, bands: int, sample_rate: int) -> np.ndarray:
    """Return (frequencies, bands): triangles that are evenly spaced on the mel scale."""
    mels = np.log1p(_frequencies(window) * sample_rate / _MEL_KNEE)
    centers, spacing = np.linspace(mels[0], mels[-1], bands, retstep=True)
    triangles = np.maximum(1 - np.abs(mels[:, None] - centers) / spacing, 0)
    # Each row adds up to 1, so by Cauchy-Schwarz this scaling leaves a norm of at most 1.
    areas = triangles.sum(0)
    return triangles / np.sqrt(np.where(areas > 0, areas, 1))


def _frequencies(window: int) -> np.ndarray:
    """Return cycles per sample. Half a step up, each has both a cosine and a sine."""
    return (np.arange(window // 2) + 0.5) / window
