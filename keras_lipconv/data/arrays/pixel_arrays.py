"""Images that come as arrays: where their channels are, and which value is white."""

from collections.abc import Iterable, Iterator

import numpy as np

from keras_lipconv.data.images import units
from keras_lipconv.data.limits import check_input_size
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.utils.aliases import Shape

_MOST_CHANNELS = 64
_OTHER_READINGS = (
    "`data_format` says where the channels are. For sequences, give `dims=1`, and for rows of "
    "numbers `dims=0`."
)


def channel_axis(
    shape: Shape, what: str, data_format: str | None, advice: str = _OTHER_READINGS
) -> int | None:
    """Return the channel axis of a batch of images, or `None` if it has none.

    `advice` ends the error for a shape that no images have.
    """
    axis = None
    if len(shape) == 4:
        data_format = data_format or _likely_format(shape)
        axis = 1 if data_format == "channels_first" else 3
    has_too_many_channels = axis is not None and shape[axis] > _MOST_CHANNELS
    if len(shape) not in (3, 4) or 0 in shape or has_too_many_channels:
        raise ValueError(
            f"The images of {what} must have shape (count, height, width), with or without up to "
            f"{_MOST_CHANNELS} channels, but have shape {shape}. {advice}"
        )
    check_input_size(tuple(size for index, size in enumerate(shape) if index not in (0, axis)))
    return axis


def _likely_format(shape: Shape) -> str:
    _, first, middle, last = shape
    if first in (1, 3) and last not in (1, 3):
        return "channels_first"
    # Else only if it is the shortest axis, and the last could hardly count channels.
    if last > 4 and first < min(middle, last) and (first <= 4 or middle == last):
        return "channels_first"
    return "channels_last"


def layout(shape: Shape, reading: Reading) -> str | None:
    """Return the data format of a batch, if the user or the model's input settles it."""
    if reading.data_format:
        return reading.data_format
    if reading._shape and tuple(shape[1:]) == tuple(reading._shape):
        return "channels_last"
    return None


def stored(
    chunks: Iterable[np.ndarray],
    what: str,
    pixel_max: float | None,
    usual: float | None = None,
    data_format: str | None = None,
) -> ImageStore:
    """Store a stream of images whose white is `pixel_max`, or else one that all of them show."""
    store = None
    low = np.inf
    peaks = []
    for chunk in channels_last(chunks, what, data_format):
        if store is None:
            dtype = "uint8" if chunk.dtype == "uint8" else "float32"
            store = ImageStore(chunk.shape[1:], dtype)
        low = min(low, float(chunk.min()))
        peaks.append(chunk.max((1, 2, 3)))
        store.append(chunk)
    assert store is not None
    all_peaks = np.concatenate(peaks)
    if pixel_max is None:
        store.scale = units.data_set_white(low, all_peaks, all_peaks.dtype, what, usual)
    else:
        units.require_range(low, float(all_peaks.max()), all_peaks.dtype, pixel_max, what)
        store.scale = float(pixel_max)
    return store


def channels_last(
    chunks: Iterable[np.ndarray], what: str, data_format: str | None, advice: str = _OTHER_READINGS
) -> Iterator[np.ndarray]:
    """Yield batches of finite images with their channels last."""
    count = 0
    for chunk in chunks:
        axis = channel_axis(chunk.shape, what, data_format, advice)
        if chunk.dtype.kind not in "biuf":
            raise ValueError(
                f"The images of {what} must hold numbers. Received: dtype={chunk.dtype}"
            )
        require_finite(chunk, "Image", count, what)
        count += len(chunk)
        if axis is None:
            yield chunk[..., None]
        else:
            yield np.moveaxis(chunk, axis, -1)


def require_finite(chunk: np.ndarray, noun: str, first: int, what: str) -> None:
    """Refuse a sample with NaN or infinity by its number. The chunk starts at number `first`."""
    if chunk.dtype.kind != "f":
        return
    is_finite = np.isfinite(chunk).reshape(len(chunk), -1).all(1)
    if not is_finite.all():
        number = first + is_finite.argmin()
        raise ValueError(f"{noun} {number} of {what} holds NaN or infinite values.")
