"""What was understood of a data set, as text and as a sheet of samples."""

import math

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from keras_lipconv.data import ImageData
from keras_lipconv.reports.plots import BLUE, GREEN, ORANGE, png
from keras_lipconv.reports.tables import Table

_SHOWN = 20
_SAMPLES = 8


def text(data: ImageData, in_full: bool = False) -> str:
    """Return the splits, the size, the range, the classes in order, and the notes.

    The first classes share a line, unless `in_full` asks for a table of all.
    """
    count = len(data.class_names)
    counts = [np.bincount(split.labels, minlength=count) for split in data.splits.values()]
    rows = [
        [str(index), name, *(f"{each[index]:,}" for each in counts)]
        for index, name in enumerate(data.class_names[: None if in_full else _SHOWN])
    ]
    listed = ", ".join(f"{name} ({'/'.join(figures)})" for _, name, *figures in rows)
    more = f", and {count - len(rows):,} more that `keras-lipconv data` lists" * (len(rows) < count)
    classes = f"Classes in order ({'/'.join(data.splits)}): {listed}{more}."
    table = Table(["", "class", *data.splits], rows, 2)
    lines = [f"Data: {data}.", str(table) if in_full else classes]
    sample = next(iter(data.splits.values())).sample(max(2**22 // math.prod(data.image_shape), 8))
    low, high = (data.pixel_max * extreme(sample.arrays()[0]) for extreme in (np.min, np.max))
    scale = f"Pixels: white is {data.pixel_max:g}, which the model gets as 1."
    scale = "Values: the model gets them as they are." if data.are_signals else scale
    if data.columns:
        more = f", and {len(data.columns) - _SHOWN:,} more" * (
            len(data.columns) > _SHOWN and not in_full
        )
        lines.append(f"Columns: {', '.join(data.columns[: None if in_full else _SHOWN])}{more}.")
    lines.append(f"{scale} A sample runs from {low:.5g} to {high:.5g}.")
    return "\n".join([*lines, *(f"note: {note}" for note in data.notes)])


def as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Return an image in [0, 1] as one that can be shown: its first three channels, or one.

    A sequence is drawn as lines, and a volume by its middle slice, each over its own range.
    """
    if pixels.ndim != 3:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        pixels = pixels[len(pixels) // 2] if pixels.ndim == 4 else _as_lines(pixels)
    shown = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    return (255 * shown).round().clip(0, 255).astype("uint8")


def _as_lines(sequence: np.ndarray) -> np.ndarray:
    picture = Image.new("RGB", (192, 128), "white")
    across = np.linspace(0, 191, len(sequence))
    for values, colour in zip(sequence.T, (BLUE, ORANGE, GREEN), strict=False):
        points = np.stack([across, 125 - 123 * values], 1)
        ImageDraw.Draw(picture).line(points.ravel().tolist(), colour, 2)
    return np.asarray(picture) / 255


def sheet(data: ImageData) -> bytes:
    """Return a PNG with a row of images for each of the first classes, as the model gets them."""
    name, split = next(iter(data.splits.items()))
    if data.noun == "row":
        return _histograms(data, *split.sample(10_000).arrays())
    labels = np.unique(split.labels)[:_SHOWN]
    height, width = as_bytes(split.images([0])[0]).shape[:2]
    shape = float(np.clip(height / width, 0.4, 2))
    figure = Figure(figsize=(_SAMPLES + 1.6, shape * len(labels) + 0.5), layout="constrained")
    panels = figure.subplots(len(labels), _SAMPLES, squeeze=False)
    for panel in panels.ravel():
        panel.set_axis_off()
    for label, row in zip(labels, panels, strict=True):
        images = split.subset(split.labels == label).sample(_SAMPLES).arrays()[0]
        for image, panel in zip(images, row, strict=False):
            panel.imshow(as_bytes(image), "gray", vmin=0, vmax=255, interpolation="nearest")
        beside = {"ha": "right", "va": "center", "transform": row[0].transAxes, "parse_math": False}
        row[0].text(-0.08, 0.5, f"{label} {data.class_names[label][:18]}", **beside)
    figure.suptitle(f"{'x'.join(map(str, data.image_shape))}, from the {name} split", fontsize=10)
    return png(figure)


def _histograms(data: ImageData, x: np.ndarray, labels: np.ndarray) -> bytes:
    """Return a PNG of the first columns' values, by class."""
    count, classes = min(x.shape[1], _SHOWN), np.unique(labels)[:10]
    figure = Figure(figsize=(10, 1.7 * math.ceil(count / 4) + 0.5), layout="constrained")
    for index, values in enumerate(x.T[:count].astype("float64")):
        panel = figure.add_subplot(math.ceil(count / 4), 4, index + 1, yticks=[])
        edges = np.histogram_bin_edges(values, 20)
        steps = [panel.stairs(np.histogram(values[labels == c], edges)[0], edges) for c in classes]
        title = data.columns[index][:30] if data.columns else f"number {index + 1}"
        panel.set_title(title, fontsize=9, parse_math=False)
    names = [f"{label} {data.class_names[label][:18]}" for label in classes]
    for entry in figure.legend(steps, names, loc="outside upper center", ncols=5).get_texts():
        entry.set_parse_math(False)
    return png(figure)
