"""A decoded image file, the model input made from it, and what that does to distances."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from keras_lipconv.data.images import resizing
from keras_lipconv.data.images.units import Stretch
from keras_lipconv.utils.aliases import Pair

_LUMINANCE = np.array([[0.299], [0.587], [0.114]])


class Form(NamedTuple):
    """All that decides how reading a file changes distances. The fields are a `Picture`'s."""

    size: Pair
    channels: int
    is_blended: bool
    error: float
    keeps_whole: bool = False

    def stretch(self, size: Pair, channels: int) -> Stretch:
        """Bound what `Picture.fitted` does to a change in the file's values, with white as 1."""
        norm, pixels = resizing.norm_and_pixels(self.size, size, self.keeps_whole)
        own = self.channels
        gain = 1.0
        if own < channels:
            gain = math.sqrt(3)
        elif own > channels:
            gain = math.hypot(*_LUMINANCE.ravel())
        if self.is_blended:
            # Each colour c becomes a * c + (1 - a), so a change of a can move all channels at once.
            gain = math.sqrt(gain**2 + channels)
            own += 1
        stretch = Stretch.of(norm * gain, pixels * own, self.error)
        return dataclasses.replace(stretch, size=self.size)


@dataclasses.dataclass
class Picture:
    """An upright image at its own size and depth.

    Attributes:
        values: Of shape (height, width, 1 or 3), on a white ground.
        white: The value of white in them.
        in_bytes: The same in 8 bits, for `stamp`. `None` if the user gave the file's white.
        is_deep: Whether the file has more than 8 bits.
        is_blended: Whether the file has one more channel, of transparency or black ink.
        error: The most by which a value differs from the file's, as a share of white.
        keeps_whole: Whether to stretch it to another shape, and not to crop it.
    """

    values: np.ndarray
    white: float
    in_bytes: Image.Image | None
    is_deep: bool = False
    is_blended: bool = False
    error: float = 0.0
    keeps_whole: bool = False

    @property
    def size(self) -> Pair:
        """(height, width)."""
        return self.values.shape[0], self.values.shape[1]

    @property
    def form(self) -> Form:
        """What its `Stretch` depends on."""
        return Form(self.size, self.values.shape[-1], self.is_blended, self.error, self.keeps_whole)

    def is_ready(self, size: Pair, channels: int) -> bool:
        """Whether `fitted` would only divide its bytes by 255, and perhaps repeat them."""
        fits = self.size == tuple(size) and self.values.shape[-1] <= channels
        return fits and self.values.dtype == np.uint8

    def fitted(self, size: Pair, channels: int) -> np.ndarray:
        """Return it in float64 in [0, 1]. Nothing is rounded: that would turn slopes into jumps."""
        pixels = resizing.fit(self.values, size, self.keeps_whole)
        pixels /= self.white
        return with_channels(pixels.clip(0, 1, out=pixels), channels)

    def stamp(self, size: Pair, is_grey: bool, white: float | None) -> np.ndarray:
        """Return the small copy that fingerprints are made of: bytes, or floats up to `white`.

        Stored runs and models know their data by it, so it must never change.
        """
        if self.in_bytes is None:
            return self._deep_stamp(size, is_grey)
        channels = 1 if is_grey else 3
        if self.is_ready(size, channels):
            pixels = with_channels(self.values, channels)
        else:
            image = self.in_bytes
            mode = "L" if is_grey else "RGB"
            if image.mode != mode:
                image = image.convert(mode)
            pixels = _fitted_by_pillow(image, size, self.keeps_whole).reshape(*size, channels)
        if white is None:
            return pixels
        return pixels * np.float32(white / 255)

    def _deep_stamp(self, size: Pair, is_grey: bool) -> np.ndarray:
        values = self.values.astype("float32")
        if is_grey and values.shape[-1] == 3:
            values = values @ _LUMINANCE.astype("float32")
        planes = [Image.fromarray(plane.copy()) for plane in np.moveaxis(values, -1, 0)]
        fitted = [_fitted_by_pillow(plane, size, self.keeps_whole) for plane in planes]
        return np.dstack(fitted).clip(0, self.white)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Turn colour into its luminance, or grey into three equal channels."""
    if pixels.shape[-1] > channels:
        return pixels @ _LUMINANCE
    if pixels.shape[-1] < channels:
        return pixels.repeat(channels, axis=-1)
    return pixels


def looks_grey(pixels: np.ndarray) -> bool:
    """Whether all the channels of an image are equal."""
    if pixels.shape[-1] == 1:
        return True
    red = pixels[..., 0].tobytes()  # For a thumbnail, comparing arrays takes several times as long.
    return red == pixels[..., 1].tobytes() and red == pixels[..., 2].tobytes()


def _fitted_by_pillow(image: Image.Image, size: Pair, whole: bool) -> np.ndarray:
    height, width = size
    if whole:
        image = image.resize((width, height), Image.Resampling.BICUBIC)
    elif image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
    return np.asarray(image)
