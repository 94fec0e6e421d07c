"""Unlabelled images, prepared for a model exactly as training prepares them."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from keras_lipconv.data.arrays import pixel_arrays, series
from keras_lipconv.data.arrays.signals import of_frame
from keras_lipconv.data.dataset import Split
from keras_lipconv.data.folders import kinds, walking
from keras_lipconv.data.images import image_sets, units
from keras_lipconv.data.images.pictures import Picture
from keras_lipconv.data.limits import check_input_size
from keras_lipconv.data.readers import memory
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import require_shape
from keras_lipconv.data.sounds.clips import ClipFormat, ClipReader, length_in
from keras_lipconv.data.source import is_path
from keras_lipconv.data.tables import new_rows, sheets
from keras_lipconv.models import pixels
from keras_lipconv.models.preparation import Preparation
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Nested, Pair, Shape

_BATCH = 128
_BAR_FROM = 1000


def prepare(model: keras.Model, inputs: Nested, *, pixel_max: float | None = None) -> np.ndarray:
    """Return images as the batch of pixels in [0, 1] that training would have made of them.

    A radius from `predict` holds for this tensor too. Another decoder or resize, such as
    `keras.utils.load_img`, can land further from it than the radius.

    For a model that `train` made from a table, it returns the rows that the model takes. For one
    that it made from sounds, it returns the waveforms of sound files.

    Args:
        model: Gives the size and the channels.
        inputs: An image file, a folder or a list of those; or an array or a data set of images,
            which are not resized. Or tables, as files or a DataFrame.
        pixel_max: The value of white in arrays and 16-bit files. By default it is 1 in floats, and
            in integers that of the training data.

    Raises:
        ValueError: An image cannot be read, or an array does not fit the model.

    Example:
        >>> from keras_lipconv.models import LipConvNet
        >>> x = prepare(LipConvNet(width=2, input_shape=(8, 8, 1)), np.full((8, 8), 51, "uint8"))
        >>> x.shape, round(float(x.max()), 3)
        ((1, 8, 8, 1), 0.2)
    """
    preparation = pixels.preparation_of(model)
    if preparation:
        cells, _ = table_cells(inputs, preparation, "`inputs`")
        return preparation.encode(cells).astype("float32")
    if getattr(pixels.data_info(model), "columns", ()):
        return np.asarray(signals(model, inputs)[0], "float32")
    if pixels.sample_rate(model) and are_sound_files(paths_in(inputs)):
        reader, files = sound_reader(model, inputs)
        clips = [clip.samples.astype("float32") for _, clip in reader.read(files)]
        reader.finish()
        return np.stack(clips)
    if not paths_in(inputs):
        return np.concatenate(list(image_arrays(model, inputs, pixel_max)), dtype="float32")
    images = [image.astype("float32") for _, image, _ in ImageFiles(model, inputs, pixel_max)]
    if len({image.shape for image in images}) > 1:
        raise ValueError(
            "The model takes images of any size, and these differ in size. Prepare each alone."
        )
    return np.stack(images)


def table_cells(
    inputs: Nested, preparation: Preparation, what: str
) -> tuple[pd.DataFrame, list[str] | None]:
    """Return the cells that a preparation takes, and the places of rows in files."""
    if isinstance(inputs, Split) and inputs.cells is not None:
        inputs = inputs.cells
        if list(inputs.columns) == [column.name for column in preparation.columns]:
            return inputs, None
    elif isinstance(inputs, pd.DataFrame):
        return new_rows.cells_of(inputs, what, preparation), None
    paths = paths_in(inputs)
    if not paths or any(path.suffix.lower() not in sheets.SUFFIXES for path in paths):
        names = ", ".join(column.name for column in preparation.columns[:12])
        raise ValueError(f"{what} must be a table or a DataFrame, with the columns {names}.")
    return new_rows.cells_in(paths, preparation)


def signals(model: keras.Model, inputs: Nested) -> tuple[Nested, list[str] | None]:
    """Return a model's batch of rows, sequences or volumes, and the places of rows in tables."""
    shape = pixels.image_shape(model)
    columns = getattr(pixels.data_info(model), "columns", ())
    paths = paths_in(inputs)
    if paths:
        return _signals_in_files(paths, shape, columns)
    if hasattr(inputs, "columns"):
        inputs, titles = of_frame(inputs, Reading(_columns=columns), "`inputs`")
        _require_no_gaps(inputs, titles)
    if isinstance(inputs, np.ndarray):
        return _as_batch(inputs, shape), None
    return inputs, None


def _require_no_gaps(rows: np.ndarray, titles: Sequence[str]) -> None:
    if np.isnan(rows).any():
        row, column = np.argwhere(np.isnan(rows))[0]
        raise ValueError(
            f"In row {row} of `inputs`, {titles[column]!r} is missing. Fill it in, or drop the "
            "row: the model was trained on no missing cells."
        )


def _signals_in_files(
    paths: list[Path], shape: Shape, columns: Sequence[str]
) -> tuple[np.ndarray, list[str] | None]:
    fits_tables = shape[1:] in ((), (1,))
    if fits_tables and all(path.suffix.lower() in sheets.SUFFIXES for path in paths):
        found = [in_table(path, shape, columns) for path in paths]
        places = [place for _, lines in found for place in lines]
        return np.concatenate([samples for samples, _ in found]), places
    if any(path.suffix != ".npy" for path in paths):
        noun = "rows of numbers" if len(shape) == 1 else "sequences or volumes"
        tables = " as tables," if fits_tables else ""
        raise ValueError(f"This model takes {noun},{tables} as arrays or in .npy files.")
    return np.concatenate([_as_batch(np.load(path), shape) for path in paths]), None


def in_table(path: Path, shape: Shape, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return a table's rows, or its sequences of one channel, and their places."""
    if len(shape) == 1:
        return new_rows.numbers_in(path, columns, shape[0])
    return series.unlabelled(path, shape[0])


def are_sound_files(paths: Sequence[Path]) -> bool:
    """Whether these paths, for a model of sounds, are no arrays and no tables."""
    return any(path.suffix.lower() not in (".npy", ".npz", *sheets.SUFFIXES) for path in paths)


def sound_reader(
    model: keras.Model, inputs: Nested, skip_corrupt: bool | None = None
) -> tuple[ClipReader, list[str]]:
    """Return a model's reader of sounds, and the files. `skip_corrupt` is as in `ImageFiles`."""
    rate = pixels.sample_rate(model)
    assert rate is not None
    form = ClipFormat(rate, length_in(pixels.image_shape(model)))
    files = [file for path in paths_in(inputs) for file in files_at(path, kinds.SOUNDS)]
    return ClipReader(form, bool(skip_corrupt), skip_corrupt is not None), files


def _as_batch(samples: np.ndarray, shape: Shape) -> np.ndarray:
    """Add the batch axis or the one channel, where they are left out."""
    accepted = [shape]
    if shape[-1] == 1:
        accepted.append(shape[:-1])
    if samples.shape in accepted or samples.shape[1:] in accepted:
        return samples.reshape(-1, *shape)
    return samples


def paths_in(inputs: Nested) -> list[Path]:
    """Return the inputs as paths, or nothing if they are anything else."""
    if is_path(inputs):
        inputs = [inputs]
    if not isinstance(inputs, list | tuple) or not all(map(is_path, inputs)):
        return []
    return [Path(path).expanduser() for path in inputs]


class ImageFiles:
    """Yields each file's name, its pixels for a model in float64, and their `Stretch`.

    Attributes:
        left_out: After the last file, a message that names any that were skipped.
    """

    def __init__(
        self,
        model: keras.Model,
        inputs: Nested,
        pixel_max: float | None,
        skip_corrupt: bool | None = None,
    ):
        """`skip_corrupt` is `None` for a call that has no such argument."""
        self._shape = _image_shape(model)
        self._channels = self._shape[2] or 3
        if self._channels not in (1, 3):
            raise ValueError(
                f"Image files have 1 or 3 channels, but the model takes {self._channels}."
            )
        self._files: list[str] = []
        for path in paths_in(inputs):
            self._files += files_at(path, kinds.IMAGES)
        self._usual = pixels.usual_white(model)
        reading = Reading(
            pixel_max,
            skip_corrupt=bool(skip_corrupt),
            _white=self._usual,
            _keeps_whole=pixels.gives_maps(model),
        )
        self._reader = image_sets.FileReader(reading, offers_skipping=skip_corrupt is not None)
        self.left_out: str | None = None

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[tuple[str, np.ndarray, units.Stretch]]:
        is_shown = len(self._files) > _BAR_FROM and progress.is_watched()
        with progress.bar("Reading", len(self._files), is_shown) as bar:
            for file in self._files:
                picture = self._reader.read(file)
                bar.update(1)
                if picture is None:
                    continue
                self._require_clear_white(file, picture)
                size = self._size_for(picture)
                image = picture.fitted(size, self._channels)
                yield file, image, picture.form.stretch(size, self._channels)
        self.left_out = self._reader.left_out()

    def _size_for(self, picture: Picture) -> Pair:
        """Return the model's size. Where that is open, a file keeps its own."""
        size = self._shape[0] or picture.size[0], self._shape[1] or picture.size[1]
        check_input_size(size)
        return size

    def _require_clear_white(self, file: str, picture: Picture) -> None:
        if self._reader.white is not None or picture.white != 65535:
            return
        peak = picture.values.max()
        if 0 < peak <= self._usual:
            raise ValueError(
                f"{file} has 16 bits, but its pixels reach only {peak:g}. Give its white with "
                f"`pixel_max`: {self._usual:g}, or 65535 if it is really that dark."
            )


def image_arrays(
    model: keras.Model, inputs: Nested, pixel_max: float | None
) -> Iterator[np.ndarray]:
    """Yield an array or a data set of images in batches, in float64 with white as 1."""
    shape = _image_shape(model)
    reading = Reading(pixel_max, _shape=shape)
    if isinstance(inputs, Split) and pixel_max is not None:
        raise ValueError("A split's pixels are in [0, 1] already, so leave out `pixel_max`.")
    count = 0
    chunks = _chunks(inputs, shape)
    first = next(chunks, None)
    if first is None:
        raise ValueError("`inputs` holds no images.")
    data_format = pixel_arrays.layout(first.shape, reading)
    chunks = itertools.chain([first], chunks)
    advice = f"The model takes images of shape {shape}."
    for chunk in pixel_arrays.channels_last(chunks, "`inputs`", data_format, advice):
        require_shape(chunk.shape[1:], shape)
        white = units.array_white(chunk.dtype, pixel_max, pixels.usual_white(model))
        _require_in_range(chunk, white, count)
        count += len(chunk)
        for start in range(0, len(chunk), _BATCH):
            yield chunk[start : start + _BATCH].astype("float64") / white


def _require_in_range(images: np.ndarray, white: float, first_index: int) -> None:
    """Refuse, by its index, the first image that is plainly on another scale."""
    lows = images.min((1, 2, 3)).tolist()
    highs = images.max((1, 2, 3)).tolist()
    for index, (low, high) in enumerate(zip(lows, highs, strict=True), first_index):
        units.require_range(low, high, images.dtype, white, f"image {index}")


def _image_shape(model: keras.Model) -> Shape:
    shape = pixels.image_shape(model)
    if len(shape) != 3:
        raise ValueError(
            f"The model takes samples of shape {shape}, not images. Give it arrays in its own "
            "units, without a value of white."
        )
    return shape


def files_at(path: Path, kind: kinds.FileKind) -> list[str]:
    """Return a file, or those of this kind in a folder."""
    if not path.exists():
        raise ValueError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return [str(path)]
    files = walking.matching_files(path, kind.matches)
    if not files:
        raise ValueError(f"There are no {kind.noun}s in {path}.")
    return files


def _chunks(inputs: Nested, shape: Shape) -> Iterator[np.ndarray]:
    if isinstance(inputs, Split) or memory.is_tf_dataset(inputs):
        return (keras.tree.flatten(batch)[0] for batch in memory.chunks(inputs))
    if isinstance(inputs, list | tuple) and len({np.asarray(x).dtype for x in inputs}) > 1:
        # NumPy would give all of them one dtype, and so change the white of some.
        raise ValueError("The images of `inputs` differ in dtype. Give them all the same one.")
    images = np.asarray(inputs)
    if images.ndim == 2 or images.shape == shape:
        images = images[None]
    return iter([images])
