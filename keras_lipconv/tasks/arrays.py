"""Arrays for a model that `train` did not make. It gets them as they are, as in `fit`."""

import keras
import numpy as np

from keras_lipconv.data import ImageData, MaskedImages, Split, prepare
from keras_lipconv.data.targets.jobs import CLASSIFICATION, SEGMENTATION
from keras_lipconv.data.targets.stores import TargetStore
from keras_lipconv.models import pixels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Nested


class _InMemory(TargetStore):
    """The user's own array, in its own dtype."""

    def __init__(self, values: np.ndarray):
        super().__init__(values.shape[1:] or (1,), values.dtype.name)
        self._values = values
        self.count = len(values)

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self._values[rows]


def go_as_given(model: keras.Model, source: object, job: str) -> bool:
    """Whether these are one pair of arrays, for a model that records nothing of such data."""
    info = pixels.data_info(model)
    if job == CLASSIFICATION or (info and info.task != CLASSIFICATION):
        return False
    if isinstance(source, MaskedImages):
        return job == SEGMENTATION
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    return isinstance(source[0], list) or hasattr(source[0], "shape")


def as_given(
    model: keras.Model, source: Nested, job: str, input_max: float | None, reading: Config
) -> ImageData:
    """Return them as test samples. Only images for a model of the zoo are scaled, to [0, 1]."""
    names = None
    if isinstance(source, MaskedImages):
        names = source.files
        source = (source.images, source.masks)
    x, y = _checked(*map(np.asarray, source))
    takes_pixels = pixels.takes_pixels(model)
    unused = dict(reading)
    if input_max is not None:
        unused["input_max"] = input_max
    if takes_pixels:
        x = prepare(model, x, pixel_max=unused.pop("pixel_max", None))
    if unused:
        name, value = next(iter(unused.items()))
        raise arguments.invalid(name, "left out for this model and task", value)
    rows = np.arange(len(x))
    test = Split(_InMemory(x), rows, np.zeros_like(rows), rows, names, _targets=_InMemory(y))
    info = pixels.data_info(model)
    return ImageData(
        {"test": test},
        class_names=info.class_names if info else (),
        fingerprint="",
        pixel_max=1.0,
        task=job,
        _as_given=not takes_pixels and names is None,
    )


def _checked(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if x.dtype.kind not in "biuf" or x.ndim < 2 or not x.size or y.shape[:1] != x.shape[:1]:
        raise ValueError(
            "The data must be (x, y): an array of samples, and one with a target for each. "
            f"Received: x of {x.dtype} and shape {x.shape}, and y of shape {y.shape}"
        )
    if y.dtype.kind not in "biuf":
        raise ValueError(f"The targets must be numbers. Received: y of {y.dtype}")
    if not np.isfinite(x).all():
        index = np.argwhere(~np.isfinite(x))[0, 0]
        raise ValueError(f"Sample {index} of `x` holds NaN or infinite values.")
    return x, y
