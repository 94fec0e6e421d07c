"""Unlabelled images, prepared for a model exactly as training prepares them."""

import collections
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lipconv.data import arrays, decoding, image_sets, memory, walking
from keras_lipconv.data.finding import is_path
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.signals import of_frame
from keras_lipconv.data.splits import Split
from keras_lipconv.data.store import ImageStore
from keras_lipconv.data.tables import number_tables, sheets
from keras_lipconv.models import pixels

_BATCH = 128


def prepare(model: keras.Model, inputs: Any, *, pixel_max: float | None = None) -> np.ndarray:
    """Return images as the batch of pixels in [0, 1] that training would have made of them.

    A radius is about this tensor. Another decoder or resize, such as `keras.utils.load_img`, can
    land further from it than the radius.

    Args:
        model: Gives the size and the channels.
        inputs: An image file, a folder or a list of those; or an array or a data set of images,
            which are not resized.
        pixel_max: The value of white in arrays and 16-bit files. Floats up to 1 are taken as they
            are, and other arrays have the white of the training data.

    Raises:
        ValueError: An image cannot be read, or an array does not fit the model.

    Example:
        >>> from keras_lipconv.models import LipConvNet
        >>> x = prepare(LipConvNet(width=2, input_shape=(8, 8, 1)), np.full((8, 8), 51, "uint8"))
        >>> x.shape, round(float(x.max()), 3)
        ((1, 8, 8, 1), 0.2)
    """
    return np.concatenate(list(batches(model, inputs, pixel_max)))


def signals(model: keras.Model, inputs: Any) -> tuple[Any, list[str] | None]:
    """Return a model's batch of rows, sequences or volumes, and the places of rows in tables."""
    shape, columns = pixels.image_shape(model), getattr(pixels.data_info(model), "columns", ())
    paths = [inputs] if is_path(inputs) else inputs
    if isinstance(paths, list | tuple) and paths and all(map(is_path, paths)):
        paths = [Path(path).expanduser() for path in paths]
        if len(shape) == 1 and all(path.suffix.lower() in sheets.SUFFIXES for path in paths):
            found = [number_tables.unlabelled(path, columns, shape[0]) for path in paths]
            return np.concatenate([x for x, _ in found]), [p for _, places in found for p in places]
        if any(path.suffix != ".npy" for path in paths):
            kinds = "rows of numbers, as tables," if len(shape) == 1 else "sequences or volumes,"
            raise ValueError(f"This model takes {kinds} as arrays or in .npy files.")
        return np.concatenate([signals(model, np.load(path))[0] for path in paths]), None
    if hasattr(inputs, "columns"):
        inputs, _ = of_frame(inputs, Reading(_columns=columns), "`inputs`")
    if not isinstance(inputs, np.ndarray):
        return inputs, None
    plain = shape[:-1] if shape[-1] == 1 else shape
    fits = {inputs.shape, inputs.shape[1:]} & {shape, plain}
    return inputs.reshape(-1, *shape) if fits else inputs, None


def image_files(inputs: Any) -> list[str] | None:
    """Return the files that paths stand for, or `None` if `inputs` are not paths."""
    paths = [inputs] if is_path(inputs) else inputs
    if not isinstance(paths, list | tuple) or not paths or not all(map(is_path, paths)):
        return None
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise ValueError(f"There is no file or folder {path}.")
        found = walking.image_files(path) if path.is_dir() else [str(path)]
        if not found:
            raise ValueError(f"There are no images in {path}.")
        files += found
    return files


def batches(model: keras.Model, inputs: Any, pixel_max: float | None) -> Iterator[np.ndarray]:
    """Yield what `prepare` returns, a batch at a time."""
    shape = pixels.image_shape(model)
    reading = Reading(pixel_max, _white=pixels.usual_white(model), _shape=shape)
    if files := image_files(inputs):
        if shape[2] not in (None, 1, 3):
            raise ValueError(f"Image files have 1 or 3 channels, but the model takes {shape[2]}.")
        size = shape[:2]
        size = image_sets.usual_size(decoding.sizes(files, len(files))) if None in size else size
        found = image_sets.ImageSet(size, reading, files)
        images = found.decode(files, shape[2] == 1)
        while part := list(itertools.islice(images, _BATCH)):
            yield np.stack(part).astype("float32") / np.float32(found.scale)
        found.finish()
        return
    store = arrays.read(_arrays(inputs, shape), [], "`inputs`", reading).images
    assert isinstance(store, ImageStore)
    store.require_shape(shape)
    for start in range(0, store.count, _BATCH):
        yield store.read(np.arange(start, min(start + _BATCH, store.count)))


def readable(model: keras.Model, files: list[str], pixel_max: float | None) -> list[str]:
    """Return the files that can be decoded, and warn of the others."""
    reading = Reading(pixel_max, skip_corrupt=True, _white=pixels.usual_white(model))
    found = image_sets.ImageSet((1, 1), reading, files)
    collections.deque(found.decode(files, grey=True), 0)
    if not found.kept.all():
        warnings.warn(found.corrupt(), stacklevel=3)
    return list(itertools.compress(files, found.kept))


def _arrays(inputs: Any, shape: Any) -> Iterator[np.ndarray]:
    if isinstance(inputs, Split) or hasattr(inputs, "element_spec"):
        return (keras.tree.flatten(batch)[0] for batch in memory.chunks(inputs))
    images = np.asarray(inputs)
    return iter([images[None] if images.ndim == 2 or images.shape == shape else images])
