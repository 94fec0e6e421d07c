"""The tasks whose labelled data are a pair of arrays, all of which are test samples."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.data import prepare
from keras_lipconv.data.loading import is_path
from keras_lipconv.models import pixels
from keras_lipconv.tasks import epsilons
from keras_lipconv.tasks.base import Source, Task
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config


@dataclasses.dataclass(frozen=True, eq=False)
class Arrays:
    """Samples and their targets.

    Attributes:
        x: The samples, as the model takes them.
        y: Their targets.
        names: For each sample, its file or its index.
        are_pixels: Whether `x` is known to hold pixels in [0, 1].
    """

    x: np.ndarray = dataclasses.field(repr=False)
    y: np.ndarray = dataclasses.field(repr=False)
    names: Sequence[str] = dataclasses.field(repr=False)
    are_pixels: bool


class ArrayTask(Task[Arrays]):
    """A task that reads `(x, y)`.

    Images for a model of the zoo are scaled to [0, 1], as in `predict`. Any other model gets `x`
    as it is, and the radii are in the units of `x`.
    """

    def read(
        self, model: keras.Model, source: Source, input_max: float | None, reading: Config
    ) -> tuple[keras.Model, Arrays]:
        x, y = self._pair(source)
        are_pixels = pixels.takes_pixels(model)
        unused = dict(reading)
        if input_max is not None:
            unused["input_max"] = input_max
        if are_pixels:
            x = prepare(model, x, pixel_max=unused.pop("pixel_max", None))
        if unused:
            name, value = next(iter(unused.items()))
            raise arguments.invalid(name, "left out for this model and task", value)
        names = [str(index) for index in range(len(x))]
        return model, Arrays(x, y, names, are_pixels)

    def describe(self, data: Arrays, in_full: bool = False) -> str:
        shape = "x".join(map(str, data.x.shape[1:]))
        return f"Data: {len(data.x):,} test samples of {shape} values, for {self.name}."

    def default_epsilons(self, data: Arrays) -> dict[str, float]:
        if data.are_pixels:
            return epsilons.EPSILONS
        if data.x.ndim == 2:
            return epsilons.for_rows(data.x.std(0, dtype="float64"))
        return epsilons.for_signals(data.x[: epsilons.SIGNALS_READ])

    def _pair(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(source, tuple | list) or len(source) != 2 or is_path(source[0]):
            raise self.refusal("Reading anything but a pair of arrays")
        x = np.asarray(source[0])
        y = np.asarray(source[1])
        if x.dtype.kind not in "biuf" or x.ndim < 2 or not x.size or y.shape[:1] != x.shape[:1]:
            raise ValueError(
                "The data must be (x, y): an array of samples, and one with a target for each. "
                f"Received: x of {x.dtype} and shape {x.shape}, and y of shape {y.shape}"
            )
        if not np.isfinite(x).all():
            index = np.argwhere(~np.isfinite(x))[0, 0]
            raise ValueError(f"Sample {index} of `x` holds NaN or infinite values.")
        return x, y
