"""What `predict` returns for any task, and what the tasks share in making and writing it."""

import abc
import collections
import io
import math
import os
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from keras_lipconv.certification import samples as sampling
from keras_lipconv.data.images.units import NORMS
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.utils import files, tables

RESULTS = "results.csv"
_MAPS_AT_ONCE = 8
_ROWS_AT_ONCE = 128
_HALVINGS = 40


class Answers(abc.ABC):
    """An answer and its certificate for each input. Print it for a table."""

    files: list[str] | None
    norm: str

    @abc.abstractmethod
    def __len__(self) -> int:
        """Return the number of inputs."""

    @abc.abstractmethod
    def table(self, limit: int | None = None) -> tables.Table:
        """Return a row for each of the first inputs."""

    @abc.abstractmethod
    def guarantee(self) -> str:
        """Say what is proved."""

    @abc.abstractmethod
    def write(self, path: str | os.PathLike) -> None:
        """Write a CSV file, or a folder if each answer is a map."""

    def inputs(self) -> list[str]:
        """Return each input's file or line, or else its index."""
        return self.files or [str(index) for index in range(len(self))]

    def stems(self) -> list[str]:
        """Return a name for each input's files: its own, below the folder that all share."""
        if not self.files:
            return self.inputs()
        paths = [Path(os.path.abspath(file)) for file in self.files]
        root = os.path.commonpath([path.parent for path in paths])
        paths = [path.relative_to(root) for path in paths]
        stems = [path.with_suffix("").as_posix() for path in paths]
        if max(collections.Counter(map(str.casefold, stems)).values()) > 1:
            return [path.as_posix() for path in paths]
        return stems

    def __str__(self) -> str:
        return str(self.table())

    def _up_to(self, epsilon: float) -> str:
        """Say how large a change may be, rounded down so that it stays true."""
        return f"by up to {tables.radius_text(epsilon)} in the {NORMS[self.norm]} norm"


def batches(model: keras.Model, samples: Unlabelled) -> Iterator[np.ndarray]:
    """Yield the samples as a model of one input takes them."""
    shape = sampling.sample_shape_of(model)
    size = _ROWS_AT_ONCE if shape and len(shape) == 1 else _MAPS_AT_ONCE
    for inputs, _ in sampling.batches(samples.batches(), None, shape, size):
        yield inputs


def input_radii(samples: Unlabelled, epsilon: float, count: int) -> np.ndarray:
    """Return radii around the model's inputs that cover `epsilon` around what the user gave.

    They are found by halving, so that each kind of input need only say `in_users_units`.
    """
    # Below a step's rounding the user's radius is 0 too, so there it must be passed.
    wanted = max(epsilon, math.ulp(0.0))
    low = np.zeros(count)
    high = np.full(count, max(epsilon, 1e-30))
    while (is_short := samples.in_users_units(high) < wanted).any():
        high[is_short] *= 2
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        covers = samples.in_users_units(middle) >= wanted
        high = np.where(covers, middle, high)
        low = np.where(covers, low, middle)
    return high


def least_percent(share: float) -> str:
    """Format a share, rounded down so that it stays true."""
    return tables.percent(math.floor(1000 * share) / 1000)


def results_folder(path: str | os.PathLike, *parts: str) -> Path:
    """Return the folder, unless these parts of it are the user's own, such as true masks."""
    folder = Path(path).expanduser()
    taken = [folder / part for part in parts if (folder / part).exists()]
    if taken and not (folder / RESULTS).exists():
        raise ValueError(
            f"{taken[0]} exists, and is no result of `predict`. Choose another folder, so that "
            "its files are not replaced."
        )
    return folder


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write whole numbers as a grey or a colour image."""
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "png")
    files.write_bytes(path, content.getvalue())


def write_npy(path: Path, values: np.ndarray) -> None:
    """Write an array as it is."""
    with files.atomic(path) as partial:
        np.save(partial, values)
