"""A model's outputs as one vector, in which distance says how differently two models answer."""

import dataclasses
import math

import numpy as np
from keras import ops, tree

from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Nested, Tensor

# Probabilities are softened so, or only the likeliest class would count.
_TEMPERATURE = 4.0
_TINY = 1e-30


@dataclasses.dataclass(frozen=True)
class Reading:
    """How one output is compared.

    Attributes:
        are_probabilities: Whether its last axis holds those of classes.
        spread: The root of its summed variances over the samples, once it is softened.
    """

    are_probabilities: bool
    spread: float = 1.0

    @classmethod
    def of(cls, output: np.ndarray) -> "Reading":
        """Return the reading for an output like this batch."""
        sums_to_one = output.ndim > 1 and np.allclose(output.sum(-1), 1, atol=1e-3)
        are_probabilities = bool(sums_to_one and output.shape[-1] > 1 and output.min() >= 0)
        values = ops.convert_to_numpy(cls(are_probabilities).vector(ops.convert_to_tensor(output)))
        return cls(are_probabilities, math.sqrt(values.var(0).sum()) or 1.0)

    def vector(self, output: Tensor) -> Tensor:
        """Return a row for each sample."""
        output = ops.cast(output, "float32")
        if self.are_probabilities:
            # Between these roots, squared distance is near the Kullback-Leibler divergence.
            softened = ops.log_softmax(ops.log(output + _TINY) / _TEMPERATURE)
            output = ops.exp(softened / 2)
        return ops.reshape(output, (ops.shape(output)[0], -1)) / self.spread


class Outputs:
    """Compares all outputs of floats, each with an equal say.

    Answering every sample alike gives a mean squared distance of at least 1 from the model.

    Args:
        example: The original model's outputs for some samples.
    """

    def __init__(self, example: Nested):
        arrays = [ops.convert_to_numpy(output) for output in _floats(example)]
        if not arrays:
            raise ValueError("The model has no output of floats for a smaller one to imitate.")
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("The model's outputs on these data are NaN or infinite.")
        self.readings = [Reading.of(array) for array in arrays]
        # One output is a logit, unless all its values could be probabilities.
        self._threshold = 0.5 if arrays[0].min() >= 0 and arrays[0].max() <= 1 else 0.0
        self.size = sum(array[0].size for array in arrays)

    def vector(self, outputs: Nested) -> Tensor:
        """Return a row for each sample."""
        pairs = zip(self.readings, _floats(outputs), strict=True)
        rows = [reading.vector(output) for reading, output in pairs]
        return ops.concatenate(rows, 1) / math.sqrt(len(rows))

    def classes(self, vectors: np.ndarray) -> np.ndarray:
        """Return the class that each of a classifier's vectors stands for."""
        if self.size > 1:
            return vectors.argmax(1)
        return (vectors[:, 0] * self.readings[0].spread > self._threshold).astype(int)


def _floats(outputs: Nested) -> list[Tensor]:
    return [output for output in tree.flatten(outputs) if "float" in dtype_of(output)]
