"""Singular values of an inference model's linear layers, for plots and not for bounds."""

from typing import Any

import keras
import numpy as np

from keras_lipconv.layers import BandConv2D, CircularConv2D, FrequencyConv2D, PSDConv2D
from keras_lipconv.ops.frequency_grid import grid_phases
from keras_lipconv.ops.tensors import to_float64


def layer_spectra(model: keras.Model) -> dict[str, np.ndarray]:
    """Return each layer's singular values, largest first; a kernel's are sampled in frequency."""
    spectra = {}
    for layer in model.layers:
        if matrices := _matrices(layer):
            squares = [
                np.linalg.eigvalsh(m @ m.conj().T if len(m) <= len(m.T) else m.conj().T @ m)
                for m in matrices
            ]
            spectra[layer.name] = np.sqrt(np.sort(np.abs(np.concatenate(squares)))[::-1])
    return spectra


def _matrices(layer: Any) -> list[np.ndarray]:
    if type(layer) in (BandConv2D, FrequencyConv2D):
        return layer.applied_matrices()
    if type(layer) is keras.layers.Dense:
        return [to_float64(layer.kernel)]
    if type(layer) in (keras.layers.Conv2D, CircularConv2D, PSDConv2D):
        kernel = to_float64(layer.kernel)
        side = 8 if min(kernel.shape[2:]) <= 64 else 2
        phases = grid_phases(kernel.shape[:2], [side if n > 1 else 1 for n in kernel.shape[:2]])
        response = np.exp(-1j * phases) @ kernel.reshape(phases.shape[1], -1)
        return list(response.reshape(-1, *kernel.shape[2:]))
    return []
