"""The numbers or images that a model gives for unlabelled samples, each with its interval."""

import dataclasses
import decimal
import os
from pathlib import Path

import keras
import numpy as np

from keras_lipconv.certification.certificates.enlarging import Enlargement
from keras_lipconv.certification.certificates.intervals import Spread
from keras_lipconv.certification.outputs import Prepared
from keras_lipconv.data.targets.stores import PackedArrays
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.tasks import answers, columns, prediction
from keras_lipconv.tasks.answers import Answers
from keras_lipconv.tasks.regression.scoring import column_units
from keras_lipconv.utils import tables

_PRINTED = 4
_DIGITS = 6
_NOT_THE_TRUTH = "That bounds the model's output, and says nothing of the true value."


@dataclasses.dataclass(frozen=True, eq=False)
class Estimates(Answers):
    """What `predict` returns for regression, with a row per input and a column per target.

    Attributes:
        values: The model's outputs, in the targets' units.
        lower: The least that each can become under a change of up to `epsilon`.
        upper: The most.
        epsilon: That radius.
        names: The name of each target: the model's own, or else its index.
        files: The image files or the tables' lines, or `None` for other inputs.
        column_radii: For a table, how far `epsilon` lets each column move, as in `Prediction`.
        norm: That of `epsilon`, `"l2"` or `"linf"`.
    """

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    epsilon: float
    names: tuple[str, ...]
    files: list[str] | None = dataclasses.field(default=None, repr=False)
    column_radii: columns.ColumnRadii = dataclasses.field(default_factory=dict, repr=False)
    norm: str = "l2"

    def __len__(self) -> int:
        return len(self.values)

    def guarantee(self) -> str:
        return (
            f"No change of an input {self._up_to(self.epsilon)} moves a value out of its "
            f"interval. {_NOT_THE_TRUTH}"
        )

    def table(self, limit: int | None = None) -> tables.Table:
        shown = range(min(len(self.names), _PRINTED))
        rows = []
        for index, name in enumerate(self.inputs()[:limit]):
            rows.append([name, *(text for column in shown for text in self._texts(index, column))])
        titles = [title for column in shown for title in (self.names[column], "from", "to")]
        table = tables.Table(["input", *titles], rows)
        return columns.beside(table, columns.signed(self.column_radii))

    def write(self, path: str | os.PathLike) -> None:
        """Write a CSV file with each target's value and the ends of its interval."""
        titles = [f"{name}{end}" for name in self.names for end in ("", " lower", " upper")]
        numbers = np.stack([self.values, self.lower, self.upper], -1).reshape(len(self), -1)
        rows = (
            [
                name,
                *numbers[row].tolist(),
                self.epsilon,
                *columns.cells_of_row(self.column_radii, row),
            ]
            for row, name in enumerate(self.inputs())
        )
        header = ["input", *titles, "epsilon", *columns.titles(self.column_radii)]
        tables.write_csv(Path(path).expanduser(), header, rows)

    to_csv = write

    def _texts(self, index: int, column: int) -> list[str]:
        return [
            _rounded(self.values[index, column], decimal.ROUND_HALF_EVEN),
            _rounded(self.lower[index, column], decimal.ROUND_FLOOR),
            _rounded(self.upper[index, column], decimal.ROUND_CEILING),
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class Images(Answers):
    """What `predict` returns for a model from images to images. They are kept on disk.

    Attributes:
        half_widths: For each input, how far any one value can move under a change up to `epsilon`.
        reach: How far all its values can move together, in the L2 norm.
        epsilon: That radius.
        norm: That of `epsilon`, `"l2"` or `"linf"`.
        files: The image files, or `None` for other inputs.
    """

    half_widths: np.ndarray
    reach: np.ndarray
    epsilon: float
    norm: str
    files: list[str] | None = dataclasses.field(repr=False)
    _outputs: PackedArrays = dataclasses.field(repr=False)
    _enlargements: list[Enlargement] = dataclasses.field(repr=False)

    def __len__(self) -> int:
        return len(self.reach)

    def image(self, index: int) -> np.ndarray:
        """Return the output for an input, at that input's own size and in the targets' units."""
        return self._enlargements[index](self._outputs[index])

    def guarantee(self) -> str:
        return (
            f"No change of an input {self._up_to(self.epsilon)} moves one value, or all "
            f"together, further than that. {_NOT_THE_TRUTH}"
        )

    def table(self, limit: int | None = None) -> tables.Table:
        each = zip(self.inputs()[:limit], self.half_widths, self.reach, strict=False)
        rows = [[name, *map(tables.bound_text, moves)] for name, *moves in each]
        return tables.Table(["input", "one value", "all together"], rows)

    def write(self, path: str | os.PathLike) -> None:
        """Write a folder with the exact `values/`, `images/` to look at, and `results.csv`."""
        folder = answers.results_folder(path, "values", "images")
        for index, stem in enumerate(self.stems()):
            image = self.image(index)
            answers.write_npy(folder / "values" / f"{stem}.npy", image)
            if image.ndim == 3 and image.shape[-1] in (1, 3):
                shown = (255 * image.clip(0, 1)).round().astype("uint8")
                shown = shown[..., 0] if image.shape[-1] == 1 else shown
                answers.write_png(folder / "images" / f"{stem}.png", shown)
        each = zip(self.inputs(), self.half_widths.tolist(), self.reach.tolist(), strict=True)
        header = ["input", "half_width", "largest L2 change", "epsilon"]
        tables.write_csv(folder / answers.RESULTS, header, ([*row, self.epsilon] for row in each))


def of(model: keras.Model, samples: Unlabelled, epsilon: float) -> Estimates | Images:
    """Run a model on the samples. `epsilon` is in the units of what the user gave."""
    prepared = Prepared(model)
    maps = PackedArrays()
    rows = []
    # A half width is a line in the radius, and the units of a file are known only after the last.
    at_zero = []
    slopes = []
    for inputs in answers.batches(model, samples):
        bounded = prepared.for_batch(inputs)
        values = bounded(inputs)
        at_zero.append(bounded.reach(inputs, 0.0))
        slopes.append(np.tile(Spread.slopes(bounded), (len(inputs), 1)))
        if values.ndim <= 2:
            rows.append(values.reshape(len(values), -1))
        else:
            for image in values:
                maps.append(image)
    rounding = np.concatenate(at_zero)[:, None]
    radii = answers.input_radii(samples, epsilon, len(rounding))[:, None]
    half_widths = np.concatenate(slopes) * radii + rounding
    if not rows:
        return _images(maps, half_widths[:, 0], samples, epsilon)
    values = np.concatenate(rows)
    names = prediction.class_names(model, values.shape[1])
    units = column_units(model, bounded)
    by_column = units.of_rows(np.full(len(values), epsilon), samples.cells) if units else {}
    limits = (values - half_widths, values + half_widths)
    return Estimates(values, *limits, epsilon, names, samples.names, by_column, samples.norm)


def _images(maps: PackedArrays, moves: np.ndarray, samples: Unlabelled, epsilon: float) -> Images:
    by_sizes: dict[object, Enlargement] = {}
    enlargements = []
    half_widths = moves.copy()
    reach = moves.copy()
    for index, move in enumerate(moves):
        image = maps[index]
        sizes = image.shape[:-1], samples.size_of(index)
        if sizes not in by_sizes:
            by_sizes[sizes] = Enlargement(*sizes)
        enlargements.append(by_sizes[sizes])
        half_widths[index], reach[index] = by_sizes[sizes].moves(image, move)
    return Images(half_widths, reach, epsilon, samples.norm, samples.names, maps, enlargements)


def _rounded(value: float, rounding: str) -> str:
    return f"{float(decimal.Context(_DIGITS, rounding).create_decimal(value)):.{_DIGITS}g}"
