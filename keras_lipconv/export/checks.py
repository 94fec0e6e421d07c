"""The samples on which an export is tried, and what it must give for them."""

import keras
import numpy as np
from keras import tree

from keras_lipconv.ops.devices import full_precision

TOLERANCE = 1e-4
_MADE_UP = 3


def trial_batch(frozen: keras.Model, real: list[np.ndarray]) -> list[np.ndarray]:
    """Return, for each input, the real samples and a few made-up ones."""
    random = np.random.default_rng(0)
    batch = []
    for index, tensor in enumerate(frozen.inputs):
        peak = 1 if "float" in tensor.dtype else 100
        values = peak * random.random((_MADE_UP, *tensor.shape[1:]))
        if real:
            values = np.concatenate([real[index], values])
        batch.append(values.astype(tensor.dtype))
    return batch


def outputs_in_keras(frozen: keras.Model, batch: list[np.ndarray]) -> np.ndarray:
    """Return the outputs that the export must match."""
    with full_precision():
        outputs = frozen(tree.pack_sequence_as(frozen.input, batch), training=False)
    expected = keras.ops.convert_to_numpy(tree.flatten(outputs)[0])
    if not np.isfinite(expected).all():
        raise ValueError("The model's outputs are NaN or infinite. Its weights may be, too.")
    return expected


def require_same_outputs(found: np.ndarray, expected: np.ndarray, format: str) -> float:
    """Return how far an export's outputs are off, or raise if that is too far."""
    difference = float(np.abs(found - expected).max())
    if not difference <= TOLERANCE * max(np.abs(expected).max(), 1):
        raise ValueError(
            f"The {format} export's outputs are off by {difference:.3g}, so it was not kept."
        )
    return difference
