"""How often broadcasting copies values, which stretches a change by the root of that count."""

import math

import numpy as np

from keras_lipconv.certification.rules.base import NEEDS_SIZE, Rule
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.utils.aliases import Shape


def smallest_batch(shape: Shape) -> tuple[int, ...]:
    """Return the shape of one sample, as a batch, with 1 for each size that is left open."""
    return (1, *(size or 1 for size in shape[1:]))


def copies(shape: Shape, *constants: np.ndarray) -> float:
    """Return how often broadcasting against constants can copy each value of a sample."""
    sample = smallest_batch(shape)
    broadcast = np.broadcast_shapes(sample, *map(np.shape, constants))
    return math.prod(broadcast) / math.prod(sample)


def root_of_count(count: float) -> float:
    """Return the factor by which this many copies stretch a change, rounded up."""
    if count > 1:
        return math.sqrt(count) * SLACK
    return 1.0


def broadcast_gains(rule: Rule) -> list[float]:
    """Return the factor by which broadcasting to the output's shape stretches each input."""
    if any(None in shape[1:] for shape in rule.shapes):
        # An unknown size may turn out to be 1, and be copied any number of times.
        raise rule.refusal(NEEDS_SIZE)
    samples = [shape[1:] for shape in rule.shapes]
    size = math.prod(np.broadcast_shapes(*samples))
    return [root_of_count(size / math.prod(sample)) for sample in samples]
