"""The answers of a classifier or a multi-label model, each with its radius."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np

from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.box import Limits
from keras_lipconv.certification.certificates.reuse import kept_certifier
from keras_lipconv.data.images.units import NORMS
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.models import pixels
from keras_lipconv.tasks import columns
from keras_lipconv.tasks.answers import Answers
from keras_lipconv.utils import tables


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction(Answers):
    """What `predict` returns, with one entry per input. Print it for a table.

    Attributes:
        predictions: The classes, as indices. For a multi-label model, a row of 0 and 1 per input.
        radii: No change of a smaller norm alters the prediction. That does not make it right.
            With a `box`, they cover only the changed inputs within it.
        runners_up: The classes with the second highest logits, or the labels nearest to turning.
        class_names: The name of each class: the model's own, or else its index.
        files: The image files or the tables' lines, or `None` for other inputs.
        column_radii: For a table, by the name of each column of numbers or dates, how far it may
            move in its own units, or in days. It is NaN for a missing cell.
        label_radii: For a multi-label model, a radius for each label of each input alone.
        norm: That of `radii` and `label_radii`, `"l2"` or `"linf"`.

    Example:
        >>> result = Prediction(np.array([1]), np.array([0.25]), np.array([0]), ("cat", "dog"))
        >>> print(result)
        input  class  runner-up  radius
        0      dog    cat          0.25
    """

    predictions: np.ndarray
    radii: np.ndarray
    runners_up: np.ndarray
    class_names: tuple[str, ...] = dataclasses.field(repr=False)
    files: list[str] | None = dataclasses.field(default=None, repr=False)
    column_radii: columns.ColumnRadii = dataclasses.field(default_factory=dict, repr=False)
    label_radii: np.ndarray | None = dataclasses.field(default=None, repr=False)
    norm: str = "l2"

    def __len__(self) -> int:
        return len(self.radii)

    @property
    def names(self) -> list[str]:
        """The names of the predicted classes. Several labels are joined with `"; "`."""
        if self.predictions.ndim == 1:
            return [self.class_names[index] for index in self.predictions]
        return [label_names(self.class_names, row) for row in self.predictions]

    def rows(self) -> Iterator[tuple[str, str, str, float]]:
        """Yield each input's file or index, class, runner-up and radius."""
        for index, (name, second) in enumerate(zip(self.names, self.runners_up, strict=True)):
            source = self.files[index] if self.files else str(index)
            yield source, name, self.class_names[second], float(self.radii[index])

    def guarantee(self) -> str:
        start = f"No change of a smaller {NORMS[self.norm]} norm than the radius alters"
        if self.label_radii is None:
            return f"{start} the class."
        return f"{start} any label. Under a label's name stands the radius of that label alone."

    def write(self, path: str | os.PathLike) -> None:
        """Write the columns `input`, `class`, `radius` and `runner_up`, and any further radii."""
        by_label = self._by_label()
        header = ["input", "class", "radius", "runner_up", *map(radius_title, by_label)]
        header += columns.titles(self.column_radii)

        def cells() -> Iterator[list[object]]:
            for index, (source, name, second, radius) in enumerate(self.rows()):
                further = columns.cells_of_row(by_label, index)
                further += columns.cells_of_row(self.column_radii, index)
                yield [source, name, radius, second, *further]

        tables.write_csv(Path(path).expanduser(), header, cells())

    to_csv = write

    def table(self, limit: int | None = None) -> tables.Table:
        first = itertools.islice(self.rows(), limit)
        rows = [[*names, tables.radius_text(radius)] for *names, radius in first]
        table = tables.Table(["input", "class", "runner-up", "radius"], rows, text_columns=3)
        table = columns.beside(table, self._by_label())
        return columns.beside(table, columns.signed(self.column_radii))

    def _by_label(self) -> dict[str, np.ndarray]:
        if self.label_radii is None:
            return {}
        return dict(zip(self.class_names, self.label_radii.T, strict=True))


def predict(
    model: keras.Model,
    samples: Unlabelled,
    threshold: float | None,
    reading: TaskName | None,
    method: str,
    box: Limits | None,
) -> Prediction:
    """Certify the samples, with the outputs read as classes, as labels, or as the model shows."""
    batches = samples.batches()
    if box is not None:
        box = samples.in_models_units(box)
    certifier = kept_certifier(model, threshold, reading, method, box)
    certificate = certifier(batches, count=samples.count)
    if certificate.labels is not None or certificate.runners_up is None:
        raise ValueError("`inputs` must hold no labels. To score a model, call `evaluate`.")
    predictions = certificate.predictions
    if predictions.ndim == 2:
        count = predictions.shape[1]
    else:
        count = max(predictions.max(), certificate.runners_up.max()) + 1
    column_radii: columns.ColumnRadii = {}
    units = columns.ColumnUnits.of(model, certifier.column_factors)
    if units:
        radii = certificate.radii if units.preparation else certificate.global_radii
        column_radii = units.of_rows(radii, samples.cells)
    label_radii = None
    if certificate.label_radii is not None:
        by_label = np.fmax(certificate.label_radii.T, certificate.radii)
        label_radii = samples.in_users_units(by_label).T
    return Prediction(
        predictions=predictions,
        radii=samples.in_users_units(certificate.radii),
        runners_up=certificate.runners_up,
        class_names=class_names(model, count),
        files=samples.names,
        column_radii=column_radii,
        label_radii=label_radii,
        norm=samples.norm,
    )


def class_names(model: keras.Model, count: int) -> tuple[str, ...]:
    """Return the names that a model carries, or else the first `count` indices."""
    info = pixels.data_info(model)
    if info:
        return info.class_names
    return tuple(map(str, range(count)))


def radius_title(label: str) -> str:
    """Return the title of one label's radii in a CSV file."""
    return f"radius of label {label}"


def label_names(names: Sequence[str], row: np.ndarray) -> str:
    """Name the labels that are on in a row of 0 and 1."""
    return "; ".join(itertools.compress(names, row))
