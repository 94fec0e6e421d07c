"""The radii to report when the user gives none, and what a radius means."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import channel_statistics
from keras_lipconv.tasks import columns
from keras_lipconv.utils.aliases import Shape
from keras_lipconv.utils.tables import radius_text

# The radii that papers report for pixels in [0, 1].
EPSILONS = {f"{levels}/255": levels / 255 for levels in (36, 72, 108)}
# How many signals are enough to tell their usual norm.
_SIGNALS_READ = 64
# Papers use their radii for images of up to this many pixels. Larger ones lie further apart.
_SMALL_PIXELS = 64 * 64


def for_data(data: ImageData) -> dict[str, float]:
    """Return those that a run or a model has settled, or else choose them. No label is read."""
    if data._epsilons:
        return dict(data._epsilons)
    if data.preparation:  # Each number has a deviation of 1.
        return _for_rows([1.0])
    split = next(iter(data.splits.values()))
    if data.noun == "row":
        _, deviations = channel_statistics(split)
        return _for_rows(deviations)
    if data.are_pixels and math.prod(data.image_shape[:2]) <= _SMALL_PIXELS:
        return dict(EPSILONS)
    own = _for_signals(split.sample(_SIGNALS_READ).images(slice(None)))
    if not data.are_pixels:
        return own
    larger = {name: radius for name, radius in own.items() if radius > max(EPSILONS.values())}
    return EPSILONS | larger


def for_linf(defaults: Mapping[str, float], size: int) -> dict[str, float]:
    """Return these L2 radii as round limits on each of `size` values."""
    names = [f"{radius / math.sqrt(size):.2g}" for radius in defaults.values()]
    return {name: float(name) for name in names}


def _for_rows(deviations: Iterable[float]) -> dict[str, float]:
    """Return three round multiples of a tenth of the narrowest column's deviation."""
    varying = [deviation for deviation in deviations if deviation > 0]
    return _multiples(0.1 * min(varying, default=0))


def _for_signals(x: np.ndarray) -> dict[str, float]:
    """Return three round multiples of 1% of these samples' usual norm, about their mean."""
    x = x.astype("float64")
    channel_means = x.reshape(-1, x.shape[-1]).mean(0)
    norm = math.sqrt(np.sum((x - channel_means) ** 2) / len(x))
    return _multiples(0.01 * norm)


def _multiples(step: float) -> dict[str, float]:
    round_step = float(f"{step or 1:.0e}")
    names = [f"{times * round_step:g}" for times in (1, 2, 3)]
    return {name: float(name) for name in names}


def unit(data: ImageData) -> str:
    """Say what radii are measured in."""
    if data.preparation:
        return f"Radii are L2, in {columns.UNIT}. {columns.HELD_FIXED}"
    if data.are_pixels:
        return "Radii are L2, for pixels in [0, 1]."
    return "Radii are L2, in the data's own units."


def meaning(epsilons: dict[str, float], shape: Shape, of_pixels: bool) -> str:
    """Say what the first radius is as a change of each value of a sample, and of a single one."""
    name, epsilon = next(iter(epsilons.items()))
    size = "x".join(map(str, shape))
    root = math.sqrt(math.prod(shape))
    if not of_pixels:
        return (
            f"A radius of {name} covers a change of {radius_text(epsilon / root, 2)} in all the "
            f"{size} values at once, or of {radius_text(epsilon)} in a single one."
        )
    levels = 255 * epsilon * (1 + 1e-12)  # So that N/255 gives N, and not a hair less.
    return (
        f"A radius of {name} covers a change of {radius_text(levels / root, 2)} grey levels "
        f"(of 255) in every pixel and channel of the {size} image at once, or of "
        f"{radius_text(levels, 3)} in a single one."
    )
