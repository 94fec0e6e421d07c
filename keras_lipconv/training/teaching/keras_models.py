"""Any Keras model as a teacher: giving it samples of the size and in the order that it takes."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from keras_lipconv.data import ImageData
from keras_lipconv.data.images.pictures import with_channels
from keras_lipconv.data.rows import converting
from keras_lipconv.data.samples import identity
from keras_lipconv.models import pixels
from keras_lipconv.training.teaching.base import Ready
from keras_lipconv.utils.aliases import Shape

# A teacher of large images gets so many values at a time, or one image.
_VALUES_AT_ONCE = 2**22


def ready(model: keras.Model, data: ImageData) -> Ready:
    """Return a model as a teacher for these data, or raise if it cannot take them."""
    if pixels.input_count(model) > 1:
        raise ValueError("The teacher has several inputs. Wrap it in a function of one batch.")
    info = pixels.data_info(model)
    shape = pixels.declared_shape(model) or data.image_shape
    preparation = pixels.preparation_of(model)
    columns = info.columns if info else ()
    if preparation or (data.preparation and columns):
        prepare = converting.for_teacher(data, preparation, columns)
    elif data.are_signals:
        prepare = _for_signals(shape, columns, data)
    else:
        prepare = _for_images(shape, data)
    step = max(_VALUES_AT_ONCE // int(np.prod([size or 1 for size in shape])), 1)

    def answer(batch: np.ndarray) -> np.ndarray:
        parts = [prepare(batch[start : start + step]) for start in range(0, len(batch), step)]
        return np.concatenate([_only(model.predict_on_batch(part)) for part in parts])

    if info is None:
        return Ready(answer, whites=_whites(model, data))
    trained_on = identity.from_text((info.samples or {}).get("train", ""))
    return Ready(answer, info.class_names, _whites(model, data), trained_on)


def _only(outputs: np.ndarray) -> np.ndarray:
    flat = keras.tree.flatten(outputs)
    if len(flat) > 1:
        raise ValueError("The teacher has several outputs. Wrap it in a function that returns one.")
    return np.asarray(flat[0])


def _whites(model: keras.Model, data: ImageData) -> Sequence[float]:
    """A model seldom says which range it was trained on, so the exam tries the usual ones."""
    if data.are_signals or pixels.takes_pixels(model):
        return (1.0,)
    return tuple(dict.fromkeys((1.0, 255.0, data.pixel_max)))


def _for_signals(
    shape: Shape, columns: Sequence[str], data: ImageData
) -> Callable[[np.ndarray], np.ndarray]:
    if columns and data.columns:
        missing = [name for name in columns if name not in data.columns]
        if missing:
            raise ValueError(f"The teacher needs the column {missing[0]!r}, which the data lack.")
        order = [data.columns.index(name) for name in columns]
        return lambda batch: batch[:, order]
    if _fits(data.image_shape, shape):
        return lambda batch: batch
    if data.image_shape[-1] == 1 and _fits(data.image_shape[:-1], shape):
        return lambda batch: batch[..., 0]
    raise _other_shape(shape, data)


def _for_images(shape: Shape, data: ImageData) -> Callable[[np.ndarray], np.ndarray]:
    height, width, channels = data.image_shape
    if shape == (height * width * channels,):
        return lambda batch: batch.reshape(len(batch), -1)
    if len(shape) == 2:
        as_grey = _for_images((*shape, 1), data)
        return lambda batch: as_grey(batch)[..., 0]
    if len(shape) != 3:
        raise _other_shape(shape, data)
    size = (shape[0] or height, shape[1] or width)
    needed = shape[2] or channels
    if needed != channels and {needed, channels} != {1, 3}:
        raise _other_shape(shape, data)

    def prepare(batch: np.ndarray) -> np.ndarray:
        batch = with_channels(batch, needed).astype("float32")
        if size == (height, width):
            return batch
        resized = keras.ops.image.resize(batch, size, antialias=True, data_format="channels_last")
        return np.asarray(keras.ops.convert_to_numpy(resized))

    return prepare


def _fits(found: Shape, needed: Shape) -> bool:
    if len(found) != len(needed):
        return False
    return all(size in (None, own) for size, own in zip(needed, found, strict=True))


def _other_shape(shape: Shape, data: ImageData) -> ValueError:
    return ValueError(
        f"The teacher takes samples of shape {shape}, and the {data.noun}s have shape "
        f"{data.image_shape}. Wrap it in a function that converts a batch."
    )
