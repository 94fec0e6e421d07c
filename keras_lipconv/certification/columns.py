"""How much further than its radius each column of a row may move.

A model that first divides each column by its deviation is steepest along the narrowest column,
and that one sets the radius. The same proof covers an ellipsoid, which reaches further along the
others.
"""

import keras
import numpy as np

from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.certification.rounding import scaling_of_rows

# There is a slope for each pair of outputs.
_MOST_OUTPUTS = 2000
# It outweighs the rounding of the factors, and of a radius times one.
_SHRINK = 1 - 1e-12


def factors(whole: Outputs, of_margins: bool) -> np.ndarray:
    """Return f such that what the slopes of `whole` prove for |d| < r holds for |d / f| < r too.

    `of_margins` says that the proof is about the gaps between outputs, and not about each one.
    Where a model does not start by scaling its columns, f is 1.
    """
    model = whole.model
    scaling = scaling_of_rows(whole.walk)
    shape = model.outputs[0].shape
    if scaling is None or len(shape) != 2 or shape[1] > _MOST_OUTPUTS:
        return np.ones(model.inputs[0].shape[1:])
    scale = np.abs(scaling[0])
    (scaled,) = whole.walk.calls[0].outputs
    rest = Outputs(keras.Model(scaled, model.outputs[0]), False, whole.walk)
    claimed = _slopes(whole, of_margins)
    needed = _slopes(rest, of_margins)
    # The allowance for rounding grows with |scale * d| / max(scale), which sets the upper limit.
    gain = np.min(claimed[needed > 0] / needed[needed > 0], initial=scale.max())
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(scale > 0, _SHRINK * gain / scale, np.inf)


def _slopes(bounded: Outputs, of_margins: bool) -> np.ndarray:
    """Return every bound that a radius or an interval may rest on."""
    if not of_margins:
        return np.r_[bounded.bound, bounded.slopes()]
    count = bounded.model.outputs[0].shape[1]
    return bounded.margin_slopes(np.arange(count))[~np.eye(count, dtype=bool)]
