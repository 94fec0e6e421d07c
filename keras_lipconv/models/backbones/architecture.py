"""What a kind of backbone must say about itself."""

import abc
from collections.abc import Mapping

import numpy as np

from keras_lipconv.utils.aliases import Config, Pair, Tensor


class Architecture(abc.ABC):
    """The computation that a repository's `config.json` describes.

    Attributes:
        stride: An image's sides must be multiples of this.
        mean: What to subtract from red, green and blue in [0, 1].
        deviation: What to divide them by then.
    """

    stride: int
    mean: list[float]
    deviation: list[float]

    @abc.abstractmethod
    def __init__(self, config: Config):
        """Read a `config.json` that `matches`."""

    @staticmethod
    @abc.abstractmethod
    def matches(config: Config) -> bool:
        """Whether this `config.json` is of this architecture."""

    @abc.abstractmethod
    def arranged(self, stored: Mapping[str, np.ndarray], size: Pair) -> dict[str, np.ndarray]:
        """Return the weights that `features` needs for images of this size, from PyTorch's."""

    @abc.abstractmethod
    def features(self, weights: Mapping[str, Tensor], images: Tensor) -> Tensor:
        """Return a vector for each normalised, channels-last image."""
