"""Singular values of an inference model's linear layers, for plots and not for bounds."""

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.certification.rules import rule_of


def layer_spectra(model: keras.Model) -> dict[str, np.ndarray]:
    """Return each layer's singular values, largest first; a kernel's are sampled in frequency."""
    spectra = {}
    for call in graph.calls(model):
        matrices = rule_of(call).sample_matrices()
        if matrices:
            values = np.concatenate([_singular_values(matrix) for matrix in matrices])
            spectra[call.operation.name] = np.sort(values)[::-1]
    return spectra


def _singular_values(matrix: np.ndarray) -> np.ndarray:
    """Return them from the smaller Gram matrix, which is quicker than an SVD."""
    rows, columns = matrix.shape
    if rows > columns:
        matrix = matrix.conj().T
    gram = matrix @ matrix.conj().T
    return np.sqrt(np.abs(np.linalg.eigvalsh(gram)))
