"""A method that stands in for the local one, so that tests can see what reaches it."""

from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.box import Box
from keras_lipconv.certification.methods import METHODS, GlobalMethod


class Call(NamedTuple):
    inputs: np.ndarray
    enough: np.ndarray
    box: Box | None


def doubling(monkeypatch):
    """Make `"local"` claim twice each global radius. Returns the list of its calls."""
    calls = []

    class Doubling(GlobalMethod):
        def refined(self, inputs, found, enough, box):
            calls.append(Call(inputs, enough, box))
            return 2 * found.radii

    monkeypatch.setitem(METHODS, "local", Doubling)
    return calls


def rows_at(radii):
    """Return rows of class 0 that have these radii, if the model is the identity."""
    return np.stack([np.sqrt(2) * np.array(radii), np.zeros(len(radii))], 1).astype("float32")
