"""The radii that a job reports: from `epsilons` in either norm, a noise level, or captures."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import stats

from keras_lipconv.data import ImageData, Reading
from keras_lipconv.data.captures import Captures, distances, require_pair
from keras_lipconv.data.images import units
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.tasks import epsilons
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

# One radius, several, or several by name. `None` stands for the default.
Epsilons: TypeAlias = float | Sequence[float] | Mapping[str, float] | None

# The radius of a noise level holds this share of its draws.
_COVERED = 0.99
_IN_DEVIATIONS = (
    "Those sizes count standard deviations of each column, and are not in the table's own units."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Radii:
    """The radii of one job.

    Attributes:
        data: The samples that they are about.
        l2: Each as an L2 radius, by its name.
        remarks: A sentence on each kind of radius that was not given in L2.
    """

    data: ImageData
    l2: dict[str, float]
    remarks: Sequence[str]


class _Part(NamedTuple):
    l2: Mapping[str, float]
    remark: str = ""


@dataclasses.dataclass(frozen=True, eq=False)
class Asked:
    """The options of a job that decide its radii. They are checked before any data are read."""

    epsilons: Epsilons = None
    norm: str = "l2"
    noise: float | None = None
    captures: Captures | None = None

    def __post_init__(self) -> None:
        _named(self.epsilons)
        arguments.choice("norm", self.norm, units.NORMS)
        if self.noise is not None:
            arguments.number("noise", self.noise, positive=True)
        if self.captures is not None:
            require_pair(self.captures)

    def radii(self, data: ImageData, defaults: Mapping[str, float], reading: Config) -> Radii:
        """Return those asked for, and then the defaults unless `epsilons` takes their place."""
        given = _named(self.epsilons)
        measured = []
        if self.noise is not None:
            measured.append(_of_noise(self.noise, size_of(data)))
        if self.captures is not None:
            options = Reading(reading.get("pixel_max"), data_format=reading.get("data_format"))
            measured.append(_of_captures(distances(self.captures, data, options)))
        listed = _Part(given or defaults)
        if self.norm == "linf":
            size = size_of(data)
            listed = _of_linf(given or epsilons.for_linf(defaults, size), size)
        parts = [listed, *measured] if given else [*measured, listed]
        l2 = {name: radius for part in parts for name, radius in part.l2.items()}
        remarks = [part.remark for part in parts if part.remark]
        if remarks and data.preparation:
            remarks.append(_IN_DEVIATIONS)
        return Radii(data, l2, remarks)


def size_of(data: ImageData) -> int:
    """Return n, such that a change of e in each value is covered by an L2 radius of e sqrt(n)."""
    if data.preparation:
        return data.preparation.number_count
    stretches = {stretch for split in data.splits.values() for stretch in split.stretches}
    return units.source_size(math.prod(data.image_shape), list(stretches))


def _named(given: Epsilons) -> dict[str, float]:
    """Return radii by their names, from a mapping, a list or one number."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {name: arguments.number("epsilons", value) for name, value in given.items()}
    values = [arguments.number("epsilons", value) for value in np.ravel(given).tolist()]
    return {_name_of(value): value for value in values}


def _name_of(value: float) -> str:
    levels = round(value * 255)
    is_whole_levels = abs(value * 255 - levels) < 1e-9
    if is_whole_levels and value != round(value, 3):
        return f"{levels}/255"
    return f"{value:g}"


def _of_linf(named: Mapping[str, float], size: int) -> _Part:
    factor = math.sqrt(size) * SLACK
    remark = (
        "A radius marked Linf lets every value change by that much at once. It is certified "
        f"through the L2 radius that is {factor:.4g} times as large."
    )
    return _Part({f"Linf {name}": factor * radius for name, radius in named.items()}, remark)


def _of_noise(deviation: float, size: int) -> _Part:
    radius = deviation * math.sqrt(stats.chi2.ppf(_COVERED, size))
    remark = (
        f'The radius "noise" is {radius:.4g}. It covers {_COVERED:.0%} of all draws of Gaussian '
        f"noise with a deviation of {deviation:.4g} in each value."
    )
    return _Part({"noise": radius}, remark)


def _of_captures(gaps: np.ndarray) -> _Part:
    radius = float(gaps.max())
    remark = (
        f'The radius "captures" is {radius:.4g}. It covers all {len(gaps):,} pair(s) of '
        f"captures, whose median distance is {np.median(gaps):.4g}."
    )
    return _Part({"captures": radius}, remark)
