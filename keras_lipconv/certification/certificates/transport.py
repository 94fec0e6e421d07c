"""A lower bound on the Wasserstein-1 distance between two samples."""

from typing import Any

import keras
import numpy as np

from keras_lipconv.certification import outputs, samples


def wasserstein_lower_bound(
    critic: keras.Model,
    first: Any,
    second: Any,
    *,
    batch_size: int = 128,
    rounding: str = "modelled",
) -> float:
    """Return the gap between a critic's two means, over its computed Lipschitz bound.

    By Kantorovich and Rubinstein, moving one sample onto the other takes at least this mean L2
    distance. It is about these very samples, and not the populations that they come from.

    Args:
        critic: Any Keras model of one output. `losses.KR` trains it to make the bound tight.
        first: Samples, as in `certify`, like `batch_size` and `rounding`.
        second: Other samples of that shape, in any number.

    Raises:
        NoBoundError: A layer or an op has no known bound.

    Example:
        >>> critic = keras.Sequential([keras.Input((1,)), keras.layers.Rescaling(5.0)])
        >>> round(wasserstein_lower_bound(critic, [[0.0], [1.0]], [[2.0], [3.0]]), 3)
        2.0
    """
    shape = samples.sample_shape_of(critic)
    sides = [samples.batches(each, None, shape, batch_size) for each in (first, second)]
    both = ((x, np.full(len(x), side)) for side, batches in enumerate(sides) for x, _ in batches)
    sums = np.zeros((2, 3))
    for bounded, x, scores, side in outputs.run(critic, both, None, batch_size, rounding):
        if scores.size != len(x):
            raise ValueError(f"A critic must have one output. Received: shape {scores.shape[1:]}")
        assert side is not None
        sums[side[0]] += scores.sum(), bounded.allowance(x).sum(), len(x)
    means, errors = sums[:, :2].T / sums[:, 2]
    gap = abs(means[0] - means[1]) - errors.sum()
    return float(gap / bounded.bound) if gap > 0 else 0.0
