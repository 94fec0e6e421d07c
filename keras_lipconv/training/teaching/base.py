"""What every kind of teacher must say of itself."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from keras_lipconv.data import ImageData


@dataclasses.dataclass(frozen=True)
class Ready:
    """A teacher that can answer.

    Attributes:
        answer: From a batch of the student's shape to logits or probabilities.
        class_names: The class of each output, if it knows them.
        whites: The values that it may take for white, the likeliest first.
        trained_on: Keys of the samples that it is known to have been trained on.
    """

    answer: Callable[[np.ndarray], np.ndarray]
    class_names: Sequence[str] | None = None
    whites: Sequence[float] = (1.0,)
    trained_on: np.ndarray | None = None


class Teacher(abc.ABC):
    """A source of labels. It does no work until it is opened, which a resumed run may never do.

    Attributes:
        name: What the report calls it.
    """

    name: str

    @property
    def identity(self) -> str:
        """What must stay the same for a run to resume."""
        return self.name

    @abc.abstractmethod
    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        """Load or train it. `data` hold the training split alone, and `folder` may not exist."""
