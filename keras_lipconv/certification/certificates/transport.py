"""A lower bound on the Wasserstein-1 distance between two samples."""

from collections.abc import Iterator

import keras
import numpy as np

from keras_lipconv.certification import outputs, samples
from keras_lipconv.certification.samples import Samples


def wasserstein_lower_bound(
    critic: keras.Model,
    first: Samples,
    second: Samples,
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

    def labelled_by_side() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for side, sample in enumerate((first, second)):
            for x, _ in samples.batches(sample, None, shape, batch_size):
                yield x, np.full(len(x), side)

    totals = np.zeros(2)
    errors = np.zeros(2)
    counts = np.zeros(2)
    both = labelled_by_side()
    for bounded, x, scores, sides in outputs.run(critic, both, None, batch_size, rounding):
        if scores.size != len(x):
            raise ValueError(f"A critic must have one output. Received: shape {scores.shape[1:]}")
        assert sides is not None
        totals[sides[0]] += scores.sum()
        errors[sides[0]] += bounded.allowance(x).sum()
        counts[sides[0]] += len(x)
    means = totals / counts
    gap = abs(means[0] - means[1]) - np.sum(errors / counts)
    if gap <= 0:
        return 0.0
    return float(gap / bounded.bound)
