"""What a model and its loss need to know of the targets."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.data.dataset import ImageData, Split
from keras_lipconv.data.targets.jobs import REGRESSION, SEGMENTATION
from keras_lipconv.utils.aliases import Shape

_VALUES_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class TargetFacts:
    """The training targets in a few numbers.

    Attributes:
        count: How many training samples there are.
        output_shape: That of a model's outputs for one sample. A mask has an axis of classes.
        mean: Of each number to predict, or of each channel. Other targets have none.
        std: Their deviations, with 1 for a constant.
    """

    count: int
    output_shape: Shape
    mean: Sequence[float] = ()
    std: Sequence[float] = ()

    @classmethod
    def of(cls, data: ImageData) -> "TargetFacts":
        """Describe targets that are no classes. For numbers, that takes a pass over them."""
        split = data.train
        if data.task == SEGMENTATION:
            return cls(len(split), (*split.target_shape, len(data.class_names)))
        if data.task != REGRESSION:
            return cls(len(split), split.target_shape)
        mean, std = _moments(split)
        return cls(len(split), split.target_shape, mean.tolist(), std.tolist())

    @property
    def are_maps(self) -> bool:
        """Whether there is a target for each pixel or step."""
        return len(self.output_shape) > 1


def _moments(split: Split) -> tuple[np.ndarray, np.ndarray]:
    channels = split.target_shape[-1]
    # From a target's own values, so that a large mean does not swamp a small deviation.
    origin = split.targets([0]).reshape(-1, channels).mean(0, dtype="float64")
    sums = np.zeros(channels)
    squares = np.zeros(channels)
    step = max(_VALUES_AT_ONCE // math.prod(split.target_shape), 1)
    for start in range(0, len(split), step):
        values = split.targets(slice(start, start + step)).reshape(-1, channels) - origin
        sums += values.sum(0)
        squares += np.square(values).sum(0)
    count = len(split) * math.prod(split.target_shape[:-1])
    std = np.sqrt(np.maximum(squares / count - (sums / count) ** 2, 0))
    return origin + sums / count, np.where(std > 0, std, 1.0)
