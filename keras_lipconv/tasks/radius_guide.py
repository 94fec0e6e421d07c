"""The part of a report that shows what each radius means for these data, whatever the task."""

import math

import numpy as np

from keras_lipconv.data import ImageData
from keras_lipconv.data.targets.jobs import CLASSIFICATION, MULTILABEL
from keras_lipconv.tasks import epsilons, neighbours
from keras_lipconv.tasks.findings import Block, Changes, Section
from keras_lipconv.tasks.radii import Radii, size_of
from keras_lipconv.utils.tables import Table, percent, radius_text

_SAMPLES_READ = 15
_RADII_SHOWN = 6
_COLUMNS_SHOWN = 20
_OTHERS = {CLASSIFICATION: "of another class", MULTILABEL: "with other labels"}


def section(radii: Radii) -> Section:
    """Return each radius in other terms, and a sample that is changed by each."""
    data = radii.data
    sample, name = _usual_sample(data)
    blocks = _in_other_terms(data, radii.l2, sample)
    shown = dict(sorted(radii.l2.items(), key=lambda item: item[1])[-_RADII_SHOWN:])
    if data.noun == "row":
        blocks += [f"Row {name}, with noise of each radius:", _changed_row(data, sample, shown)]
    else:
        blocks += [f"{data.noun.capitalize()} {name}, changed by each radius in two ways:"]
        blocks += [_changes(data, sample, shown)]
    return Section("What the radii mean", [*radii.remarks, *blocks])


def _usual_sample(data: ImageData) -> tuple[np.ndarray, str]:
    """Return the sample of median contrast or loudness among a seeded few, and its name."""
    few = data.test.sample(_SAMPLES_READ)
    spreads = [few.images([position]).std() for position in range(len(few))]
    position = int(np.argsort(spreads)[len(few) // 2])
    return few.images([position])[0].astype("float64"), few.name(position)


def _in_other_terms(data: ImageData, radii: dict[str, float], sample: np.ndarray) -> list[Block]:
    root = math.sqrt(size_of(data))
    columns = {"L2": [f"{radius:.4g}" for radius in radii.values()]}
    columns["in each value"] = [radius_text(radius / root, 2) for radius in radii.values()]
    text = (
        "A radius covers every change of at most this L2 size. So it covers a change in each value "
        "at once, whether that is the root mean square of a noise, or a limit in L-infinity."
    )
    if data.preparation:
        text += f" {epsilons.unit(data)}"
    if data.are_pixels:
        levels = [radius_text(255 * radius / root, 2) for radius in radii.values()]
        columns["in grey levels of 255"] = levels
    if data.sample_rate and sample.any():
        columns["signal to noise"] = [_decibels(sample, radius) for radius in radii.values()]
        text += " The ratio of signal to noise is that of the sound below."
    gap = neighbours.usual_gap(next(iter(data.splits.values())))
    if gap:
        columns["share of the gap"] = [percent(radius / gap.distance) for radius in radii.values()]
        others = _OTHERS.get(data.task, "with another target")
        text += (
            f" The gap is {gap.distance:.3g}: the median distance from one {data.noun} to the "
            f"nearest {others}, among {gap.among:,}."
        )
        if data.task in _OTHERS:
            text += " No model can certify both of two such samples at 50% of their distance."
    rows = [list(row) for row in zip(radii, *columns.values(), strict=True)]
    return [text, Table(["radius", *columns], rows)]


def _decibels(sound: np.ndarray, radius: float) -> str:
    if not radius:
        return "-"
    return f"{20 * math.log10(np.linalg.norm(sound) / radius):.0f} dB"


def _changes(data: ImageData, sample: np.ndarray, radii: dict[str, float]) -> Changes:
    noise = _unit_noise(np.ones(sample.shape, bool))
    spread = {name: sample + radius * noise for name, radius in radii.items()}
    focused = {name: sample + _in_one_place(sample, radius) for name, radius in radii.items()}
    ways = {"as noise": spread, "in one place": focused}
    return Changes(sample, ways, data.are_pixels, data.sample_rate)


def _unit_noise(can_move: np.ndarray) -> np.ndarray:
    """Return a seeded direction of length 1 among these values."""
    noise = np.random.default_rng(0).normal(size=can_move.shape) * can_move
    return noise / (np.linalg.norm(noise) or 1)


def _in_one_place(sample: np.ndarray, radius: float) -> np.ndarray:
    """Return a change of this size in a cube at the middle, by about half the sample's range."""
    *sizes, channels = sample.shape
    count = (2 * radius / (np.ptp(sample) or 1)) ** 2 / channels
    side = max(math.ceil(count ** (1 / len(sizes))), 1)
    cube = tuple(
        slice(max(size // 2 - side // 2, 0), size // 2 + (side + 1) // 2) for size in sizes
    )
    is_high = sample[cube].mean() > (sample.min() + sample.max()) / 2
    change = np.zeros_like(sample)
    change[cube] = -1 if is_high else 1
    return radius * change / np.linalg.norm(change)


def _changed_row(data: ImageData, row: np.ndarray, radii: dict[str, float]) -> Table:
    preparation = data.preparation
    can_move = preparation.movable(row[None])[0] if preparation else np.ones(len(row), bool)
    rows = row + np.outer([0, *radii.values()], _unit_noise(can_move))
    if preparation:
        cells = preparation.decode(rows)
        columns = [(each.name, each.kind, cells[each.name]) for each in preparation.columns]
    else:
        titles = data.columns or [f"number {place + 1}" for place in range(len(row))]
        columns = [(title, "number", own) for title, own in zip(titles, rows.T, strict=True)]
    lines = []
    for title, kind, values in columns[:_COLUMNS_SHOWN]:
        lines.append([title, *(_cell(value, kind) for value in values)])
    return Table(["column", "as it is", *radii], lines)


def _cell(value: float | str | None, kind: str) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    if math.isnan(value):
        return "-"
    if kind == "date":
        return str(np.datetime64(math.floor(round(value, 2)), "D"))
    return f"{value:.6g}"
