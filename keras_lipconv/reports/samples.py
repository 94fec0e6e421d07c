"""Pictures of samples: one at a time, or a sheet of each class."""

import io
import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.targets.jobs import VOID
from keras_lipconv.reports.plots import BLUE, GREEN, ORANGE, png

_SHOWN = 20
_SAMPLES = 8


def thumbnail(values: np.ndarray) -> bytes:
    """Return a small PNG of one sample."""
    image = Image.fromarray(as_bytes(values))
    image.thumbnail((192, 192))
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()


def as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Return an image in [0, 1] as one that can be shown: its first three channels, or one.

    A sequence is drawn as lines, and a volume by its middle slice, each over its own range.
    """
    if pixels.ndim != 3:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    if pixels.ndim == 4:
        pixels = pixels[len(pixels) // 2]
    elif pixels.ndim == 2:
        pixels = _as_lines(pixels)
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
    """Return a PNG with a row of samples for each of the first classes, as the model gets them.

    Data without classes get one row, and below it any masks or target images.
    """
    name, split = next(iter(data.splits.items()))
    if data.noun == "row":
        drawn = split.sample(10_000)
        return _histograms(data, drawn.images(slice(None)), drawn.labels)
    rows = _rows_of(data, split)
    height, width = as_bytes(split.images([0])[0]).shape[:2]
    aspect = float(np.clip(height / width, 0.4, 2))
    figure = Figure(figsize=(_SAMPLES + 1.6, aspect * len(rows) + 0.5), layout="constrained")
    panels = figure.subplots(len(rows), _SAMPLES, squeeze=False)
    for panel in panels.ravel():
        panel.set_axis_off()
    for (title, images), row in zip(rows.items(), panels, strict=True):
        for image, panel in zip(images, row, strict=False):
            panel.imshow(as_bytes(image), "gray", vmin=0, vmax=255, interpolation="nearest")
        place = {"ha": "right", "va": "center", "transform": row[0].transAxes}
        row[0].text(-0.08, 0.5, title, parse_math=False, **place)
    figure.suptitle(f"{'x'.join(map(str, data.image_shape))}, from the {name} split", fontsize=10)
    return png(figure)


def _rows_of(data: ImageData, split: Split) -> dict[str, np.ndarray]:
    rows = {}
    for label in np.unique(split.labels)[:_SHOWN]:
        drawn = split.subset(split.labels == label).sample(_SAMPLES)
        rows[_short_name(data, label)], targets = drawn.arrays()
    if split.has_maps and data.noun == "image":
        if targets.ndim == 3:  # A void pixel is black.
            targets = colormaps["tab10"](targets % 10)[..., :3] * (targets != VOID)[..., None]
        rows["targets"] = targets
    return rows


def _histograms(data: ImageData, x: np.ndarray, labels: np.ndarray) -> bytes:
    """Return a PNG of the first columns' values, by class."""
    count = min(x.shape[1], _SHOWN)
    rows = math.ceil(count / 4)
    classes = np.unique(labels)[:10]
    figure = Figure(figsize=(10, 1.7 * rows + 0.5), layout="constrained")
    for index, values in enumerate(x.T[:count].astype("float64")):
        panel = figure.add_subplot(rows, 4, index + 1, yticks=[])
        edges = np.histogram_bin_edges(values, 20)
        outlines = []
        for label in classes:
            heights, _ = np.histogram(values[labels == label], edges)
            outlines.append(panel.stairs(heights, edges))
        title = data.columns[index][:30] if data.columns else f"number {index + 1}"
        panel.set_title(title, fontsize=9, parse_math=False)
    names = [_short_name(data, label) for label in classes]
    legend = figure.legend(outlines, names, loc="outside upper center", ncols=5)
    for entry in legend.get_texts():
        entry.set_parse_math(False)
    return png(figure)


def _short_name(data: ImageData, label: int) -> str:
    if not data.has_classes:
        return f"{data.noun}s"
    return f"{label} {data.class_names[label][:18]}"
