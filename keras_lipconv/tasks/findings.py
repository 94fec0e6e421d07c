"""What a task puts in a report, as plain data. `reports` draws it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from keras_lipconv.certification import LayerBound
from keras_lipconv.utils.tables import Table, bound_text


@dataclasses.dataclass(frozen=True)
class RadiusCurves:
    """Certified accuracy against the radius.

    Attributes:
        radii: For each split, every sample's radius, which is 0 for a wrong answer.
        epsilons: The radii to mark, by their names.
        local_radii: The same as `radii`, for the splits that were refined.
    """

    radii: Mapping[str, np.ndarray]
    epsilons: Mapping[str, float]
    local_radii: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Confusions:
    """How many samples of each class (a row) got each prediction (a column)."""

    class_names: Sequence[str]
    counts: np.ndarray


@dataclasses.dataclass(frozen=True)
class Example:
    """One sample in a gallery. A row of numbers has no `values` to draw."""

    values: np.ndarray | None
    title: str
    caption: str
    name: str


@dataclasses.dataclass(frozen=True)
class Gallery:
    """Samples side by side."""

    examples: Sequence[Example]
    heading: str = ""


@dataclasses.dataclass(frozen=True)
class Changes:
    """An image, a sequence or a volume, beside copies that are changed by each radius.

    Attributes:
        sample: As the model gets it.
        ways: By the way in which they are changed, and then by the radius's name, the copies.
        are_pixels: Whether 0 is black and 1 is white.
        sample_rate: That of a sound.
    """

    sample: np.ndarray
    ways: Mapping[str, Mapping[str, np.ndarray]]
    are_pixels: bool
    sample_rate: int | None


@dataclasses.dataclass(frozen=True)
class Layers:
    """Each layer's bound, and by name the singular values of the linear ones."""

    bounds: Sequence[LayerBound]
    spectra: Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Picture:
    """A picture that the task draws itself. `write` takes the path of a PNG file."""

    description: str
    write: Callable[[Path], None]


# A string is a paragraph.
Block: TypeAlias = str | Table | RadiusCurves | Confusions | Gallery | Changes | Layers | Picture


@dataclasses.dataclass(frozen=True)
class Section:
    """A part of the report, under a heading."""

    heading: str
    blocks: Sequence[Block]


def layer_table(bounds: Sequence[LayerBound]) -> Table:
    """Return each layer's bound and the running product."""
    rows = [
        [row.name, row.kind, bound_text(row.bound), bound_text(row.running_bound)] for row in bounds
    ]
    return Table(["layer", "kind", "bound", "running bound"], rows, text_columns=2)
