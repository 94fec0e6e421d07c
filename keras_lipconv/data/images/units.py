"""The units of a radius: those of the user's own input, whatever else is in its batch.

Two things follow. The value of white comes from an argument, the model or the dtype. And each
step from a file to the model's input counts in the radius, as a `Stretch`.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from keras_lipconv.certification import Certificate
from keras_lipconv.certification.box import Limits, holds_all_pixels
from keras_lipconv.utils.aliases import Pair

# The values of the option `norm`, with their names for a reader.
NORMS = {"l2": "L2", "linf": "L-infinity"}
# Noise, a resize or an attack may take floats this share of white outside their range.
_OVERSHOOT = 0.5
# Below this peak, values could as well be on a scale of their own, like 0-16.
_LEAST_BYTE_PEAK = 32
_ASK = "Give the value of white with `pixel_max`."


@dataclasses.dataclass(frozen=True)
class Stretch:
    """How far the model's input can move when the pixels of a file move by d in the L2 norm.

    It moves by at most `factor * d + rounding`.

    Attributes:
        factor: At least 1, so that a file's radius also holds for the tensor made from it.
        rounding: What bits that were dropped can add.
        input_size: With each of the file's values moved by e, `d` may be taken as e times the root
            of this. It is 0 where the size of the model's input serves.
        keeps_limits: Whether the model's input is in [0, 1] if the file's values are.
        size: An image file's own (height, width).
    """

    factor: float = 1.0
    rounding: float = 0.0
    input_size: float = 0.0
    keeps_limits: bool = True
    size: Pair | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, norm: float, values: int, error: float) -> "Stretch":
        """Describe a step of this Lipschitz bound on `values` numbers, each off by `error`."""
        factor = max(norm, 1.0)
        rounding = 2 * norm * error * math.sqrt(values)
        return cls(factor, rounding, values * (norm / factor) ** 2)


def source_radii(radii: np.ndarray, stretches: Sequence[Stretch]) -> np.ndarray:
    """Turn radii around the model's inputs into radii around the files that they came from."""
    factors = np.array([stretch.factor for stretch in stretches])
    roundings = np.array([stretch.rounding for stretch in stretches])
    return np.maximum(radii - roundings, 0) / factors


def input_radii(radii: np.ndarray, stretches: Sequence[Stretch]) -> np.ndarray:
    """Return what radii around the model's inputs give these radii around their files."""
    factors = np.array([stretch.factor for stretch in stretches])
    roundings = np.array([stretch.rounding for stretch in stretches])
    return radii * factors + roundings


def require_box_of_files(box: Limits) -> None:
    """Refuse limits that a file's pixels may keep, while the model's input leaves them.

    Resizing overshoots and mixes pixels, but its result is clipped to [0, 1].
    """
    if not holds_all_pixels(box):
        raise ValueError(
            "For image files, `box` must include all of 0 to 1, where 1 is white. Narrower limits "
            "do not survive resizing or a change of channels."
        )


def refuse_box_of_sounds() -> NoReturn:
    """Refuse limits on the samples of sound files."""
    raise ValueError(
        "Sound files take no `box`, since resampling can overshoot any limits on their samples."
    )


def are_files(stretches: Sequence[Stretch]) -> bool:
    """Whether any of these samples was read from an image file."""
    return any(stretch != Stretch() for stretch in stretches)


def source_size(input_size: int, stretches: Sequence[Stretch]) -> int:
    """Return the number of values by which those radii convert to other norms."""
    return max(input_size, *(math.ceil(stretch.input_size) for stretch in stretches))


def in_source_units(certificate: Certificate, stretches: Sequence[Stretch]) -> Certificate:
    """Return a certificate whose radii hold for the files that its samples came from."""
    if certificate.box is not None and are_files(stretches):
        if not all(stretch.keeps_limits for stretch in stretches):
            refuse_box_of_sounds()
        require_box_of_files(certificate.box)
    label_radii = certificate.label_radii
    if label_radii is not None:
        label_radii = source_radii(label_radii.T, stretches).T
    return dataclasses.replace(
        certificate,
        label_radii=label_radii,
        radii=source_radii(certificate.radii, stretches),
        global_radii=source_radii(certificate.global_radii, stretches),
        input_size=source_size(certificate.input_size, stretches),
    )


def array_white(dtype: np.dtype, pixel_max: float | None, models_white: float) -> float:
    """Return the value of white in an array for a model of pixels. No value has a say."""
    if pixel_max is not None:
        return float(pixel_max)
    if dtype.kind in "bf":
        return 1.0
    if dtype == np.uint8:
        return min(models_white, 255.0)
    return models_white


def require_range(low: float, high: float, dtype: np.dtype, white: float, what: str) -> None:
    """Refuse pixels that are plainly on another scale than 0 to `white`."""
    slack = 0.0
    if dtype.kind == "f":
        slack = _OVERSHOOT * white
    if low < -slack:
        raise ValueError(_negative(low, high, what))
    if high > white + slack:
        raise ValueError(f"{_found(low, high, what)}, but white is taken to be {white:g}. {_ASK}")


def data_set_white(
    low: float, peaks: np.ndarray, dtype: np.dtype, what: str, usual: float | None
) -> float:
    """Return the value of white in a data set for which no model or argument has fixed one.

    Every image that is not black must point to the same range, so none decides for another.

    Args:
        low: The least value of all.
        peaks: The greatest value of each image.
        dtype: That of the images.
        what: Their name in an error.
        usual: The white of integers, if a model has one.
    """
    high = float(peaks.max())
    if low < 0:
        raise ValueError(f"{_negative(low, high, what)} Give `dims=1` or `dims=3` for those.")
    if dtype.kind in "bf":
        are_bright = peaks[peaks > 0] > 1 + _OVERSHOOT
        if not are_bright.any():
            return 1.0
        if not are_bright.all():
            raise ValueError(f"{_found(low, high, what)}, but some images only to about 1. {_ASK}")
    if usual and (usual != 255 or dtype == np.uint8):
        require_range(low, high, dtype, usual, what)
        return float(usual)
    if _LEAST_BYTE_PEAK <= high <= 255.01:  # Resizing in float32 can overshoot a little.
        return 255.0
    raise ValueError(
        f"{_found(low, high, what)}, which is not clearly 0-1 or 0-255, and every radius depends "
        f"on it. {_ASK}"
    )


def _found(low: float, high: float, what: str) -> str:
    return f"The pixels of {what} run from {low:g} to {high:g}"


def _negative(low: float, high: float, what: str) -> str:
    return (
        f"{_found(low, high, what)}. Save them from 0 up, without normalising: the model does "
        "that. Sequences and volumes need a model that is made for them."
    )
