"""The kinds of input that `predict` takes. Each says whether it `matches`, and yields batches."""

import abc
import copy
import dataclasses
import itertools
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import keras
import numpy as np
import pandas as pd

from keras_lipconv.certification.box import Limits, two_numbers
from keras_lipconv.data import preparing
from keras_lipconv.data.dataset import Split
from keras_lipconv.data.images import units
from keras_lipconv.data.images.units import Stretch
from keras_lipconv.data.readers.memory import is_tf_dataset
from keras_lipconv.data.rows import remarks
from keras_lipconv.data.sounds.clips import ClipReader
from keras_lipconv.graph import has_graph
from keras_lipconv.models import pixels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Nested, Pair

# Data sets and DataFrames are among the iterables.
Inputs: TypeAlias = str | os.PathLike | np.ndarray | Split | Mapping | Sequence | Iterable

_BATCH = 128
_ROWS = 2048


@dataclasses.dataclass
class Unlabelled(abc.ABC):
    """Inputs of one kind, on their way to a model.

    Attributes:
        norm: That of the radii around what the user gave.
        names: The files or the tables' lines, once `batches` has been used up.
        count: How many images are to come, if that is known once `batches` has been called.
        cells: Those of a table that the model prepares, likewise.
    """

    model: keras.Model
    inputs: Nested
    pixel_max: float | None
    input_max: float | None
    skip_corrupt: bool
    norm: str = "l2"
    names: list[str] | None = dataclasses.field(default=None, init=False)
    count: int | None = dataclasses.field(default=None, init=False)
    cells: pd.DataFrame | None = dataclasses.field(default=None, init=False)
    _stretches: list[Stretch] = dataclasses.field(default_factory=list, init=False)

    @abc.abstractmethod
    def matches(self) -> bool:
        """Whether the inputs are of this kind, given that they are of no earlier one in `KINDS`."""

    @abc.abstractmethod
    def batches(self) -> Nested:
        """Return what a `Certifier` is to be called on."""

    def in_users_units(self, radii: np.ndarray) -> np.ndarray:
        """Turn L2 radii around the model's inputs into radii around what the user gave."""
        if self._stretches:
            radii = units.source_radii(radii, self._stretches)
        if self.norm == "l2":
            return radii
        sizes = [stretch.input_size for stretch in self._stretches] or [0.0]
        return radii / np.sqrt(np.maximum(sizes, _movable_values(self.model)))

    def only(self, index: int) -> "Unlabelled":
        """Return it with the units of one sample alone, once `batches` has been used up."""
        alone = copy.copy(self)
        alone._stretches = [self._stretches[index]] if self._stretches else []
        return alone

    def size_of(self, index: int) -> Pair | None:
        """Return the (height, width) of a sample's image file, if it has one."""
        return self._stretches[index].size if self._stretches else None

    def in_models_units(self, box: Limits) -> Limits:
        """Turn limits in the units of the radii into limits on the `batches`, after that call."""
        return box

    def _refuse_ranges(self, what: str) -> None:
        if self.pixel_max is not None or self.input_max is not None:
            raise ValueError(f"{what} keep their own units: leave out `pixel_max` and `input_max`.")


class SeveralInputs(Unlabelled):
    """A list or dict with an array for each input of the model, or a data set of those."""

    def matches(self) -> bool:
        return isinstance(self.inputs, Mapping) or pixels.input_count(self.model) > 1

    def batches(self) -> Nested:
        self._refuse_ranges("Several inputs")
        if preparing.paths_in(self.inputs):
            raise ValueError("This model has several inputs. Give a list or dict of arrays.")
        if not is_tf_dataset(self.inputs):
            return self.inputs
        spec = self.inputs.element_spec
        if isinstance(spec, tuple) and keras.tree.is_nested(spec[0]):
            return self.inputs.map(lambda x, *_: (x,))
        return self.inputs


class Tables(Unlabelled):
    """Tables and DataFrames, for a model that was trained on one with more than bare numbers."""

    def matches(self) -> bool:
        return pixels.preparation_of(self.model) is not None

    def batches(self) -> Iterator[np.ndarray]:
        self._refuse_ranges("Rows and signals")
        preparation = pixels.preparation_of(self.model)
        assert preparation is not None
        cells, self.names = preparing.table_cells(self.inputs, preparation, "`inputs`")
        self.cells = cells
        self.count = len(cells)
        for remark in remarks.on_surprises(preparation, cells):
            warnings.warn(remark, stacklevel=1)
        starts = range(0, len(cells), _ROWS)
        return (preparation.encode(cells.iloc[start : start + _ROWS]) for start in starts)

    def in_models_units(self, box: Limits) -> Limits:
        raise ValueError(remarks.NO_BOX)


class SoundFiles(Unlabelled):
    """Sound files and folders of them, whose radii are for each file's own samples."""

    def matches(self) -> bool:
        is_for_sounds = pixels.sample_rate(self.model) is not None
        return is_for_sounds and preparing.are_sound_files(preparing.paths_in(self.inputs))

    def batches(self) -> Iterator[np.ndarray]:
        self._refuse_ranges("Sounds")
        reader, files = preparing.sound_reader(self.model, self.inputs, self.skip_corrupt)
        self.count = len(files)
        return _stacked(self._waveforms(reader, files))

    def _waveforms(self, reader: ClipReader, files: list[str]) -> Iterator[np.ndarray]:
        self.names = []
        for position, clip in reader.read(files):
            self.names.append(files[position])
            self._stretches.append(clip.stretch)
            yield clip.samples
        for note in reader.finish():
            warnings.warn(note, stacklevel=1)

    def in_models_units(self, box: Limits) -> Limits:
        units.refuse_box_of_sounds()


class Signals(Unlabelled):
    """Rows, sequences or volumes for a model from `train` or the zoo."""

    def matches(self) -> bool:
        return pixels.takes_signals(self.model)

    def batches(self) -> Nested:
        self._refuse_ranges("Rows and signals")
        if isinstance(self.inputs, Split):  # It may have been read from sound files.
            self._stretches = self.inputs.stretches
        samples, self.names = preparing.signals(self.model, self.inputs)
        return _without_labels(samples)

    def in_models_units(self, box: Limits) -> Limits:
        if isinstance(self.inputs, Split) and units.are_files(self.inputs.stretches):
            units.refuse_box_of_sounds()
        if self.names is not None or hasattr(self.inputs, "columns"):
            return two_numbers(box, "tables")
        return box


@dataclasses.dataclass
class _Images(Unlabelled):
    """Images, whose radii are for pixels in [0, 1] whatever range the model takes."""

    _white: float = dataclasses.field(default=1.0, init=False)

    def in_users_units(self, radii: np.ndarray) -> np.ndarray:
        return super().in_users_units(radii / self._white)

    def in_models_units(self, box: Limits) -> Limits:
        low, high = two_numbers(box, "images")
        if units.are_files(self._stretches):
            units.require_box_of_files(box)
        return low * self._white, high * self._white

    def _for_model(self, batches: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        first = next(batches, None)
        if first is None:
            return batches
        self._white = pixels.input_white(self.model, first.shape[1:], self.input_max)
        return self._scaled(itertools.chain([first], batches))

    def _scaled(self, batches: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        has_no_channels = len(pixels.declared_shape(self.model) or ()) == 2
        for batch in batches:
            if has_no_channels:
                batch = batch[..., 0]
            yield batch * self._white


class ImageFiles(_Images):
    """Image files, and folders of them."""

    def matches(self) -> bool:
        return bool(preparing.paths_in(self.inputs))

    def batches(self) -> Iterator[np.ndarray]:
        return self._for_model(_stacked(self._images()))

    def _images(self) -> Iterator[np.ndarray]:
        self.names = []
        files = preparing.ImageFiles(self.model, self.inputs, self.pixel_max, self.skip_corrupt)
        self.count = len(files)
        for name, image, stretch in files:
            self.names.append(name)
            self._stretches.append(stretch)
            yield image
        if files.left_out:
            warnings.warn(files.left_out, stacklevel=1)


class ImageArrays(_Images):
    """Arrays and data sets that the model, an argument or their own type shows to be images."""

    def matches(self) -> bool:
        if isinstance(self.inputs, Split):
            return len(self.inputs.image_shape) == 3
        is_said = self.pixel_max is not None or self.input_max is not None
        return is_said or pixels.takes_pixels(self.model)

    def batches(self) -> Iterator[np.ndarray]:
        if isinstance(self.inputs, Split):
            self._stretches = self.inputs.stretches
        if isinstance(self.inputs, Split) or getattr(self.inputs, "ndim", None) == 4:
            self.count = len(self.inputs)
        return self._for_model(preparing.image_arrays(self.model, self.inputs, self.pixel_max))


class AsGiven(Unlabelled):
    """Arrays and data sets for your own model, which gets them as they are."""

    def matches(self) -> bool:
        return True

    def batches(self) -> Nested:
        return _without_labels(self.inputs)


KINDS = (Tables, SeveralInputs, SoundFiles, Signals, ImageFiles, ImageArrays, AsGiven)


def find(
    model: keras.Model,
    inputs: Inputs,
    pixel_max: float | None,
    input_max: float | None,
    skip_corrupt: bool,
    norm: str = "l2",
) -> Unlabelled:
    """Return the inputs as the first kind that matches."""
    if arguments.choice("norm", norm, units.NORMS) != "l2":
        _movable_values(model)  # A refusal comes before the work.
    inputs = _without_its_name(model, inputs)
    kinds = (kind(model, inputs, pixel_max, input_max, skip_corrupt, norm) for kind in KINDS)
    return next(kind for kind in kinds if kind.matches())


def _movable_values(model: keras.Model) -> int:
    """Return how many values of one sample a radius is about."""
    preparation = pixels.preparation_of(model)
    if preparation:
        return preparation.number_count
    if not has_graph(model) or any(None in tensor.shape[1:] for tensor in model.inputs):
        raise ValueError('`norm="linf"` needs a model with a `keras.Input` of one size.')
    return sum(math.prod(tensor.shape[1:]) for tensor in model.inputs)


def _without_its_name(model: keras.Model, inputs: Inputs) -> Inputs:
    """Unwrap `{"pixels": x}` for a model of pixels, so that `x` is scaled and checked as usual."""
    if not isinstance(inputs, Mapping) or pixels.input_count(model) > 1:
        return inputs
    if pixels.takes_pixels(model) and not isinstance(model.input, dict):
        return inputs.get(model.inputs[0].name, inputs)
    return inputs


def _without_labels(inputs: Nested) -> Nested:
    """Drop a data set's labels, which would take the radii of wrong predictions."""
    if is_tf_dataset(inputs):
        return inputs.map(lambda x, *_: x)
    if isinstance(inputs, Split):
        return (x for x, _ in inputs.batches())
    return inputs


def _stacked(images: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield batches of images of one size."""
    batch: list[np.ndarray] = []
    for image in images:
        if batch and (len(batch) == _BATCH or image.shape != batch[0].shape):
            yield np.stack(batch)
            batch = []
        batch.append(image)
    if batch:
        yield np.stack(batch)
