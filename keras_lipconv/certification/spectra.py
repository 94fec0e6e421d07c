"""Singular values of an inference model's linear layers, for plots and not for bounds."""

from typing import Any

import keras
import numpy as np

from keras_lipconv.certification import linear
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
    if type(layer) in linear.BANDED:
        return layer.applied_matrices()
    if type(layer) is keras.layers.Dense:
        return [to_float64(layer.kernel)]
    if type(layer) in (*linear.CONVS, *linear.FACTORED):
        kernel, groups = linear.kernel_of(layer)
        *taps, rows, _ = kernel.shape
        side = 8 if min(kernel.shape[-2:]) <= 64 and len(taps) < 3 else 2
        phases = grid_phases(taps, [side if n > 1 else 1 for n in taps])
        response = np.exp(-1j * phases) @ kernel.reshape(phases.shape[1], -1)
        by_group = response.reshape(len(phases), rows, groups, -1).swapaxes(1, 2)
        return list(by_group.reshape(len(phases) * groups, rows, -1))
    return []
